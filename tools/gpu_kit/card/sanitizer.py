"""Stage 1: tiny models under compute-sanitizer, on the machines where that works."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .accuracy import Model
from .batches import Batch
from .machine import describe_gpu
from .support import Failed, Figures, Skipped, score

# What compute-sanitizer says when it cannot check anything on this machine.
REFUSALS = (
    "Device not supported",
    r"Failed to initialize \w+ debugger interface",
    "GPU debugging features are disabled",
    "Confidential compute mode detected",
    "unsupported driver version",
    "Unable to find injection library",
    "injection library failed to initialize",
    "No attachable process found",
    "terminated before first instrumented API call",
)


def find_sanitizer() -> str:
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if not sanitizer:
        raise Skipped("compute-sanitizer is neither on PATH nor in CUDA_HOME")
    if describe_gpu()["gpu"].startswith("diecast-sim"):
        raise Skipped("compute-sanitizer needs NVIDIA's driver")
    return sanitizer


def find_refusal(report: str) -> str | None:
    found = re.search(rf"^=+ (?:Error: )?(.*(?:{'|'.join(REFUSALS)}).*)", report, re.MULTILINE)
    return found[1] if found else None


def check(model: Model, under: Sequence[object]) -> Figures:
    if model.is_batched:
        return Batch(model).check_together(under=under)
    return model.check_logits(score(model.artifact, model.ids, model.prefill, True, under))


def sanitize(name: str, tool: str) -> Figures:
    command = (find_sanitizer(), "--tool", tool, "--error-exitcode", 99, "--print-limit", 3)
    model, failure = Model(name), None
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        try:
            figures = check(model, (*command, "--log-file", log))
        except Failed as error:
            failure = error
        report = log.read_text(errors="replace") if log.exists() else ""
    print(report, flush=True)
    # After a refusal the program may fail, or it may run unchecked and succeed.
    if refusal := find_refusal(report):
        # A program that dies before its first CUDA call draws one of these messages too.
        check(model, ())
        raise Skipped(f"compute-sanitizer cannot run here: {refusal}")
    if failure:
        raise failure
    return figures
