"""Reads the matrices back from a weights file, by docs/internals/formats.md and nothing else."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import safe_open

PANELS, RECORDS = "diecast.panels.", "diecast.records."


NL4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])


@dataclass
class Quantized:
    """A tensor's description, as far as its numbers depend on it."""

    elements: str
    group_size: int
    zero_points: bool = False
    in_scales: bool = False
    minima: bool = False
    superblocks: bool = False

    @staticmethod
    def of(about: dict[str, Any]) -> "Quantized":
        return Quantized(
            **{key.name: about[key.name] for key in fields(Quantized) if key.name in about}
        )

    @property
    def bits(self) -> int:
        return {"int5": 5, "int6": 6, "int8": 8, "e4m3": 8}.get(self.elements, 4)

    @property
    def high_bits(self) -> int:
        return self.bits % 4

    def values(
        self, levels: np.ndarray, scales: np.ndarray, offsets: np.ndarray | None
    ) -> np.ndarray:
        """`offsets` are the zero points or the minima."""
        if self.elements == "e4m3":
            return levels.view(ml_dtypes.float8_e4m3fn).astype(np.float32) / 256 * scales
        if self.elements == "e2m1":
            return levels.view(ml_dtypes.float4_e2m1fn).astype(np.float32) * scales
        numbers = (NL4[levels] if self.elements == "nl4" else levels).astype(np.float32)
        if self.minima:
            return numbers * scales + offsets
        if self.in_scales:
            offsets = (
                scales.astype(np.float16).view(np.uint16) % 32 / 2 ** (6 - self.bits)
            ).astype("f4")
        middle = 0 if self.elements == "nl4" else 2 ** (self.bits - 1)
        return (numbers - (middle if offsets is None else offsets)) * scales


def halves(stored: np.ndarray) -> np.ndarray:
    return stored.copy().view("<f2").astype(np.float32)


@dataclass
class Matrix:
    values: np.ndarray
    elements: str
    group_size: int


def float_rows(panels: np.ndarray, elements: str) -> np.ndarray:
    if elements == "bf16":
        numbers = (panels.view("<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        numbers = panels.view("<f2" if elements == "f16" else "<f4").astype(np.float32)
    steps = numbers.reshape(len(panels), -1, 32, 2 if elements == "bf16" else 1)
    return steps.transpose(0, 2, 1, 3).reshape(32 * len(panels), -1)


def panel_levels(stored: np.ndarray, high_bits: int) -> np.ndarray:
    """Of nibbles, and any high bits after each 4 steps. The last axes are step, row and place."""
    runs = stored.reshape(*stored.shape[:-1], -1, 4 + high_bits, 16, 4)
    levels = np.concatenate([runs[..., :4, :, :] % 16, runs[..., :4, :, :] // 16], axis=-2)
    for step in range(4 if high_bits else 0):
        line, shift = divmod(step * high_bits, 4)
        high = np.concatenate(
            [runs[..., 4 + line, :, :] >> shift + half for half in (0, 4)], axis=-2
        )
        levels[..., step, :, :] |= high % 2**high_bits << 4
    return levels.reshape(*stored.shape[:-1], -1, 32, 4)


def integer_rows(panels: np.ndarray, format: Quantized) -> np.ndarray:
    field = 32 if format.superblocks else 64
    header = field * (1 + format.minima) + 32 * format.zero_points
    size = header + 4 * format.group_size * format.bits if format.group_size else panels.shape[1]
    if format.superblocks:
        count = 256 // format.group_size
        blocks = panels.reshape(len(panels), -1, 2 * header + count * size)
        groups = blocks[..., 2 * header :].reshape(len(panels), -1, size)
        factors = halves(blocks[..., : 2 * header]).repeat(count, axis=1)
        scales, offsets = np.split(factors * groups[..., :header].view(np.int8), [32], axis=2)
    else:
        groups = panels.reshape(len(panels), -1, size)
        scales, offsets = halves(groups[..., :64]), groups[..., 64:header]
        offsets = halves(offsets) if format.minima else offsets
    stored = groups[..., header:]
    # By panel, group, step, row and place in the step.
    is_bytes = format.bits == 8
    levels = (
        stored.reshape(*stored.shape[:2], -1, 32, 4)
        if is_bytes
        else panel_levels(stored, format.high_bits)
    )
    by_row = np.s_[:, :, None, :, None]
    values = format.values(levels, scales[by_row], offsets[by_row] if offsets.size else None)
    return values.transpose(0, 3, 1, 2, 4).reshape(32 * len(panels), -1)


def record_rows(panels: np.ndarray, format: Quantized) -> np.ndarray:
    high_bits, bits = format.high_bits, format.bits - format.high_bits
    groups = 128 // min(format.group_size or 128, 128)
    header = 128 * groups * (1 + (format.zero_points or format.minima))
    records = panels.reshape(len(panels), -1, header + 64 * 128 * format.bits // 8)
    row, k = np.mgrid[:64, :128]

    header_words = records[..., :header].copy().view("<u2")
    place = k // (128 // groups) * 64 + (row // 16 * 8 + row % 8) * 2 + row // 8 % 2
    offsets = header_words[..., place + groups * 64] if header > 128 * groups else None
    if offsets is not None:
        offsets = halves(offsets) if format.minima else offsets.astype(np.float32)

    thread = row // 16 * 32 + row % 8 * 4 + k % 8 // 2
    word = row // 8 % 2 * bits + k // 8 // (16 // bits)
    words = records[..., header:].copy().view("<u4")
    low = words[..., (word // 4 * 128 + thread) * 4 + word % 4]
    levels = low >> (k % 2 * 16 + k // 8 % (16 // bits) * bits) & 2**bits - 1
    if high_bits:
        word, shift = np.divmod(k // 8 * high_bits, 16)
        high = words[..., 1024 + (thread * 2 + row // 8 % 2) * high_bits + word]
        levels |= (high >> (k % 2 * 16 + shift) & 2**high_bits - 1) << 4
    values = format.values(levels.astype(np.uint8), halves(header_words[..., place]), offsets)
    return values.transpose(0, 2, 1, 3).reshape(64 * len(panels), -1)


def unpair(
    rows: np.ndarray, source_count: int, distance: int, count: int, apart: int
) -> list[np.ndarray]:
    if source_count == 1 and not distance:
        return [rows[:count]]
    halves = rows.reshape(-1, 2, apart, rows.shape[1])
    partners = [halves[:, side].reshape(-1, rows.shape[1]) for side in (0, 1)]
    if source_count == 2:
        return [side[:count] for side in partners]
    runs = [side[: count // 2].reshape(-1, distance, rows.shape[1]) for side in partners]
    return [np.concatenate(runs, axis=1).reshape(count, -1)]


def name_of_expert(stack: str, expert: int) -> str:
    experts, _, own = stack.rpartition(".")
    return f"{experts}.{expert}.{own}.weight"


def read_matrices(path: Path) -> dict[str, Matrix]:
    """Those that are in panels, by their names in the checkpoint. The experts of a stack have the
    names that they would have as tensors of their own."""
    matrices = {}
    with safe_open(path, "np") as file:
        for key, text in file.metadata().items():
            prefix = key[: len(PANELS)] if key.startswith(PANELS) else key[: len(RECORDS)]
            if prefix not in (PANELS, RECORDS):
                continue
            about, panels = json.loads(text), file.get_tensor(key.removeprefix(prefix))
            elements, sources = about["elements"], about["sources"]
            if prefix == RECORDS:
                rows = record_rows(panels, Quantized.of(about))
            elif elements in ("bf16", "f16", "f32"):
                rows = float_rows(panels, elements)
            else:
                rows = integer_rows(panels, Quantized.of(about))
            count, depth = about["shape"]
            apart = 8 if prefix == RECORDS else 16
            for expert, own in enumerate(np.split(rows, about.get("experts", 1))):
                parts = unpair(own[:, :depth], len(sources), about["pair_distance"], count, apart)
                if about.get("in_scales"):
                    # The grid of a row's last group need not have a zero.
                    own[:, depth : depth + -depth % 32] = 0
                assert np.count_nonzero(own) == np.count_nonzero(parts), f"{key}: stray padding"
                for source, values in zip(sources, parts, strict=True):
                    name = name_of_expert(source, expert) if "experts" in about else source
                    assert name not in matrices, f"{name} is stored twice"
                    matrices[name] = Matrix(values, elements, about["group_size"])
    return matrices
