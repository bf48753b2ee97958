"""Tiny models on the simulator, with its checks on, against transformers."""

import numpy as np
import pytest

from support.marks import long
from tools.common.accuracy import BIASED, GROUPS, VARIANTS, check, fusions_of, without
from tools.common.models import Reference, random_ids, read_tensors, write_tensors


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


@pytest.mark.parametrize("each_alone", [False, long(True)])
@pytest.mark.parametrize("settings", [BIASED, {"family": "qwen3"}], ids=["llama", "qwen3"])
def test_fusions_off(tiny_model, compiled, diecast, settings, each_alone):
    fusions = fusions_of(diecast)
    assert "epilogue" in fusions
    folder = tiny_model(**GROUPS["group3"], **settings)
    fused = compiled(folder, "--context", 128).path.read_bytes()
    for names in [[name] for name in fusions] if each_alone else [fusions]:
        print("without", names)
        artifact = compiled(folder, "--context", 128, *without(names))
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
