"""Installs each peer from PyPI into a virtual environment of its own, so that each fails alone."""

import os
import sys
import sysconfig
import tarfile
from pathlib import Path

from .machine import processor
from .support import cached, digest, run

LLAMA_CPP_VERSION = "0.3.36"
LLAMA_RELEASE = f"llama_cpp_python-{LLAMA_CPP_VERSION}"
LLAMA_SOURCE = "vendor/llama.cpp"
LLAMA_CPP_FLAGS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=ON",
    "-DGGML_NATIVE=ON",
    "-DGGML_OPENMP=ON",
    "-DGGML_CCACHE=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ("TESTS", "EXAMPLES", "APP", "UI")),
]
PACKAGES = {
    "gguf": ["gguf==0.19.0", "diskcache==5.6.3"],
    "converter": ["sentencepiece==0.2.1"],
    "onnxruntime": ["onnxruntime-genai==0.18.0", "onnxruntime==1.31.1", "onnx-ir==1.1.0"],
    "openvino": ["openvino-genai==2026.4.1.0", "optimum-intel==2.2.0", "nncf==3.4.0"],
}


def python_with(cache: Path, name: str) -> Path:
    """An interpreter that has PACKAGES[name] on top of this one's packages."""

    def make(folder: Path) -> None:
        run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--no-compile", *PACKAGES[name])

    return cached(cache / "peers" / f"{name}-{digest(PACKAGES[name], sys.prefix)}", make) / (
        "bin/python"
    )


def build_llama(folder: Path, target: str) -> None:
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", len(os.sched_getaffinity(0)))
    run(Path(sysconfig.get_path("scripts"), "ninja"), "-C", folder / "build", "-j", jobs, target)


def unpack_llama(folder: Path) -> None:
    download = ["download", "--no-deps", "--no-binary=llama-cpp-python", f"--dest={folder}"]
    run(sys.executable, "-m", "pip", *download, f"llama-cpp-python=={LLAMA_CPP_VERSION}")
    with tarfile.open(folder / f"{LLAMA_RELEASE}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    (folder / f"{LLAMA_RELEASE}.tar.gz").unlink()


def llama_cpp(cache: Path) -> Path:
    """A folder with the package llama_cpp, its library built for this processor.

    pip would build llama.cpp's tools and multimodal library too, which takes far longer.
    """
    tools = Path(sysconfig.get_path("scripts"))

    def make(folder: Path) -> None:
        unpack_llama(folder)
        run(
            *(tools / "cmake", "-G", "Ninja", *LLAMA_CPP_FLAGS),
            *("-S", folder / LLAMA_RELEASE / LLAMA_SOURCE, "-B", folder / "build"),
            f"-DCMAKE_MAKE_PROGRAM={tools / 'ninja'}",
            f"-DCMAKE_C_COMPILER={tools / 'gcc'}",
            f"-DCMAKE_CXX_COMPILER={tools / 'g++'}",
        )
        build_llama(folder, "llama")
        (folder / LLAMA_RELEASE / "llama_cpp/lib").symlink_to(folder / "build/bin")

    key = digest(LLAMA_CPP_VERSION, LLAMA_CPP_FLAGS, sys.prefix, processor())
    return cached(cache / "peers" / f"llama.cpp-{key}", make) / LLAMA_RELEASE


def llama_program(cache: Path, name: str, folder: Path | None = None) -> Path:
    """From `folder`, or built on the same library. Packages may use no vector unit beyond SSE."""
    if folder:
        return folder / name
    folder = llama_cpp(cache).parent
    cached(folder / name, lambda _: build_llama(folder, name))
    return folder / "build/bin" / name
