"""Finds which parameter each global access of a kernel's machine code goes through, and when.

A register holds a set of origins. Only the low word of a pointer is followed, since every address
is built from one. Sets grow along all paths until nothing changes, so an answer may name too much,
but never too little.
"""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from .patterns import find
from .programs import run

# Where the parameters start in constant bank 0, and the word there that holds their address.
FIRST_PARAMETER = 0x210
PARAMETERS_ADDRESS = 0x198
KINDS = {"LDG": "load", "UTMALDG": "copy", "CCTL": "prefetch"}
KINDS |= dict.fromkeys(["STG", "REDG", "ATOMG", "UTMASTG"], "store")
# Global accesses and jumps that nothing here follows.
BEYOND_ARITHMETIC = "ACQBULK|BRA|EXIT|LD|ST|ATOM|RED|UTMA|UBLK|SYNCS|BAR"
UNKNOWN = re.compile(r"(LD|ST|ATOM|RED|LDGSTS|UBLK\w+|UTMAREDG|BRXU?|JM[PX]U?|CALL|RET)$")
NO_SCOREBOARD = 7

# The origins are a parameter's index, the address of the parameters plus some bytes, and this.
LOADED = "loaded"


@dataclass(frozen=True)
class InParameters:
    offset: int


Origin = int | InParameters | str
Origins = frozenset[Origin]


@dataclass(frozen=True)
class Instruction:
    address: int
    guard: str | None
    opcode: str
    operands: tuple[str, ...]
    control: int = NO_SCOREBOARD << 46
    """The high word of its encoding, which holds what ptxas has scheduled."""

    @property
    def scoreboard(self) -> int | None:
        """The one that is busy until its result has arrived."""
        number = self.control >> 46 & 7
        return None if number == NO_SCOREBOARD else number

    @property
    def awaits(self) -> list[int]:
        """The scoreboards that must be idle before it is issued."""
        return [number for number in range(6) if self.control >> 52 + number & 1]

    @cached_property
    def name(self) -> str:
        return self.opcode.split(".")[0]

    @property
    def is_conditional(self) -> bool:
        return bool(self.guard) or (self.name == "BRA" and len(self.operands) > 1)

    def __str__(self) -> str:
        return f"{self.address:04x} {self.opcode} {', '.join(self.operands)}"


@dataclass(frozen=True)
class Access:
    instruction: Instruction
    kind: str
    parameters: frozenset[int]
    is_lookup: bool
    """The address depends on a loaded value."""
    phases: frozenset[str]
    """Over all paths here: "early" before any wait, "late" after one, or "excused" if the only
    waits were under a condition that said no."""


@dataclass
class State:
    phases: frozenset[str] = frozenset(["early"])
    origins: dict[str, Origins] = field(default_factory=dict)
    # What a register holds in the threads for which a guard is true.
    guarded: dict[tuple[str, str], Origins] = field(default_factory=dict)

    def copy(self) -> "State":
        return State(self.phases, dict(self.origins), dict(self.guarded))

    def joined(self, other: "State") -> "State":
        return State(
            self.phases | other.phases,
            self.origins | {r: o | self.origins.get(r, o) for r, o in other.origins.items()},
            {
                key: o | other.guarded[key]
                for key, o in self.guarded.items()
                if key in other.guarded
            },
        )

    def read(self, register: str, guard: str | None) -> Origins:
        anywhere = self.origins.get(register, frozenset())
        return self.guarded.get((guard, register), anywhere) if guard else anywhere

    def write(self, register: str, origins: Origins, guard: str | None) -> None:
        others = self.read(register, negated(guard)) if guard else frozenset()
        self.guarded = {key: o for key, o in self.guarded.items() if key[1] != register}
        if guard:
            self.guarded |= {(guard, register): origins, (negated(guard), register): others}
        self.origins[register] = origins | others

    def forget(self, predicates: Container[str]) -> None:
        self.guarded = {k: o for k, o in self.guarded.items() if k[0].lstrip("!") not in predicates}


def negated(guard: str) -> str:
    return guard[1:] if guard[0] == "!" else f"!{guard}"


@cache
def is_predicate(operand: str) -> bool:
    return bool(re.fullmatch(r"!?U?P[T\d]", operand))


def registers_written(instruction: Instruction) -> int:
    if shape := re.match(r"[HQ]GMMA\.64x(\d+)", instruction.opcode):
        return int(shape[1]) // 2
    modifiers = set(instruction.opcode.split("."))
    return 4 if "128" in modifiers else 2 if modifiers & {"64", "WIDE", "CS2R"} else 1


@dataclass
class Kernel:
    instructions: list[Instruction]
    parameters: dict[int, int]
    """The index of the parameter at each offset."""
    threads: int
    registers: int

    @cached_property
    def accesses(self) -> list[Access]:
        code = self.instructions
        jumps = [index for index, one in enumerate(code) if one.name in ("BRA", "EXIT")]
        starts = {successor for index in jumps for successor in self.successors(index)}
        # A state is kept only where a basic block starts. A block's last visit has its final one.
        states, pending, seen = {0: State()}, {0}, {}
        while pending:
            pending.remove(index := min(pending))
            state = states[index].copy()
            while True:
                if code[index].name in KINDS:
                    seen[index] = state.copy()
                self.step(index, state)
                successors = self.successors(index)
                if successors != [index + 1] or index + 1 in starts:
                    break
                index += 1
            for successor in successors:
                known = states.get(successor)
                states[successor] = known.joined(state) if known else state
                if states[successor] != known:
                    pending.add(successor)
        found = (self.access(code[index], seen[index]) for index in sorted(seen))
        return [access for access in found if access]

    def loop_around(self, name: str) -> list[Instruction]:
        """The shortest loop that holds the first instruction of that name."""
        place = [instruction.name for instruction in self.instructions].index(name)
        loops = [
            self.instructions[start : end + 1]
            for end, instruction in enumerate(self.instructions)
            if instruction.name == "BRA" and (start := self.successors(end)[0]) <= place < end
        ]
        assert loops, f"no loop holds {self.instructions[place]}"
        return min(loops, key=len)

    def successors(self, index: int) -> list[int]:
        instruction = self.instructions[index]
        assert not UNKNOWN.match(instruction.name), f"cannot follow {instruction}"
        goes_on = instruction.is_conditional or instruction.name not in ("BRA", "EXIT")
        jump = [int(instruction.operands[-1], 16) // 16] if instruction.name == "BRA" else []
        return jump + [index + 1] * goes_on

    def skips_wait(self, branch: int) -> bool:
        """ptxas may put some arithmetic between a branch and the wait that it jumps over."""
        skipped = self.instructions[branch + 1 : self.successors(branch)[0]]
        stops = (one.name for one in skipped if re.match(BEYOND_ARITHMETIC, one.name))
        return self.instructions[branch + 1].name == "ACQBULK" or next(stops, "") == "ACQBULK"

    def step(self, index: int, state: State) -> None:
        instruction = self.instructions[index]
        branches = instruction.name == "BRA" and instruction.is_conditional
        if instruction.name == "ACQBULK" and not instruction.guard:
            state.phases = frozenset(["late"])
        elif instruction.name == "ACQBULK":
            state.phases = frozenset(["late", "excused"])
        elif branches and self.skips_wait(index):
            state.phases = frozenset("excused" if p == "early" else p for p in state.phases)

        values = [operand for operand in instruction.operands if not is_predicate(operand)]
        target = re.fullmatch(r"(U?R)(\d+)", values[0]) if values else None
        if target and not re.search("SETP|R2P|WARPSYNC|BAR|BRA", instruction.name):
            origins = self.result(instruction, values[1:], state)
            for word in range(registers_written(instruction)):
                kept = origins if word == 0 else origins & {LOADED}
                state.write(f"{target[1]}{int(target[2]) + word}", kept, instruction.guard)
        every = [f"P{number}" for number in range(7)]
        state.forget(every if instruction.name == "R2P" else instruction.operands[:3])

    def result(self, instruction: Instruction, sources: list[str], state: State) -> Origins:
        if instruction.name in ("LDG", "LDS", "ATOMG"):
            return frozenset([LOADED])
        origins: set[Origin] = set()
        for source in sources:
            if constant := re.fullmatch(r"c\[0x0\]\[(0x\w+)\]", source):
                if (offset := int(constant[1], 16)) == PARAMETERS_ADDRESS:
                    origins.add(InParameters(0))
                elif offset - FIRST_PARAMETER in self.parameters:
                    origins.add(self.parameters[offset - FIRST_PARAMETER])
            elif register := re.search(r"U?R\d+", source):
                origins |= state.read(register[0], instruction.guard)
        if "ADD" not in instruction.name:
            return frozenset(origins)
        added = sum(int(source, 16) for source in sources if re.fullmatch(r"-?0x\w+", source))
        # Wrapping keeps the set finite, should a loop go on adding.
        return frozenset(
            InParameters((o.offset + added) % 4096) if isinstance(o, InParameters) else o
            for o in origins
        )

    def access(self, instruction: Instruction, state: State) -> Access | None:
        addresses = [operand for operand in instruction.operands if "[" in operand]
        if instruction.name not in KINDS or not addresses:
            return None
        origins: set[Origin] = set()
        # A copy's map is its second operand, and a cache policy may follow that.
        is_copy = instruction.name in ("UTMALDG", "UTMASTG")
        address = addresses[1 if is_copy else -1]
        for register in re.findall(r"U?R\d+", address.split("[")[-1]):
            origins |= state.read(register, instruction.guard)
        if is_copy:
            parameters = {self.parameters[o.offset] for o in origins if isinstance(o, InParameters)}
        else:
            parameters = {origin for origin in origins if isinstance(origin, int)}
        assert parameters, f"no parameter leads to {instruction}"
        kind = KINDS[instruction.name]
        return Access(instruction, kind, frozenset(parameters), LOADED in origins, state.phases)


def parse_instructions(listing: str) -> list[Instruction]:
    text = r"/\*([0-9a-f]{4,})\*/\s+(?:@(\S+) )?([A-Z][\w.]*) *(.*?) *;"
    encoding = r"(?:\s*/\* 0x\w+ \*/\s*/\* (0x\w+) \*/)?"
    return [
        Instruction(
            int(address, 16),
            guard or None,
            opcode,
            tuple(rest.replace(".reuse", "").split(", ")) if rest else (),
            int(control, 16) if control else Instruction.control,
        )
        for address, guard, opcode, rest, control in re.findall(text + encoding, listing)
    ]


def disassemble(path: Path) -> dict[str, Kernel]:
    """The kernels of an executable or a cubin."""
    elf = run("cuobjdump", "--dump-elf", path).stdout
    sections = dict(re.findall(r"^\.nv\.info\.(\w+)\n(.*?)\n\n", elf, re.MULTILINE | re.DOTALL))
    registers = dict(re.findall(r"function: (\w+)\(\w+\)\s+register count: (\d+)", elf))
    kernels = {}
    for listing in run("cuobjdump", "--dump-sass", path).stdout.split("Function : ")[1:]:
        name = listing.split(maxsplit=1)[0]
        places = re.findall(r"Ordinal : (\w+)\s+Offset  : (\w+)", sections[name])
        threads = find(r"EIATTR_REQNTID.*?Value:\s+(\w+)", sections[name], re.DOTALL)
        kernels[name] = Kernel(
            parse_instructions(listing),
            {int(offset, 16): int(index, 16) for index, offset in places},
            int(threads[1], 16),
            int(registers[name]),
        )
    return kernels
