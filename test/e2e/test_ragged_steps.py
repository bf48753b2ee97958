"""Steps that mix prompts and decoding, preemption, pools and split attention, on both targets."""

import json

import numpy as np
import pytest

from e2e.test_batches import MODELS, NO_REUSE, WHOLE_SAMPLER, check_logprobs, prompts_of, scored
from support.marks import long
from tools.common.accuracy import sizes
from tools.common.families import FAMILIES
from tools.common.models import Reference, random_ids, read_tensors, write_tensors

LONG = {"max_position_embeddings": 32768}
GEMMA = {
    "family": "gemma3_text",
    "sliding_window": 70,
    "layer_types": ["sliding_attention", "full_attention"],
}
# DeltaNet, attention and experts.
HYBRID = FAMILIES["qwen3_5_moe"]
SMALL = sizes(32, 32, 128, heads=2, kv_heads=1, head=16) | {"num_hidden_layers": 1} | LONG


def with_stats(artifact, tmp_path, lines, *flags):
    path = tmp_path / "stats.json"
    return artifact.answers(lines, "--stats", path, *flags), json.loads(path.read_text())


def pool_of(artifact, contexts):
    info = artifact.info()
    return "--kv-memory", info["kv_cache_bytes"] // info["batch"] * contexts


def alone(artifact, lines, *flags):
    return [artifact.answers([line], *flags)[0] for line in lines]


@pytest.mark.parametrize(
    ("target", "model", "flags"),
    [
        ("cpu", MODELS["deep"], "--batch 4"),
        ("cpu", GEMMA, "--batch 4 --quant int4"),
        ("h100", MODELS["deep"], "--batch 4 --quant fp8"),
        ("h100", GEMMA, "--batch 4"),
        ("h100", GEMMA, "--batch 4 --kv-dtype fp8"),
        ("cpu", HYBRID, "--batch 4 --quant int4"),
        long("h100", HYBRID, "--batch 4"),
        long("cpu", FAMILIES["gpt_oss"], "--batch 4"),
        long("h100", FAMILIES["gpt_oss"], "--batch 4 --quant int4"),
        long("h100", FAMILIES["gemma4_moe"], "--batch 4 --quant fp8"),
        long("h100", HYBRID, "--batch 256"),
        long("cpu", MODELS["window"], "--batch 4 --quant int8"),
        long("cpu", MODELS["odd"], "--batch 4 --dtype f16"),
        long("cpu", MODELS["odd"], "--batch 4 --dtype f32"),
        long("h100", MODELS["deep"], "--batch 4"),
        long("h100", MODELS["deep"], "--batch 4 --quant int4"),
        long("h100", MODELS["deep"], "--batch 4 --quant int8"),
        long("h100", MODELS["window"], "--batch 4 --dtype f16"),
        # Here prompts and generated tokens share their steps.
        long("h100", MODELS["deep"], "--batch 256"),
        long("h100", MODELS["deep"], "--batch 256 --quant fp8"),
        long("h100", MODELS["deep"], "--batch 256 --quant fp8 --kv-dtype fp8"),
    ],
    ids=lambda value: value.get("family", "llama") if isinstance(value, dict) else value,
)
def test_outputs_are_the_same_alone_mixed_and_preempted(
    compiled, for_cpu, tiny_model, tmp_path, target, model, flags
):
    compile = for_cpu if target == "cpu" else compiled
    artifact = compile(tiny_model(**model), *flags.split(), "--context", 448).simulated("--fast")
    # All four fit in the seven pages of the smallest pool, until they grow.
    lines = [
        {"ids": ids, "seed": 5, "max_tokens": count} | WHOLE_SAMPLER
        for ids, count in zip(prompts_of([252, 60, 57, 62]), (12, 8, 10, 6), strict=True)
    ]
    expected = alone(artifact, lines, NO_REUSE)
    answers, stats = with_stats(artifact, tmp_path, lines, NO_REUSE)
    assert (answers, stats["most_running"], stats["preemptions"]) == (expected, 4, 0)
    answers, stats = with_stats(artifact, tmp_path, lines, NO_REUSE, *pool_of(artifact, 1))
    assert answers == expected
    assert stats["preemptions"] > 0


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (LONG, ()),
        (GEMMA | LONG | {"sliding_window": 700}, ("--quant", "int4")),
        long(HYBRID | LONG, ("--quant", "int8")),
        long(MODELS["odd"] | LONG, ("--dtype", "f32")),
        long(LONG, ("--dtype", "f16", "--quant", "int8")),
    ],
    ids=["bf16", "gemma-int4", "hybrid", "f32", "int8"],
)
def test_on_x86_no_cut_changes_a_bit(for_cpu, tiny_model, model, flags):
    artifact = for_cpu(tiny_model(**model), *flags, "--batch", 3, "--context", 2048)
    ids = random_ids(1500, 100)
    whole = artifact.score(ids, len(ids), "--threads", 1)
    # More threads split the keys of more tiles.
    for prefill, threads in ((1500, 16), (0, 1), (1, 3), (777, 2), (1281, 8)):
        np.testing.assert_array_equal(artifact.score(ids, prefill, "--threads", threads), whole)

    # Prompts that reuse full pages, a part of one, and what another has generated.
    lines = [
        {"ids": ids[:length], "seed": 1, "max_tokens": 70} | WHOLE_SAMPLER
        for length in (1100, 1123, 300, 1500)
    ]
    expected = alone(artifact, lines, NO_REUSE)
    lines.append(lines[0] | {"ids": ids[:1100] + expected[0]["ids"] + [1, 2, 3]})
    expected += alone(artifact, lines[-1:], NO_REUSE)
    for pool in ((), pool_of(artifact, 1)):
        assert artifact.answers(lines, *pool) == expected


@pytest.mark.parametrize(
    "model", [{}, long(GEMMA | {"sliding_window": 700})], ids=["full", "window"]
)
def test_split_attention_meets_the_accuracy_rule(for_each_target, tiny_model, model):
    """The second prompt's few new tokens lie far into the first, so prefill is split too. This
    candidate's splits are of one page, and so more than one round of the merge takes."""
    folder = tiny_model(**(SMALL | model | {"num_hidden_layers": 2}))
    artifact = for_each_target(folder, "--batch", 3, "--context", 1400, "--candidate", 3)
    first, *others = prompts_of([1290, 70, 5])
    prompts = [first, first + others[0], *others]
    check_logprobs(folder, prompts, artifact.answers(scored(prompts, 3)))


def test_a_query_may_see_nothing_of_a_split(compiled, tiny_model):
    """A step of 64 tokens splits by the page. Here it takes a prompt's end, and a tile has queries
    on both sides of a page's start. The second layer takes their results to the logits."""
    folder = tiny_model(**(SMALL | {"num_hidden_layers": 2}))
    artifact = compiled(folder, "--batch", 64, "--context", 2200, "--candidate", 3)
    # The first takes 30 tokens of the first step's 2048, so the second's rest starts at 2018.
    prompts = prompts_of([30, 2070])
    check_logprobs(folder, prompts, artifact.simulated("--fast").answers(scored(prompts, 1)))


def test_gemmas_window_layers_free_their_pages(for_each_target, tiny_model):
    folder = tiny_model(**(SMALL | GEMMA | {"num_hidden_layers": 2}))
    artifact = for_each_target(folder, "--context", 8192)
    mixed = artifact.info()["kv_cache_bytes"]
    # A layer has 128 pages, each of two caches, without a window. With one it has a step's worth.
    page = 2 * 64 * (16 if artifact.simulator else 32) * 2
    assert 128 * page < mixed <= (128 + 36) * page
    ids = random_ids(2500, 128)
    logits = artifact.simulated("--fast").score(ids, 2497, "--kv-memory", mixed)
    Reference.of(folder, ids).check_logits(logits, 2497)


def test_short_prompts_share_their_steps(for_each_target, tiny_model, tmp_path):
    folder = tiny_model(**SMALL)
    artifact = for_each_target(folder, "--batch", 24, "--context", 64).simulated("--fast")
    prompts = prompts_of(range(10, 34))
    answers, stats = with_stats(artifact, tmp_path, scored(prompts, 1))
    assert stats["steps"] <= 3
    assert stats.keys() == {
        "steps",
        "most_running",
        "preemptions",
        "drafted_tokens",
        "accepted_tokens",
    }
    check_logprobs(folder, prompts, answers)


def test_three_thousand_requests_take_at_most_1650_steps(for_cpu, tiny_model, tmp_path):
    artifact = for_cpu(tiny_model(**SMALL), "--batch", 256, "--context", 256)
    lines = [{"ids": ids, "ignore_eos": True} for ids in prompts_of([128] * 3000)]
    answers, stats = with_stats(artifact, tmp_path, lines)
    assert {len(answer["ids"]) for answer in answers} == {128}
    assert stats["steps"] <= 1650
    flags = ("--requests", 3000, "--prompt-tokens", 128, "--new-tokens", 128, "--json")
    assert json.loads(artifact.run("bench", *flags).stdout)["steps"] <= 1650


def test_64_chats_with_no_limit_run_at_once_in_a_pool_of_four_contexts(
    for_cpu, tiny_model, tmp_path
):
    artifact = for_cpu(tiny_model(**SMALL, eos_token_id=7), "--batch", 64, "--context", 32768)
    lines = [{"ids": ids, "temperature": 2, "seed": 1} for ids in prompts_of([40] * 64)]
    answers, stats = with_stats(artifact, tmp_path, lines, *pool_of(artifact, 4))
    assert {answer["finish_reason"] for answer in answers} == {"stop"}
    assert (stats["most_running"], stats["preemptions"]) == (64, 0)


def test_one_requests_nan_fails_that_request_alone(for_each_target, own_model):
    folder = own_model(dtype="float16", **sizes(120, 192, 320, heads=5, kv_heads=1, head=32))
    tensors = read_tensors(folder)
    # One token has all of a feature that no other has, and its value overflows.
    embedding, bad = tensors["model.embed_tokens.weight"], 300
    embedding[:, 0] = embedding[bad] = 0
    embedding[bad, 0] = 1
    tensors["model.layers.0.self_attn.v_proj.weight"][:, 0] = 60000
    write_tensors(folder, tensors)
    artifact = for_each_target(folder, "--batch", 2).simulated("--fast")
    # With five heads in a group, the bad token shares a tile with tokens of the first page.
    shared = random_ids(64, 100)
    lines = scored([[*shared, last] for last in (bad, 5, 6, 7)], 3)
    failed, *sound = artifact.answers(lines, status=1)
    assert "NaN" in failed["error"]
    assert [one["ids"] for one in sound] == [one["ids"] for one in alone(artifact, lines[1:])]
