"""Packages that only a few tests need, installed from PyPI or conda-forge on first use."""

import shutil
import sys
from pathlib import Path

from tools.bench.support import cached, digest
from tools.common.programs import run

# Each set has a folder of its own, since Optimum needs an older transformers than the oracle.
PACKAGES = {
    "optimum": ["optimum-onnx==0.1.0", "transformers==4.57.6", "accelerate==1.12.0"],
    "genai": [
        "onnxruntime-genai==0.18.0",
        "onnxruntime==1.31.1",
        "onnx-ir==1.1.0",
        "accelerate==1.12.0",
    ],
    "converter": ["sentencepiece==0.2.1"],
    "peft": ["peft==0.22.0"],
    "clients": ["openai==3.51.0", "lm-eval[api]==0.4.13"],
    # Without the pin, its torchvision would bring another PyTorch.
    "speculators": ["speculators==0.9.0", "torch==2.10.*"],
    "agents": [
        *("openai==3.51.0", "anthropic==2.10.0", "guidellm==0.8.1"),
        *("langchain==1.5.0", "langchain-openai==1.7.4"),
    ],
    "deployment": ["vllm-router==0.1.17", "kubernetes-validate==1.37.0"],
    "quantizers": ["llmcompressor==0.15.0", "auto-round==0.16.1", "nvidia-modelopt==0.49.0"],
    # The first still writes groups in activation order, and the second zero points of 0.
    "old-quantizers": ["llmcompressor==0.10.0.4", "auto-round==0.10.2"],
    "gptqmodel": ["gptqmodel==7.3.6", "optimum==2.3.1", "requests==2.34.2"],
}


def python_with(name: str) -> Path:
    """An interpreter that has PACKAGES[name] on top of this one's packages."""

    def make(folder: Path):
        run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder)
        run(folder / "bin/python", "-m", "pip", "install", *PACKAGES[name])

    folder = Path(sys.prefix).with_name(f"{name}-{digest(PACKAGES[name], sys.prefix)}")
    return cached(folder, make) / "bin/python"


def wheel_files(package: str) -> Path:
    """A folder that holds the files of this package alone, for the sake of its data."""

    def make(folder: Path):
        run(
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-compile",
            "--target",
            folder,
            package,
        )

    return cached(Path(sys.prefix).with_name(f"wheel-{digest(package)}"), make)


def conda_package(package: str, alone: bool = True) -> Path:
    """A prefix that holds this package. It is installed by the client that ./dev uses."""
    clients = ("micromamba", "mamba", "conda", Path(sys.prefix).parents[1] / "micromamba")

    def make(folder: Path):
        client = next(filter(None, map(shutil.which, clients)))
        options = (
            "--yes",
            "--quiet",
            *["--no-deps"] * alone,
            "--override-channels",
            "--channel=conda-forge",
        )
        run(client, "create", *options, "--prefix", folder / "prefix", package)

    return cached(Path(sys.prefix).with_name(f"conda-{digest(package)}"), make) / "prefix"
