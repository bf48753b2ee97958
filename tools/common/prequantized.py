"""Random quantized checkpoints in the layouts of GPTQ, AWQ, compressed-tensors and ModelOpt, each
with a plain one of what it stands for. The long tests also run the real quantizers."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from .models import edit_json, read_tensors, write_tensors

Config = dict[str, Any]
# The tensors of one matrix, by the ends of their names, and its values.
Drawn = tuple[dict[str, torch.Tensor], np.ndarray]

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "GEMM"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False, "sym": True}
DESC_ACT = GPTQ | {"desc_act": True, "sym": False}
GPTQMODEL = GPTQ | {"sym": False, "meta": {"quantizer": ["optimum:2.3.1", "gptqmodel:7.3.6"]}}
AUTO_ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "sym": False}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
MXFP4 = {"quant_method": "mxfp4"}


def compressed(
    form: str = "float-quantized", targets: Sequence[str] = ("Linear",), **weights: Any
) -> Config:
    kind = "float" if form == "float-quantized" else "int"
    strategy = "group" if "group_size" in weights else "channel"
    weights = {"type": kind, "num_bits": 8, "strategy": strategy} | weights
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": {"targets": targets, "weights": weights}},
        "ignore": ["lm_head"],
    }


def modelopt(algorithm: str, **more: Any) -> Config:
    """This goes into hf_quant_config.json."""
    return {"quantization": {"quant_algo": algorithm} | more}


def pack(levels: np.ndarray, bits: int = 4, order: Sequence[int] = range(8)) -> torch.Tensor:
    """Neighbours of the last axis to a word, whose slot i is neighbour order[i]."""
    count = 32 // bits
    padded = np.pad(levels, ((0, 0), (0, -levels.shape[1] % count)))
    runs = padded.reshape(len(levels), -1, count).astype(np.uint32) % 2**bits
    words = sum(runs[..., source] << bits * slot for slot, source in enumerate(order[:count]))
    return torch.tensor(np.ascontiguousarray(words).view(np.int32))


class Integers:
    """A random matrix of unsigned integers. Columns are reordered by `shuffle`, a Generator."""

    def __init__(
        self,
        random: np.random.Generator,
        shape: Sequence[int],
        bits: int,
        group_size: int,
        is_symmetric: bool,
        shuffle: np.random.Generator | None = None,
    ) -> None:
        self.bits, self.middle = bits, 2 ** (bits - 1)
        self.groups = np.arange(shape[1]) // (group_size if group_size > 0 else shape[1])
        for_groups = (shape[0], self.groups[-1] + 1)
        if shuffle:
            shuffle.shuffle(self.groups)
        self.levels = random.integers(2**bits, size=shape)
        self.zeros = random.integers(2**bits, size=for_groups)
        if is_symmetric:
            self.zeros[:] = self.middle
        self.scales = (random.uniform(0.08, 0.24, for_groups) / self.middle).astype(np.float16)
        scales = self.scales[:, self.groups].astype(float)
        self.values = (self.levels - self.zeros[:, self.groups]) * scales


def draw_gptq(
    random: np.random.Generator, shape: Sequence[int], config: Config, shuffle: np.random.Generator
) -> Drawn:
    bits, form = config["bits"], config.get("packing_format", "")
    is_awq = config["quant_method"] == "awq" or "awq" in form
    is_symmetric = config.get("sym", not config.get("zero_point"))
    shuffle = shuffle if config.get("desc_act") else None
    matrix = Integers(random, shape, bits, config["group_size"], is_symmetric, shuffle)
    parts = {"scales": torch.tensor(matrix.scales.T)}
    if is_awq:
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        parts["qweight"] = pack(matrix.levels.T, order=order)
        return parts | {"qzeros": pack(matrix.zeros.T, order=order)}, matrix.values
    zeros = pack(matrix.zeros.T, bits)
    if config.get("checkpoint_format") != "gptq_v2" and form != "auto_round":
        if "meta" in config or form:
            zeros -= 0x11111111 if bits == 4 else 0x01010101
        else:
            zeros = pack(matrix.zeros.T - 1, bits)
    parts |= {"qweight": pack(matrix.levels, bits).T, "qzeros": zeros}
    if not form:
        parts["g_idx"] = torch.tensor(matrix.groups, dtype=torch.int32)
        parts["bias"] = torch.zeros(shape[0], dtype=torch.float16)
    return parts, matrix.values


def draw_compressed(
    random: np.random.Generator, shape: Sequence[int], config: Config, shuffle: np.random.Generator
) -> Drawn:
    weights = config["config_groups"]["group_0"]["weights"]
    if weights["type"] == "float":
        return draw_floats(random, shape, (shape[0], 1))
    bits, is_symmetric = weights["num_bits"], weights.get("symmetric", True)
    shuffle = shuffle if weights.get("actorder") == "group" else None
    matrix = Integers(random, shape, bits, weights.get("group_size", 0), is_symmetric, shuffle)
    parts = {"weight_scale": torch.tensor(matrix.scales)}
    if config["format"] == "pack-quantized":
        parts |= {"weight_packed": pack(matrix.levels, bits), "weight_shape": torch.tensor(shape)}
        zeros = pack(matrix.zeros.T, bits).T
    else:
        parts["weight"] = torch.tensor(matrix.levels - matrix.middle, dtype=torch.int8)
        parts |= {"input_scale": torch.ones(1), "input_zero_point": torch.ones(1, dtype=torch.int8)}
        zeros = torch.tensor(matrix.zeros - matrix.middle, dtype=torch.int8)
    if not is_symmetric:
        parts["weight_zero_point"] = zeros
    if shuffle:
        parts["weight_g_idx"] = torch.tensor(matrix.groups, dtype=torch.int32)
    return parts, matrix.values


def draw_modelopt(
    random: np.random.Generator, shape: Sequence[int], config: Config, shuffle: np.random.Generator
) -> Drawn:
    if config["quantization"]["quant_algo"] == "FP8":
        return draw_floats(random, shape, ())
    matrix = Integers(random, shape, 4, config["quantization"]["group_size"], is_symmetric=True)
    nibbles = torch.tensor((matrix.levels - 8) % 16, dtype=torch.uint8)
    factors = shuffle.uniform(0.5, 2, shape[1]).astype(np.float16)
    parts = {
        "weight": nibbles[::2] + 16 * nibbles[1::2],
        "weight_scale": torch.tensor(matrix.scales).float(),
        "pre_quant_scale": torch.tensor(factors),
    }
    return parts, matrix.values * factors


def draw_floats(
    random: np.random.Generator,
    shape: Sequence[int],
    scale_shape: Sequence[int],
    name: str = "weight_scale",
) -> Drawn:
    levels = torch.tensor(random.normal(0, 100, shape)).clamp(-448, 448).to(torch.float8_e4m3fn)
    spread = scales = torch.tensor(random.uniform(1e-3, 2e-3, scale_shape)).half().float()
    if name == "weight_scale_inv":
        spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[: shape[0], : shape[1]]
    parts = {"weight": levels, name: scales, "input_scale": torch.ones(())}
    return parts, (levels.double() * spread).numpy()


def draw_matrix(
    random: np.random.Generator, shape: Sequence[int], config: Config, shuffle: np.random.Generator
) -> Drawn:
    if "bits" in config:
        return draw_gptq(random, shape, config, shuffle)
    if "config_groups" in config:
        return draw_compressed(random, shape, config, shuffle)
    if "quantization" in config:
        return draw_modelopt(random, shape, config, shuffle)
    if config["weight_block_size"]:
        return draw_floats(random, shape, [-(-size // 128) for size in shape], "weight_scale_inv")
    return draw_floats(random, shape, ())


def write_quantized(
    source: Path,
    folder: Path,
    config: Config,
    own: Mapping[str, Config | None] | None = None,
    seed: int = 0,
    shares_orders: bool = True,
) -> list[Path]:
    """Gives the quantized checkpoint and the plain one. The matrices of the layers follow `config`.
    Modules that end in a key of `own` follow that config instead, or with None stay plain."""
    if config == MXFP4:
        return write_mxfp4(source, folder)
    random, stored = np.random.default_rng(seed), read_tensors(source)
    if "lm_head" in (own or {}):
        stored.setdefault("lm_head.weight", stored["model.embed_tokens.weight"].clone())
    plain = {name: tensor.float() for name, tensor in stored.items()}
    for name in [name for name in stored if stored[name].ndim == 2]:
        module = name.removesuffix(".weight")
        chosen = [value for key, value in (own or {}).items() if module.endswith(key)]
        if not (wanted := chosen[0] if chosen else config if re.search(r"\.\d+\.", name) else None):
            continue
        shape = tuple(stored.pop(name).shape)
        # As from a quantizer, matrices of one input get one order.
        block = module if module.endswith(("o_proj", "down_proj")) else module.rpartition(".")[0]
        shuffle = np.random.default_rng([seed, *block.encode()]) if shares_orders else random
        parts, values = draw_matrix(random, shape, wanted, shuffle)
        plain[name] = torch.tensor(values, dtype=torch.float32).contiguous()
        stored = {f"{module}.{key}": part.contiguous() for key, part in parts.items()} | stored

    folders = [Path(shutil.copytree(source, folder / name)) for name in ("stored", "plain")]
    for each, tensors in zip(folders, (stored, plain), strict=True):
        write_tensors(each, tensors)
    if "quantization" in config:
        (folders[0] / "hf_quant_config.json").write_text(json.dumps(config))
    else:
        edit_json(folders[0] / "config.json", quantization_config=config)
    if "lm_head.weight" in plain:
        edit_json(folders[1] / "config.json", tie_word_embeddings=False)
    return folders


def write_mxfp4(source: Path, folder: Path) -> list[Path]:
    """As `write_quantized`, for the stacked experts of a gpt-oss. transformers unpacks them."""
    generator, plain = torch.Generator().manual_seed(0), read_tensors(source)
    stored = dict(plain)
    for name in [name for name in plain if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, depth, rows = stored.pop(name).shape
        groups = (experts, rows, depth // 32)
        blocks = torch.randint(256, (*groups, 16), dtype=torch.uint8, generator=generator)
        scales = torch.randint(121, 125, groups, dtype=torch.uint8, generator=generator)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales).contiguous()
    folders = [Path(shutil.copytree(source, folder / name)) for name in ("stored", "plain")]
    for each, tensors in zip(folders, (stored, plain), strict=True):
        write_tensors(each, tensors)
    edit_json(folders[0] / "config.json", quantization_config=MXFP4)
    return folders
