"""Runs `diecast compile`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from diecast import _programs
from diecast._library import Error, StrPath


def compile(
    model: StrPath,
    output: StrPath,
    *,
    target: Literal["h100", "cpu"] | None = None,
    batch: int | None = None,
    gpus: int | None = None,
    context: int | str | None = None,
    dtype: Literal["auto", "bf16", "f16", "f32"] | None = None,
    kv_dtype: Literal["auto", "fp8", "16bit"] | None = None,
    quant: Literal["none", "fp8", "int8", "int4"] | None = None,
    group_size: int | Literal["channel"] | None = None,
    calibrate: StrPath | bool = False,
    adapter: StrPath | None = None,
    draft: StrPath | None = None,
    draft_tokens: int | None = None,
    cpu: str | None = None,
    sms: int | None = None,
    revision: str | None = None,
    tokenizer: StrPath | None = None,
    weights: StrPath | None = None,
    tuning: StrPath | None = None,
    ignore_setting: str | Iterable[str] = (),
    autotune: bool = False,
    random_weights: int | None = None,
    emit: Literal["lib", "exe", "ptx", "llvm", "mlir"] = "lib",
    compiler: StrPath | None = None,
) -> Path:
    """Writes `output`, by default a library for `load`, and its weights beside it.

    The keywords are the command's options. `compiler` is the `diecast` program: by default the one
    that came with this package, or else the first on PATH.
    """
    variables = None
    if not compiler and _programs.FOLDER.exists():
        compiler, variables = _programs.FOLDER / "diecast", _programs.environment()
    compiler = compiler or shutil.which("diecast")
    if not compiler:
        raise Error("cannot find the diecast program; put it on PATH, or pass it as compiler=")
    options = {
        "output": output,
        "target": target,
        "batch": batch,
        "gpus": gpus,
        "context": context,
        "dtype": dtype,
        "kv-dtype": kv_dtype,
        "quant": quant,
        "group-size": group_size,
        "calibrate": None if isinstance(calibrate, bool) else calibrate,
        "adapter": adapter,
        "draft": draft,
        "draft-tokens": draft_tokens,
        "cpu": cpu,
        "sms": sms,
        "revision": revision,
        "tokenizer": tokenizer,
        "weights": weights,
        "tuning": tuning,
        "random-weights": random_weights,
        "emit": emit,
    }
    words = [
        f"--{name}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
        for name, value in options.items()
        if value is not None
    ]
    keys = [ignore_setting] if isinstance(ignore_setting, str) else ignore_setting
    words += [f"--ignore-setting={key}" for key in keys]
    words += ["--calibrate"] * (calibrate is True) + ["--autotune"] * autotune
    command = [compiler, "compile", *words, "--", model]
    result = subprocess.run(
        command, env=variables, stderr=subprocess.PIPE, text=True, errors="replace"
    )
    if result.returncode != 0:
        raise Error(result.stderr.strip() or f"{compiler} ended with status {result.returncode}")
    sys.stderr.write(result.stderr)
    return Path(output)
