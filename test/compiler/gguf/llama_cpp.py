"""llama.cpp's own converter and programs, as producers of files and as oracles."""

import importlib
import sys
from functools import cache
from pathlib import Path

from support.extras import conda_package, python_with
from tools.bench import install
from tools.bench.support import cached, digest
from tools.common.programs import run


@cache
def source() -> Path:
    folder = Path(sys.prefix).with_name(f"source-{digest(install.LLAMA_RELEASE)}")
    return cached(folder, install.unpack_llama) / install.LLAMA_RELEASE / install.LLAMA_SOURCE


def program(name: str) -> Path:
    return conda_package("llama.cpp=9222=cpu_*", alone=False) / "bin" / f"llama-{name}"


def library():
    """Its Python package, gguf."""
    sys.path.append(str(source() / "gguf-py"))
    return importlib.import_module("gguf")


def convert(folder: Path, output: Path, *flags, is_tiny=True) -> Path:
    script = [Path(__file__).with_name("convert_tiny.py")] * is_tiny
    flags = (source() / "convert_hf_to_gguf.py", folder, "--outfile", output, *flags)
    run(python_with("converter"), *script, *flags)
    return output


def quantize(file: Path, output: Path, kind: str, *flags) -> Path:
    run(program("quantize"), *flags, file, output, kind)
    return output
