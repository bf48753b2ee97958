"""Each count of the table, as a figure for every place that it applies to."""

import math
from collections.abc import Iterator

from tools.common.plan import Buffer, Launch

from .evidence import (
    CHUNK,
    POSITIONS,
    SIMULATED_TOKENS,
    Build,
    Evidence,
    Setting,
    Step,
    decode_of,
    matmuls,
    matrices,
)
from .loops import Loop, main_loop

Figures = Iterator[tuple[float, str]]
PAGE_POSITIONS = 64
SECTOR_BYTES = 32


def decode_steps(evidence: Evidence) -> Iterator[tuple[Setting, Step]]:
    return ((build.setting, build.decode) for build in evidence.builds if build.decode)


def prefill_steps(evidence: Evidence) -> Iterator[tuple[Setting, Step]]:
    return ((build.setting, build.prefill) for build in evidence.builds if build.prefill)


def needed_bytes(launches: list[Launch], batch: int) -> float:
    """The weights that they multiply by, and the live part of the caches."""
    buffers = {buffer for launch in launches for buffer in launch.buffers}
    pages = sum(buffer.bytes for buffer in buffers if buffer.kind == "cache")
    weights = {buffer for buffer in buffers if buffer.kind in ("vector", "bias")}
    weights |= {matrix for launch in launches for matrix in matrices(launch)}
    return float(sum(one.bytes for one in weights) + pages * batch * POSITIONS / PAGE_POSITIONS)


def distinct_bytes(evidence: Evidence, formats: tuple[str, ...], batch: int) -> Figures:
    """A model's ratio lies between its layer's and its head's, however many layers it has."""
    for setting, step in decode_steps(evidence):
        if setting.format in formats and setting.batch == batch:
            head = step.launches.index(matmuls(step.launches)[-1])
            for part, launches in {"layer": step.launches[:head], "step": step.launches}.items():
                read = sum(step.count(launch, "distinct_bytes_read") for launch in launches)
                yield read / needed_bytes(launches, batch), f"{setting}: the {part}"


def requests_of_each_byte(evidence: Evidence) -> Figures:
    for setting, step in decode_steps(evidence):
        readers: dict[Buffer, dict[str, Launch]] = {}
        for launch in step.launches:
            for buffer in matrices(launch) + [one for one in launch.buffers if one.kind == "cache"]:
                readers.setdefault(buffer, {})[launch.kernel] = launch
        for buffer, launches in readers.items():
            requested = sum(step.read(one, [buffer], "bytes_read") for one in launches.values())
            there = max(
                step.read(one, [buffer], "distinct_bytes_read") for one in launches.values()
            )
            yield requested / there, f"{setting}: {buffer.name}"


def kibibytes_in_flight(evidence: Evidence) -> Figures:
    """What resident blocks ask for before they wait, when nothing has been used yet."""
    for setting, step in decode_steps(evidence):
        for launch in matmuls(step.launches):
            early = step.read(launch, matrices(launch), "early_bytes_read")
            room = step.rows[launch.kernel]["blocks_per_sm"] * evidence.sms
            at_once = early * min(1, room / step.count(launch, "blocks"))
            # With all of a small matrix on its way, there is nothing more to ask for.
            is_whole = at_once == step.read(launch, matrices(launch), "bytes_read")
            per_sm = math.inf if is_whole else at_once / evidence.sms / 1024
            yield per_sm, f"{setting}: {launch.kernel}"


def busy_percent(tiles: int, sms: int) -> float:
    return 100 * tiles / (math.ceil(tiles / sms) * sms)


def busy_in_decode(evidence: Evidence) -> Figures:
    for setting, plan in evidence.plans.items():
        for launch in matmuls(decode_of(plan, setting)):
            yield busy_percent(launch.tiles, evidence.sms), f"{setting}: {launch.kernel}"


def busy_in_prefill(evidence: Evidence) -> Figures:
    for setting, plan in evidence.plans.items():
        if setting.batch == 1:
            for launch in matmuls(plan[f"step{CHUNK}"])[:-1]:
                yield busy_percent(launch.tiles, evidence.sms), f"{setting}: {launch.kernel}"


def bank_conflicts(evidence: Evidence) -> Figures:
    """Of whole kernels, and so of their main loops too."""
    for setting, step in (*decode_steps(evidence), *prefill_steps(evidence)):
        for launch in step.launches:
            if matrices(launch) or launch.kernel.startswith("attention"):
                yield step.count(launch, "bank_conflicts"), f"{setting}: {launch.kernel}"


def sector_efficiency(evidence: Evidence) -> Figures:
    for setting, step in (*decode_steps(evidence), *prefill_steps(evidence)):
        for launch in matmuls(step.launches):
            asked = step.read(launch, matrices(launch), "bytes_read")
            moved = SECTOR_BYTES * step.read(launch, matrices(launch), "sectors_read")
            yield 100 * asked / moved, f"{setting}: {launch.kernel}"


def prefill_operations(step: Step) -> Iterator[tuple[Launch, int, float]]:
    """What each of the layer's matmuls needs, and what it gave the tensor cores."""
    for launch in matmuls(step.launches)[:-1]:
        needed = 2 * SIMULATED_TOKENS * sum(matrix.elements for matrix in matrices(launch))
        yield launch, needed, step.count(launch, "tensor_operations")


def share_of_wgmma(evidence: Evidence) -> Figures:
    for build in evidence.builds:
        for launch, needed, issued in prefill_operations(build.prefill) if build.prefill else ():
            # The simulator's count would take in mma.sync too.
            has_mma = any(one.name == "HMMA" for one in build.kernels[launch.kernel].instructions)
            yield 0 if has_mma else 100 * min(1, issued / needed), launch.kernel


def padding(evidence: Evidence) -> Figures:
    for _, step in prefill_steps(evidence):
        for launch, needed, issued in prefill_operations(step):
            yield 100 * max(0, issued - needed) / max(1, issued), launch.kernel


def decode_loops(evidence: Evidence, format: str) -> Iterator[tuple[Loop, str]]:
    for build in evidence.builds:
        for launch in matmuls(build.decode.launches) if build.decode else ():
            if (matrix := matrices(launch)[0]).format == format:
                yield main_loop(build.kernels[launch.kernel], matrix), launch.kernel


def issue_load(evidence: Evidence, formats: tuple[str, ...]) -> Figures:
    for format in formats:
        for loop, kernel in decode_loops(evidence, format):
            yield 100 * loop.load, kernel


def faults_of(build: Build) -> tuple[float, str]:
    faults = build.faults + [
        f"{name}: {instruction}"
        for name, kernel in build.kernels.items()
        for instruction in kernel.instructions
        if instruction.name in ("LDL", "STL")
    ]
    return len(faults), f"{build.setting}: {'; '.join(faults)}"


def slow_code(evidence: Evidence) -> Figures:
    return map(faults_of, evidence.builds)
