"""The command line of run.py."""

import argparse
import math
import signal
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from . import plan, stages
from .jobs import GRACE_SECONDS, Job, Outcome, run_jobs
from .results import Results
from .support import Failed, note, read_manifest


def parse_arguments(manifest: stages.Manifest) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Checks and measures Diecast on this machine's H100, for at most 9 minutes. "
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
        "by default, the most telling jobs of all stages",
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
    if not set(arguments.stages) <= plan.STAGE_SECONDS.keys():
        parser.error("the stages are 1 to 5")
    if not (math.isfinite(arguments.time_factor) and 0 < arguments.time_factor <= 1000):
        parser.error("--time-factor must be above 0, and at most 1000")
    if arguments.results.suffix != ".json":
        parser.error("the name of --results must end in .json")
    return arguments


def choose_jobs(manifest: stages.Manifest, arguments: argparse.Namespace) -> list[plan.Phase]:
    device, autotuned = arguments.torch_device, list(dict.fromkeys(arguments.max_autotune))
    by_stage = {
        1: list(stages.correctness(manifest)),
        2: list(stages.limits(device)),
        3: list(stages.speed(manifest)),
        4: list(stages.peers(manifest, device, autotuned)),
        5: list(stages.tuning(manifest)),
    }
    phases = plan.plan_run(by_stage, arguments.stages, autotuned)
    patterns = arguments.only or ["*"]
    if chosen := plan.keep(phases, lambda job: any(fnmatchcase(job.name, p) for p in patterns)):
        return chosen
    raise Failed(f"no job matches {' or '.join(patterns)}; --list names them")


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
    names = [job.name for phase in chosen for job in phase.jobs]
    if arguments.list:
        print(*names, sep="\n")
        return 0

    factor = arguments.time_factor
    # The last seconds are for stopping the last worker and saving the results.
    end = time.monotonic() + (plan.RUN_SECONDS - 2 * GRACE_SECONDS) * factor
    needs_gpu = arguments.torch_device == "cuda" or any(name[0] in "135" for name in names)
    results = Results(arguments.results, manifest["kit"], describe_machine(needs_gpu, arguments))
    for name in names:
        results.outcomes.setdefault(name, {"status": "pending"})
    results.save()

    def record(name: str, outcome: Outcome) -> None:
        # Under --again, a job that is cut short keeps its earlier result.
        if outcome["status"] == "pending" and results.is_done(name):
            return
        results.outcomes[name] = outcome
        results.save()
        if results.is_done(name):
            note(f"{name}: {outcome['status']} in {outcome['seconds']} s")

    undone = plan.keep(chosen, lambda job: arguments.again or not results.is_done(job.name))
    for phase in plan.resume(undone, results.outcomes):
        run_jobs(phase.jobs, min(time.monotonic() + phase.seconds * factor, end), factor, record)

    print(results.table(), end="")
    statuses = {results.outcomes[name]["status"] for name in names}
    if "pending" in statuses:
        note("time ran out for some jobs; the same command goes on with them")
    note(f"the results are in {arguments.results}")
    return 1 if statuses & {"failed", "timed_out"} else 0


def main() -> int:
    manifest = read_manifest()
    arguments = parse_arguments(manifest)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run_stages(manifest, arguments)
    except (Failed, OSError) as error:
        note(f"error: {error}")
    except KeyboardInterrupt:
        note(f"interrupted; the results so far are in {arguments.results}")
    return 1
