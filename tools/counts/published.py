"""The H100 kernel timings that NVIDIA publishes with AIConfigurator, under Apache-2.0.

They time other people's kernels. They are installed from the project's wheel when first needed.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.bench.support import cached, digest, run

PACKAGES = ["aiconfigurator-core==0.12.0", "pyarrow==27.0.0"]
DATA = "aiconfigurator_core/systems/data/h100_sxm"
ENGINES = ("trtllm/1.3.0rc20", "vllm/0.24.0", "sglang/0.5.14")

Row = dict[str, Any]


@dataclass
class Timing:
    kind: str
    family: tuple[int, ...]
    """The shape of the weights, or of the heads."""
    kernel: dict[str, int]
    """As diecast-estimate takes it."""
    launches: int
    seconds: dict[str, float] = field(default_factory=dict)
    """By engine."""


def matmul(row: Row) -> Timing | None:
    """fp8_block adds each 128 products in f32, as Diecast does, and has a kernel that rounds the
    input. The weights are of a model's size; smaller ones were timed from L2."""
    tokens, rows, depth = row["m"], row["n"], row["k"]
    if row["gemm_dtype"] not in ("bfloat16", "fp8_block") or tokens > 2048:
        return None
    if min(rows, depth) < 2048 or not 12e6 <= rows * depth <= 6e8:
        return None
    e4m3 = row["gemm_dtype"] == "fp8_block"
    size = "up to 64" if tokens <= 64 else "65 to 257" if tokens <= 257 else "512 to 2048"
    kind = f"{'e4m3' if e4m3 else 'bf16'} matmul, {size} tokens"
    kernel = {"tokens": tokens, "rows": rows, "depth": depth, "e4m3": e4m3}
    return Timing(kind, (rows, depth), kernel, launches=1 + e4m3)


def attention(row: Row) -> Timing | None:
    """Each has a kernel that appends to the cache. Prefill is compared in 16 bits only, since the
    engines multiply by e4m3 probabilities otherwise."""
    tokens, sequences, kv_heads = row["isl"], row["batch_size"], row["num_key_value_heads"]
    positions, decodes, e4m3 = tokens + row["step"], row["step"] > 0, row["kv_cache_dtype"] == "fp8"
    if row["window_size"] or row["head_dim"] not in (64, 128) or row["num_heads"] % kv_heads:
        return None
    if kv_heads not in (2, 4, 8) or row["num_heads"] < 8 or not 128 <= positions <= 32768:
        return None
    if sequences > 1024 or sequences * tokens > 16384 or (e4m3 and not decodes):
        return None
    kind = f"{'decode' if decodes else 'prefill'} attention, {'e4m3' if e4m3 else 'bf16'} cache"
    heads = {"kv_heads": kv_heads, "group": row["num_heads"] // kv_heads}
    heads["head_size"] = row["head_dim"]
    kernel = {"tokens": tokens, "sequences": sequences, "positions": positions, "e4m3": e4m3}
    return Timing(kind, tuple(heads.values()), kernel | heads, launches=2)


def install() -> Path:
    def make(folder: Path) -> None:
        run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *PACKAGES)

    return cached(Path(sys.prefix).with_name(f"timings-{digest(PACKAGES, sys.prefix)}"), make)


def read(folder: Path, engine: str) -> Iterator[tuple[Timing | None, float]]:
    from pyarrow.parquet import read_table

    for kind, describe in {"gemm": matmul, "attention": attention}.items():
        for path in sorted((folder / DATA / kind / engine).glob("*_perf.parquet")):
            yield from ((describe(r), r["latency"] / 1e3) for r in read_table(path).to_pylist())


def timings() -> list[Timing]:
    """Those that every engine has."""
    folder = install()
    sys.path.append(str(folder))
    found: dict[tuple[int, ...], Timing] = {}
    for engine in ENGINES:
        for timing, seconds in read(folder, engine):
            if timing:
                known = found.setdefault(tuple(timing.kernel.values()), timing).seconds
                known[engine] = min(seconds, known.get(engine, seconds))
    return [timing for timing in found.values() if len(timing.seconds) == len(ENGINES)]
