"""Runs the formatters and linters for ./dev lint, which puts them on PATH and configures BUILD."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Check:
    name: str
    command: Sequence[str | Path]

    def run(self) -> bool:
        start = time.monotonic()
        result = subprocess.run(
            self.command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        passed = result.returncode == 0
        verdict = f"{'ok  ' if passed else 'FAIL'} {self.name} ({time.monotonic() - start:.0f} s)\n"
        print(verdict + ("" if passed else result.stdout.decode(errors="replace")), end="")
        sys.stdout.flush()
        return passed


def project_files() -> list[Path]:
    files: list[Path] = []
    for folder, children, names in os.walk(ROOT):
        children[:] = [
            child
            for child in children
            if not child.startswith(".")
            and child != "build"
            and not Path(folder, child, "CMakeCache.txt").exists()
        ]
        files += (Path(folder, name) for name in names)
    return sorted(files)


def generate_headers(build: Path, jobs: int) -> bool:
    """Runs TableGen, and CMake again if its files changed, but compiles nothing."""
    ninja = ["ninja", "-C", str(build), "-j", str(jobs), "--quiet"]
    if subprocess.call([*ninja, "build.ninja"]) != 0:
        return False
    targets = subprocess.check_output([*ninja, "-t", "targets", "all"], text=True)
    headers = re.findall(r"^([^/].*\.inc): ", targets, re.MULTILINE)
    return not headers or subprocess.call([*ninja, *headers]) == 0


def sources_of(unit: Path) -> list[Path]:
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name) for name in re.findall(r'#include "(.*)"', unit.read_text())]


def tidy_checks(build: Path, files: list[Path], report_all: bool) -> list[Check]:
    """One check for each unit that holds one of `files`, or a source beside one of its headers."""
    header_folders = {file.parent for file in files if file.suffix == ".h"}
    command = ["clang-tidy", "--quiet", f"-p={build}", f"--config-file={ROOT / '.clang-tidy'}"]
    if not report_all:
        names = [{"name": f"/{file.relative_to(ROOT)}"} for file in files]
        command.append(f"--line-filter={json.dumps(names)}")

    units: dict[Path, str] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        wanted = any(path in files or path.parent in header_folders for path in sources_of(unit))
        if wanted and unit.suffix in (".cpp", ".cxx"):
            target = re.search(r"CMakeFiles/([^/]*)\.dir/", entry["output"])
            units[unit] = target[1] if target else unit.name
    # The largest go first, so that no core waits long for the last.
    order = sorted(units, key=lambda unit: -sum(path.stat().st_size for path in sources_of(unit)))
    return [Check(f"clang-tidy {units[unit]}", [*command, unit]) for unit in order]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("paths", type=Path, nargs="*")
    arguments = parser.parse_args()
    for path in arguments.paths:
        if not path.exists() or not path.resolve().is_relative_to(ROOT):
            parser.error(f"{path} is no file or folder of this checkout")

    chosen = [path.resolve() for path in arguments.paths] or [ROOT]
    files = [file for file in project_files() if any(map(file.is_relative_to, chosen))]
    cpp = [file for file in files if file.suffix in (".h", ".cpp")]
    python = [file for file in files if file.suffix == ".py"]
    typed = [file for file in python if not file.is_relative_to(ROOT / "test")]

    checks = []
    if python:
        checks.append(Check("ruff check", ["ruff", "check", *python]))
        checks.append(Check("ruff format", ["ruff", "format", "--diff", *python]))
    if typed:
        checks.append(Check("mypy", ["mypy", *typed]))
    if cpp:
        checks.append(Check("clang-format", ["clang-format", "--dry-run", "--Werror", *cpp]))
        if not generate_headers(arguments.build, arguments.jobs):
            return 1
        checks += tidy_checks(arguments.build, cpp, report_all=not arguments.paths)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(Check.run, checks))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
