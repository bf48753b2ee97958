"""Records the launches of the calibration kernels, and what the simulator makes of them."""

import io
import pickle
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.calibration import scalar, witnesses
from tools.common.cuda import run_kernels
from tools.common.programs import run
from tools.common.simulator import call_simulated


@dataclass(frozen=True)
class Calibration:
    case: Callable[[], witnesses.Case]
    as_graph: bool = False


CASES: dict[str, Callable[[], witnesses.Case]] = witnesses.EXACT | {
    "triton pointers wgmma": partial(witnesses.pointer_matmul_case, 64),
    "triton pointers mma": partial(witnesses.pointer_matmul_case, 32),
    "triton tile sums": witnesses.tile_sums_case,
    "triton fp8 mixed": partial(witnesses.fp8_case, ("fp8e4nv", "fp8e5")),
    "triton fp8 rounding": partial(witnesses.fp8_rounding_case, promotes=False),
    "triton fp8 rounding promoted": partial(witnesses.fp8_rounding_case, promotes=True),
    "triton attention bf16": partial(witnesses.attention_case, "bf16", 64),
    "triton attention fp16": partial(witnesses.attention_case, "fp16", 128),
    "triton dependent launches": witnesses.matvec_case,
    "nvcc math library": scalar.math_library_case,
    "nvcc divergence": scalar.divergence_case,
    "nvcc histogram": scalar.histogram_case,
    "nvcc bulk copies": scalar.bulk_copy_case,
}
# A graph has its own way to state a dependent launch or a cluster, so these run both ways.
IN_GRAPHS = [
    "triton dependent launches",
    "nvcc cluster histogram",
    "nvcc cluster gather",
    "nvcc cluster sums",
]
CALIBRATIONS = {name: Calibration(case) for name, case in CASES.items()}
CALIBRATIONS |= {f"{name} graph": Calibration(CASES[name], as_graph=True) for name in IN_GRAPHS}


class CaseWriter(pickle.Pickler):
    """The card's machine may lack ml_dtypes, whose types travel as unsigned integers."""

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return None
        is_plain = value.dtype.type.__module__ == "numpy" and value.dtype.kind != "V"
        return value.dtype.str if is_plain else f"u{value.itemsize}", value.shape, value.tobytes()


def serialise(value: Any) -> bytes:
    stream = io.BytesIO()
    CaseWriter(stream, protocol=4).dump(value)
    return stream.getvalue()


@cache
def assemble(image: str | bytes) -> bytes:
    """A fatbin from the toolchain's ptxas, since Triton's or nvcc's may be too new for a driver."""
    if isinstance(image, bytes):
        image = image[image.index(b".version ") :].partition(b"\0")[0].decode()
    ptx = re.sub(r"\.version \S+", ".version 8.8", image, count=1)
    target = "90a" if re.search(r"\.target sm_90a", ptx) else "90"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ptx").write_text(ptx)
        run("ptxas", f"-arch=sm_{target}", "ptx", "-o", "elf", cwd=folder)
        images = [f"--image3=kind={kind},sm={target},file={kind}" for kind in ("elf", "ptx")]
        run("fatbinary", "--64", "--compress=false", "--create=fatbin", *images, cwd=folder)
        return Path(folder, "fatbin").read_bytes()


def record(simulator: Path, calibration: Calibration) -> bytes:
    """The simulator runs the case with all its checks on, and must find nothing wrong."""
    image, launches, buffers, _ = calibration.case()
    arguments = (launches, buffers, calibration.as_graph)
    results = call_simulated(simulator, run_kernels, image, *arguments).clean
    outputs = [(buffer, array.dtype.name, array) for buffer, array in results.items()]
    return serialise((run_kernels, (assemble(image), *arguments), outputs))


def pack_calibration(
    simulator: Path, calibrations: Mapping[str, Calibration], folder: Path
) -> list[dict[str, str]]:
    folder.mkdir()
    index = []
    for title, calibration in calibrations.items():
        name = re.sub(r"\W+", "-", title).strip("-")
        (folder / f"{name}.pickle").write_bytes(record(simulator, calibration))
        index.append({"name": name, "file": f"{name}.pickle"})
    return index
