"""A GEMM's results that leave by TMA, with all the simulator's checks."""

import json
import os
import re

import pytest

from sim.ptx import mutate
from support.marks import long
from tools.common.accuracy import check, sizes
from tools.common.models import random_ids
from tools.common.programs import run
from tools.gpu_kit.tuning import pin_schedules

# Queries are pairs 64 apart, and the last span of the SwiGLU is cut short.
MODEL = sizes(128, 330, 131, heads=2, kv_heads=1, head=128) | {"num_hidden_layers": 1}
# The second tile of tokens ends inside a warp's rows, and has warps with none.
LENGTH = 170


@pytest.fixture
def given(diecast, tiny_model, tmp_path):
    """The arguments that compile the model with such tiles, of which a block takes several."""

    def make(tokens, rows, stages):
        arguments = [tiny_model(**MODEL), "--quant", "none", "--context", 512, "--sms", 2]
        tile = {"tokens": tokens, "rows": rows, "stages": stages, "cluster": 1, "blocks": 2}
        pin_schedules(diecast, arguments, {"step*/gemm*": tile}, tmp_path / "tuning.json")
        return *arguments, "--tuning", tmp_path / "tuning.json"

    return make


@pytest.mark.parametrize(
    ("tokens", "rows", "stages", "stores"),
    [
        pytest.param(128, 256, 4, True, id="two slots"),
        long(64, 128, 9, True, id="one slot"),
        long(128, 128, 7, False, id="no room"),
    ],
)
def test_results_are_right(given, compiled, tmp_path, tokens, rows, stages, stores):
    folder, *flags = given(tokens, rows, stages)
    artifact = compiled(folder, *flags).simulated("--report", tmp_path / "report.json")
    check(artifact, folder, LENGTH, decoded=1)
    kernels = json.loads((tmp_path / "report.json").read_text())["kernels"]
    storing = [row["name"] for row in kernels if any("stmatrix" in form for form in row["forms"])]
    assert len(storing) == (2 if stores else 0), storing


@pytest.mark.long
@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(wait_group\.read) 1;", r"\1 2;", "races with the bulk copy's read"),
        (r"(?s)(stmatrix(?:(?!stmatrix).)*?)fence\.proxy\.async[^;]*;", r"\1", "fence.proxy.async"),
    ],
)
def test_a_mutant_is_reported(
    given, compiled, diecast, program, tmp_path, pattern, replacement, message
):
    arguments = given(128, 256, 4)
    path = tmp_path / "kernels.ptx"
    ptx = run(diecast, "compile", *arguments, "-o", "-", "--emit", "ptx").stdout
    path.write_text(mutate(ptx, pattern, replacement))
    variables = {"LD_LIBRARY_PATH": str(program("libcuda.so.1").parent), "MOCK_PTX": str(path)}
    ids = ",".join(map(str, random_ids(LENGTH, 131)))
    command = (compiled(*arguments).path, "generate", "--ids", ids, "--max-tokens", 1)
    assert re.search(message, run(*command, status=1, env=os.environ | variables).stderr)
