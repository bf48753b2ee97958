"""What a thread waits for between a tile's last wgmma and its end, from the machine code."""

import math
import re

from tools.common.sass import Instruction, Kernel

PRODUCTS = ("HGMMA", "QGMMA")
# What goes to global memory and comes back with a value.
ROUND_TRIPS = ("LDG", "ATOMG")
SCOREBOARDS = 6

# The round trips that a thread has waited for, and then the number that a wait on each scoreboard
# would bring that to.
Trips = tuple[float, ...]


def after_products(kernel: Kernel) -> list[int]:
    """A GEMV has no wgmma, and all of it counts."""
    names = [instruction.name for instruction in kernel.instructions]
    return [index + 1 for index, name in enumerate(names) if name in PRODUCTS] or [0]


def awaited_by(instruction: Instruction) -> list[int]:
    named = re.findall(r"\bSB(\d)", " ".join(instruction.operands))
    return [*instruction.awaits, *map(int, named)]


def advance(instruction: Instruction, before: Trips, limit: int) -> Trips:
    done, *pending = before
    done = max([done, *(pending[scoreboard] for scoreboard in awaited_by(instruction))])
    # A load with no scoreboard is covered by that of a later one, since they return in order.
    if instruction.name in ROUND_TRIPS and instruction.scoreboard is not None:
        pending[instruction.scoreboard] = done + 1 if done < limit else math.inf
    return done, *pending


def serial_loads(kernel: Kernel) -> float:
    """The most round trips that a thread waits for one after another, on any path from a wgmma to
    the next or to the end. Loads that are in flight together count once. A loop that waits for a
    load in each turn gives infinity."""
    limit = sum(instruction.name in ROUND_TRIPS for instruction in kernel.instructions)
    states: dict[int, Trips] = dict.fromkeys(after_products(kernel), (0,) * (1 + SCOREBOARDS))
    pending, most = set(states), 0.0
    while pending:
        pending.remove(index := min(pending))
        after = advance(kernel.instructions[index], states[index], limit)
        most = max(most, after[0])
        if kernel.instructions[index].name in PRODUCTS:
            continue
        for successor in kernel.successors(index):
            joined = tuple(map(max, states.get(successor, after), after))
            if joined != states.get(successor):
                states[successor] = joined
                pending.add(successor)
    return most


def wide_fences(kernel: Kernel) -> int:
    """The fences of the GPU's scope or wider that can run after a wgmma."""
    reached = set(pending := after_products(kernel))
    while pending:
        found = set(kernel.successors(pending.pop())) - reached
        reached |= found
        pending += found
    opcodes = (kernel.instructions[index].opcode for index in reached)
    return sum(bool(re.match(r"MEMBAR\..*(GPU|SYS)", opcode)) for opcode in opcodes)
