"""Writes a Hugging Face checkpoint of random bf16 weights, a few megabytes at a time."""

import json
from math import prod
from pathlib import Path
from statistics import NormalDist

import numpy as np

from .workload import Config, head_matrix, layer_matrices

CHUNK = 1 << 22
BF16_ONE = 0x3F80


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    norm = (config["hidden_size"],)
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": head_matrix(config)}
    for index in range(config["num_hidden_layers"]):
        layer = {"input_layernorm": norm, "post_attention_layernorm": norm}
        for name, shape in (*layer.items(), *layer_matrices(config).items()):
            shapes[f"model.layers.{index}.{name}"] = shape
    shapes["model.norm"] = norm
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = head_matrix(config)
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def write_checkpoint(shape: Config, folder: Path) -> None:
    config = shape | {
        "architectures": ["LlamaForCausalLM"],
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
