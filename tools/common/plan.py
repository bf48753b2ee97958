"""Reads the launches of an H100 model, and their buffers, from the compiler's MLIR."""

import re
from dataclasses import dataclass
from pathlib import Path

from .patterns import find
from .programs import run


@dataclass(frozen=True)
class Buffer:
    kind: str
    """matrix, vector or bias for a weight; else constant, scratch, or the role of a state."""
    name: str = ""
    bytes: int = 0
    """Of a weight as it is stored, or of one page of a cache."""
    elements: int = 0
    """Of a weight, without its padding."""
    format: str = ""
    """The elements of a quantized matrix, such as int4 or fp8."""
    experts: int = 0
    """The matrices in a stack. `bytes` is of them all, and `elements` of one."""


@dataclass(frozen=True)
class Launch:
    kernel: str
    buffers: list[Buffer]
    """Behind each parameter."""
    tiles: int = 1
    """Units of work, of which a persistent block takes several."""
    decodes: bool = False
    """Whether a full step of its entry has one token of each sequence."""
    exchanges: tuple[str, ...] = ()
    """Who moves each message from other GPUs that it waits for: "kernel" or "host"."""


def stored_bytes(text: str) -> int:
    rows, columns, bits = find(r" rows (\d+) .*memref<\?x(\d+)x[a-z]+(\d+)", text).groups()
    return int(rows) * int(columns) * int(bits) // 8


def read_weight(text: str) -> Buffer:
    name, sources, rows, depth = find(r'^"(.*?)" .*? \[(".*")\] \[(\d+), (\d+)\]', text).groups()
    # Like a bias, DeltaNet's decays and a layer's scale give an epilogue one number.
    is_bias = re.search(r"[._]bias|A_log", name) or rows == depth == "1"
    kind = "bias" if is_bias else "vector" if rows == "1" else "matrix"
    quantized = re.search(r"in records of <(\w+)", text)
    format = quantized[1] if quantized else ""
    elements = len(sources.split('", "')) * int(rows) * int(depth)
    stack = re.search(r"experts = (\d+)", text)
    return Buffer(kind, name, stored_bytes(text), elements, format, int(stack[1]) if stack else 0)


def is_decoding(entry: str) -> bool:
    tokens, sequences = find(r"<tokens = (\d+)(?:, sequences = (\d+))?", entry).groups("1")
    return tokens == sequences


def read_launch(
    text: str, buffers: dict[str, Buffer], decodes: bool, exchanges: list[str]
) -> Launch:
    name, arguments, tiles = find(r"^@(\w+) .*?\((.*?)\).*?<tiles = (\d+)", text).groups()
    used = [buffers[argument] for argument in arguments.split(", ")]
    return Launch(name, used, int(tiles), decodes, tuple(exchanges))


def read_plan(diecast: Path, *model: object) -> dict[str, list[Launch]]:
    """The launches of each entry."""
    text = run(diecast, "compile", *model, "-o", "-", "--stop-after", "plan-memory").stdout
    entries: dict[str, list[Launch]] = {}
    buffers: dict[str, Buffer] = {}
    exchanges: list[str] = []
    for value, op, rest in re.findall(r"^ *(?:(%\w+) = )?plan\.(\w+) (.*)", text, re.MULTILINE):
        if op == "entry":
            launches: list[Launch] = []
            entries[rest.split()[0][1:]] = launches
            decodes = is_decoding(rest)
        elif op == "launch":
            launches.append(read_launch(rest, buffers, decodes, exchanges))
            exchanges.clear()
        elif op == "transfer":
            exchanges.append("kernel" if rest.startswith("pushed") else "host")
        elif op == "tensor_map":
            buffers[value] = buffers[rest.split()[0]]
        elif op == "weight":
            buffers[value] = read_weight(rest)
        elif op == "state":
            role, name = rest.replace('"', "").split()[:2]
            buffers[value] = Buffer(role, name, stored_bytes(rest) if role == "cache" else 0)
        else:
            buffers[value] = Buffer(op)
    return entries
