"""The counts that decide the speed at serving batches, for one shape in one format."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tools.common.plan import Launch
from tools.common.sass import Kernel

from . import epilogues
from .evidence import CHUNK, POSITIONS, SIMULATED_TOKENS, Build, Cut, Setting, matmuls, matrices
from .figures import SECTOR_BYTES, Figures, faults_of

SLOTS = 256
SMALL_STEP = 64
# These, and one more than each capacity, which is the worst case of the next.
LIVE_SLOTS = (1, 4, 16, 24, 48, 96, 192)

Plan = dict[str, list[Launch]]


@dataclass
class Serving:
    plans: dict[int, Plan]
    """By batch."""
    live_seconds: dict[int, tuple[float, float]]
    """For a number of live slots, the estimated step of SLOTS and of just that many."""
    build: Build


def one_layer(kernels: list[str]) -> slice:
    """From one attention to the next, which leaves out what only a first or a last layer does."""
    first, second = (n for n, name in enumerate(kernels) if name.startswith("attention"))
    return slice(first, second)


def layer_of(launches: list[Launch]) -> list[Launch]:
    return launches[one_layer([launch.kernel for launch in launches])]


def steps_of(plan: Plan) -> dict[int, list[Launch]]:
    return {int(name[4:]): launches for name, launches in plan.items() if name.startswith("step")}


def decode_seconds(cut: Cut, setting: Setting, counts: list[int]) -> list[float]:
    """Of the whole model, with these numbers of live slots."""
    seconds = []
    for launches in cut.clock(setting).steps([[(POSITIONS - 1, 1)] * count for count in counts]):
        kernels, times = map(list, zip(*launches, strict=True))
        others = cut.config["num_hidden_layers"] - cut.layers
        seconds.append(sum(times) + others * sum(times[one_layer(kernels)]))
    return seconds


def live_seconds(cut: Cut, setting: Setting, plan: Plan) -> dict[int, tuple[float, float]]:
    counts = sorted({*LIVE_SLOTS, *(tokens + 1 for tokens in steps_of(plan) if tokens < SLOTS)})
    return {
        count: (shared, decode_seconds(cut, replace(setting, batch=count), [count])[0])
        for count, shared in zip(counts, decode_seconds(cut, setting, counts), strict=True)
    }


def gather(cut: Cut, format: str) -> Serving:
    cut, setting = replace(cut, layers=2), Setting(format, SLOTS)
    plans = {batch: cut.plan(Setting(format, batch)) for batch in (1, SLOTS)}
    # Only the matmuls of the decode step are counted, so its caches may be empty.
    build = cut.build(setting, positions=1, prefills=True)
    return Serving(plans, live_seconds(cut, setting, plans[SLOTS]), build)


def launches_in_a_layer(serving: Serving) -> Figures:
    for batch, plan in serving.plans.items():
        for tokens, launches in steps_of(plan).items():
            if tokens <= SMALL_STEP:
                yield len(layer_of(launches)), f"batch {batch}: step{tokens}"


def bytes_from_l2(serving: Serving) -> Figures:
    if step := serving.build.decode:
        layer = matmuls(layer_of(step.launches))
        moved = [SECTOR_BYTES * step.sectors_read(launch) for launch in layer]
        stored = [sum(matrix.bytes for matrix in matrices(launch)) for launch in layer]
        parts = (f"{x.kernel} {a / b:.2f}" for x, a, b in zip(layer, moved, stored, strict=True))
        yield sum(moved) / sum(stored), f"step{SLOTS} ({', '.join(parts)})"


def in_matmuls(serving: Serving, count: Callable[[Kernel], float], which: slice) -> Figures:
    """`which` picks among the matmuls of each entry that draws."""
    places = {
        launch.kernel: f"step{tokens}: {launch.kernel}"
        for tokens, launches in steps_of(serving.build.plan).items()
        for launch in matmuls(launches)[which]
    }
    return ((count(serving.build.kernels[name]), place) for name, place in places.items())


def serial_loads(serving: Serving, which: slice) -> Figures:
    figures = in_matmuls(serving, epilogues.serial_loads, which)
    return ((figure, place) for figure, place in figures if "gemv" not in place)


def wide_fences(serving: Serving) -> Figures:
    return in_matmuls(serving, epilogues.wide_fences, slice(None))


def store_efficiency(serving: Serving, of_matmuls: bool) -> Figures:
    step = serving.build.prefill
    for launch in layer_of(step.launches) if step else ():
        if step and bool(matrices(launch)) == of_matmuls:
            moved = SECTOR_BYTES * step.count(launch, "sectors_written")
            place = f"step{CHUNK} on {SIMULATED_TOKENS} tokens: {launch.kernel}"
            yield 100 * step.count(launch, "bytes_written") / moved, place


def live_slots(serving: Serving) -> Figures:
    for count, (shared, own) in serving.live_seconds.items():
        yield shared / own, f"{count} live slots ({1e3 * shared:.2f} and {1e3 * own:.2f} ms)"


def slow_code(serving: Serving) -> Figures:
    yield faults_of(serving.build)
