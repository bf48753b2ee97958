"""Three servers behind vllm-router, with the settings of deploy/kubernetes.yaml, on loopback."""

import contextlib
import http.client
import random
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from runtime.server.harness import CHAT, TEXT, Server, eventually, serving
from support.extras import python_with
from tools.common.programs import run

pytestmark = [pytest.mark.long, pytest.mark.unsanitized]

MANIFESTS = Path(__file__).parents[3] / "deploy/kubernetes.yaml"
KEY = {"Authorization": "Bearer secret", "Content_Type": "application/json"}
FINISHED = 'sequences_finished_total{reason="length"}'


def container(name):
    (deployment,) = (
        one
        for one in yaml.safe_load_all(MANIFESTS.read_text())
        if (one["kind"], one["metadata"]["name"]) == ("Deployment", name)
    )
    return deployment["spec"]["template"]["spec"]["containers"][0]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Fleet:
    def __init__(self, artifact, stack):
        self.artifact, self.stack = artifact, stack
        self.replicas = [self.start(0) for _ in range(3)]
        # These would leave loopback, or need a cluster.
        left_out = ("--host", "--port", "--service-discovery", "--selector")
        flags = [one for one in container("diecast-router")["args"] if not one.startswith(left_out)]
        port = free_port()
        flags += ["--host=127.0.0.1", f"--port={port}", "--log-level=error"]
        flags += ["--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"]
        flags += ["--worker-urls", *(f"http://127.0.0.1:{one.port}" for one in self.replicas)]
        program = python_with("deployment").with_name("vllm-router")
        process = stack.enter_context(subprocess.Popen([program, *flags], env={}))
        stack.callback(process.kill)
        self.router = Server(process, port)
        eventually(self.is_ready)

    def is_ready(self):
        assert self.router.process.poll() is None
        path = container("diecast-router")["readinessProbe"]["httpGet"]["path"]
        with contextlib.suppress(ConnectionRefusedError):
            return self.router.fetch(path)[0] == 200

    def start(self, port):
        flags = container("diecast")["args"]
        given = ("--port", port, *flags[flags.index("--drain-delay") :], "--log", "none")
        context = serving(
            self.artifact, *given, "--model-name", "tiny", status=None, DIECAST_API_KEY="secret"
        )
        return self.stack.enter_context(context)

    def restart(self, index):
        old = self.replicas[index]
        old.process.terminate()
        assert old.process.wait() == 0
        self.replicas[index] = self.start(old.port)

    def finished(self):
        return [one.metrics().get(FINISHED, 0) for one in self.replicas]

    def chat(self, messages, tokens=4):
        body = {"model": "tiny", "messages": messages, "max_tokens": tokens, "ignore_eos": True}
        return self.router.ask(CHAT, body, **KEY)


@pytest.fixture
def fleet(for_cpu, talking_model):
    with contextlib.ExitStack() as stack:
        yield Fleet(for_cpu(talking_model, "--batch", 8, "--context", 8192), stack)


def message(seed, length=300):
    return {"role": "user", "content": random.Random(seed).randbytes(length // 2).hex()}


def test_no_request_fails_while_each_replica_restarts(fleet):
    stopped = threading.Event()

    def restart_each():
        for index in range(3):
            fleet.restart(index)
            eventually(lambda index=index: stopped.is_set() or fleet.finished()[index] > 0)

    def send(client):
        count = 0
        while count < 250 or not restarts.done():
            count += 1
            answer = fleet.chat([message(f"{client} {count}")], tokens=50)
            assert answer["usage"]["completion_tokens"] == 50
        return count

    with ThreadPoolExecutor(5) as pool:
        restarts = pool.submit(restart_each)
        try:
            print(sum(pool.map(send, range(4))), "requests")
        finally:
            stopped.set()
        restarts.result()


def test_a_follow_up_reaches_the_replica_that_has_its_prefix(fleet):
    def converse(seed):
        messages, before = [], 0
        for turn in range(4):
            messages.append(message(f"{seed} {turn}", 600 if turn == 0 else 100))
            answer = fleet.chat(messages)
            usage = answer["usage"]
            # The cache holds whole pages.
            assert usage["prompt_tokens_details"]["cached_tokens"] > before - 66
            before = usage["prompt_tokens"]
            messages.append({"role": "assistant", "content": "Yes."})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, range(24)))
    assert min(fleet.finished()) > 0


def test_a_killed_replica_fails_only_its_open_requests(fleet):
    def open_stream(seed):
        body = {"model": "tiny", "prompt": message(seed)["content"], "stream": True}
        body |= {"max_tokens": 4000, "ignore_eos": True}
        connection = fleet.router.send(TEXT, body, **KEY)
        fleet.stack.callback(connection.close)
        response = connection.getresponse()
        assert response.status == 200
        return response

    def ends_well(response):
        with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
            return response.read().endswith(b"data: [DONE]\n\n")

    streams = list(map(open_stream, range(6)))
    eventually(lambda: fleet.replicas[0].metrics()["sequences_waiting"] == 0)
    victim = fleet.replicas.pop(0)
    held = victim.metrics()["sequences_running"]
    victim.process.send_signal(signal.SIGKILL)
    for seed in range(30):
        fleet.chat([message(f"later {seed}")])
    assert 0 < sum(not ends_well(one) for one in streams) == held < 6


def test_the_manifests_are_valid(tmp_path):
    validate = (python_with("deployment").with_name("kubernetes-validate"), "--strict")
    assert "WARN" not in run(*validate, MANIFESTS).stdout
    (wrong := tmp_path / "wrong.yaml").write_text(MANIFESTS.read_text().replace("httpGet", "get"))
    run(*validate, wrong, status=1)
