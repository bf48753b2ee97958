"""--autotune and --tuning. Which candidate wins depends on the machine, so nothing here asks."""

import json

import numpy as np
import pytest

from support.processor import missing_features
from tools.common.models import random_ids
from tools.common.programs import run

INT4 = ("--context", 96, "--quant", "int4")
SECTION = "avx2 int4-32"
MATMULS = ("256x128", "128x128", "384x128", "128x192")
SCHEDULE = {"rows": 1, "panels": 1, "span": 1, "prefetch": 0}


def tuning_file(folder, schedules, **others):
    path = folder / "tuning.json"
    path.write_text(json.dumps({"diecast_tuning": 1, "schedules": schedules} | others))
    return path


@pytest.fixture
def compile_for_avx2(diecast, tiny_model, tmp_path):
    def compile(*flags, **options):
        target = ("--target", "cpu", "--cpu", "avx2", *INT4)
        return run(
            diecast, "compile", tiny_model(), "-o", tmp_path / "out", *target, *flags, **options
        )

    return compile


def test_autotune_stores_what_it_chose_and_keeps_the_rest(tiny_model, for_cpu, tmp_path):
    earlier = {"other": {"gemv_1x1": SCHEDULE}, SECTION: {"gemv_2x2": SCHEDULE}}
    path = tuning_file(tmp_path, earlier)
    tuned = for_cpu(tiny_model(), *INT4, "--autotune", "--tuning", path, cpu="avx2")
    stored = json.loads(path.read_text())["schedules"]
    assert stored["other"] == earlier["other"]
    timed = {f"{kind}_{shape}" for kind in ("gemv", "gemm") for shape in MATMULS}
    assert stored[SECTION].keys() >= timed | {"gemv_2x2", "gemv_320x128"}

    replayed = for_cpu(tiny_model(), *INT4, "--tuning", path, cpu="avx2")
    assert replayed.path.read_bytes() == tuned.path.read_bytes()


@pytest.mark.parametrize("values", [(1, 3, 4096, 65536), (16, 2, 3, 1), (4, 1, 1, 0)])
@pytest.mark.parametrize("cpu", ["avx2", "avx512+vnni"])
def test_no_schedule_changes_a_bit(tiny_model, for_cpu, tmp_path, cpu, values):
    schedule = dict(zip(SCHEDULE, values, strict=True))
    section = {f"{kind}_{shape}": schedule for kind in ("gemv", "gemm") for shape in MATMULS}
    path = tuning_file(tmp_path, {f"{cpu} int4-32": section})
    plain, tuned = (
        for_cpu(tiny_model(), *INT4, *more, cpu=cpu) for more in ((), ("--tuning", path))
    )
    assert plain.path.read_bytes() != tuned.path.read_bytes()
    assert plain.weights.read_bytes() == tuned.weights.read_bytes()
    ids = random_ids(75, 320)
    np.testing.assert_array_equal(plain.score(ids, 70), tuned.score(ids, 70))


def test_an_untuned_matmul_is_named(compile_for_avx2, tmp_path):
    path = tuning_file(tmp_path, {SECTION: {"gemv_256x128": SCHEDULE}})
    path.write_text(path.read_text().replace(",", ",\r\n"), encoding="utf-16")
    said = compile_for_avx2("--tuning", path).stderr
    assert "no schedule for gemv_128x192" in said
    assert "gemv_256x128" not in said


@pytest.mark.parametrize(
    ("schedules", "others", "message"),
    [
        ({}, {}, "no schedules for avx2 int4-32; add --autotune"),
        ({}, {"diecast_tuning": 3}, "reads versions 1 and 2"),
        ({}, {"schedule": {}}, "the keys here are"),
        ([1], {}, "schedules is"),
        ({SECTION: {"gemv_1x1": SCHEDULE | {"rows": 0}}}, {}, "rows is 0"),
        ({SECTION: {"gemv_1x1": SCHEDULE | {"span": 1.5}}}, {}, "span is 1.5"),
        ({SECTION: {"gemv_1x1": SCHEDULE | {"row": 1}}}, {}, "row is 1"),
        (
            {SECTION: {"gemv_1x1": {"rows": 1, "span": 1}}},
            {},
            "needs rows, panels, span and prefetch",
        ),
    ],
)
def test_a_bad_file_is_refused(compile_for_avx2, tmp_path, schedules, others, message):
    path = tuning_file(tmp_path, schedules, **others)
    said = compile_for_avx2("--tuning", path, status=1).stderr
    assert str(path) in said
    assert message in said
    assert list(tmp_path.iterdir()) == [path]


def test_autotune_overwrites_no_other_kind_of_file(compile_for_avx2, tmp_path):
    path = tmp_path / "notes.json"
    path.write_text("{}")
    assert "is no tuning file" in compile_for_avx2("--autotune", "--tuning", path, status=1).stderr
    assert path.read_text() == "{}"


def test_a_missing_file_is_an_error(compile_for_avx2, tmp_path):
    assert "absent.json" in compile_for_avx2("--tuning", tmp_path / "absent.json", status=1).stderr


def test_autotune_needs_a_processor_that_can_run_the_result(diecast, tiny_model, tmp_path):
    lacking = [cpu for cpu in ("avx2+vnni", "avx512+vnni+bf16") if missing_features(cpu)]
    if not lacking:
        pytest.skip("this processor has every instruction set")
    flags = ("--target", "cpu", "--cpu", lacking[0], *INT4, "--autotune")
    result = run(diecast, "compile", tiny_model(), "-o", tmp_path / "out", *flags, status=1)
    assert "could not run the model on this machine" in result.stderr
