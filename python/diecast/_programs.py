"""The programs that the wheel holds, and its `diecast` and `diecast-sim` commands."""

import os
import signal
import sys
from importlib import resources
from pathlib import Path
from typing import NoReturn

FOLDER = Path(__file__).with_name("_bundle") / "bin"


def environment() -> dict[str, str]:
    """This process's, with the certificates and ptxas of the wheel's dependencies as defaults."""
    defaults = {
        "CURL_CA_BUNDLE": resources.files("certifi") / "cacert.pem",
        "DIECAST_PTXAS": resources.files("nvidia.cuda_nvcc") / "bin/ptxas",
    }
    return os.environ | {name: os.environ.get(name) or str(path) for name, path in defaults.items()}


def _become(name: str) -> NoReturn:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(FOLDER / name, [name, *sys.argv[1:]], environment())


def compiler() -> NoReturn:
    _become("diecast")


def simulator() -> NoReturn:
    _become("diecast-sim")
