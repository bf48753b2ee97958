"""Runs `OUT serve` on a free port of loopback, and talks to it with the standard library."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tools.common.programs import Artifact

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
# It only turns a hang into a failure.
PATIENCE = 1800


def eventually(condition: Callable[[], object]):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def events_of(response: http.client.HTTPResponse) -> list[Any]:
    assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
    *events, done, rest = response.read().decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


class Server:
    def __init__(self, process: subprocess.Popen, port: int):
        self.process, self.port = process, port

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def send(self, path: str, body: Any = None, **headers: str) -> http.client.HTTPConnection:
        connection = self.connect()
        content = json.dumps(body) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, content, headers)
        return connection

    def fetch(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any, bytes]:
        """The status, the headers and the body."""
        with contextlib.closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def ask(self, path: str, body: Any = None, status: int = 200, **headers: str) -> Any:
        with contextlib.closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            answer = json.load(response)
        assert response.status == status, answer
        if status == 200:
            return answer
        if path.startswith(MESSAGES):
            assert (answer["type"], answer["error"].keys()) == ("error", {"message", "type"})
        else:
            assert answer["error"].keys() == {"message", "type", "param", "code"}
        return answer["error"]

    def stream(self, path: str, body: dict[str, Any]) -> list[Any]:
        with contextlib.closing(self.send(path, body | {"stream": True})) as connection:
            return events_of(connection.getresponse())

    def typed_events(self, path: str, body: dict[str, Any]) -> list[Any]:
        """Those of a stream in which each event has a line for its type, and one for its data."""
        status, headers, text = self.fetch(path, body | {"stream": True})
        assert (status, headers["Content-Type"]) == (200, "text/event-stream"), text
        events = []
        for event in text.decode().removesuffix("\n\n").split("\n\n"):
            kind, data = event.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert kind == "event: " + events[-1]["type"]
        return events

    def socket(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def metrics(self) -> dict[str, float]:
        with contextlib.closing(self.send("/metrics")) as connection:
            text = connection.getresponse().read().decode()
        return {name: float(value) for name, value in re.findall(r"(?m)^diecast_(\S+) (.*)", text)}

    def await_load(self, running: int, waiting: int = 0):
        def has_it():
            found = self.metrics()
            return (found["sequences_running"], found["sequences_waiting"]) == (running, waiting)

        eventually(has_it)

    def memory(self, kind: str) -> int:
        """In bytes. RSS is what is resident, HWM the peak of that, and Size the address space."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(rf"Vm{kind}:\s*(\d+)", status)[1])


@contextlib.contextmanager
def serving(
    artifact: Artifact, *flags: Any, status: int | None = 0, ulimit: str = "", **variables: Any
) -> Iterator[Server]:
    """Stops the server with SIGTERM, unless it has ended, and expects `status`. With a status of
    None, it kills the server."""
    simulator = [artifact.simulator, "--fast", "--"] if artifact.simulator else []
    command = [*simulator, artifact.path, "serve", "--port", 0, "--threads", 1, *flags]
    if ulimit:
        command = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh", *command]
    environment = os.environ | {"DIECAST_API_KEY": ""} | variables
    with subprocess.Popen(
        list(map(str, command)),
        env={name: str(value) for name, value in environment.items()},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        watchdog = threading.Timer(2 * PATIENCE, process.kill)
        watchdog.start()
        try:
            notes = ""
            while not (found := re.search(r"at http://127.0.0.1:(\d+)/v1", notes)):
                line = process.stderr.readline()
                assert line, notes
                notes += line
            yield Server(process, int(found[1]))
            if status is not None:
                process.terminate()
                assert process.wait() == status, process.stderr.read()
        finally:
            watchdog.cancel()
            process.kill()
