"""Writes a Hugging Face checkpoint of random bf16 weights, a few megabytes at a time."""

import json
from math import prod
from pathlib import Path
from statistics import NormalDist

import numpy as np

from .workload import (
    DELTA_HEAD_SIZE,
    DELTA_TAPS,
    Config,
    Shapes,
    head_matrix,
    head_size,
    is_hybrid,
    is_recurrent,
    mixer_matrices,
    mlp_matrices,
)

CHUNK = 1 << 22
BF16_ONE = 0x3F80
CLASSES = {
    "llama": "LlamaForCausalLM",
    "granitemoe": "GraniteMoeForCausalLM",
    "qwen3_5_text": "Qwen3_5ForCausalLM",
}


def small_tensors(config: Config, layer: int) -> Shapes:
    shapes: Shapes = dict.fromkeys(
        ("input_layernorm.weight", "post_attention_layernorm.weight"), (config["hidden_size"],)
    )
    if is_recurrent(config, layer):
        channels = mixer_matrices(config, layer)["linear_attn.in_proj_qkv"][0]
        shapes["linear_attn.conv1d.weight"] = (channels, 1, DELTA_TAPS)
        shapes["linear_attn.norm.weight"] = (DELTA_HEAD_SIZE,)
        for name in ("dt_bias", "A_log"):
            shapes[f"linear_attn.{name}"] = (config["linear_num_value_heads"],)
    elif is_hybrid(config):
        shapes |= {f"self_attn.{side}_norm.weight": (head_size(config),) for side in "qk"}
    return shapes


def tensor_shapes(config: Config) -> Shapes:
    shapes: Shapes = {"model.embed_tokens.weight": head_matrix(config)}
    for layer in range(config["num_hidden_layers"]):
        matrices = mixer_matrices(config, layer) | mlp_matrices(config)
        own = small_tensors(config, layer) | {f"{name}.weight": x for name, x in matrices.items()}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    shapes["model.norm.weight"] = (config["hidden_size"],)
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = head_matrix(config)
    return shapes


def write_checkpoint(shape: Config, folder: Path) -> None:
    config = shape | {
        "architectures": [CLASSES[shape["model_type"]]],
        "dtype": "bfloat16",
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2))

    shapes = tensor_shapes(config)
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, sizes in shapes.items():
        start, end = end, end + 2 * prod(sizes)
        entries[name] = {"dtype": "BF16", "shape": sizes, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-(len(header) + 8) % 64)

    # Looking quantiles up is several times as fast as drawing normal numbers and rounding them.
    quantiles = [NormalDist(0, 0.02).inv_cdf((step + 0.5) / 65536) for step in range(65536)]
    table = (np.array(quantiles, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    random = np.random.default_rng(0)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for sizes in shapes.values():
            if len(sizes) == 1:
                file.write(np.full(sizes, BF16_ONE, np.uint16))
                continue
            for start in range(0, prod(sizes), CHUNK):
                count = min(CHUNK, prod(sizes) - start)
                file.write(table.take(random.integers(0, 65536, count, np.uint16)))
