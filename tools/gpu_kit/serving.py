"""The executables that stage 3 serves many requests with: one for each workload."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tools.common.programs import run

from .shapes import split_name


@dataclass(frozen=True)
class Workload:
    prompt_tokens: int
    new_tokens: int
    batch: int
    context: int
    seconds: float
    """The job's time limit."""


# The caches of these batches take 16.5 GiB and 33 GiB.
SERVED = {
    "llama-3.1-8b+fp8": {
        "128_128": Workload(128, 128, batch=1024, context=256, seconds=90),
        "1000_1000": Workload(1000, 1000, batch=256, context=2048, seconds=180),
    }
}


def pack_serving(diecast: Path, workloads: Mapping[str, Workload], folder: Path) -> dict[str, Any]:
    """`folder` is that of a shape that has been packed."""
    formats = ("--quant", split_name(folder.name)[1], "--kv-dtype", "fp8")
    model = (folder, "--random-weights", 0, *formats)
    for name, workload in workloads.items():
        sizes = ("--batch", workload.batch, "--context", workload.context)
        run(diecast, "compile", *model, *sizes, "--no-compress", "-o", folder / name)
    return {name: asdict(workload) for name, workload in workloads.items()}
