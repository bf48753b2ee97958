"""--autotune and --tuning for the H100, on the clock of test/runtime/device/MockDriver.cpp."""

import contextlib
import ctypes
import json
import os

import pytest

from e2e.test_tuning import tuning_file
from tools.common.accuracy import check
from tools.common.programs import run
from tools.common.schedules import CANDIDATES, read_schedules

SECTION = "h100/132 bf16"
GEMM = "step128/gemm_384x128"
SCHEDULE = {"tokens": 64, "rows": 96, "stages": 5, "cluster": 2, "blocks": 4}


@pytest.fixture
def model(tiny_model):
    return tiny_model(), "--context", 128


@pytest.mark.long
def test_autotune_keeps_the_fastest_candidate(diecast, program, model, tmp_path):
    """On this clock, that is the one with the least shared memory."""
    mock = {"LD_LIBRARY_PATH": str(program("libcuda.so.1").parent), "MOCK_CLOCK": "shared"}
    flags = (*model, "--sms", 2, "--tuning", tmp_path / "tuning.json", "-o")
    run(diecast, "compile", "--autotune", *flags, tmp_path / "tuned", env=os.environ | mock)
    stored = json.loads((tmp_path / "tuning.json").read_text())["schedules"]["h100/2 bf16"]

    offered = [read_schedules(diecast, *model, "--sms", 2, "--candidate", n) for n in CANDIDATES]
    sizes = [(each[GEMM]["tokens"] + each[GEMM]["rows"]) * each[GEMM]["stages"] for each in offered]
    assert stored[GEMM] == offered[sizes.index(min(sizes))][GEMM] != offered[0][GEMM]
    assert stored.keys() == offered[0].keys()

    run(diecast, "compile", *flags, tmp_path / "replayed")
    assert (tmp_path / "replayed").read_bytes() == (tmp_path / "tuned").read_bytes()


def test_a_schedule_that_is_no_candidate_is_used(diecast, compiled, model, tmp_path):
    flags = (*model, "--tuning", tuning_file(tmp_path, {SECTION: {GEMM: SCHEDULE}}))
    assert read_schedules(diecast, *flags)[GEMM] == SCHEDULE
    check(compiled(*flags), model[0], 70)


@pytest.mark.parametrize(
    ("name", "change", "status", "message"),
    [
        (GEMM, {"rows": 100}, 0, f"the schedule for {GEMM} in"),
        (GEMM, {"blocks": 3}, 0, "does not fit, so that keeps its default"),
        (GEMM, {"stages": 32}, 0, "does not fit"),
        (GEMM, {"cluster": 8}, 1, "cluster is 8"),
        (GEMM, {"splits": 2}, 1, "the keys here are tokens, rows, stages, cluster, blocks"),
        ("gemm_384x128", {}, 1, "a kernel is named like"),
    ],
)
def test_a_bad_schedule_is_named(diecast, model, tmp_path, name, change, status, message):
    path = tuning_file(tmp_path, {SECTION: {name: SCHEDULE | change}})
    stop = ("-o", "-", "--stop-after", "llm-schedule")
    assert message in run(diecast, "compile", *model, "--tuning", path, *stop, status=status).stderr


def test_autotune_needs_a_card(diecast, model, tmp_path):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a CUDA driver")
    result = run(diecast, "compile", *model, "-o", tmp_path / "out", "--autotune", status=1)
    assert "could not run the model on this machine" in result.stderr
    assert not list(tmp_path.iterdir())
