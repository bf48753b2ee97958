"""AWQ, GPTQ and fp8 checkpoints. They are written here in the layouts of those tools, and held
against transformers on the weights that they stand for."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from e2e.accuracy import check
from e2e.models import Reference, edit_json, read_tensors, write_tensors
from e2e.panels import read_matrices
from e2e.programs import run
from e2e.test_cpu_quantized import with_int8_activations

SIZES = {"hidden_size": 192, "intermediate_size": 320, "num_hidden_layers": 1, "dtype": "float16"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "GEMM"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False, "sym": True}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}


def compressed(**weights):
    group = {"weights": {"type": "float", "num_bits": 8, "strategy": "channel"} | weights}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": group},
    }


FORMATS = {
    "awq": AWQ,
    "gptq": GPTQ,
    "gptq asymmetric": GPTQ | {"sym": False, "group_size": -1},
    "gptq v2": GPTQ | {"sym": False, "checkpoint_format": "gptq_v2"},
    "fp8 blocks": FP8,
    "fp8 tensor": FP8 | {"weight_block_size": None},
    "fp8 channel": compressed(),
}
DOWN = "model.layers.0.mlp.down_proj"


def pack_nibbles(levels, order=range(8)):
    """Eight neighbours of the last axis to a word, whose nibble i is neighbour order[i]."""
    eights = levels.reshape(*levels.shape[:-1], -1, 8).astype(np.uint32) % 16
    words = sum(eights[..., source] << 4 * nibble for nibble, source in enumerate(order))
    return torch.tensor(np.ascontiguousarray(words).view(np.int32))


def draw_integers(random, rows, depth, config):
    size = depth if config["group_size"] < 0 else config["group_size"]
    groups = np.arange(depth) // size
    shape = (groups[-1] + 1, rows)
    levels = random.integers(16, size=(depth, rows))
    zeros = np.full(shape, 8) if config.get("sym") else random.integers(16, size=shape)
    scales = random.uniform(0.01, 0.03, shape).astype(np.float16)
    parts = {"scales": torch.tensor(scales)}
    if config["quant_method"] == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        parts |= {"qweight": pack_nibbles(levels, order), "qzeros": pack_nibbles(zeros, order)}
    else:
        parts |= {
            "qweight": pack_nibbles(levels.T).T.contiguous(),
            "qzeros": pack_nibbles(zeros - (config.get("checkpoint_format") != "gptq_v2")),
            "g_idx": torch.tensor(groups, dtype=torch.int32),
            "bias": torch.zeros(rows, dtype=torch.float16),
        }
    return parts, ((levels - zeros[groups]) * scales[groups].astype(float)).T


def draw_floats(random, rows, depth, config):
    levels = (
        torch.tensor(random.normal(0, 100, (rows, depth))).clamp(-448, 448).to(torch.float8_e4m3fn)
    )
    name, shape = ("weight_scale", (rows, 1) if "format" in config else ())
    if config.get("weight_block_size"):
        name, shape = "weight_scale_inv", (-(-rows // 128), -(-depth // 128))
    scales = torch.tensor(random.uniform(1e-3, 2e-3, shape)).half().float()
    spread = scales
    if name == "weight_scale_inv":
        spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :depth]
    parts = {"weight": levels, name: scales, "input_scale": torch.ones(())}
    return parts, (levels.double() * spread).numpy()


@pytest.fixture
def prequantized(tiny_model, tmp_path):
    """The quantized checkpoint, and a plain one of what it stands for."""

    def make(config, **settings):
        source, random = tiny_model(**SIZES | settings), np.random.default_rng(0)
        stored = read_tensors(source)
        plain = {name: tensor.float() for name, tensor in stored.items()}
        draw = draw_integers if "bits" in config else draw_floats
        for name in [name for name in stored if ".layers." in name and stored[name].ndim == 2]:
            parts, values = draw(random, *stored.pop(name).shape, config)
            plain[name] = torch.tensor(values, dtype=torch.float32).contiguous()
            stored = {
                name.removesuffix("weight") + key: part for key, part in parts.items()
            } | stored
        folders = [Path(shutil.copytree(source, tmp_path / name)) for name in ("stored", "plain")]
        for folder, tensors in zip(folders, (stored, plain), strict=True):
            write_tensors(folder, tensors)
        edit_json(folders[0] / "config.json", quantization_config=config)
        return folders

    return make


QUICK = ("awq", "fp8 blocks")


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in FORMATS],
)
def test_on_the_h100(prequantized, compiled, name):
    stored, plain = prequantized(FORMATS[name])
    artifact = compiled(stored, "--context", 32)
    exact, matrices = read_tensors(plain), read_matrices(artifact.weights)
    assert len(matrices) == 7
    for key, matrix in matrices.items():
        np.testing.assert_array_equal(matrix.values, exact[key].numpy(), key)
    assert artifact.info()["quantization"] == ("fp8" if "fp8" in name else "int4")
    check(artifact, plain, 9)


@pytest.mark.parametrize("name", [name for name in FORMATS if "fp8" not in name])
def test_on_the_cpu(prequantized, for_cpu, name):
    stored, plain = prequantized(FORMATS[name])
    check(for_cpu(stored, "--context", 32), plain, 9, reference=with_int8_activations)


@pytest.mark.parametrize("name", ["awq", pytest.param("fp8 blocks", marks=pytest.mark.long)])
@pytest.mark.parametrize("family", ["phi3", pytest.param("qwen2", marks=pytest.mark.long)])
def test_fused_tensors_and_biases(prequantized, compiled, family, name):
    stored, plain = prequantized(FORMATS[name], family=family)
    check(compiled(stored, "--context", 32), plain, 9, reference=Reference.of)


def refusal(diecast, folder, *flags):
    return run(
        diecast, "compile", folder, "-o", folder / "out", "--context", 32, *flags, status=1
    ).stderr


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (AWQ | {"version": "gemv"}, "version"),
        (AWQ | {"zero_point": False}, "zero_point"),
        (GPTQ | {"bits": 3}, "bits"),
        (GPTQ | {"group_size": 48}, "group_size"),
        (GPTQ | {"desc_act": True}, "desc_act"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (FP8 | {"weight_block_size": [64, 64]}, "weight_block_size"),
        (compressed(type="int"), "floats of 8 bits"),
        (compressed() | {"kv_cache_scheme": {"num_bits": 8}}, "kv_cache_scheme"),
    ],
)
def test_other_variants_are_refused_by_name(diecast, own_model, config, words):
    folder = own_model()
    edit_json(folder / "config.json", quantization_config=config)
    assert words in refusal(diecast, folder)


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        ("g_idx", lambda order: order.flip(0), "reorders the columns"),
        ("qzeros", lambda zeros: zeros + 1, "sym and checkpoint_format"),
        ("bias", lambda bias: bias + 1, "no use for tensor"),
        ("scales", lambda scales: scales / 0, "no finite f16"),
        ("qweight", lambda words: words.short(), "of type I16"),
        ("qweight", lambda words: words[1:], "has shape"),
    ],
)
def test_tensors_that_belie_the_config_are_refused(diecast, prequantized, part, change, words):
    stored, _ = prequantized(GPTQ)
    tensors = read_tensors(stored)
    write_tensors(stored, tensors | {f"{DOWN}.{part}": change(tensors[f"{DOWN}.{part}"])})
    message = refusal(diecast, stored, "--target", "cpu")
    assert words in message
    assert DOWN in message


def test_options_that_do_not_apply(diecast, prequantized):
    stored, _ = prequantized(FP8)
    assert "quantized already" in refusal(diecast, stored, "--quant", "int4")
    assert "for --target h100" in refusal(diecast, stored, "--target", "cpu")
