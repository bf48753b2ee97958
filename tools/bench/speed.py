"""Finds each engine's fastest settings, then times the engines in turn over several rounds."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .engines import Engine, Runner, Sample, Setting, Work
from .support import Unavailable, note

PHASES = {"prefill": "time_to_first_token_s", "decode": "inter_token_s"}
# A second setting doubles an engine's runs, so it must decode this much faster to get its own.
WORTHWHILE = 1.03

# "engine format" to phase to setting.
Tuning = dict[str, dict[str, Setting]]


@dataclass
class Entry:
    engine: Engine
    format: str
    model: Path

    @property
    def name(self) -> str:
        return f"{self.engine.name} {self.format}"


@dataclass
class Series:
    engine: str
    format: str
    prompt_tokens: int
    # By phase. Seconds are until all have a first token for prefill, and per step for decode.
    settings: dict[str, Setting] = field(default_factory=dict)
    seconds: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in PHASES})
    weight_bytes_per_token: int | None = None
    tried: list[dict[str, object]] = field(default_factory=list)
    sequences: int = 1
    # The machine's read bandwidth right after each sample.
    read_per_s: list[float] = field(default_factory=list)


def rates(series: Series, phase: str) -> list[float]:
    """Tokens per second in each round, of all sequences together."""
    tokens = series.sequences * (series.prompt_tokens if phase == "prefill" else 1)
    return [tokens / seconds for seconds in series.seconds[phase]]


@dataclass(eq=False)
class Trial:
    setting: Setting
    runner: Runner
    sample: Sample

    def seconds(self, phase: str) -> float:
        return float(self.sample[PHASES[phase]])


def attempt(entry: Entry, work: Work, setting: Setting) -> Trial:
    runner = entry.engine.start(entry.model, work, setting)
    try:
        return Trial(setting, runner, runner.sample())
    except BaseException:
        runner.close()
        raise


def tune(entry: Entry, work: Work, series: Series, open_: contextlib.ExitStack) -> dict[str, Trial]:
    """Changes one part of the best setting at a time. The winners stay loaded and warm."""
    choices = entry.engine.choices(entry.format)
    base = {name: values[0] for name, values in choices.items()}
    changes = [{}, *({name: value} for name, values in choices.items() for value in values[1:])]
    best: dict[str, Trial] = {}
    for change in changes:
        setting = base | change
        note(f"{entry.name}: trying {setting}")
        try:
            trial = attempt(entry, work, setting)
        except Unavailable as error:
            series.tried.append({"setting": setting, "error": str(error)})
            continue
        open_.callback(trial.runner.close)
        series.tried.append({"setting": setting, **trial.sample})
        rivals = [*best.values(), trial]
        best = {phase: min(rivals, key=lambda rival: rival.seconds(phase)) for phase in PHASES}
        if best["prefill"].seconds("decode") < WORTHWHILE * best["decode"].seconds("decode"):
            best["decode"] = best["prefill"]
        base = best["prefill"].setting
        for rival in rivals:
            if rival not in best.values():
                rival.runner.close()
    if not best:
        raise Unavailable(series.tried[0]["error"])
    return best


def replay(
    entry: Entry, work: Work, settings: dict[str, Setting], open_: contextlib.ExitStack
) -> dict[str, Trial]:
    trials: dict[str, Trial] = {}
    for setting in settings.values():
        if repr(setting) not in trials:
            trial = Trial(setting, entry.engine.start(entry.model, work, setting), {})
            open_.callback(trial.runner.close)
            trials[repr(setting)] = trial
    return {phase: trials[repr(settings[phase])] for phase in PHASES}


def measure(
    jobs: list[tuple[Entry, Work]],
    rounds: int,
    tuning: Tuning,
    skipped: dict[str, str],
    bandwidth: Callable[[], float],
) -> list[Series]:
    """Adds new choices to `tuning`, and failures to `skipped`."""

    def skip(entry: Entry, work: Work, error: Unavailable) -> None:
        skipped[f"{entry.name} at {work.prompt_tokens} tokens"] = str(error)
        note(f"skipping {entry.name}: {error}")

    running: list[tuple[Entry, Work, Series, dict[str, Trial]]] = []
    with contextlib.ExitStack() as open_:
        for entry, work in jobs:
            series = Series(
                entry.engine.name, entry.format, work.prompt_tokens, sequences=work.sequences
            )
            key = entry.name if work.sequences == 1 else f"{entry.name} batch {work.sequences}"
            try:
                if not entry.engine.choices(entry.format):
                    trials = replay(entry, work, {phase: {} for phase in PHASES}, open_)
                elif key in tuning:
                    trials = replay(entry, work, tuning[key], open_)
                else:
                    trials = tune(entry, work, series, open_)
                    tuning[key] = {phase: trials[phase].setting for phase in PHASES}
            except Unavailable as error:
                skip(entry, work, error)
                continue
            series.settings = {phase: trials[phase].setting for phase in PHASES}
            running.append((entry, work, series, trials))

        for round in range(rounds):
            # Every other round goes backwards, so that a drift favours no engine.
            for job in running[:: -1 if round % 2 else 1]:
                entry, work, series, trials = job
                try:
                    for trial in dict.fromkeys(trials.values()):
                        trial.sample = trial.runner.sample()
                except Unavailable as error:
                    skip(entry, work, error)
                    running.remove(job)
                    continue
                series.read_per_s.append(bandwidth())
                for phase, trial in trials.items():
                    series.seconds[phase].append(trial.seconds(phase))
                series.weight_bytes_per_token = trial.sample.get("weight_bytes_per_token")
                prefill, decode = (rates(series, phase)[-1] for phase in PHASES)
                note(f"round {round + 1}, {entry.name}: {prefill:.1f} / {decode:.2f} tokens/s")
    return [series for _, _, series, _ in running]
