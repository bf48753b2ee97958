"""Tensor parallelism, on simulated cards. A hazard makes the simulator's status 3, which fails."""

import json
import os
import re

import numpy as np
import pytest
import safetensors
import torch

from e2e import test_families
from e2e.test_batches import NO_REUSE, WHOLE_SAMPLER, check_logprobs, prompts_of, scored
from e2e.test_mtp import IDS, KNOWN, mtp_logits, write_mtp_layer
from support.checks import assert_refused
from support.marks import long
from tools.common.accuracy import BIASED, check, sizes
from tools.common.dequantized import reference_for, write_dequantized
from tools.common.eagle import head_reference, write_head
from tools.common.families import FAMILIES, QWEN3_5, QWEN_EXPERTS
from tools.common.fp8_cache import with_e4m3_cache
from tools.common.models import Reference, random_ids
from tools.common.prequantized import DESC_ACT, write_quantized
from tools.common.programs import run

# Two KV heads are fewer than four or eight cards.
HEADS = sizes(128, 192, 600, heads=8, kv_heads=2, head=32)
MODELS = {
    "dense": HEADS | BIASED,
    "mixture": HEADS | QWEN_EXPERTS | {"family": "qwen3_moe"},
    "hybrid": QWEN3_5 | HEADS | {"linear_num_value_heads": 8},
}
CONTEXT = ("--context", 64)
BATCH = ("--batch", 3)
NCCL = {"DIECAST_COLLECTIVES": "nccl"}


@pytest.fixture(scope="module")
def split(compiled):
    """split(folder, gpus, *flags) is an artifact, on a machine with that many cards."""

    def make(folder, gpus, *flags):
        return compiled(folder, "--gpus", gpus, *CONTEXT, *flags).simulated("--gpus", gpus)

    return make


@pytest.fixture(scope="module")
def dense(tiny_model, split):
    return split(tiny_model(**MODELS["dense"]), 4, *BATCH)


def under(artifact, *flags, **variables):
    return artifact.simulated(*artifact.simulator_flags, *flags, **variables)


def results(artifact):
    """Those of a prompt that eight cards reduce in two shots, and of the decoding after it."""
    line = {"ids": random_ids(40, 100), "max_tokens": 3, "seed": 7} | WHOLE_SAMPLER
    return artifact.answers([line], "--ignore-eos")


def assert_same_tensors(one, other):
    first, second = (dict(safetensors.deserialize(it.weights.read_bytes())) for it in (one, other))
    assert first == second


QUICK = [("dense", 4), ("mixture", 2), ("hybrid", 8)]
EVERY_SPLIT = [
    (name, gpus) if (name, gpus) in QUICK else long(name, gpus)
    for name in MODELS
    for gpus in (2, 4, 8)
]


@pytest.mark.parametrize(("name", "gpus"), EVERY_SPLIT)
def test_the_accuracy_rule_by_both_collectives(tiny_model, split, name, gpus):
    folder = tiny_model(**MODELS[name])
    artifact = split(folder, gpus, *BATCH)
    check(artifact, folder, 40)
    assert results(under(artifact, "--seed", 5)) == results(under(artifact, "--seed", 1, **NCCL))


@pytest.mark.long
@pytest.mark.parametrize(("name", "gpus"), QUICK)
def test_no_schedule_of_the_cards_changes_a_bit(tiny_model, split, name, gpus):
    artifact = split(tiny_model(**MODELS[name]), gpus, *BATCH)
    first = results(artifact)
    for seed, sms in ((1, 132), (2, 8), (3, 114), (4, 8), (6, 132)):
        assert results(under(artifact, "--seed", seed, "--sms", sms)) == first


def test_a_batch_has_the_same_bits_as_its_prompts_alone(tiny_model, dense):
    prompts = prompts_of([1, 35, 6, 3])
    together = dense.answers(scored(prompts, 3), NO_REUSE)
    check_logprobs(tiny_model(**MODELS["dense"]), prompts, together)
    alone = dense.answers(scored(prompts[2:3], 3), NO_REUSE)
    assert alone[0]["logprobs"] == together[2]["logprobs"]


def test_cards_that_cannot_reach_each_other_and_cards_by_name(dense):
    apart = dense.simulated("--gpus", 6, DIECAST_SIM_PEER_ACCESS="0")
    flags = ("--temperature", 0, "--logprobs", 2)
    named = apart.generate([1, 2], 2, *flags, "--device", "5,1,2,4")
    assert named == dense.generate([1, 2], 2, *flags)


@pytest.mark.long
@pytest.mark.parametrize(("gpus", "length"), [(4, 200), (8, 600)])
def test_long_prompts(tiny_model, compiled, gpus, length):
    """The first is pushed in two shots, and NCCL moves the second in two."""
    folder = tiny_model(**MODELS["dense"], num_hidden_layers=1, max_position_embeddings=1024)
    artifact = compiled(folder, "--gpus", gpus, "--context", 640)
    check(artifact.simulated("--gpus", gpus), folder, length)


@pytest.mark.long
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_from_the_weights_file_of_one_card(tiny_model, compiled, name):
    """Most of these have too few heads for four cards, so some cards hold zeros."""
    folder = tiny_model(**FAMILIES[name])
    artifact = compiled(folder, *test_families.CONTEXT, "--gpus", 4)
    assert_same_tensors(artifact, compiled(folder, *test_families.CONTEXT))
    simulated = artifact.simulated("--fast", "--gpus", 4)
    check(simulated, folder, test_families.LENGTH, test_families.DECODED)


# No width is a whole number of records, and DeltaNet's gates have four rows for a card.
WIDE = {"head_dim": 64, "linear_value_head_dim": 32, "linear_num_key_heads": 4}
QUANTIZED = {
    "hybrid": MODELS["hybrid"] | WIDE | {"intermediate_size": 300},
    # Every token takes all experts, so rounding changes no route and no row may be far off.
    "mixture": FAMILIES["gpt_oss"]
    | HEADS
    | {"head_dim": 64, "intermediate_size": 352, "num_local_experts": 2},
}


@pytest.mark.parametrize(
    ("name", "quant", "gpus"),
    [("hybrid", "int4", 2), long("hybrid", "fp8", 8), long("mixture", "int8", 4)],
)
def test_quantized(tiny_model, compiled, split, tmp_path, name, quant, gpus):
    folder = tiny_model(**QUANTIZED[name])
    artifact = split(folder, gpus, "--quant", quant)
    held = write_dequantized(folder, artifact.weights, tmp_path / "held")
    check(under(artifact, "--fast"), held, 40, reference=reference_for(quant, 40))
    assert_same_tensors(artifact, compiled(folder, *CONTEXT, "--quant", quant))


@pytest.mark.long
def test_activation_order(tiny_model, split, tmp_path):
    source = tiny_model(**sizes(256, 512, 100, heads=4, kv_heads=2, head=64), num_hidden_layers=1)
    stored, plain = write_quantized(source, tmp_path, DESC_ACT)
    check(split(stored, 2), plain, 9)


@pytest.mark.long
def test_an_fp8_cache(tiny_model, split):
    folder = tiny_model(**sizes(128, 64, 100, heads=4, kv_heads=2, head=64))
    check(split(folder, 4, "--kv-dtype", "fp8"), folder, 30, reference=with_e4m3_cache)


@pytest.mark.long
def test_the_drafters_that_read_the_models_states(own_model, tiny_model, compiled, tmp_path):
    def on_two_cards(folder, draft):
        flags = ("--draft", draft, "--context", 128, "--draft-tokens", 3, "--gpus", 2)
        return compiled(folder, *flags).simulated("--fast", "--gpus", 2)

    write_mtp_layer(folder := own_model(**QWEN3_5))
    reference = Reference(mtp_logits(folder), mtp_logits(folder, torch.bfloat16))
    reference.check_logits(on_two_cards(folder, "mtp").score(IDS, KNOWN, "--drafter"), 0)

    folder, ids, layers = tiny_model(**MODELS["dense"]), random_ids(20, 100), (0, 1, 1)
    write_head(head := tmp_path / "head", folder, eagle_aux_hidden_state_layer_ids=layers)
    found = on_two_cards(folder, head).score(ids, 15, "--drafter")
    head_reference(head, folder, ids, 15, layers).check_logits(found, 0)


@pytest.mark.parametrize("drafter", ["lookup", long("model")])
def test_drafts_change_no_token(tiny_model, split, tmp_path, drafter):
    folder = tiny_model(**MODELS["dense"], num_hidden_layers=1)
    artifact = split(folder, 2, "--draft", folder if drafter == "model" else drafter)
    prompt, stats = [5, 6, 7] * 3, tmp_path / "stats.json"
    flags = ("--temperature", 0.7, "--seed", 3, "--logprobs", 1, "--ignore-eos")
    drafted = artifact.generate(prompt, 6, *flags, "--always-draft", "--stats", stats)
    plain = artifact.generate(prompt, 6, *flags, "--no-draft")
    assert (drafted["ids"], drafted["logprobs"]) == (plain["ids"], plain["logprobs"])
    assert json.loads(stats.read_text())["drafted_tokens"] > 0


def test_decoding_is_one_graph_a_card_and_no_host_wait(dense, tmp_path):
    def counts(tokens):
        under(dense, "--fast", "--report", tmp_path / "report.json").greedy([1], tokens)
        report = json.loads((tmp_path / "report.json").read_text())
        return np.array([report["graph_launches"], report["drains"]])

    assert (counts(5) - counts(2)).tolist() == [3 * 4, 0]


@pytest.fixture(scope="module")
def mocked(tiny_model, dense, diecast, program, tmp_path_factory):
    """mocked(pattern, replacement, **variables) generates with a changed copy of the PTX."""
    flags = ("--gpus", 4, *CONTEXT, *BATCH, "--emit", "ptx", "-o", "-")
    ptx = run(diecast, "compile", tiny_model(**MODELS["dense"]), *flags).stdout
    folders = (
        program("libcuda.so.1").parent,
        program("diecast-sim").parents[1] / "lib/diecast-sim",
    )
    path = tmp_path_factory.mktemp("mutant") / "kernels.ptx"

    def generate(pattern="^", replacement="", **variables):
        text, count = re.subn(pattern, replacement, ptx)
        assert count > 0
        path.write_text(text)
        variables |= {"LD_LIBRARY_PATH": ":".join(map(str, folders)), "MOCK_PTX": str(path)}
        environment = os.environ | {"DIECAST_SIM_DEVICE_COUNT": "4"} | variables
        command = (dense.path, "generate", "--ids", "1,2", "--max-tokens", 2)
        return run(*command, status=None, env=environment)

    assert generate().returncode == 0
    return generate


UNORDERED = "no release and acquire of the system's scope order the two"


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        ("st.release.sys", "st.relaxed.sys"),
        ("st.release.sys", "st.release.gpu"),
        ("ld.acquire.sys", "ld.relaxed.sys"),
        ("ld.acquire.sys", "ld.acquire.gpu"),
        (r"(?s)(ld\.acquire\.sys.*?)bar(?:rier)?\.sync[^;]*;", r"\1"),
    ],
)
def test_a_weaker_handshake_is_reported(mocked, pattern, replacement):
    result = mocked(pattern, replacement)
    assert result.returncode == 1
    assert re.search(f"hazard: kernel .*, PTX line .* on GPU .*{UNORDERED}", result.stderr)


def test_a_flag_that_never_comes_ends_in_an_error(mocked):
    result = mocked(r"st\.release\.sys[^;]*;", "")
    assert re.search("hazard: kernel barrier.*trapped", result.stderr)
    assert_refused(result, "may have waited 30 s for another", "DIECAST_COLLECTIVES=nccl")


@pytest.mark.long
def test_a_transfer_that_never_ends_is_an_error(mocked):
    assert_refused(mocked(MOCK_STUCK="1", **NCCL), "have not finished a step in 60 s")


def test_what_the_machine_lacks(dense, program, tmp_path):
    def refusal(artifact, *flags):
        return artifact.run("generate", "--ids", 1, *flags, status=None)

    assert_refused(refusal(dense.simulated("--gpus", 3)), "needs 4 GPUs", "sees 3", "--gpus")
    assert_refused(refusal(dense, "--device", 1), "--device names 1", "4 GPUs")
    assert_refused(refusal(dense, "--device", "0,1,2,4"), "there is no GPU 4")
    assert_refused(refusal(dense, "--device", "0,1,1,2"), "different ones", status=2)
    assert_refused(refusal(under(dense, DIECAST_COLLECTIVES="mpi")), "auto or nccl")
    assert_refused(refusal(under(dense, CUDA_LAUNCH_BLOCKING="1")), "CUDA_LAUNCH_BLOCKING")
    # An empty file hides any NCCL that this machine has.
    (tmp_path / "libnccl.so.2").touch()
    variables = {"LD_LIBRARY_PATH": f"{tmp_path}:{program('libcuda.so.1').parent}"}
    environment = os.environ | variables | {"DIECAST_SIM_DEVICE_COUNT": "4"}
    without_nccl = run(dense.path, "generate", "--ids", 1, status=None, env=environment)
    assert_refused(without_nccl, "NCCL", "LD_LIBRARY_PATH")


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        (("--gpus", 3), "--gpus", 2),
        (("--gpus", 2, "--target", "cpu"), "--gpus is for --target h100", 1),
        (("--gpus", 2, "--autotune"), "--autotune", 1),
    ],
)
def test_refusals(tiny_model, diecast, tmp_path, flags, words, status):
    result = run(diecast, "compile", tiny_model(), "-o", tmp_path / "out", *flags, status=None)
    assert_refused(result, words, status=status)
