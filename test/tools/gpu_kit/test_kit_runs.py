"""How the GPU kit spends its time, keeps its results, and survives what a card may do."""

import contextlib
import ctypes
import json
import math
import os
import re
import select
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from gpu_kit.conftest import SHAPE, unpack
from tools.gpu_kit.card import jobs, stages

# Jobs that a worker can run beside those of the kit.
PROBES = """
import os, subprocess
def process():
    print("not for a later job's log")
    return os.getpid()
def hang(pipe):
    subprocess.run(["sleep", "1000"], stdout=open(pipe, "w"))
def die():
    print("last words")
    os._exit(3)
"""


@pytest.fixture
def run_probes(kit, monkeypatch):
    folder = kit.copied().folder
    (folder / "card/probes.py").write_text(PROBES)
    monkeypatch.setattr(jobs, "KIT", folder)
    monkeypatch.setattr(jobs, "__package__", "card")

    def run(*listed, deadline=math.inf):
        outcomes = {}
        jobs.run_jobs(listed, deadline, 1, outcomes.__setitem__)
        return outcomes

    return run


def probe(name, function="process", *arguments, seconds=600, worker=""):
    return jobs.Job(name, f"probes.{function}", arguments, seconds, worker)


def hang(name, seconds=0.1):
    return probe(name, "hang", os.devnull, seconds=seconds)


def test_a_worker_lasts_until_a_fault_or_another_kind_of_job(run_probes):
    listed = [probe("a"), probe("b"), probe("c", "die"), probe("d"), probe("e", worker="other")]
    outcomes = run_probes(*listed)
    a, b, d, e = (outcomes[name]["figures"] for name in "abde")
    assert a == b and len({b, d, e}) == 3
    assert (outcomes["c"]["status"], outcomes["c"]["log"]) == ("failed", "last words\n")


def test_a_series_that_hangs_goes_last(run_probes):
    outcomes = run_probes(*map(hang, ["1/on/a", "1/on/b", "1/on/c"]), probe("1/off/a"))
    assert [(name, outcome["status"]) for name, outcome in outcomes.items()] == [
        ("1/on/a", "timed_out"),
        ("1/on/b", "timed_out"),
        ("1/off/a", "passed"),
        ("1/on/c", "timed_out"),
    ]


def test_the_end_of_a_stage_leaves_jobs_pending(run_probes):
    outcomes = run_probes(hang("a", seconds=1000), probe("b"), deadline=time.monotonic() + 1)
    assert outcomes.keys() == {"a"}
    assert outcomes["a"]["status"] == "pending" and outcomes["a"]["seconds"] > 0


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_killed_in_a_hung_kernel_goes_on_later(mocked, tmp_path, ending):
    kit = mocked.copied()
    # The artifact holds this pipe open, so its end shows that nothing is left on the GPU.
    os.mkfifo(tmp_path / "pipe")
    artifact = kit.folder / "shapes" / SHAPE / "model"
    real = artifact.rename(artifact.with_name("real"))
    artifact.write_text(f'#!/bin/sh\nexec 9>"${{PIPE:-/dev/null}}"\necho >&9\nexec "{real}" "$@"\n')
    artifact.chmod(0o755)

    chosen = ("--only", "1/pdl_off/plain", "--only", "3/pdl_on/*/standard")
    environment = kit.having(MOCK_HANG=1, PIPE=tmp_path / "pipe").environment()
    with (
        open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe,
        subprocess.Popen(kit.command(*chosen), env=environment) as process,
    ):
        while not select.select([pipe], [], [], 0.1)[0]:
            assert process.poll() is None
        process.send_signal(ending)
        os.set_blocking(pipe.fileno(), True)
        assert pipe.read() == "\n"
    assert process.returncode == (1 if ending == signal.SIGTERM else -ending)
    assert list(kit.statuses().values()) == ["passed", "pending"]

    assert "1/pdl_off" not in kit.run(*chosen).stderr
    assert list(kit.statuses().values()) == ["passed", "passed"]


def test_a_bare_machine_goes_on_from_the_results_file_alone(mocked, archive, tmp_path):
    mocked.run("--only", "1/pdl_off/plain")
    machine = tmp_path / "another machine"
    machine.mkdir()
    later = replace(mocked, folder=unpack(archive, machine), results=machine / "results.json")
    shutil.copy(mocked.results, later.results).chmod(0o444)

    done = later.run("--only", "1/pdl_off/plain", "--only", "1/pdl_off/odd_sizes")
    assert re.findall(r"(\S+): passed", done.stderr) == ["1/pdl_off/odd_sizes"]
    assert later.outcomes()["1/pdl_off/plain"] == mocked.outcomes()["1/pdl_off/plain"]
    assert re.search(r"^1/pdl_off +2$", (machine / "results.txt").read_text(), re.MULTILINE)


def test_results_of_another_kit_or_device_are_left_alone(mocked, simulated):
    chosen = ("--only", "1/memcheck/plain")
    mocked.run(*chosen, status=None)
    content = json.loads(mocked.results.read_text())
    for text, words in [
        (json.dumps(content), "gpu 'a mock'"),
        (json.dumps(content | {"version": 2}), "another kit"),
        (json.dumps(content | {"kit": content["kit"] | {"digest": "0"}}), "another kit"),
        ("[]", "no results file"),
        ("{", "no results file"),
    ]:
        mocked.results.write_text(text)
        assert words in simulated.run(*chosen, status=1).stderr
        assert mocked.results.read_text() == text


def test_no_gpu(kit):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a CUDA driver")
    assert "check nvidia-smi" in kit.run(status=1).stderr
    assert not kit.results.exists()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([6], 2, "1 to 5"),
        (["--time-factor", "nan"], 2, "--time-factor"),
        (["--results", "table.txt"], 2, ".json"),
        (["--max-autotune", "gpt"], 2, SHAPE),
        ([1, "--only", "3/*"], 1, "--list"),
        (["--results", "absent/results.json"], 1, "absent"),
    ],
)
def test_bad_arguments(mocked, arguments, status, words):
    errors = mocked.run(*arguments, status=status).stderr
    assert words in errors and "Traceback" not in errors


def test_max_autotune_is_for_the_smallest_shape_and_on_request():
    shapes = {
        name: {"weight_bytes": size, "workloads": {"standard": [4, 4]}}
        for name, size in [("large", 2), ("small", 1)]
    }
    for asked, expected in [([], ["small"]), (["large", "small"], ["large", "small"])]:
        names = [job.name.split("/") for job in stages.peers({"shapes": shapes}, "cuda", asked)]
        assert [name[2] for name in names if name[1] == "max_autotune"] == expected
