"""Puts `OUT serve` and llama-server under the same load, in turns."""

import contextlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import load
from .engines import Choices, Setting
from .pretrained import WINDOW
from .support import Unavailable, failure, note

# For trying a setting out.
TRIAL_REQUESTS = 2 * load.CLIENTS


@dataclass
class Server:
    engine: str
    # Without the port.
    command: Callable[[Setting], Sequence[object]]
    choices: Choices = field(default_factory=dict)


@dataclass
class Round:
    seconds: float
    answers: list[load.Answer]

    @property
    def tokens_per_s(self) -> float:
        return sum(answer.new_tokens for answer in self.answers) / self.seconds


@dataclass
class Served:
    engine: str
    setting: Setting
    tried: list[dict[str, object]] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)


def artifact_server(engine: str, artifact: Path, threads: int) -> Server:
    return Server(engine, lambda _: [artifact, "serve", "--threads", threads, "--no-prefix-reuse"])


def llama_server(engine: str, program: Path, model: Path, threads: int) -> Server:
    def command(setting: Setting) -> list[object]:
        words = [program, "--model", model, "--threads", threads, "--offline", "--verbosity", 1]
        words += ["--no-cache-prompt", "--cache-ram", 0, "--threads-http", 2 * load.CLIENTS]
        words += ["--parallel", setting["slots"], "--ctx-size", setting["slots"] * WINDOW]
        words += ["--flash-attn", "on" if setting["flash_attention"] else "off"]
        words.append("--kv-unified" if setting["unified_cache"] else "--no-kv-unified")
        return words + ["--backend-sampling"] * setting["backend_sampling"]

    choices: Choices = {
        "unified_cache": [True, False],
        "flash_attention": [True, False],
        "backend_sampling": [False, True],
        "slots": [load.CLIENTS, load.CLIENTS // 2, load.CLIENTS // 4],
    }
    return Server(engine, command, choices)


def is_healthy(port: int) -> bool:
    with contextlib.suppress(OSError), load.connect(port) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextlib.contextmanager
def started(command: Sequence[object]) -> Iterator[int]:
    """Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [str(word) for word in (*command, "--host", "127.0.0.1", "--port", port)]
    # With no variables, so that no API key or setting of the user's reaches it.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(words, stdout=log, stderr=log, env={}) as process,
    ):
        try:
            deadline = time.monotonic() + load.PATIENCE_S
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    process.kill()
                    log.seek(0)
                    raise failure(command[0], process.wait(), log.read())
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


def run_round(command: Sequence[object], count: int) -> Round:
    requests = load.draw_requests(count)
    with started(command) as port:
        # Brings the weights into memory.
        load.send(port, requests[:4])
        start = time.perf_counter()
        answers = load.send(port, requests)
        return Round(time.perf_counter() - start, answers)


def search(server: Server) -> Served:
    """Changes one part of the best setting at a time."""
    served = Served(server.engine, {name: values[0] for name, values in server.choices.items()})
    changes = [{name: value} for name, values in server.choices.items() for value in values[1:]]
    best = 0.0
    for change in [{}, *changes] if changes else []:
        setting = served.setting | change
        try:
            rate = run_round(server.command(setting), TRIAL_REQUESTS).tokens_per_s
        except Unavailable as error:
            served.tried.append({"setting": setting, "error": str(error)})
            continue
        note(f"{server.engine}: {rate:.0f} tokens/s with {setting}")
        served.tried.append({"setting": setting, "tokens_per_s": rate})
        if rate > best:
            best, served.setting = rate, setting
    return served


def measure(
    servers: Sequence[Server], requests: int, rounds: int, skipped: dict[str, str]
) -> list[Served]:
    """Adds failures to `skipped`."""
    jobs = [(server, search(server)) for server in servers]
    for index in range(rounds):
        for server, served in jobs[:: -1 if index % 2 else 1]:
            try:
                served.rounds.append(run_round(server.command(served.setting), requests))
                note(f"{server.engine}: {served.rounds[-1].tokens_per_s:.0f} tokens/s")
            except Unavailable as error:
                note(f"skipping {server.engine}: {error}")
                skipped[f"{server.engine} serving"] = str(error)
                jobs.remove((server, served))
    return [served for _, served in jobs]
