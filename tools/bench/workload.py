"""The shapes and weight formats that are measured, and the work that a token costs in them."""

from dataclasses import dataclass
from math import prod
from typing import Any

from tools.common import shapes

Config = dict[str, Any]

# Every peer's converter is written for the Llama layout.
SHAPES: dict[str, Config] = {
    name: config for name, config in shapes.SHAPES.items() if config["model_type"] == "llama"
}
# Of the peers, only llama.cpp's converter knows these.
OTHER_FAMILIES = ("granite-3.1-1b-a400m", "qwen3.5-0.8b")
SHAPES |= {name: shapes.FULL_SIZES[name] for name in OTHER_FAMILIES}
# For checking the benchmark itself in seconds.
SHAPES["tiny"] = SHAPES["llama-3.2-1b"] | {
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
    "max_position_embeddings": 16384,
}


@dataclass(frozen=True)
class Format:
    bits: int
    # How many weights share a scale; None is a whole output channel.
    group: int | None = None

    def no_coarser_than(self, other: "Format") -> bool:
        if self.bits != other.bits:
            return False
        return other.group is None or (self.group is not None and self.group <= other.group)


FORMATS = {
    "int4-32": Format(4, 32),
    "int4-channel": Format(4),
    "int8-32": Format(8, 32),
    "int8-channel": Format(8),
    "bf16": Format(16),
}


Shapes = dict[str, tuple[int, ...]]
# The sizes that all models of Qwen 3.5 share.
DELTA_HEAD_SIZE, DELTA_KEY_HEADS, DELTA_TAPS, ATTENTION_PERIOD = 128, 16, 4, 4


def is_hybrid(config: Config) -> bool:
    return "linear_num_value_heads" in config


def is_recurrent(config: Config, layer: int) -> bool:
    return is_hybrid(config) and (layer + 1) % ATTENTION_PERIOD != 0


def head_size(config: Config) -> int:
    return int(config.get("head_dim", config["hidden_size"] // config["num_attention_heads"]))


def mixer_matrices(config: Config, layer: int) -> Shapes:
    hidden = config["hidden_size"]
    if is_recurrent(config, layer):
        heads = config["linear_num_value_heads"]
        return {
            "linear_attn.in_proj_qkv": ((2 * DELTA_KEY_HEADS + heads) * DELTA_HEAD_SIZE, hidden),
            "linear_attn.in_proj_z": (heads * DELTA_HEAD_SIZE, hidden),
            "linear_attn.in_proj_a": (heads, hidden),
            "linear_attn.in_proj_b": (heads, hidden),
            "linear_attn.out_proj": (hidden, heads * DELTA_HEAD_SIZE),
        }
    queries, keys = (
        head_size(config) * config[f"num_{x}_heads"] for x in ("attention", "key_value")
    )
    return {
        "self_attn.q_proj": (queries * (2 if is_hybrid(config) else 1), hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
    }


def mlp_matrices(config: Config) -> Shapes:
    hidden, intermediate = config["hidden_size"], config["intermediate_size"]
    if experts := config.get("num_local_experts"):
        return {
            "block_sparse_moe.router.layer": (experts, hidden),
            "block_sparse_moe.input_linear": (experts, 2 * intermediate, hidden),
            "block_sparse_moe.output_linear": (experts, hidden, intermediate),
        }
    return {
        "mlp.gate_proj": (intermediate, hidden),
        "mlp.up_proj": (intermediate, hidden),
        "mlp.down_proj": (hidden, intermediate),
    }


def active_matrices(config: Config) -> list[tuple[int, ...]]:
    """Those of all layers that one token is multiplied by."""
    return [
        shape[-2:]
        for layer in range(config["num_hidden_layers"])
        for shape in (mixer_matrices(config, layer) | mlp_matrices(config)).values()
        for _ in range(config["num_experts_per_tok"] if len(shape) == 3 else 1)
    ]


def head_matrix(config: Config) -> tuple[int, int]:
    return config["vocab_size"], config["hidden_size"]


def prefill_operations(config: Config, tokens: int) -> int:
    """Two for each multiply-add with a weight. Only the last token goes through the head."""
    layers: int = sum(map(prod, active_matrices(config)))
    return 2 * (layers * tokens + prod(head_matrix(config)))


def weight_bytes(config: Config, format: Format) -> int:
    """The matrices that a decode step reads, with 16-bit scales."""
    total = 0
    for rows, depth in (*active_matrices(config), head_matrix(config)):
        scales = 0 if format.bits == 16 else depth // (format.group or depth)
        total += rows * (depth * format.bits // 8 + 2 * scales)
    return total


def cache_bytes(config: Config, positions: float) -> float:
    """Keys and values of 16 bits."""
    layers = sum(not is_recurrent(config, layer) for layer in range(config["num_hidden_layers"]))
    return float(layers * 2 * head_size(config) * config["num_key_value_heads"] * 2 * positions)
