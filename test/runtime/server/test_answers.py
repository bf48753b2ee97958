"""What the server answers, against `generate`, transformers and Python's own JSON."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import transformers

from runtime.server.harness import CHAT, TEXT, serving
from tools.common.models import END_OF_TEXT, logits_of

HELLO = [{"role": "user", "content": "Héllo"}]
SAMPLED = {"max_tokens": 24, "temperature": 1.5, "seed": 7, "ignore_eos": True}


@pytest.fixture(scope="module")
def tokenizer(talking_model):
    return tokenizers.Tokenizer.from_file(str(talking_model / "tokenizer.json"))


@pytest.fixture(scope="module")
def letters(tokenizer):
    """A bias that makes the model say "a"."""
    return {str(tokenizer.token_to_id("a")): 100}


def texts_of(answer):
    return [choice["text"] for choice in answer["choices"]]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"top_k": 3},
        {"top_p": 0.4},
        {"min_p": 0.3},
        {"repetition_penalty": 3, "temperature": 0},
        {"frequency_penalty": -2, "presence_penalty": 1},
        {"logit_bias": {"70": 4}},
    ],
)
def test_each_setting_is_that_of_generate(server, artifact, settings):
    request = {"prompt": "Once"} | SAMPLED | settings
    plain, expected = artifact.answers([{"prompt": "Once"} | SAMPLED, request])
    assert (plain["text"] != expected["text"]) == bool(settings)
    answer = server.ask(TEXT, request | {"model": "tiny"})
    assert answer["choices"] == [
        {"index": 0, "text": expected["text"], "logprobs": None, "finish_reason": "length"}
    ]
    assert (answer["object"], answer["model"]) == ("text_completion", "tiny")
    counts = [answer["usage"][f"{part}_tokens"] for part in ("prompt", "completion", "total")]
    assert counts == [4, 24, 28]


def test_choices_of_several_prompts(server, artifact, tokenizer):
    lines = [SAMPLED | {"prompt": text, "seed": 7 + n} for text in ("a", "bc") for n in range(3)]
    expected = [answer["text"] for answer in artifact.answers(lines)]
    for prompts in (["a", "bc"], [tokenizer.encode(text).ids for text in ("a", "bc")]):
        request = SAMPLED | {"prompt": prompts, "n": 3}
        assert texts_of(server.ask(TEXT, request)) == expected
    streamed = [""] * 6
    for event in server.stream(TEXT, request):
        streamed[event["choices"][0]["index"]] += event["choices"][0]["text"]
    assert streamed == expected


def test_chat_whole_and_streamed(server, artifact):
    request = SAMPLED | {"messages": HELLO, "chat_template_kwargs": {"cue": "Answer:"}}
    (expected,) = artifact.answers([request])
    assert expected["prompt_tokens"] == len(json.dumps(HELLO[0], ensure_ascii=False).encode()) + 7
    answer = server.ask(CHAT, request)
    assert answer["choices"][0]["message"] == {"role": "assistant", "content": expected["text"]}

    *events, last = server.stream(CHAT, request | {"stream_options": {"include_usage": True}})
    choices = [event["choices"][0] for event in events]
    assert "".join(choice["delta"]["content"] for choice in choices) == expected["text"]
    assert choices[0]["delta"]["role"] == "assistant"
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(events) - 1) + [
        "length"
    ]
    assert {(event["id"], event["object"]) for event in events} == {
        (last["id"], "chat.completion.chunk")
    }
    assert (last["choices"], last["usage"]) == ([], answer["usage"])


def test_messages_as_clients_spell_them(server):
    parts = [{"type": "text", "text": 'a"},'}, {"type": "text", "text": "b"}]
    given = [
        {"content": parts, "role": "developer", "x": {"z": [1], "a": ":"}},
        {"role": "assistant", "content": None, "tool_calls": [], "refusal": None},
    ]
    meant = [
        {"role": "system", "content": 'a"},\nb', "x": {"z": [1], "a": ":"}},
        {"role": "assistant", "content": ""},
    ]
    idle = {
        "tools": [],
        "response_format": {"type": "text"},
        "user": "u",
        "stop": None,
        "top_k": -1,
    }
    answer = server.ask(CHAT, SAMPLED | idle | {"messages": given, "max_completion_tokens": 9})
    prompt = "".join(map(json.dumps, meant)) + ">"
    expected = server.ask(TEXT, SAMPLED | {"prompt": prompt, "max_tokens": 9})
    assert answer["usage"] == expected["usage"]
    assert [answer["choices"][0]["message"]["content"]] == texts_of(expected)


def test_continue_final_message(for_cpu, talking_model, tmp_path):
    model = shutil.copytree(talking_model, tmp_path / "model")
    (model / "chat_template.jinja").write_text(
        "{% for one in messages %}<{{ one.role }}>{{ one.content }}</>{% endfor %}"
    )
    messages = [*HELLO, {"role": "assistant", "content": "Good"}]
    variables = {"continue_final_message": True}
    oracle = transformers.AutoTokenizer.from_pretrained(model)
    prompt = oracle.apply_chat_template(messages, tokenize=False, **variables)
    with serving(for_cpu(model, "--context", 100), "--no-prefix-reuse") as server:
        answer = server.ask(
            CHAT, SAMPLED | {"messages": messages, "chat_template_kwargs": variables}
        )
        expected = server.ask(TEXT, SAMPLED | {"prompt": prompt})
    assert answer["usage"] == expected["usage"]
    assert [answer["choices"][0]["message"]["content"]] == texts_of(expected)


def test_ends(server, letters):
    def end_of(**request):
        answer = server.ask(TEXT, {"prompt": "x", "logit_bias": letters} | request)
        (choice,) = answer["choices"]
        return choice["text"], choice["finish_reason"], answer["usage"]["completion_tokens"]

    assert end_of() == ("a" * 16, "length", 16)
    assert end_of(stop=["b", "aaa"]) == ("", "stop", 3)
    assert end_of(max_tokens=0, echo=True) == ("x", "length", 0)
    assert end_of(logit_bias={END_OF_TEXT: 100}) == ("", "stop", 1)
    assert end_of(prompt="x" * 398, max_tokens=1000) == ("aa", "length", 2)


def test_chat_logprobs(server, artifact, tokenizer):
    (expected,) = artifact.answers([SAMPLED | {"messages": HELLO, "logprobs": 2}])
    request = SAMPLED | {"messages": HELLO, "logprobs": True, "top_logprobs": 2}
    content = server.ask(CHAT, request)["choices"][0]["logprobs"]["content"]
    events = server.stream(CHAT, request)
    assert [
        one for event in events for one in event["choices"][0]["logprobs"]["content"]
    ] == content
    assert [[one["logprob"] for one in (it, *it["top_logprobs"])] for it in content] == [
        [one["logprob"] for one in (it, *it["top"])] for it in expected["logprobs"]
    ]
    spelled = bytes(byte for one in content for byte in one["bytes"])
    assert spelled.decode(errors="replace") == tokenizer.decode(expected["ids"], False)


def test_echo_scores_the_prompt_as_transformers_does(for_cpu, talking_model, tokenizer):
    text = "Die casting forces molten metal into a mould, for 5 €. " * 12
    ids = [*tokenizer.encode(text).ids, END_OF_TEXT]
    logits = logits_of(talking_model, ids[:-1])
    exact = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    request = {"prompt": text, "echo": True, "logprobs": 1, "logit_bias": {END_OF_TEXT: 100}}
    with serving(for_cpu(talking_model, "--dtype", "f32", "--context", 700)) as server:
        # The second time, the prompt is in the cache.
        for count, rows in ((1, len(ids) - 1), (0, len(ids) - 2)):
            (choice,) = server.ask(TEXT, request | {"max_tokens": count})["choices"]
            found = choice["logprobs"]
            assert choice["text"] == text
            assert found["token_logprobs"][0] is found["top_logprobs"][0] is None
            own = exact[range(rows), ids[1 : rows + 1]]
            np.testing.assert_allclose(found["token_logprobs"][1:], own, atol=1e-3)
            best = [max(top.values()) for top in found["top_logprobs"][1:]]
            np.testing.assert_allclose(best, exact[:rows].max(axis=1), atol=1e-3)
        euro = text.index("€")
        assert found["tokens"][euro - 1 : euro + 1] == [" ", "bytes:\\xe2"]
        assert found["text_offset"][euro : euro + 4] == [euro] * 3 + [euro + 1]
        usage = server.ask(TEXT, {"prompt": text, "max_tokens": 1})["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= 640


def test_prompt_and_answer_are_scored_alike_under_a_padded_head(for_cpu, tiny_model):
    model = tiny_model(tokenizer=True)
    request = {"prompt": [5, 6], "echo": True, "logprobs": 0, "max_tokens": 1}
    logits = logits_of(model, [5, 6])[:, : END_OF_TEXT + 1]
    exact = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    with serving(for_cpu(model, "--dtype", "f32", "--context", 16)) as server:
        (choice,) = server.ask(TEXT, request | {"temperature": 0})["choices"]
    found = choice["logprobs"]["token_logprobs"][1:]
    np.testing.assert_allclose(found, [exact[0, 6], exact[1].max()], atol=1e-3)


def test_on_the_simulator(compiled, talking_model):
    artifact = compiled(talking_model, "--batch", 2, "--context", 64).simulated("--fast")
    request = SAMPLED | {"prompt": "Once", "max_tokens": 4}
    ids = json.loads(artifact.run("tokenize", "upon").stdout)
    logits = artifact.score(ids, len(ids)).astype(float)
    exact = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    with serving(artifact) as server:
        assert texts_of(server.ask(TEXT, request)) == [artifact.answers([request])[0]["text"]]
        answer = server.ask(TEXT, request | {"prompt": [[1], ids], "echo": True, "logprobs": 0})
    found = answer["choices"][1]["logprobs"]["token_logprobs"]
    np.testing.assert_allclose(found[1:4], exact[range(3), ids[1:]], atol=1e-5)
    assert len(found) == 8


@pytest.mark.parametrize(
    ("path", "changes", "word"),
    [
        (CHAT, {"functions": [{"name": "f"}]}, "not supported"),
        (CHAT, {"reasoning_effort": 3}, "a level"),
        (CHAT, {"continue_final_message": "yes"}, "true or false"),
        (TEXT, {"stop_token_ids": [1] * 65}, "64"),
        (TEXT, {"stream_options": {"include": True}}, "not supported"),
        (TEXT, {"tools": [{"function": {"name": "f"}}]}, "not supported"),
        (CHAT, {"echo": True}, "not supported"),
        (CHAT, {"top_logprobs": 2}, "needs"),
        (CHAT, {"messages": []}, "array of objects"),
        (CHAT, {"messages": [3]}, "role"),
        (CHAT, {"messages": [{"role": "user"}]}, "content"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "parts"),
        (TEXT, {"best_of": 2}, "not supported"),
        (TEXT, {"temprature": 1}, "not supported"),
        (TEXT, {"temperature": "1"}, "number"),
        (TEXT, {"top_k": 2**64 - 1}, "whole number"),
        (TEXT, {"n": 0}, "from 1 to 128"),
        (TEXT, {"logprobs": 21}, "from 0 to 20"),
        (TEXT, {"stop": ["x"] * 65}, "64"),
        (TEXT, {"prompt": [1.5]}, "token ids"),
        (TEXT, {"prompt": None}, "needs"),
    ],
)
def test_a_bad_parameter_is_named(server, path, changes, word):
    request = {"messages": HELLO} if path == CHAT else {"prompt": "a"}
    error = server.ask(path, request | changes, status=400)
    assert [error["param"]] == list(changes)
    assert word in error["message"]


@pytest.mark.parametrize(
    ("body", "status", "word"),
    [
        (b"", 400, "not a JSON object"),
        (b'{"prompt": "\xff"}', 400, "UTF-8"),
        (b'{"prompt": "a"}\0x', 400, "not a JSON object"),
        (b'{"metadata": ' + b"[" * 100_000, 400, "64 levels"),
        (b" " * (8 << 20) + b"{}", 413, "8.00 MiB"),
        ([b" " * (1 << 20)] * 8 + [b"{}"], 413, "8.00 MiB"),
        ({"prompt": "a", "model": "other"}, 404, "'tiny'"),
        ({"prompt": ""}, 400, "empty"),
        ({"prompt": [[1], [257]]}, 400, "prompt[1]: the id 257"),
        ({"prompt": "a" * 401}, 400, "401 tokens, but the context holds 400"),
        ({"prompt": "a" * 400}, 400, "no room"),
        ({"prompt": "a", "n": 13}, 400, "--max-queue"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body(server, body, status, word):
    assert word in server.ask(TEXT, body, status=status)["message"]


def test_the_later_of_two_members_counts(server):
    body = '{"prompt": [[1], [2, 3]], "max_tokens": 1, "prompt": "abcd", "max_tokens": 0}'
    assert server.ask(TEXT, body)["usage"]["total_tokens"] == 4


def test_a_long_body_that_curl_calls_a_form(server):
    body = json.dumps({"prompt": "a"}).ljust(20_000)
    assert server.ask(TEXT, body, Content_Type="application/x-www-form-urlencoded")["choices"]
    assert server.ask(TEXT, body, status=400, Content_Type="multipart/form-data; boundary=x")


def test_other_paths(server):
    (model,) = server.ask("/v1/models")["data"]
    assert (model["id"], model["max_model_len"]) == ("tiny", 400)
    assert server.ask("/v1/models/tiny") == model
    assert server.ask("/v1/models/other", status=404)["code"] == "model_not_found"
    assert TEXT in server.ask("/v1/embeddings", {}, status=404)["message"]
    assert "POST" in server.ask(TEXT, status=405)["message"]


def test_metrics_count(server, letters):
    before = server.metrics()
    server.ask(TEXT, {"prompt": "abc", "max_tokens": 5, "n": 2, "logit_bias": letters})
    gains = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert (gains["prompt_tokens_total"], gains["generated_tokens_total"]) == (6, 10)
    assert gains['sequences_finished_total{reason="length"}'] == 2
    assert gains['time_to_first_token_seconds_bucket{le="+Inf"}'] == 2
    assert gains['http_responses_total{status="200"}'] == 2
