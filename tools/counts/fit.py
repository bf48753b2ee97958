"""Fits the cost model's constants to half of the published timings, and tests it on the rest."""

import math
import zlib
from pathlib import Path

import numpy as np

from .clock import ask
from .published import ENGINES, Timing

# What a launch takes in those runs, where none overlaps another. Diecast's model has no use for it.
ALONE = "loneLaunchSeconds"
ROUNDS = 12
STEP = 1.02
# Past this error, a timing pulls no harder (Huber's loss).
OUTLIER = 0.1

Constants = dict[str, float]
Table = list[list[str]]


def is_held_out(timing: Timing) -> bool:
    """By shape, so that the fit has seen no timing of the same weights or heads."""
    return zlib.crc32(repr(timing.family).encode()) // 256 % 2 == 0


def predict(programs: Path, timings: list[Timing], trials: list[Constants]) -> np.ndarray:
    """A row for each timing, and a column for each trial."""
    answer = ask(programs, "kernels", kernels=[one.kernel for one in timings], cards=trials)
    launches = np.outer([one.launches for one in timings], [trial[ALONE] for trial in trials])
    return np.array(answer["seconds"]) + launches


def fastest(timings: list[Timing]) -> np.ndarray:
    return np.array([min(timing.seconds.values()) for timing in timings])


def fit(programs: Path, timings: list[Timing], constants: Constants) -> Constants:
    """Gauss-Newton on the logarithms of the constants and the times."""
    for _ in range(ROUNDS):
        trials = [constants, *(constants | {key: STEP * x} for key, x in constants.items())]
        errors = np.log(predict(programs, timings, trials) / fastest(timings)[:, None])
        slopes = (errors[:, 1:] - errors[:, :1]) / math.log(STEP)
        weights = np.sqrt(OUTLIER / np.maximum(np.abs(errors[:, :1]), OUTLIER))
        moves = np.linalg.lstsq(weights * slopes, -weights[:, 0] * errors[:, 0], rcond=1e-4)[0]
        factors = np.exp(np.clip(moves, -0.3, 0.3))
        constants = {key: x * f for (key, x), f in zip(constants.items(), factors, strict=True)}
    return constants


def errors(programs: Path, timings: list[Timing], constants: Constants) -> Table:
    rows = [["Kernel", "Timings", "Median error", "90th percentile", "Bias", "Over TensorRT-LLM"]]
    for kind in sorted({timing.kind for timing in timings}):
        some = [timing for timing in timings if timing.kind == kind]
        seconds = predict(programs, some, [constants])[:, 0]
        error = seconds / fastest(some) - 1
        sizes = (f"{x:.0%}" for x in np.percentile(np.abs(error), [50, 90]))
        over = np.median(seconds / [timing.seconds[ENGINES[0]] for timing in some])
        rows.append([kind, f"{len(some):,}", *sizes, f"{np.median(error):+.0%}", f"{over:.2f}"])
    return rows


def tables(programs: Path, timings: list[Timing]) -> list[Table]:
    """The errors are those of this build's constants, so that they hold for its estimates."""
    built: Constants = ask(programs, "kernels", kernels=[], cards=[])["constants"]
    seen = [timing for timing in timings if not is_held_out(timing)]
    fitted = fit(programs, seen, built | {ALONE: 3e-6})
    constants = [["Constant", "In Card.h", f"Fitted to {len(seen):,} timings"]]
    for key, value in fitted.items():
        constants.append([key, f"{built[key]:.3g}" if key in built else "", f"{value:.3g}"])
    held_out = list(filter(is_held_out, timings))
    return [constants, errors(programs, held_out, built | {ALONE: fitted[ALONE]})]
