"""Stage 1: the kernels that calibrate the simulator, against what the simulator made of them."""

import pickle
from typing import Any

import numpy as np

from .support import KIT, Failed, Figures

EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}
# The card's tensor cores and special functions round in ways that the simulator does not copy.
ALLOWED_EPSILONS = 8


class CaseReader(pickle.Unpickler):
    """Arrays are stored as bytes, since NumPy's own pickles differ between its versions."""

    def persistent_load(self, stored: Any) -> Any:
        dtype, shape, content = stored
        return np.frombuffer(content, dtype).reshape(shape)[()]


def as_numbers(array: Any, dtype: str) -> Any:
    if dtype == "bfloat16":
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float64).ravel()


def distance(name: str, dtype: str, found: Any, expected: Any) -> float:
    """In units of the type's epsilon, of each element or else of a typical one."""
    if found.tobytes() == expected.tobytes():
        return 0.0
    if dtype in EPSILONS:
        found, expected = as_numbers(found, dtype), as_numbers(expected, dtype)
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        typical = np.median(sizes) if sizes.size else 0.0
        with np.errstate(all="ignore"):
            units = np.abs(found - expected) / np.fmax(np.abs(expected), typical) / EPSILONS[dtype]
        units[(found == expected) | (np.isnan(found) & np.isnan(expected))] = 0
    else:
        found, expected = found.ravel(), expected.ravel()
        units = np.where(found == expected, 0, np.inf)
    wrong = np.flatnonzero(~(units <= ALLOWED_EPSILONS))
    if wrong.size:
        raise Failed(
            f"{wrong.size} of {units.size} elements of {name} differ; at {wrong[:6].tolist()} the "
            f"card has {found[wrong[:6]].tolist()}, the simulator {expected[wrong[:6]].tolist()}"
        )
    return float(units.max())


def replay(file: str) -> Figures:
    with (KIT / "calibration" / file).open("rb") as stream:
        function, arguments, outputs = CaseReader(stream).load()
    found = function(*arguments)
    distances = [distance(name, dtype, found[name], array) for name, dtype, array in outputs]
    return {"epsilons": max(distances, default=0.0)}
