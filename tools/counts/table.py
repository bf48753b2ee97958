"""The targets, and the table that holds each shape's worst figure against them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from . import families, figures, fp8_cache, serving, several_gpus
from .evidence import CHUNK, Evidence
from .figures import Figures

# The mixed int4 has wider matrices too, and the head of fp8 is int8.
UNPACKED = {"int4": ("int4", "int5", "int6"), "fp8": ("fp8",), "int8": ("int8",)}


@dataclass(frozen=True)
class Count:
    title: str
    measure: Callable[[Any], Figures]
    style: str
    """Formats a figure."""
    least: float = -math.inf
    most: float = math.inf

    def target(self) -> str:
        sign, bound = ("≤", self.most) if self.most < math.inf else ("≥", self.least)
        return f"{sign} {self.style.format(bound)}"

    def holds(self, figure: float) -> bool:
        return self.least <= figure <= self.most

    def cell(self, found: list[float]) -> str:
        if not found:
            return "not counted MISS"
        worst = max(found) if self.most < math.inf else min(found)
        return self.style.format(worst) + ("" if self.holds(worst) else " MISS")


def distinct(title: str, formats: tuple[str, ...], batch: int, most: float) -> Count:
    measure = partial(figures.distinct_bytes, formats=formats, batch=batch)
    return Count(f"Distinct bytes over weights + cache: {title}", measure, "{:.3f}", most=most)


def issuing(format: str) -> Count:
    measure = partial(figures.issue_load, formats=UNPACKED[format])
    return Count(f"Instructions per weight over budget: {format}", measure, "{:.0f}%", most=100)


COUNTS = [
    distinct("batch 1", ("bf16",), 1, 1.02),
    distinct("batch 1, int4 and fp8", ("int4", "fp8"), 1, 1.02),
    distinct("batch 32", ("bf16",), 32, 1.10),
    Count("Requests of each matrix or cache byte", figures.requests_of_each_byte, "{:.2f}", most=1),
    Count("Weights in flight per SM", figures.kibibytes_in_flight, "{:.1f} KiB", least=32),
    Count("SMs with work: decode", figures.busy_in_decode, "{:.1f}%", least=85),
    Count(f"SMs with work: prefill of {CHUNK}", figures.busy_in_prefill, "{:.1f}%", least=85),
    Count("Bank-conflict replays", figures.bank_conflicts, "{:.0f}", most=0),
    Count("Sector efficiency of weight loads", figures.sector_efficiency, "{:.1f}%", least=100),
    Count("Prefill operations as wgmma", figures.share_of_wgmma, "{:.1f}%", least=100),
    Count("Padding among them", figures.padding, "{:.1f}%", most=5),
    *map(issuing, UNPACKED),
    Count("Spills, stack frames, C75xx notes", figures.slow_code, "{:.0f}", most=0),
]


def loading(title: str, which: slice) -> Count:
    measure = partial(serving.serial_loads, which=which)
    return Count(f"Serial global loads after the last wgmma: {title}", measure, "{:.0f}", most=3)


def storing(title: str, of_matmuls: bool) -> Count:
    measure = partial(serving.store_efficiency, of_matmuls=of_matmuls)
    return Count(f"Sector efficiency of prefill's stores: {title}", measure, "{:.2f}%", least=100)


SERVING_COUNTS = [
    Count("Launches in a layer, up to 64 tokens", serving.launches_in_a_layer, "{:.0f}", most=5),
    Count("Bytes from L2 over the weights, at 256 tokens", serving.bytes_from_l2, "{:.2f}", most=3),
    loading("layers", slice(-1)),
    loading("head", slice(-1, None)),
    Count("GPU-wide fences after a matmul's loop", serving.wide_fences, "{:.0f}", most=0),
    storing("matmuls", of_matmuls=True),
    storing("other kernels", of_matmuls=False),
    Count("Estimated step, n live slots of 256 over n", serving.live_slots, "{:.3f}", most=1.05),
    Count("Spills, stack frames, C75xx notes", serving.slow_code, "{:.0f}", most=0),
]

CACHE_COUNTS = [
    Count("Bytes of a cached element", fp8_cache.bytes_per_element, "{:.2f}", most=1),
    Count("Instructions per cache byte over budget", fp8_cache.issue_load, "{:.0f}%", most=100),
    Count("Spills, stack frames, C75xx notes", fp8_cache.slow_code, "{:.0f}", most=0),
]

FAMILY_COUNTS = [
    Count(
        "Distinct bytes over active weights + state", families.distinct_bytes, "{:.3f}", most=1.05
    ),
    Count(
        "Requests of each matrix byte, at batch 1 and 64",
        families.requests_of_each_byte,
        "{:.2f}",
        most=1,
    ),
    Count(
        "Launches in a layer beyond 7, or 9 for Gemma 4",
        families.launches_over_goal,
        "{:.0f}",
        most=0,
    ),
    Count(
        "Prefill kernels that multiply without wgmma",
        families.prefill_without_wgmma,
        "{:.0f}",
        most=0,
    ),
    Count("Spills, stack frames, C75xx notes", families.slow_code, "{:.0f}", most=0),
]

GPU_COUNTS = [
    Count("Weights that a GPU reads, over 1/N", several_gpus.share_of_weights, "{:.3f}", most=1.05),
    Count("Collectives in a layer", several_gpus.collectives, "{:.0f}", most=2),
    Count("Transfers by the host in a step", several_gpus.host_transfers, "{:.0f}", most=0),
]


def markdown(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]


def tabulate(
    shapes: Mapping[str, Any], counts: list[Count] = COUNTS
) -> tuple[list[str], list[str]]:
    """The lines of the table, and one for each place that misses its target."""
    rows, misses = [["Count", "Target", *shapes]], []
    for count in counts:
        rows.append([count.title, count.target()])
        for name, evidence in shapes.items():
            found = list(count.measure(evidence))
            rows[-1].append(count.cell([figure for figure, _ in found]))
            misses += [
                f"{name}, {place}: {count.title}: {count.style.format(figure)}"
                for figure, place in found
                if not count.holds(figure)
            ]
            if not found:
                misses.append(f"{name}: {count.title}: not counted")
    return markdown(rows), misses


def arithmetic(shapes: Mapping[str, Evidence]) -> list[str]:
    """Of the loop of each format that comes nearest to its limit."""
    lines = []
    for format in chain(*UNPACKED.values()):
        loops = [
            (loop, f"{name}, {kernel}")
            for name, evidence in shapes.items()
            for loop, kernel in figures.decode_loops(evidence, format)
        ]
        if loops:
            loop, place = max(loops, key=lambda found: found[0].load)
            lines.append(f"{format} ({place}): {loop}")
    return lines
