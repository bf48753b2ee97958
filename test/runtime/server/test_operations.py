"""The log of requests, their ids, metrics, and the delay before a drain."""

import json
import re
import shlex

import pytest

from runtime.server.harness import CHAT, TEXT, eventually, serving

SHORT = {"prompt": "secret", "max_tokens": 3, "ignore_eos": True}


def next_line(server, form="json") -> dict:
    line = server.process.stderr.readline()
    assert "secret" not in line
    return json.loads(line) if form == "json" else dict(f.split("=", 1) for f in shlex.split(line))


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_line_for_each_request(artifact, form):
    with serving(artifact, "--log", form) as server:
        for streams in (False, True):
            _, headers, _ = server.fetch(TEXT, SHORT | {"stream": streams})
            line = next_line(server, form)
            assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", line.pop("time"))
            assert float(line.pop("first_token_ms")) <= float(line.pop("total_ms"))
            assert {key: str(value) for key, value in line.items()} == {
                "id": headers["X-Request-Id"],
                "client": "127.0.0.1",
                "method": "POST",
                "path": TEXT,
                "status": "200",
                "prompt_tokens": "6",
                "cached_tokens": "5" if streams else "0",
                "completion_tokens": "3",
            }
        error = server.ask(TEXT, SHORT | {"a=b": 1}, status=400)
        assert next_line(server, form)["reason"] == error["message"]


def test_what_a_client_chooses_stays_on_its_line(artifact):
    with serving(artifact, "--log", "json") as server:
        server.ask("/a%0Ab%FF", status=404)
        assert next_line(server)["path"] == "/a\nb\ufffd"
        for given, is_kept in [('a"b', True), ("a b", False), ("a" * 129, False)]:
            id = server.fetch("/health", X_Request_Id=given)[1]["X-Request-Id"]
            assert (id == given, next_line(server)["id"]) == (is_kept, id)


def test_a_template_does_not_quote_into_the_log(for_cpu, own_model):
    folder = own_model(tokenizer=True)
    (folder / "chat_template.jinja").write_text("{{ raise_exception(messages[0].content) }}")
    with serving(for_cpu(folder), "--log", "json") as server:
        request = {"messages": [{"role": "user", "content": "secret"}]}
        assert "secret" in server.ask(CHAT, request, status=400)["message"]
        assert next_line(server)["reason"] == "the chat template refuses the conversation"


def test_a_log_that_nobody_reads_stops_nothing(artifact):
    with serving(artifact, "--log", "json") as server:
        count = 600
        for _ in range(count):
            server.ask("/" + "a" * 200, status=404)
        for _ in range(100):
            next_line(server)
        server.ask("/health")
        lines = 100
        while "dropped_lines" not in (line := next_line(server)):
            lines += 1
        assert lines + line["dropped_lines"] in (count - 1, count)


def test_no_log(artifact):
    with serving(artifact, "--log", "none") as server:
        server.ask(TEXT, SHORT)
        server.process.terminate()
        assert TEXT not in server.process.stderr.read()


def test_requests_are_accepted_during_the_drain_delay(artifact):
    """The harness ends it with a second signal."""
    with serving(artifact, "--drain-delay", 3600, status=1) as server:
        server.process.terminate()
        eventually(lambda: server.fetch("/health")[0] == 503)
        assert server.ask(TEXT, SHORT)["usage"]["completion_tokens"] == 3


def test_the_drain_follows_its_delay(artifact):
    with serving(artifact, "--drain-delay", 0.1) as server:
        server.process.terminate()
        assert server.process.wait() == 0


def test_metrics_of_the_queue_and_the_cache(for_cpu, talking_model):
    endless = SHORT | {"max_tokens": -1}
    with serving(for_cpu(talking_model, "--batch", 2, "--context", 1 << 17)) as server:
        server.ask(TEXT, SHORT | {"n": 3})
        found = server.metrics()
        assert found["queue_time_seconds_count"] == 3
        assert 0 < found["queue_time_seconds_sum"] < found["time_to_first_token_seconds_sum"]
        assert found["time_between_tokens_seconds_count"] == 6
        whole = found["time_to_first_token_seconds_sum"] + found["time_between_tokens_seconds_sum"]
        assert whole == pytest.approx(found["time_to_last_token_seconds_sum"], abs=1e-5)
        assert (found["kv_cache_usage_ratio"], found["preemptions_total"]) == (0, 0)

        client = server.send(TEXT, endless | {"n": 2})
        server.await_load(2)
        assert 0 < server.metrics()["kv_cache_usage_ratio"] < 1
        server.ask(TEXT, SHORT)
        assert server.metrics()["preemptions_total"] == 1
        client.close()


@pytest.mark.parametrize(
    "flags", [("--log", "xml"), ("--drain-delay", "-1"), ("--drain-delay", "nan")]
)
def test_a_bad_value(artifact, flags):
    assert flags[0] in artifact.run("serve", *flags, status=2).stderr
