"""The order and the deadlines of the whole kit's jobs, with a clock and workers that pretend."""

import fnmatch
import json
import sys
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from support.marks import long
from tools.common.shapes import SHAPES
from tools.gpu_kit.card import jobs, main, plan, results
from tools.gpu_kit.models import MODELS, batch_series, on_one_gpu
from tools.gpu_kit.serving import SERVED
from tools.gpu_kit.shapes import DRAFTED, QUANTIZED, TUNED, workloads

# A job's limit grows with the weights, so each shape here fills an H100.
MANIFEST = {
    "kit": {"diecast": "diecast", "commit": "none"},
    "models": on_one_gpu(MODELS),
    "split": ["dense_on_4"],
    "batches": batch_series(MODELS),
    "calibration": [{"name": "kernel", "file": "kernel.pickle"}],
    "shapes": {
        name: {"weight_bytes": 80 * 2**30, "workloads": workloads(name, 4096)}
        for name in (*SHAPES, *QUANTIZED)
    },
    "serving": {
        name: {kind: asdict(workload) for kind, workload in workloads.items()}
        for name, workloads in SERVED.items()
    },
    "tuning": dict.fromkeys(TUNED),
    "drafted": DRAFTED,
}
AUTOTUNE = ("--max-autotune", "ladder-42b")
COMMANDS = ["", "1", "2", "3", "4", "5", "1 2 3", "4 5", "1 2 3 4 5", "5 4 3"]


class Machine:
    """It answers the first question at the last moment, and every worker is slow to stop. A job
    hangs, unless its name contains `lacks`, and then it is skipped after ten seconds."""

    def __init__(self, monkeypatch, folder):
        self.now, self.lacks, self.started = 0.0, "nothing", []
        self.monkeypatch, self.results = monkeypatch, folder / "results.json"
        for module in (jobs, main):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(
            jobs, "Worker", lambda name: SimpleNamespace(name=name, run=self.work, stop=self.stop)
        )
        # Thousands of results are saved here, so they skip the disk's queue and the table.
        monkeypatch.setattr(results.os, "fsync", lambda _: None)
        monkeypatch.setattr(results, "render", lambda _: "")

    def work(self, job, seconds):
        if job.name == "machine":
            self.now += seconds
            return {"status": "passed", "figures": {"gpu": "a card"}}
        self.started.append(job.name)
        if self.lacks in job.name and seconds >= 10:
            self.now += 10
            return {"status": "skipped", "message": "absent"}
        self.now += seconds
        return {"status": "timed_out", "message": "no answer"}

    def stop(self):
        self.now += jobs.GRACE_SECONDS

    def parse(self, *words):
        self.monkeypatch.setattr(sys, "argv", ["run.py", "--results", str(self.results), *words])
        return main.parse_arguments(MANIFEST)

    def run(self, *words):
        """The seconds that the run took."""
        start = self.now
        main.run_stages(MANIFEST, self.parse(*words))
        return self.now - start

    def statuses(self):
        outcomes = json.loads(self.results.read_text())["results"]
        return {name: outcome["status"] for name, outcome in outcomes.items()}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return Machine(monkeypatch, tmp_path)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_limit_of_every_job_fits_its_phase(machine, command):
    for phase in main.choose_jobs(MANIFEST, machine.parse(*command.split(), *AUTOTUNE)):
        assert [job.name for job in phase.jobs if job.seconds >= phase.seconds] == []


@pytest.mark.parametrize(
    ("command", "lacks"),
    [
        ("", "check/"),
        ("1 2 3", "nothing"),
        ("4 5", "vllm"),
        long("1 2 3 4 5", "1/"),
    ],
)
def test_every_hang_is_recorded_by_runs_of_nine_minutes(machine, command, lacks):
    machine.lacks = lacks
    words = (*command.split(), *AUTOTUNE)
    assert machine.run(*words) <= 9 * 60
    for _ in range(2 * len(machine.statuses())):
        assert machine.run(*words) <= 9 * 60
        statuses = machine.statuses()
        if all(statuses[name] != "pending" for name in statuses if lacks not in name):
            break
    hung = [name for name in statuses if lacks not in name]
    assert {statuses[name] for name in hung} == {"timed_out"}

    machine.started.clear()
    machine.run(*words)
    assert set(machine.started).isdisjoint(hung)


def test_a_job_that_was_cut_short_goes_first(machine):
    machine.run("2", "1")
    cut = machine.started[-1]
    assert machine.statuses()[cut] == "pending"
    machine.started.clear()
    machine.run("1")
    assert machine.started[0] == cut and machine.statuses()[cut] == "timed_out"


def test_again_keeps_the_result_of_a_job_that_it_cuts_short(machine):
    for _ in range(4):
        machine.run("2")
    machine.run("2", "--again")
    assert Counter(machine.statuses().values()) == {"timed_out": 4}


def test_the_default_run_has_every_job_and_starts_with_correctness(machine):
    def names(*words):
        phases = main.choose_jobs(MANIFEST, machine.parse(*words, *AUTOTUNE))
        return [job.name for phase in phases for job in phase.jobs]

    order = names()
    assert sorted(order) == sorted(names(*"12345"))
    landmarks = [
        f"1/pdl_on/{on_one_gpu(MODELS)[-1]}",
        "1/batch/long_and_short",
        "1/preemption/gemma3",
        "1/racecheck/plain",
        "3/same_bits/llama-3.1-8b/standard",
        "3/pdl_on/llama-3.1-8b+fp8/standard",
        "3/serving/llama-3.1-8b+fp8/1000_1000",
        "2/matmul/bfloat16",
        "4/max_autotune/ladder-42b/standard",
        "4/eager/llama-3.1-8b/standard",
        "3/pdl_on/ladder-42b/standard",
        "4/compiled/ladder-42b/standard",
    ]
    assert sorted(landmarks, key=order.index) == landmarks
    for pattern in plan.priorities(["ladder-42b"]):
        assert fnmatch.filter(order, pattern), f"{pattern} names no job"


def test_pytorch_holds_no_memory_while_diecast_runs(machine):
    (phase,) = main.choose_jobs(MANIFEST, machine.parse())
    with_torch = {job.worker for job in phase.jobs if job.name[0] in "24"}
    assert with_torch.isdisjoint(job.worker for job in phase.jobs if job.name[0] in "135")
