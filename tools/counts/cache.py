"""Whether attention's loop over an fp8 cache keeps up with memory, in each unit of an SM."""

import re
from dataclasses import dataclass

from tools.common.sass import Kernel

from .loops import BYTES_PER_SECOND, HERTZ, LANES, PIPES, SMS

PAGE_POSITIONS = 64
WARPGROUP = 128
# For an SM and a clock. The tensor cores do twice as many on e4m3.
MULTIPLY_ADDS = 2048
EXPONENTIALS = 16
# Comparisons of floats go to the integer pipe too.
ATTENTION_PIPES = (PIPES[0] | {"FMNMX", "FSEL", "FSETP", "VIMNMX"}, PIPES[1])


@dataclass(frozen=True)
class CacheLoop:
    """One turn, which takes one head's part of a page. The counts are of one thread, and include
    the mask, which most turns skip."""

    instructions: int
    busiest_pipe: int
    special: int
    tensor_clocks: float
    """Of one warpgroup's products."""
    threads: int
    bytes: int
    """Of the keys and values, without their scales."""

    @property
    def per_byte(self) -> float:
        return self.instructions * self.threads / self.bytes

    @property
    def loads(self) -> dict[str, float]:
        """The time that each unit takes for the turn, over the time to read its bytes."""
        clocks = {
            "issue": self.instructions * self.threads / LANES,
            "the busier pipe": 2 * self.busiest_pipe * self.threads / LANES,
            "the special function unit": self.special * self.threads / EXPONENTIALS,
            "the tensor cores": self.tensor_clocks * self.threads / WARPGROUP,
        }
        reading = SMS * HERTZ * self.bytes / BYTES_PER_SECOND
        return {unit: taken / reading for unit, taken in clocks.items()}

    @property
    def load(self) -> float:
        return max(self.loads.values())

    def __str__(self) -> str:
        shares = ", ".join(f"{unit} {load:.0%}" for unit, load in self.loads.items())
        return (
            f"{self.instructions} instructions in {self.threads} threads for {self.bytes} bytes is "
            f"{self.per_byte:.2f} each; of memory's time, {shares}"
        )


def cache_loop(kernel: Kernel, head_size: int) -> CacheLoop:
    """Of a kernel whose name starts with attention_e4m3."""
    loop = kernel.loop_around("QGMMA")
    names = [instruction.name for instruction in loop]
    tensor_clocks = 0.0
    for instruction in loop:
        if shape := re.match(r"([HQ])GMMA\.64x(\d+)x(\d+)", instruction.opcode):
            rate = MULTIPLY_ADDS * (2 if shape[1] == "Q" else 1)
            tensor_clocks += 64 * int(shape[2]) * int(shape[3]) / rate
    # The producer is one warp beside one warpgroup, and a whole warpgroup beside more.
    workers = max(kernel.threads - WARPGROUP, WARPGROUP)
    return CacheLoop(
        len(names),
        max(sum(name in pipe for name in names) for pipe in ATTENTION_PIPES),
        names.count("MUFU"),
        tensor_clocks,
        workers,
        2 * PAGE_POSITIONS * head_size,
    )
