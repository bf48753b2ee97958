"""The command line of run.py."""

import argparse
import json
import math
import signal
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from . import stages
from .jobs import Job, Outcome, run_jobs
from .results import Results
from .support import KIT, Failed, note


def parse_arguments(manifest: stages.Manifest) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Checks and measures Diecast on this machine's H100. "
        "A later run adds to the results of an earlier one, and does only what that left undone."
    )
    add = parser.add_argument
    add("--version", action="version", version=manifest["kit"]["diecast"])
    add(
        "stages",
        metavar="STAGE",
        type=int,
        nargs="*",
        help="1 correctness, 2 the card's limits, 3 Diecast's speed, 4 other engines, 5 tuning; "
        "default all",
    )
    add("--results", metavar="FILE.json", type=Path, default=Path("results.json"))
    add("--only", metavar="PATTERN", action="append", help="run only such jobs, as '*/ladder-1b/*'")
    add("--again", action="store_true", help="also run the jobs that have a result")
    add("--list", action="store_true", help="print the names of the jobs, and run none")
    add(
        "--max-autotune",
        metavar="SHAPE",
        action="append",
        default=[],
        choices=[name for name in manifest["shapes"] if "+" not in name],
        help="add torch.compile's max-autotune for this shape",
    )
    add("--time-factor", metavar="F", type=float, default=1.0, help="multiply every time limit")
    add("--torch-device", choices=["cuda", "cpu"], default="cuda", help="for stages 2 and 4")
    arguments = parser.parse_args()
    if not set(arguments.stages) <= stages.STAGE_SECONDS.keys():
        parser.error("the stages are 1 to 5")
    if not (math.isfinite(arguments.time_factor) and 0 < arguments.time_factor <= 1000):
        parser.error("--time-factor must be above 0, and at most 1000")
    if arguments.results.suffix != ".json":
        parser.error("the name of --results must end in .json")
    return arguments


def choose_jobs(manifest: stages.Manifest, arguments: argparse.Namespace) -> dict[int, list[Job]]:
    device = arguments.torch_device
    everything = {
        1: stages.correctness(manifest),
        2: stages.limits(device),
        3: stages.speed(manifest),
        4: stages.peers(manifest, device, list(dict.fromkeys(arguments.max_autotune))),
        5: stages.tuning(manifest),
    }
    patterns = arguments.only or ["*"]
    chosen = {
        stage: [job for job in everything[stage] if any(fnmatchcase(job.name, p) for p in patterns)]
        for stage in dict.fromkeys(arguments.stages or everything)
    }
    if not any(chosen.values()):
        raise Failed(f"no job matches {' or '.join(patterns)}; --list names them")
    return {stage: jobs for stage, jobs in chosen.items() if jobs}


def describe_machine(needs_gpu: bool, arguments: argparse.Namespace) -> dict[str, Any]:
    """Even this runs in a worker: a context here would hold memory that the largest shape needs."""
    found: dict[str, Outcome] = {}
    job = Job("machine", "machine.describe", [needs_gpu], 45)
    run_jobs([job], math.inf, arguments.time_factor, found.__setitem__)
    if found["machine"]["status"] != "passed":
        raise Failed(f"cannot use this machine: {found['machine']['message']}")
    return {**found["machine"]["figures"], "torch_device": arguments.torch_device}


def run_stages(manifest: stages.Manifest, arguments: argparse.Namespace) -> int:
    chosen = choose_jobs(manifest, arguments)
    if arguments.list:
        print(*(job.name for jobs in chosen.values() for job in jobs), sep="\n")
        return 0

    start = time.monotonic()
    needs_gpu = arguments.torch_device == "cuda" or bool(chosen.keys() & {1, 3, 5})
    results = Results(arguments.results, manifest["kit"], describe_machine(needs_gpu, arguments))

    def record(name: str, outcome: Outcome) -> None:
        results.outcomes[name] = outcome
        results.save()
        if outcome["status"] != "skipped":
            note(f"{name}: {outcome['status']} in {outcome['seconds']} s")

    for stage, jobs in chosen.items():
        undone = [
            job
            for job in jobs
            if arguments.again or results.status(job.name) in ("pending", "skipped")
        ]
        for job in undone:
            results.outcomes.setdefault(job.name, {"status": "pending"})
        results.save()
        deadline = start + stages.STAGE_SECONDS[stage] * arguments.time_factor
        run_jobs(undone, deadline, arguments.time_factor, record)
        start = time.monotonic()

    print(results.table(), end="")
    statuses = {results.status(job.name) for jobs in chosen.values() for job in jobs}
    if "pending" in statuses:
        note("time ran out for some jobs; the same command goes on with them")
    note(f"the results are in {arguments.results}")
    return 1 if statuses & {"failed", "timed_out"} else 0


def main() -> int:
    manifest = json.loads((KIT / "manifest.json").read_text())
    arguments = parse_arguments(manifest)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run_stages(manifest, arguments)
    except (Failed, OSError) as error:
        note(f"error: {error}")
    except KeyboardInterrupt:
        note(f"interrupted; the results so far are in {arguments.results}")
    return 1
