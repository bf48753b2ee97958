"""Which jobs a run takes, in what order, and how long it has for them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from .jobs import Job, Outcome
from .stages import LEADING_SHAPES

RUN_SECONDS = 9 * 60
STAGE_SECONDS = {1: 220, 2: 50, 3: 260, 4: 380, 5: 150}


@dataclass(frozen=True)
class Phase:
    """Jobs that share a deadline: a stage that was named, or else the whole run."""

    jobs: list[Job]
    seconds: float


def priorities(autotuned: Sequence[str]) -> list[str]:
    """Patterns for the jobs of a run that names no stage, the most telling first."""

    def leading(*patterns: str) -> list[str]:
        return [pattern.format(shape) for pattern in patterns for shape in LEADING_SHAPES]

    return [
        "1/pdl_*",
        "1/batch/*",
        "1/sampling/*",
        "1/preemption/*",
        "1/speculation/*",
        "1/constraints/*",
        "1/several_gpus/*",
        "1/calibration/*",
        "1/*check/plain",
        "1/memcheck/mixed",
        "3/same_answers/*",
        *leading("3/same_bits/{}*", "3/pdl_on/{}*"),
        "3/serving/*",
        "3/speculation/*",
        "2/*",
        *leading("3/kernels/{}*", "3/pdl_off/{}/*", "3/carve_outs/{}"),
        *(f"4/max_autotune/{shape}/*" for shape in autotuned),
        *leading("4/eager/{}/standard"),
        "3/pdl_on/*",
        "1/*",
        *leading("4/compiled/{}/*", "4/vllm/{}/*", "4/sglang/{}/*"),
        "3/*",
        "5/*",
        "*",
    ]


def plan_run(
    by_stage: Mapping[int, list[Job]], named: Sequence[int], autotuned: Sequence[str]
) -> list[Phase]:
    if named:
        return [Phase(by_stage[stage], STAGE_SECONDS[stage]) for stage in dict.fromkeys(named)]
    patterns = priorities(autotuned)

    def priority(job: Job) -> int:
        return [fnmatchcase(job.name, pattern) for pattern in patterns].index(True)

    everything = [job for jobs in by_stage.values() for job in jobs]
    return [Phase(sorted(everything, key=priority), RUN_SECONDS)]


def keep(phases: Sequence[Phase], is_wanted: Callable[[Job], bool]) -> list[Phase]:
    kept = [Phase(list(filter(is_wanted, phase.jobs)), phase.seconds) for phase in phases]
    return [phase for phase in kept if phase.jobs]


def resume(phases: Sequence[Phase], outcomes: Mapping[str, Outcome]) -> list[Phase]:
    """Starts with a job that an earlier deadline cut short, so that it gets its whole limit and a
    hang is recorded. Jobs that have already been tried, such as skipped ones, go last."""

    def rank(job: Job) -> tuple[bool, bool]:
        outcome = outcomes[job.name]
        return outcome["status"] != "pending", "seconds" not in outcome

    ordered = [Phase(sorted(phase.jobs, key=rank), phase.seconds) for phase in phases]
    return sorted(ordered, key=lambda phase: rank(phase.jobs[0]))
