"""Calls a module of peers/ in a process of its own, where a crash or a clash harms no other."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .support import ROOT, failure

# A peer reads only local files, and reports to nobody.
PRIVATE = dict.fromkeys(
    ("HF_HUB_OFFLINE", "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "NNCF_CI"), "1"
) | {"CI": "true"}


@dataclass
class Peer:
    python: Path
    module: str
    imports: tuple[Path, ...] = ()

    def call(self, name: str, **arguments: object) -> Any:
        with contextlib.closing(Worker(self)) as worker:
            return worker.call(name, **arguments)

    def load(self, **arguments: object) -> "Worker":
        """A worker that holds the module's Model."""
        worker = Worker(self)
        try:
            worker.call("Model", **arguments)
        except BaseException:
            worker.close()
            raise
        return worker


class Worker:
    def __init__(self, peer: Peer) -> None:
        self.name = peer.module
        self.resources = contextlib.ExitStack()
        self.log = self.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        imports = os.pathsep.join(map(str, (ROOT, *peer.imports)))
        # A wheel would load the system's libstdc++, which may be too old for PyTorch.
        paths = {"PYTHONPATH": imports, "LD_LIBRARY_PATH": f"{sys.prefix}/lib"}
        self.process = subprocess.Popen(
            [peer.python, "-P", "-m", "tools.bench.peers", peer.module],
            env={**os.environ, **PRIVATE, **paths},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
        )
        self.resources.enter_context(self.process)

    def call(self, name: str, **arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([name, arguments], default=str).encode() + b"\n")
            self.process.stdin.flush()
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        status = self.process.wait()
        self.log.seek(0)
        raise failure(self.name, status, self.log.read().decode(errors="replace"))

    def close(self) -> None:
        self.process.kill()
        with contextlib.suppress(BrokenPipeError):
            self.resources.close()
