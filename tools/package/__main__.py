"""The command line of ./dev package and ./dev bundle, which have built the programs."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from . import stage
from .conda import ROOT, write_channel


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev")
    parser.add_argument("--environment", type=Path, action="append", help=argparse.SUPPRESS)
    parser.add_argument("command", choices=("package", "bundle"))
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "build/dist")
    arguments = parser.parse_args()
    build, folder = ROOT / "build", arguments.folder.resolve()
    toolchain, records = arguments.environment[-1], stage.records_of(arguments.environment)
    if arguments.command == "bundle":
        stage.install(build, folder, records)
        stage.add_libraries(build, folder, toolchain, records)
        return
    with tempfile.TemporaryDirectory() as temporary:
        stage.install(build, Path(temporary), records)
        print(write_channel(Path(temporary), toolchain, folder), flush=True)
    wheel = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(wheel, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
