"""The memory of all requests together, and allocations that fail."""

import contextlib
import json
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.server.harness import CHAT, MESSAGES, RESPONSES, TEXT, eventually, serving
from support.marks import long

# A sanitizer maps terabytes, and holds on to freed memory.
pytestmark = pytest.mark.unsanitized

MIB, GIB = 1 << 20, 1 << 30
SHORT = {"prompt": "b", "max_tokens": 3, "ignore_eos": True}
USER = '{"role": "user", "content": "a"'
# The path, and a body's start, the part that is repeated, and its end.
KINDS = {
    "words": (TEXT, '{"prompt": "', "many words ", '"}'),
    "one word": (TEXT, '{"prompt": "', "a", '"}'),
    "ids": (TEXT, '{"prompt": [', "1,", "1]}"),
    "prompts": (TEXT, '{"prompt": [', '"",', '""]}'),
    "blanks": (TEXT, '{"prompt": "a"', " ", "}"),
    "label": (TEXT, '{"prompt": "a", "n": 100, "user": "', "a", '"}'),
    "objects": (TEXT, '{"prompt": "a", "metadata": [', '{"":{}},', "1]}"),
    "arrays": (TEXT, '{"prompt": "a", "metadata": [', "[[[[1]]]],", "1]}"),
    "message": (CHAT, '{"messages": [{"role": "user", "content": "', "many words ", '"}]}'),
    "messages": (CHAT, '{"messages": [', USER + "},", USER + "}]}"),
    "members": (CHAT, '{"messages": [' + USER + ', "x": [', '{"":{}},', "1]}]}"),
    "variables": (
        CHAT,
        '{"messages": [' + USER + '}], "chat_template_kwargs": {"x": [',
        '"",',
        "1]}}",
    ),
    "arguments": (
        CHAT,
        '{"messages": [' + USER + r', "tool_calls": [{"function": {"arguments": "{\"\": [',
        "[[]],",
        '1]}"}}]}]}',
    ),
}
CALL = '{"type":"function_call","call_id":"a","name":"a"}'
USE = '{"type":"tool_use","id":"a","name":"a"}'
# Bodies that are rewritten before they are rendered, or that no context limits.
OTHER_KINDS = {
    "calls": (RESPONSES, '{"input": [', CALL + ",", CALL + "]}"),
    "functions": (MESSAGES, '{"messages": [' + USER + '}], "tools": [', "{},", "{}]}"),
    "blocks": (MESSAGES, '{"messages": [{"role": "user", "content": [', USE + ",", USE + "]}]}"),
    "keys": (RESPONSES, '{"input": "a", ', '"n":null,"top_k":1,', '"top_k":1}'),
    "tokenized": ("/tokenize", '{"prompt": "', "a", '"}'),
    "detokenized": ("/detokenize", '{"tokens": [', "1,", "1]}"),
}


def request_of(kind: str, size: int = 8 * MIB) -> tuple[str, bytes]:
    path, start, part, end = (KINDS | OTHER_KINDS)[kind]
    start = start.replace("{", '{"max_tokens": 0, ', 1)
    return path, (start + part * ((size - len(start + end)) // len(part)) + end).encode()


def outcomes_of(server, requests) -> set[int]:
    """Sends all at once. Each must get a whole answer or refusal."""

    def status_of(request):
        status, _, body = server.fetch(*request)
        assert ("choices" if status == 200 else "error") in json.loads(body)
        return status

    with ThreadPoolExecutor(len(requests)) as pool:
        return set(pool.map(status_of, requests))


@pytest.mark.parametrize("ulimit", [f"-v {GIB >> 10}", ""], ids=["capped", "resident"])
def test_64_clients_with_8_mib_bodies_fit_in_1_gib(artifact, ulimit):
    requests = [request_of(kind) for kind in KINDS]
    with serving(artifact, ulimit=ulimit) as server:
        statuses = outcomes_of(server, (requests * 64)[:64])
        assert {200, 400, 413} <= statuses <= {200, 400, 413, 503}
        assert server.memory("HWM") < GIB
        assert server.ask(TEXT, SHORT)["usage"]["completion_tokens"] == 3


@pytest.mark.parametrize("kind", KINDS | OTHER_KINDS)
@pytest.mark.parametrize("context", [400, long(1 << 17)])
def test_parsing_takes_no_more_than_it_claims(for_cpu, talking_model, kind, context):
    """Bodies shrink until one is let in, which may take all of the half that is for parsing."""
    artifact = for_cpu(talking_model, "--batch", 4, "--context", context)
    with serving(artifact, "--request-memory", "96M") as server:
        server.ask(TEXT, SHORT)
        before, size = server.memory("HWM"), 8 * MIB
        while (status := server.fetch(*request_of(kind, size))[0]) == 413:
            size = size * 4 // 5
        assert status in (200, 400)
        assert server.memory("HWM") - before < 48 * MIB + size


@pytest.mark.parametrize("kind", ["words", "one word", "message"])
def test_a_prompt_over_the_context_is_not_tokenized_whole(server, kind):
    message = server.ask(*request_of(kind), status=400)["message"]
    assert "more tokens than the context holds, which is 400" in message


def test_small_requests_pass_large_ones_that_wait(artifact):
    with serving(artifact, "--request-memory", "128M") as server, contextlib.ExitStack() as stack:
        for _ in range(16):
            start = f"POST {TEXT} HTTP/1.1\r\nContent-Length: {8 * MIB}\r\n\r\n".ljust(70_000)
            stack.enter_context(server.socket()).sendall(start.encode())
        server.ask(TEXT, SHORT)
        server.ask(TEXT, json.dumps(SHORT).ljust(MIB))
        server.ask(TEXT, [json.dumps(SHORT).encode()])
        assert 'http_responses_total{status="503"}' not in server.metrics()


def test_a_chunked_body_may_fill_its_share(artifact):
    with serving(artifact, "--request-memory", "16M") as server:
        start = json.dumps(SHORT).encode()
        server.ask(TEXT, [start, b" " * 500_000])
        assert server.ask(TEXT, [start, b" " * 2 * MIB], status=413)["code"] == "request_too_large"


def test_choices_count(artifact):
    request = SHORT | {"prompt": ["a" * 390] * 2, "echo": True, "logprobs": 20, "max_tokens": 0}
    with serving(artifact, "--request-memory", "16M") as server:
        assert len(server.ask(TEXT, request | {"n": 2})["choices"]) == 4
        error = server.ask(TEXT, request | {"n": 128}, status=413)
        assert "--request-memory" in error["message"]


@pytest.mark.parametrize("streams", [False, True])
def test_an_answer_that_outgrows_the_memory_fails_alone(artifact, streams):
    request = SHORT | {"max_tokens": 390, "logprobs": 20, "n": 16, "stream": streams}
    with serving(artifact, "--request-memory", "4M") as server:
        status, _, body = server.fetch(TEXT, request)
        assert status == (200 if streams else 503)
        last = body.split(b"data: ")[-1]
        assert json.loads(last)["error"]["code"] == "out_of_memory"
        server.await_load(0)
        eventually(lambda: server.fetch(TEXT, request | {"n": 1, "stream": False})[0] == 200)


def test_a_large_answer_is_never_held_as_text(artifact):
    messages = [{"role": "user", "content": "a"}]
    request = {"messages": messages, "max_tokens": 100, "ignore_eos": True, "n": 128}
    with serving(artifact) as server:
        server.ask(CHAT, request)
        before = server.memory("HWM")
        status, _, body = server.fetch(CHAT, request | {"logprobs": True, "top_logprobs": 20})
        assert server.memory("HWM") - before < len(body)
    counts = {len(choice["logprobs"]["content"]) for choice in json.loads(body)["choices"]}
    assert (status, counts) == (200, {100})


def cap(server, spare: int | None):
    limit = resource.RLIM_INFINITY if spare is None else server.memory("Size") + spare
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))


@pytest.mark.parametrize("spare", [0, 4 * MIB, long(64 * MIB)])
def test_memory_that_runs_out_unforeseen(artifact, spare):
    """The limit falls after the server has sized its budget, so allocations and threads fail."""
    requests = [request_of(kind, size) for kind in KINDS for size in (MIB // 32, 2 * MIB)]
    with serving(artifact) as server:
        cap(server, spare)
        assert 503 in outcomes_of(server, requests)
        server.ask("/health")
        cap(server, None)
        server.ask(TEXT, SHORT)


def test_allocations_that_fail_on_any_thread(artifact, program):
    request = SHORT | {"max_tokens": 20, "temperature": 0, "logprobs": 2}
    with serving(artifact, "--no-prefix-reuse", LD_PRELOAD=program("libFlakyMalloc.so")) as server:
        expected = server.ask(TEXT, request)["choices"]
        server.process.send_signal(signal.SIGUSR1)
        answers = [server.fetch(TEXT, request) for _ in range(60)]
    assert {status for status, _, _ in answers} == {200, 503}
    for status, _, body in answers:
        assert status == 503 or json.loads(body)["choices"] == expected
