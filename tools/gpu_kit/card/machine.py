"""What the results were measured on."""

import contextlib
import ctypes
import os
import platform
import subprocess
from importlib import metadata
from typing import Any

from .support import Failed, Figures

PACKAGES = ("torch", "transformers", "triton", "vllm", "sglang")
MULTIPROCESSOR_COUNT = 16
SETTINGS = "driver_version,power.limit,clocks.max.sm,clocks.max.memory,memory.used"


def describe_gpu() -> Figures:
    driver = ctypes.CDLL("libcuda.so.1")

    def ask(function: str, answer: Any, *arguments: object) -> Any:
        if error := getattr(driver, function)(ctypes.byref(answer), *arguments):
            raise OSError(f"{function} gave CUDA error {error}")
        return answer.value

    if error := driver.cuInit(0):
        raise OSError(f"cuInit gave CUDA error {error}")
    device = ask("cuDeviceGet", ctypes.c_int(), 0)
    return {
        "gpus": ask("cuDeviceGetCount", ctypes.c_int()),
        "gpu": ask("cuDeviceGetName", ctypes.create_string_buffer(256), 255, device).decode(),
        "sms": ask("cuDeviceGetAttribute", ctypes.c_int(), MULTIPROCESSOR_COUNT, device),
        "memory_bytes": ask("cuDeviceTotalMem_v2", ctypes.c_size_t(), device),
        "cuda_version": ask("cuDriverGetVersion", ctypes.c_int()),
    }


def describe(needs_gpu: bool) -> Figures:
    machine: Figures = {"gpu": None}
    try:
        machine |= describe_gpu()
    except OSError as error:
        if needs_gpu:
            raise Failed(f"{error}; check nvidia-smi, or run stage 1 under diecast-sim") from None
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", f"--query-gpu={SETTINGS}", "--format=csv"]
        machine["nvidia_smi"] = subprocess.check_output(query, text=True, timeout=10).splitlines()
    machine |= {"processors": len(os.sched_getaffinity(0)), "python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            machine[package] = metadata.version(package)
    return machine
