"""Tiny models on the simulator, with its checks on, against transformers."""

import json
import re

import numpy as np
import pytest

from e2e.models import Reference, random_ids, read_tensors, write_tensors
from e2e.programs import run

DECODED = 3
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def sizes(hidden, intermediate, vocabulary, heads, kv_heads, head):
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
VARIANTS = {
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


def check(artifact, folder, length, decoded=DECODED):
    """`generate` and `score` prefill with different entries, so each gets its turn."""
    prompt = random_ids(length, json.loads((folder / "config.json").read_text())["vocab_size"])
    ids = prompt + random_ids(decoded, max(prompt) + 1)
    Reference.of(folder, ids).check_logits(artifact.score(ids, length), length)
    new_ids = artifact.greedy(prompt, DECODED)
    assert len(new_ids) == DECODED
    Reference.of(folder, prompt + new_ids).check_greedy(new_ids)


@pytest.mark.parametrize("length", [1, 63, 64, 65, 300])
@pytest.mark.parametrize("name", GROUPS)
def test_prompt_lengths(tiny_model, compiled, name, length):
    folder = tiny_model(**GROUPS[name])
    check(compiled(folder), folder, length)


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(tiny_model, compiled, name):
    folder = tiny_model(**VARIANTS[name])
    check(compiled(folder, "--context", 128), folder, 70)


@pytest.mark.parametrize("context", [2, 65, 200])
def test_the_last_position_of_the_context(tiny_model, compiled, context):
    folder = tiny_model()
    artifact = compiled(folder, "--context", context)
    ids = random_ids(context)
    for prefill in (context, context - 1):
        Reference.of(folder, ids).check_logits(artifact.score(ids, prefill), prefill)


@pytest.mark.parametrize("length", [510, 1100, 2200])
def test_long_sequences(tiny_model, compiled, length):
    """Past 512 positions decode splits the cache, and past 2048 a prompt takes several chunks."""
    folder = tiny_model(head_dim=32, max_position_embeddings=2304)
    check(compiled(folder), folder, length, decoded=5)


def test_decode_fills_pages_by_itself(tiny_model, compiled):
    folder = tiny_model(**GROUPS["group3"])
    check(compiled(folder), folder, 2, decoded=130)


@pytest.mark.parametrize("settings", [BIASED, {"family": "qwen3"}], ids=["llama", "qwen3"])
def test_fusions_off(tiny_model, compiled, diecast, settings):
    listing = run(diecast, "compile", "--help").stdout
    fusions = re.search(r"--disable-fusion \S*\{(.*?)\}", listing)[1].split(",")
    assert "epilogue" in fusions
    folder = tiny_model(**GROUPS["group3"], **settings)
    fused = compiled(folder, "--context", 128).path.read_bytes()
    for names in [*([name] for name in fusions), fusions]:
        print("without", names)
        flags = [word for name in names for word in ("--disable-fusion", name)]
        artifact = compiled(folder, "--context", 128, *flags)
        assert "epilogue" not in names or artifact.path.read_bytes() != fused
        check(artifact, folder, 70)


@pytest.mark.parametrize(("tuned_for", "present"), [(1, 132), (7, 7), (132, 2), (114, 132)])
def test_any_sm_count(tiny_model, compiled, tuned_for, present):
    folder = tiny_model(**VARIANTS["head80"])
    artifact = compiled(folder, "--context", 128, "--sms", tuned_for)
    check(artifact.simulated("--sms", present), folder, 70)


def test_no_order_of_execution_changes_a_bit(tiny_model, compiled):
    artifact = compiled(tiny_model(head_dim=32, max_position_embeddings=2304))
    ids = random_ids(604)
    first = artifact.score(ids, 600)
    assert np.isfinite(first).all()
    for other in [
        artifact.simulated("--seed", 1),
        artifact.simulated("--seed", 2),
        artifact.simulated("--fast"),
        artifact.simulated(DIECAST_PDL="0"),
    ]:
        np.testing.assert_array_equal(other.score(ids, 600), first, err_msg=str(other))


def test_activations_past_the_range_of_f16(own_model, compiled):
    folder = own_model()
    tensors = read_tensors(folder)
    for name in ("self_attn.v_proj", "mlp.up_proj"):
        tensors[f"model.layers.0.{name}.weight"] *= 2**18
    write_tensors(folder, tensors)
    check(compiled(folder, "--context", 128), folder, 20)


def test_random_weights(tiny_model, compiled):
    ids = random_ids(6)
    config = tiny_model() / "config.json"
    one, other = (compiled(config, "--context", 128, "--random-weights", seed) for seed in (1, 2))
    assert not one.weights.exists()
    logits = one.score(ids, 3)
    assert np.isfinite(logits).all()
    np.testing.assert_array_equal(one.score(ids, 3), logits)
    assert not np.array_equal(other.score(ids, 3), logits)
