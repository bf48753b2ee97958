"""Runs jobs in worker processes, so that a hang or a fault on the GPU costs one result."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .support import KIT

# How long a killed worker gets to leave the driver. One that is stuck there is left behind.
GRACE_SECONDS = 5
LOG_BYTES = 3000

Outcome = dict[str, Any]


@dataclass(frozen=True)
class Job:
    name: str
    """Such as 3/pdl_on/llama-2-7b/standard. The first two parts name its series."""
    function: str
    """A module of this package and a function in it, which returns the figures."""
    arguments: Sequence[Any]
    seconds: float
    worker: str = ""
    """Neighbours with the same value share a process, and with it their imports and their GPU."""

    @property
    def series(self) -> str:
        return "/".join(self.name.split("/")[:2])


class Worker:
    def __init__(self, name: str) -> None:
        self.name = name
        self.channel, other_end = socket.socketpair()
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        with other_end:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", f"{__package__}.worker", str(other_end.fileno())],
                cwd=KIT,
                env=os.environ | {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                pass_fds=[other_end.fileno()],
                start_new_session=True,
            )

    def run(self, job: Job, seconds: float) -> Outcome:
        self.log.seek(0)  # The worker shares this position.
        self.log.truncate()
        self.channel.settimeout(seconds)
        outcome: Outcome = {"status": "failed", "message": "the worker process died"}
        try:
            self.channel.sendall(json.dumps([job.function, job.arguments]).encode() + b"\n")
            with self.channel.makefile() as answers:
                if answer := answers.readline():
                    outcome = json.loads(answer)
        except TimeoutError:
            outcome = {"status": "timed_out", "message": f"no answer within {seconds:.0f} s"}
        except ConnectionError:
            pass
        if outcome["status"] in ("failed", "timed_out"):
            self.log.seek(max(self.log.seek(0, os.SEEK_END) - LOG_BYTES, 0))
            outcome["log"] = self.log.read().decode(errors="replace")
        return outcome

    def stop(self) -> None:
        """Waits for the worker's children too, which hold their GPU memory until they are gone."""
        deadline = time.monotonic() + GRACE_SECONDS
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
            while time.monotonic() < deadline:
                time.sleep(0.01)
                self.process.poll()
                os.killpg(self.process.pid, 0)
        self.channel.close()
        self.log.close()


def run_jobs(
    jobs: Sequence[Job], deadline: float, factor: float, record: Callable[[str, Outcome], None]
) -> None:
    """A job that the deadline cuts short is recorded as pending, with the time that it had."""
    waiting = list(jobs)
    hangs: Counter[str] = Counter()
    worker = None
    try:
        while waiting:
            # A series that keeps hanging must not take the time of the others.
            job = min(waiting, key=lambda job: hangs[job.series] // 2)
            waiting.remove(job)
            if worker and worker.name != job.worker:
                worker.stop()
                worker = None
            if (start := time.monotonic()) >= deadline:
                return
            worker = worker or Worker(job.worker)
            seconds = min(job.seconds * factor, deadline - start)
            outcome = worker.run(job, seconds)
            if outcome["status"] == "timed_out" and seconds < job.seconds * factor:
                outcome = {"status": "pending"}
            hangs[job.series] += outcome["status"] == "timed_out"
            record(job.name, outcome | {"seconds": round(time.monotonic() - start, 2)})
            if outcome["status"] == "pending":
                return
            # A fault on the GPU is sticky, so the next job needs a new context.
            if outcome["status"] in ("failed", "timed_out"):
                worker.stop()
                worker = None
    finally:
        if worker:
            worker.stop()
