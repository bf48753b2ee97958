"""Every schedule that tuning may pick for the H100 is right, with all the simulator's checks on.
A tiny model that is compiled for a few SMs gets the schedules that a large one gets for many."""

import json
import os
import shutil

import pytest

from e2e.machine_rules import find_faults
from e2e.test_batches import check_logprobs, prompts_of, scored
from support.marks import long
from tools.common.accuracy import BIASED, check, sizes
from tools.common.dequantized import reference_for, write_dequantized
from tools.common.models import random_ids
from tools.common.plan import read_plan
from tools.common.programs import Artifact, run
from tools.common.sass import disassemble
from tools.common.schedules import CANDIDATES, read_schedules
from tools.common.shapes import FULL_SIZES, SHAPES

# No size is whole tiles, and three parts of one tile each leave half a cluster over.
MODEL = sizes(200, 330, 131, heads=2, kv_heads=1, head=64) | BIASED | {"num_hidden_layers": 1}
# Three tiles of tokens do so too.
LENGTH = 300
QUANTS = ("none", "int4", "fp8")


def flags_of(quant, sms, candidate):
    return "--context", 512, "--quant", quant, "--sms", sms, "--candidate", candidate


@pytest.mark.parametrize(
    ("quant", "sms", "candidate"),
    [
        (quant, sms, n) if (sms, n) == (2, 0) and quant != "fp8" else long(quant, sms, n)
        for quant in QUANTS
        for sms in (2, 7, 132)
        for n in CANDIDATES
    ],
)
def test_a_candidate_is_accurate(tiny_model, compiled, tmp_path, quant, sms, candidate):
    folder = tiny_model(**MODEL)
    artifact = compiled(folder, *flags_of(quant, sms, candidate))
    if quant != "none":
        folder = write_dequantized(folder, artifact.weights, tmp_path / "dequantized")
    check(artifact, folder, LENGTH, reference=reference_for(quant, LENGTH))


@pytest.mark.parametrize("quant", QUANTS)
def test_the_first_candidates_take_the_hardest_paths(diecast, tiny_model, quant):
    schedules = read_schedules(diecast, tiny_model(**MODEL), *flags_of(quant, 2, 0))
    chunk = [fields for name, fields in schedules.items() if name.startswith("step512/")]
    assert any(fields.get("cluster") == fields.get("blocks") == 2 for fields in chunk)
    assert any(fields.get("staggered") for fields in chunk)


@pytest.mark.parametrize(("quant", "widths"), [("none", "192|256"), long("int4", "128")])
def test_a_kernel_that_spills_gets_a_leaner_schedule(
    diecast, program, tiny_model, tmp_path, quant, widths
):
    """This ptxas finds a spill in each kernel that has a wgmma of those widths."""
    ptxas = tmp_path / "ptxas"
    ptxas.write_text(f"""#!/bin/sh
{shutil.which("ptxas")} "$@" || exit
awk -v name="$7" '/[.]entry/ {{ counts = index($0, name) || !name }}
  counts && /m64n({widths})/ {{ print "8 bytes stack frame"; exit }}' "$3"
""")
    ptxas.chmod(0o755)
    folder, artifact = tiny_model(**MODEL), Artifact(tmp_path / "out", program("diecast-sim"))
    flags = ("-o", artifact.path, "--context", 128, "--quant", quant, "--sms", 1)
    notes = run(diecast, "compile", folder, *flags, env=os.environ | {"DIECAST_PTXAS": str(ptxas)})
    assert "smaller tiles are used" in notes.stderr
    if quant != "none":
        folder = write_dequantized(folder, artifact.weights, tmp_path / "dequantized")
    check(artifact, folder, 70)


@pytest.mark.long
def test_a_spill_by_choice_costs_no_schedule(compiled, tmp_path):
    """Left to itself, ptxas spills in the GEMV of this router, to stay within 48 registers."""
    config = tmp_path / "config.json"
    cut = {"num_hidden_layers": 1, "layer_types": ["full_attention"], "vocab_size": 1024}
    config.write_text(json.dumps({"model_type": "qwen3_5_moe_text"} | cut))
    kernels = disassemble(compiled(config, "--random-weights", 0, "--context", 16).path)
    assert not any(one.name == "STL" for kernel in kernels.values() for one in kernel.instructions)


@pytest.mark.long
@pytest.mark.parametrize("candidate", CANDIDATES)
def test_a_candidate_of_a_batch_is_accurate(tiny_model, compiled, candidate):
    folder = tiny_model(hidden_size=520, intermediate_size=1100, num_hidden_layers=1)
    artifact = compiled(folder, "--batch", 3, "--context", 512, "--candidate", candidate)
    prompts = prompts_of([5, 270, 30])
    check_logprobs(folder, prompts, artifact.answers(scored(prompts, 4), "--no-prefix-reuse"))


@pytest.mark.long
@pytest.mark.parametrize("quant", QUANTS)
def test_resident_clusters_give_the_same_bits_in_any_order(tiny_model, compiled, quant):
    artifact = compiled(tiny_model(**MODEL), *flags_of(quant, 2, 0))
    ids = random_ids(LENGTH, MODEL["vocab_size"])
    orders = [("--seed", seed, "--sms", sms) for seed in range(6) for sms in (2, 132)]
    assert len({artifact.simulated(*order).score(ids, LENGTH).tobytes() for order in orders}) == 1


@pytest.mark.long
@pytest.mark.parametrize("candidate", CANDIDATES[1:])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama-3.2-1b", ""),
        ("falcon-7b", "--quant int4"),
        ("llama-3.1-8b", "--quant fp8 --batch 32"),
    ],
)
def test_a_full_size_candidate_keeps_the_rules(diecast, compiled, tmp_path, name, flags, candidate):
    config = tmp_path / "config.json"
    config.write_text(json.dumps((SHAPES | FULL_SIZES)[name] | {"num_hidden_layers": 1}))
    model = (config, "--random-weights", 0, "--candidate", candidate, *flags.split())
    assert find_faults(read_plan(diecast, *model), disassemble(compiled(*model).path)) == {}
