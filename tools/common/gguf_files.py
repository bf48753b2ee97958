"""Small GGUF files that need no other program: a Llama whose quantized blocks are random bytes."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .models import read_tensors

# For each type: its number, a block's elements and bytes, and the f16 at some places in a block.
BLOCKS = {
    "Q4_1": (3, 32, 20, {0: 0.03, 2: -0.22}),
    "Q5_0": (6, 32, 22, {0: 0.015}),
    "Q4_K": (12, 256, 144, {0: 6e-4, 2: 4.5e-3}),
    "Q5_K": (13, 256, 176, {0: 3e-4, 2: 4.6e-3}),
    "Q6_K": (14, 256, 210, {208: 1e-4}),
    "IQ4_XS": (23, 256, 136, {0: 1e-4}),
}
# By the end of a checkpoint's name for it, a tensor's own name and its type.
LLAMA_TENSORS = {
    "embed_tokens": ("token_embd", "Q4_K"),
    "model.norm": ("output_norm", ""),
    "lm_head": ("output", "Q6_K"),
    "input_layernorm": ("attn_norm", ""),
    "post_attention_layernorm": ("ffn_norm", ""),
    "q_proj": ("attn_q", "Q4_K"),
    "k_proj": ("attn_k", "Q4_1"),
    "v_proj": ("attn_v", "Q5_0"),
    "o_proj": ("attn_output", "IQ4_XS"),
    "gate_proj": ("ffn_gate", "Q5_K"),
    "up_proj": ("ffn_up", "Q5_K"),
    "down_proj": ("ffn_down", "Q6_K"),
}


@dataclass
class Tensor:
    shape: Sequence[int]
    type: int
    data: bytes


def spell(value: Any) -> tuple[int, bytes]:
    """The number of its type, and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        parts = [spell(element) for element in value]
        return 9, struct.pack("<IQ", parts[0][0], len(parts)) + b"".join(part for _, part in parts)
    kind, code = {bool: (7, "<?"), int: (5, "<i"), float: (6, "<f")}[type(value)]
    return kind, struct.pack(code, value)


@dataclass
class GgufFile:
    keys: dict[str, Any]
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        header = b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))
        for key, value in self.keys.items():
            kind, spelled = spell(value)
            header += spell(key)[1] + struct.pack("<I", kind) + spelled
        data = b""
        for name, tensor in self.tensors.items():
            rank, data = len(tensor.shape), data + bytes(-len(data) % 32)
            header += spell(name)[1] + struct.pack(f"<I{rank}Q", rank, *reversed(tensor.shape))
            header += struct.pack("<IQ", tensor.type, len(data))
            data += tensor.data
        return header + bytes(-len(header) % 32) + data

    def save(self, path: Path) -> Path:
        path.write_bytes(self.to_bytes())
        return path


def random_blocks(shape: Sequence[int], kind: str, random: np.random.Generator) -> Tensor:
    number, depth, size, fixed = BLOCKS[kind]
    blocks = random.integers(256, size=(int(np.prod(shape)) // depth, size), dtype=np.uint8)
    for place, value in fixed.items():
        blocks.view("<f2")[:, place // 2] = value * random.uniform(0.8, 1.2, len(blocks))
    return Tensor(shape, number, blocks.tobytes())


def random_llama(folder: Path, config: Mapping[str, Any]) -> GgufFile:
    """With the shapes and norms of the checkpoint in `folder`, whose widths are whole blocks."""
    sizes = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
    }
    file = GgufFile(
        {"general.architecture": "llama"} | {f"llama.{key}": sizes[key] for key in sizes}
    )
    random = np.random.default_rng(0)
    for name, tensor in read_tensors(folder).items():
        own, kind = next(
            LLAMA_TENSORS[end] for end in LLAMA_TENSORS if name.endswith(f"{end}.weight")
        )
        own = f"blk.{name.split('.')[2]}.{own}" if ".layers." in name else own
        plain = Tensor(tensor.shape, 0, tensor.float().numpy().tobytes())
        file.tensors[f"{own}.weight"] = random_blocks(tensor.shape, kind, random) if kind else plain
    return file
