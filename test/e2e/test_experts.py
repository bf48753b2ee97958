"""Mixtures of experts on both targets: routing, each way of storing them, and each format."""

import re

import numpy as np
import pytest
import torch

from e2e.routes import check_every_row
from e2e.test_cpu_quantized import with_int8_activations
from support.marks import long
from tools.common.accuracy import check, sizes
from tools.common.dequantized import reference_for, write_dequantized
from tools.common.families import FAMILIES
from tools.common.models import edit_json, load, random_ids, read_tensors, write_tensors
from tools.common.panels import read_matrices
from tools.common.prequantized import AWQ, DESC_ACT, FP8, GPTQ, MXFP4, write_quantized
from tools.common.programs import run

CONTEXT = ("--context", 256)
QWEN = FAMILIES["qwen3_moe"] | {"mlp_only_layers": [], "num_hidden_layers": 1}
PLAIN_ROUTER = {"mlp.gate": None}
EXPERTS = "model.layers.0.mlp.experts"


def packed(artifact):
    content = artifact.weights.read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]


def refusal(diecast, folder):
    return run(diecast, "compile", folder, "-o", folder / "out", *CONTEXT, status=1).stderr


def check_rounded(artifact, folder, length, target, quant):
    reference = with_int8_activations if target == "cpu" else reference_for(quant, length)
    # The model in MXFP4 has two layers.
    by_row = (target == "cpu" or quant == "fp8") and quant != "mxfp4"
    (check_every_row if by_row else check)(artifact, folder, length, reference=reference)


def test_experts_with_every_token_or_with_none(own_model, for_each_target):
    """The first and the last expert get more rows than any tile holds, and two get none."""
    folder = own_model(**FAMILIES["gpt_oss"] | {"num_experts_per_tok": 3})
    tensors = read_tensors(folder)
    for layer in range(2):
        tensors[f"model.layers.{layer}.mlp.router.bias"][:] = torch.tensor([20, -40, 0, 0, -40, 20])
    write_tensors(folder, tensors)
    check(for_each_target(folder, "--context", 512), folder, 300)


@pytest.mark.parametrize(
    ("experts", "choices"),
    [(130, 16), long(1, 1), long(2, 2), long(33, 1), long(256, 8), long(1024, 10)],
)
def test_numbers_of_experts(tiny_model, for_each_target, experts, choices):
    odd = sizes(102, 171, 333, heads=6, kv_heads=2, head=24) | {"moe_intermediate_size": 21}
    folder = tiny_model(**QWEN | odd | {"num_experts": experts, "num_experts_per_tok": choices})
    # Few rows are near a tie, so it takes many to compare their share with transformers'.
    check(for_each_target(folder, *CONTEXT), folder, 240)


def test_of_equal_scores_the_first_win(own_model, for_each_target):
    """With a router of zeros, the experts after the first three make no difference."""
    folder = own_model(**QWEN)
    tensors = read_tensors(folder)
    tensors["model.layers.0.mlp.gate.weight"].zero_()
    for expert in range(3, QWEN["num_experts"]):
        tensors[f"{EXPERTS}.{expert}.down_proj.weight"].fill_(torch.nan)
    write_tensors(folder, tensors)
    assert np.isfinite(for_each_target(folder, *CONTEXT).score(random_ids(40), 38)).all()


@pytest.mark.parametrize(
    "name", ["mixtral", *map(long, ("qwen3_moe", "granitemoe", "qwen3_5_moe"))]
)
def test_both_ways_of_storing_give_the_same_weights(tiny_model, for_cpu, tmp_path, name):
    folder = tiny_model(**FAMILIES[name])
    load(folder, torch.bfloat16).save_pretrained(tmp_path, save_original_format=False)
    assert read_tensors(tmp_path).keys() != read_tensors(folder).keys()
    assert packed(for_cpu(tmp_path, *CONTEXT)) == packed(for_cpu(folder, *CONTEXT))


@pytest.mark.parametrize(
    ("target", "quant"),
    [
        ("cpu", "int4"),
        ("h100", "int4"),
        long("cpu", "int8"),
        long("h100", "int8"),
        long("h100", "fp8"),
    ],
)
def test_quantized(tiny_model, compiled, tmp_path, target, quant):
    folder = tiny_model(**QWEN | {"moe_intermediate_size": 160})
    artifact = compiled(folder, "--target", target, "--quant", quant, *CONTEXT)
    kinds = {name: one.elements for name, one in read_matrices(artifact.weights).items()}
    assert kinds[f"{EXPERTS}.11.down_proj.weight"] == quant.replace("fp8", "e4m3")
    assert kinds.get("model.layers.0.mlp.gate.weight", "bf16") == "bf16"
    held = write_dequantized(folder, artifact.weights, tmp_path / "held")
    check_rounded(artifact, held, 100, target, quant)


def test_a_few_wrong_rows_do_not_pass_for_flipped_routes(tiny_model, for_cpu, tmp_path):
    folder = tiny_model(**QWEN | {"moe_intermediate_size": 160})
    artifact = for_cpu(folder, "--quant", "int4", *CONTEXT)
    held = write_dequantized(folder, artifact.weights, tmp_path / "held")
    tensors = read_tensors(held)
    tensors[f"{EXPERTS}.11.down_proj.weight"].zero_()
    write_tensors(held, tensors)
    with pytest.raises(AssertionError, match="rows are off"):
        check_rounded(artifact, held, 100, "cpu", "int4")


@pytest.mark.parametrize(
    ("target", "config"),
    [
        ("cpu", AWQ),
        ("cpu", MXFP4),
        ("h100", MXFP4),
        long("cpu", GPTQ),
        long("h100", AWQ),
        long("h100", GPTQ),
        long("h100", FP8),
    ],
    ids=lambda value: value["quant_method"] if isinstance(value, dict) else value,
)
def test_quantized_checkpoints(tiny_model, compiled, tmp_path, target, config):
    source = tiny_model(**(FAMILIES["gpt_oss"] if config == MXFP4 else QWEN))
    stored, plain = write_quantized(source, tmp_path, config, PLAIN_ROUTER)
    artifact = compiled(stored, "--target", target, *CONTEXT)
    check_rounded(artifact, plain, 70, target, config["quant_method"])

    kept, exact = (
        read_matrices(artifact.weights)[f"{EXPERTS}.5.down_proj.weight"],
        read_tensors(plain),
    )
    if config == MXFP4:
        assert kept.elements == "e2m1"
        np.testing.assert_array_equal(kept.values, exact[f"{EXPERTS}.down_proj"][5].T.float())
    else:
        np.testing.assert_array_equal(kept.values, exact[f"{EXPERTS}.5.down_proj.weight"])


@pytest.mark.long
def test_every_seed_of_the_simulator_gives_the_same_bits(tiny_model, compiled):
    """The seed changes the order of an expert's rows."""
    artifact = compiled(tiny_model(**QWEN), *CONTEXT)
    first, other = (
        artifact.simulated("--seed", seed, "--sms", sms).score(random_ids(70), 68)
        for seed, sms in ((1, 132), (2, 5))
    )
    np.testing.assert_array_equal(first, other)


def test_a_token_reads_only_its_experts(tiny_model, for_cpu):
    few, many = (
        for_cpu(tiny_model(**QWEN | {"num_experts": count}), *CONTEXT).info() for count in (12, 24)
    )
    assert (many["experts"], many["experts_per_token"]) == (24, 3)
    assert many["weight_bytes_per_token"] == few["weight_bytes_per_token"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_experts_per_tok": 13}, "num_experts_per_tok is 13, but there are only 12 experts"),
        ({"num_experts_per_tok": 17}, "from 1 to 16"),
        ({"num_local_experts": 13}, r"lacks tensor \S+experts.12.gate_proj.weight"),
        ({"num_local_experts": 11}, r"no use for tensor \S+experts.11"),
        ({"model_type": "qwen3"}, "this family has no experts"),
    ],
    ids=str,
)
def test_a_config_that_does_not_fit(own_model, diecast, changes, message):
    folder = own_model(**QWEN)
    edit_json(folder / "config.json", **changes)
    assert re.search(message, refusal(diecast, folder))


def test_a_stack_of_another_height(own_model, diecast):
    folder = own_model(**FAMILIES["granitemoe"])
    edit_json(folder / "config.json", num_local_experts=7)
    assert re.search(
        r"input_linear.weight has shape \[8, .* each of 7 experts", refusal(diecast, folder)
    )


def test_experts_in_activation_order_are_refused(tiny_model, diecast, tmp_path):
    stored, _ = write_quantized(tiny_model(**QWEN), tmp_path, DESC_ACT, PLAIN_ROUTER)
    assert "which an expert cannot be" in refusal(diecast, stored)
