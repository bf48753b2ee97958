"""Reads the matrices back from a weights file, by docs/formats.md and nothing else."""

import json
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import safe_open

PANELS, RECORDS = "diecast.panels.", "diecast.records."


def e2m1(levels: np.ndarray) -> np.ndarray:
    return levels.view(ml_dtypes.float4_e2m1fn).astype(np.float32)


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


def integer_rows(panels: np.ndarray, elements: str, group_size: int, has_zeros: bool) -> np.ndarray:
    bits = 8 if elements == "int8" else 4
    header = 96 if has_zeros else 64
    group_bytes = header + 32 * group_size * bits // 8 if group_size else panels.shape[1]
    groups = panels.reshape(len(panels), -1, group_bytes)
    scales = groups[..., :64].copy().view("<f2").astype(np.float32)
    levels = groups[..., header:].reshape(*groups.shape[:2], -1, 32 * bits // 8, 4)
    if bits == 4:
        levels = np.concatenate([levels % 16, levels // 16], axis=3)
    # By panel, group, step, row and place in the step.
    zero = groups[:, :, None, 64:96, None] if has_zeros else 2 ** (bits - 1)
    numbers = e2m1(levels) if elements == "e2m1" else levels.astype(np.float32) - zero
    values = numbers * scales[:, :, None, :, None]
    return values.transpose(0, 3, 1, 2, 4).reshape(32 * len(panels), -1)


def record_rows(panels: np.ndarray, elements: str, group_size: int, has_zeros: bool) -> np.ndarray:
    bits = 4 if elements in ("int4", "e2m1") else 8
    groups = 128 // min(group_size or 128, 128)
    header = 128 * groups * (1 + has_zeros)
    records = panels.reshape(len(panels), -1, header + 64 * 128 * bits // 8)
    row, k = np.mgrid[:64, :128]

    halves = records[..., :header].copy().view("<u2")
    place = k // (128 // groups) * 64 + (row // 16 * 8 + row % 8) * 2 + row // 8 % 2
    scales = halves[..., place].view("<f2").astype(np.float32)

    thread = row // 16 * 32 + row % 8 * 4 + k % 8 // 2
    word = row // 8 % 2 * bits + k // 8 // (16 // bits)
    words = records[..., header:].copy().view("<u4")[..., (word // 4 * 128 + thread) * 4 + word % 4]
    levels = (words >> (k % 2 * 16 + k // 8 % (16 // bits) * bits) & 2**bits - 1).astype(np.uint8)
    if elements == "e4m3":
        values = levels.view(ml_dtypes.float8_e4m3fn).astype(np.float32) / 256
    elif elements == "e2m1":
        values = e2m1(levels)
    else:
        zero = halves[..., place + groups * 64] if has_zeros else 2 ** (bits - 1)
        values = levels.astype(np.float32) - zero
    return (values * scales).transpose(0, 2, 1, 3).reshape(64 * len(panels), -1)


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
            has_zeros = about.get("zero_points", False)
            if prefix == RECORDS:
                rows = record_rows(panels, elements, about["group_size"], has_zeros)
            elif elements in ("int4", "int8", "e2m1"):
                rows = integer_rows(panels, elements, about["group_size"], has_zeros)
            else:
                rows = float_rows(panels, elements)
            count, depth = about["shape"]
            apart = 8 if prefix == RECORDS else 16
            for expert, own in enumerate(np.split(rows, about.get("experts", 1))):
                parts = unpair(own[:, :depth], len(sources), about["pair_distance"], count, apart)
                assert np.count_nonzero(own) == np.count_nonzero(parts), f"{key}: stray padding"
                for source, values in zip(sources, parts, strict=True):
                    name = name_of_expert(source, expert) if "experts" in about else source
                    assert name not in matrices, f"{name} is stored twice"
                    matrices[name] = Matrix(values, elements, about["group_size"])
    return matrices
