"""Running other programs, and keeping what they make in the cache."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Unavailable(Exception):
    """An engine cannot be installed, converted for or run. The message is the reason."""


def note(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]


def failure(program: object, status: int, errors: str) -> Unavailable:
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    last_lines = " ".join(line.strip() for line in errors.strip().splitlines()[-3:])
    return Unavailable(f"{Path(str(program)).name} {ending}: {last_lines[-500:]}")


def run(*command: object, environment: Mapping[str, str] | None = None) -> str:
    """Returns the command's output."""
    try:
        result = subprocess.run(
            [str(word) for word in command],
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode != 0:
        raise failure(command[0], result.returncode, result.stderr or result.stdout)
    return result.stdout


def cached(folder: Path, make: Callable[[Path], object], key: str = "") -> Path:
    """Has `make` fill `folder`, unless it once did so to the end under the same key."""
    ready = folder / ".ready"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if ready.is_file() and ready.read_text() == key:
            return folder
        note(f"making {folder}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            make(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        ready.write_text(key)
    return folder
