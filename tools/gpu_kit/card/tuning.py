"""Stage 5: times each kernel's candidate schedules, and keeps the fastest for `--tuning`."""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from .support import KIT, Figures, read_manifest, run_artifact

# The same method as `diecast compile --autotune`.
PROMPT_TOKENS = 512
NEW_TOKENS = 17
LEAST_GAIN = 0.02
FILE_VERSION = 2


def workload_of(step: str, context: int) -> tuple[str, int, int] | None:
    """The key of the profile, the prompt tokens and the new tokens that time a step, if any do.
    A schedule's name starts with that of its step, as in step512/gemm_6144x4096."""
    if step.startswith("score"):
        return None
    if step == "step1":
        return "decode", PROMPT_TOKENS, min(NEW_TOKENS, context // 2)
    return "prefill", int(step.removeprefix("step")), 1


def time_step(artifact: Path, step: str, context: int) -> dict[str, float]:
    """By schedule, had every launch of the step been as fast as the fastest."""
    if not (workload := workload_of(step, context)):
        return {}
    entry, prompt, new = workload
    sizes = ("--prompt-tokens", min(prompt, context - new), "--new-tokens", new)
    with tempfile.NamedTemporaryFile("w") as file:
        profile = Path(file.name)
        run_artifact(artifact, "bench", *sizes, "--temperature", 0, profile=profile)
        kernels = json.loads(profile.read_text())[entry]
    nanoseconds: Counter[str] = Counter()
    for name, times in kernels.items():
        least = round(times["least_seconds"] * 1e9)
        nanoseconds[f"{step}/{name.rpartition('_')[0]}"] += least * times["launches"]
    return {name: total / 1e9 for name, total in nanoseconds.items()}


def tune(name: str) -> Figures:
    packed = read_manifest()["tuning"][name]
    candidates = packed["candidates"]
    steps = sorted({key.split("/")[0] for key in candidates[0]})
    seconds: list[dict[str, float]] = [{} for _ in candidates]
    for step in steps:
        for index, found in enumerate(seconds):
            found.update(time_step(KIT / "tuning" / name / str(index), step, packed["context"]))

    schedules, times = {}, {}
    for key, expected in candidates[0].items():
        times[key] = [found.get(key, 0) for found in seconds]
        # A kernel with few candidates repeats its first, which must not win by luck.
        costs = [
            time if candidate[key] != expected else math.inf
            for time, candidate in zip(times[key], candidates, strict=True)
        ]
        wins = min(costs) < times[key][0] * (1 - LEAST_GAIN)
        schedules[key] = candidates[costs.index(min(costs))][key] if wins else expected
    return {"section": packed["section"], "schedules": schedules, "seconds": times}


def tuning_file(outcomes: dict[str, dict[str, Any]]) -> dict[str, Any] | None:
    sections: dict[str, Figures] = {}
    for name, outcome in outcomes.items():
        if name.startswith("5/") and outcome["status"] == "passed":
            figures = outcome["figures"]
            sections.setdefault(figures["section"], {}).update(figures["schedules"])
    return {"diecast_tuning": FILE_VERSION, "schedules": sections} if sections else None
