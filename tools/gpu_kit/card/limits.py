"""Stage 2: the bandwidth and the matmul rate that PyTorch gets from the device."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from .support import Figures, Skipped

REPEATS = 7


def import_torch(device: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise Skipped(f"PyTorch cannot be imported: {error}") from None
    if device == "cuda" and not torch.cuda.is_available():
        raise Skipped(f"PyTorch {torch.__version__} sees no GPU")
    return torch


def seconds_per_call(torch: Any, device: str, work: Callable[[], object]) -> list[float]:
    """Calls are queued in batches, so that the GPU never waits for the host. The first warms up."""
    calls = 20 if device == "cuda" else 1
    samples = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        getattr(torch, device).synchronize()
        samples.append((time.perf_counter() - start) / calls)
    return samples[1:]


def rates(key: str, amount: int, samples: list[float]) -> Figures:
    return {key: amount / statistics.median(samples), f"best_{key}": amount / min(samples)}


def bandwidth(device: str, kind: str) -> Figures:
    """A copy counts the bytes that it reads and those that it writes."""
    torch = import_torch(device)
    size = 2**31 if device == "cuda" else 2**24
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)
    work = source.sum if kind == "read" else lambda: target.copy_(source)
    moved = size if kind == "read" else 2 * size
    return {"bytes": size} | rates("bytes_per_s", moved, seconds_per_call(torch, device, work))


def matmul_rate(device: str, dtype: str) -> Figures:
    """The operands are random, since a card draws less power, and runs faster, on zeros."""
    torch = import_torch(device)
    size = 8192 if device == "cuda" else 128
    a, b, c = torch.randn(3, size, size, device=device).to(getattr(torch, dtype))
    samples = seconds_per_call(torch, device, lambda: torch.mm(a, b.T, out=c))
    return {"size": size} | rates("flop_per_s", 2 * size**3, samples)
