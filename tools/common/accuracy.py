"""Awkward tiny models, and the check of an artifact against transformers."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .models import Oracle, Reference, random_ids
from .patterns import find
from .programs import Artifact, run

DECODED = 3
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def sizes(
    hidden: int, intermediate: int, vocabulary: int, heads: int, kv_heads: int, head: int
) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "vocab_size": vocabulary,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head,
    }


GROUPS = {
    "group1": sizes(128, 192, 320, heads=2, kv_heads=2, head=64),
    "group3": sizes(102, 171, 333, heads=6, kv_heads=2, head=24),
    "group7": sizes(133, 75, 131, heads=7, kv_heads=1, head=8),
}
BIASED = {"attention_bias": True, "mlp_bias": True}
VARIANTS: dict[str, dict[str, Any]] = {
    "head80": sizes(99, 257, 1001, heads=3, kv_heads=1, head=80),
    "head128": sizes(64, 64, 128, heads=4, kv_heads=1, head=128),
    "head256": sizes(70, 33, 65, heads=2, kv_heads=1, head=256),
    "group20": sizes(80, 64, 128, heads=20, kv_heads=1, head=16),
    "narrow": sizes(5, 3, 7, heads=1, kv_heads=1, head=8),
    "wide": sizes(1100, 2300, 2100, heads=2, kv_heads=2, head=32) | {"num_hidden_layers": 1},
    "tied": {"tie_word_embeddings": True},
    "f16": {"dtype": "float16"},
    "biases": GROUPS["group3"] | BIASED,
    "llama3_rope": {"rope_parameters": LLAMA3_ROPE},
    "gelu": {"hidden_act": "gelu"},
    "gelu_tanh": {"hidden_act": "gelu_pytorch_tanh"},
    "relu2": {"hidden_act": "relu2"},
    "qwen3": {"family": "qwen3", "head_dim": 128, "tie_word_embeddings": True},
    "qwen3_odd": GROUPS["group3"] | {"family": "qwen3", "attention_bias": True},
}


def check(
    artifact: Artifact,
    folder: Path,
    length: int,
    decoded: int = DECODED,
    reference: Oracle = Reference.of,
) -> None:
    """`generate` and `score` prefill with different entries, so each gets its turn."""
    prompt = random_ids(length, json.loads((folder / "config.json").read_text())["vocab_size"])
    ids = prompt + random_ids(decoded, max(prompt) + 1)
    reference(folder, ids).check_logits(artifact.score(ids, length), length)
    new_ids = artifact.greedy(prompt, DECODED)
    assert len(new_ids) == DECODED
    reference(folder, prompt + new_ids).check_greedy(new_ids)


def fusions_of(diecast: Path) -> list[str]:
    refusal = run(diecast, "check", "model", "--disable-fusion", "?", status=2).stderr
    return find(r"\{(.*?)\}", refusal)[1].split(",")


def without(fusions: Iterable[str]) -> list[str]:
    return [word for name in fusions for word in ("--disable-fusion", name)]
