"""What clients send beyond the core of OpenAI's API, and the paths that only tokenize."""

import pytest
import transformers

from runtime.server.harness import CHAT, MESSAGES, RESPONSES, TEXT, serving
from runtime.server.scripts import id_of, reciting
from tools.common.models import END_OF_TEXT

HELLO = [{"role": "user", "content": "Hi"}]
WHOLE = "Hello wörld. Bye now"


@pytest.mark.parametrize(
    ("changes", "text", "tokens"),
    [
        ({"stop": "", "max_tokens": -1, "priority": -3}, WHOLE, 6),
        ({"store": True, "verbosity": "low", "prompt_cache_retention": "24h"}, WHOLE, 6),
        ({"skip_special_tokens": False}, "Hello wörld<note>. Bye now", 6),
        ({"stop_token_ids": [id_of(". Bye")], "ignore_eos": True}, "Hello wörld", 4),
        (
            {"stop_token_ids": [id_of(" wörld")], "include_stop_str_in_output": True},
            "Hello wörld",
            2,
        ),
        ({"stop": ["By", "ö"], "include_stop_str_in_output": True}, "Hello wö", 2),
        ({"include_stop_str_in_output": True}, WHOLE, 6),
        # The stop token is barred at first, so the script starts again.
        ({"stop_token_ids": [id_of(" wörld")], "min_tokens": 3}, "Hello" * 3, 4),
    ],
)
def test_stopping(reciter, changes, text, tokens):
    request = reciting("answer") | changes
    answer = reciter.ask(TEXT, request | {"prompt": "a"})
    assert (answer["choices"][0]["text"], answer["choices"][0]["finish_reason"]) == (text, "stop")
    assert answer["usage"]["completion_tokens"] == tokens
    chunks = reciter.stream(CHAT + "/", request | {"messages": HELLO})
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == text


def test_no_limit_of_tokens(server):
    answer = server.ask(TEXT, {"prompt": "a" * 300, "max_tokens": -1, "ignore_eos": True})
    assert answer["usage"]["total_tokens"] == 400


def test_a_stop_token_outside_the_vocabulary(server):
    error = server.ask(TEXT, {"prompt": "a", "stop_token_ids": [257]}, status=400)
    assert "the stop token id 257" in error["message"]


def test_usage_in_every_chunk(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    request = {"prompt": "abc", "max_tokens": 50, "ignore_eos": True, "logprobs": 0}
    *chunks, last = server.stream(TEXT, request | {"stream_options": options})
    count = 0
    for chunk in chunks:
        count += len(chunk["choices"][0]["logprobs"]["tokens"])
        assert (chunk["usage"]["prompt_tokens"], chunk["usage"]["completion_tokens"]) == (3, count)
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 53)


@pytest.mark.parametrize("size", [400, 401, 5000])
def test_the_code_for_a_prompt_that_is_too_long(server, size):
    messages = [{"role": "user", "content": "a" * size}]
    for path, request in [
        (TEXT, {"prompt": "a" * size}),
        (CHAT, {"messages": messages}),
        (RESPONSES, {"input": messages}),
    ]:
        assert server.ask(path, request, status=400)["code"] == "context_length_exceeded"
    error = server.ask(MESSAGES, {"messages": messages}, status=400)
    assert error["message"].startswith("prompt is too long")
    assert server.ask(TEXT, {"prompt": [999]}, status=400)["code"] is None


def test_the_lower_priority_starts_first(for_cpu, talking_model):
    endless = {"prompt": "a", "max_tokens": -1, "ignore_eos": True}
    with serving(for_cpu(talking_model, "--context", 1 << 17)) as server:
        blocker = server.send(TEXT, endless)
        server.await_load(1)
        earlier = server.send(TEXT, endless)
        server.await_load(1, 1)
        urgent = server.send(TEXT, {"prompt": "a", "max_tokens": 1, "priority": -1})
        server.await_load(1, 2)
        blocker.close()
        assert urgent.getresponse().status == 200
        server.await_load(1)
        earlier.close()


def test_tokenize_and_detokenize(server, talking_model):
    """The text is far over the context, so its answers are sent in parts."""
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(talking_model)
    text = 'é "a"\n<|end|>' * 2000
    ids = oracle.encode(text)
    answer = server.ask("/tokenize", {"model": "tiny", "prompt": text})
    assert answer == {"count": len(ids), "max_model_len": 400, "tokens": ids, "token_strs": None}
    assert server.ask("/detokenize", {"tokens": ids}) == {"prompt": text}
    named = server.ask("/tokenize", {"prompt": "aé<|end|>", "return_token_strs": True})
    assert named["token_strs"] == ["a", "bytes:\\xc3", "bytes:\\xa9", "<|end|>"]
    assert server.ask("/detokenize", {"tokens": []}) == {"prompt": ""}


@pytest.mark.parametrize(
    ("path", "body", "word"),
    [
        ("/tokenize", {}, 'needs "prompt"'),
        ("/tokenize", {"prompt": [1]}, "a string"),
        ("/tokenize", {"prompt": "a", "messages": HELLO}, '"prompt" is not supported'),
        ("/detokenize", {"tokens": "a"}, "token ids"),
        ("/detokenize", {"tokens": [END_OF_TEXT + 1]}, "no token with the id 257"),
    ],
)
def test_bad_requests_for_tokens(server, path, body, word):
    assert word in server.ask(path, body, status=400)["message"]
