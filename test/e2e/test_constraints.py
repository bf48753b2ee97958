"""Masks in the fused head, on both targets. On the simulator, any hazard fails the run."""

import json
import os
import re
import string

import jsonschema
import numpy as np
import pytest
import tokenizers

from e2e.test_batches import NO_REUSE, WHOLE_SAMPLER
from e2e.test_ragged_steps import pool_of, with_stats
from support.checks import assert_refused
from tools.common.accuracy import sizes
from tools.common.models import logits_of
from tools.common.programs import run

SMALL = sizes(64, 96, 257, heads=2, kv_heads=1, head=32) | {"eos_token_id": 256}
SHAPE = ("--batch", 4, "--context", 192)
# Each place has its own characters, so a mask that is a step late or a row off shows.
PLACES = [string.ascii_lowercase, string.digits, "+-", string.ascii_uppercase] * 3
PATTERN = "".join(f"[{characters}]" for characters in PLACES)
SCHEMA = {
    "type": "object",
    "properties": {"né": {"type": "string", "maxLength": 3}, "n": {"minimum": 3, "maximum": 9}},
    "required": ["né", "n"],
}


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(tokenizer=True, **SMALL)


@pytest.fixture(scope="module")
def ids_of(model):
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


@pytest.fixture(scope="module")
def artifact(for_each_target, model):
    return for_each_target(model, *SHAPE, "--draft", "lookup")


@pytest.fixture(scope="module")
def on_cpu(for_cpu, model):
    return for_cpu(model, *SHAPE, "--draft", "lookup")


def held_to(pattern, **line):
    return {"prompt": "A", "structured_outputs": {"regex": pattern}, **line}


@pytest.mark.parametrize("count", [1, 3])
def test_a_greedy_draw_is_the_likeliest_token_that_is_allowed(artifact, model, ids_of, count):
    prompts = ["Once", "A long prompt. " * 5, "B"][:count]
    lines = [held_to(PATTERN, prompt=prompt, temperature=0) for prompt in prompts]
    for prompt, answer in zip(prompts, artifact.answers(lines, "--no-draft"), strict=True):
        assert re.fullmatch(PATTERN, answer["text"]) and answer["finish_reason"] == "stop"
        rows = logits_of(model, ids_of(prompt) + answer["ids"])[len(prompt) - 1 :]
        for row, drawn, characters in zip(rows, answer["ids"], PLACES, strict=False):
            # The artifact computes in bf16.
            assert row[drawn] >= row[ids_of(characters)].max() - 0.05 * np.std(row)


def test_a_mask_draws_as_a_bias_against_the_other_tokens_would(artifact, ids_of):
    """The sampler's own tests hold biases to transformers. Both kinds share the steps."""
    lines = []
    for seed, letters in enumerate(["ab", "abcdefghijklm", "xyz"]):
        settings = [WHOLE_SAMPLER, {"top_k": 5}, {"top_p": 0.8, "logprobs": 3}][seed]
        settings = settings | {"temperature": 0.9, "seed": seed, "max_tokens": 6, "logit_bias": {}}
        others = dict.fromkeys(set(range(257)) - set(ids_of(letters)), -100)
        lines += [held_to(f"[{letters}]{{9}}", **settings)]
        lines += [settings | {"prompt": "A", "logit_bias": others}]
    answers = artifact.answers(lines, NO_REUSE, "--no-draft")
    assert answers[0::2] == answers[1::2]


@pytest.mark.parametrize("drafter", ["lookup", "itself"])
def test_drafts_change_nothing(for_each_target, model, tmp_path, drafter):
    artifact = for_each_target(model, *SHAPE, "--draft", model if drafter == "itself" else drafter)
    # The biases make most drafts right. The others break the pattern, or end it.
    patterns = ["(ab){5}c[ab]{4}", "[ab]{6}(,[ab]{2}){3}", None, "a{9}b?"]
    favoured = {"temperature": 1.0, "max_tokens": 18, "logit_bias": {"64": 9, "65": 7}}
    lines = [
        held_to(pattern, prompt="ab" * 30, seed=seed, **favoured)
        for seed, pattern in enumerate(patterns)
    ]
    answers, stats = with_stats(artifact, tmp_path, lines, NO_REUSE, "--always-draft")
    assert answers == artifact.simulated("--fast").answers(lines, NO_REUSE, "--no-draft")
    assert 0 < stats["accepted_tokens"] < stats["drafted_tokens"]
    for pattern, answer in zip(patterns, answers, strict=True):
        assert pattern is None or re.fullmatch(pattern, answer["text"])


def test_a_preempted_sequence_keeps_its_place_in_the_grammar(on_cpu, tmp_path):
    lines = [held_to(f"({PATTERN}){{12}}", temperature=1.0, seed=seed) for seed in range(4)]
    answers, stats = with_stats(on_cpu, tmp_path, lines, NO_REUSE, *pool_of(on_cpu, 2))
    assert stats["preemptions"] > 0 and answers == on_cpu.answers(lines, NO_REUSE)
    assert all(re.fullmatch(f"({PATTERN}){{12}}", answer["text"]) for answer in answers)


def test_many_sequences_share_the_masks_among_threads(for_cpu, model):
    patterns = [f"{index}:{PATTERN}" for index in range(70)]
    answers = for_cpu(model, "--batch", 70, "--context", 64).answers(list(map(held_to, patterns)))
    assert all(map(re.fullmatch, patterns, [answer["text"] for answer in answers]))


def test_the_layers_are_queued_before_the_host_waits(compiled, model, program, tmp_path):
    log = tmp_path / "calls"
    mock = {"LD_LIBRARY_PATH": str(program("libcuda.so.1").parent), "MOCK_LOG": str(log)}
    path = compiled(model, *SHAPE, "--draft", "lookup").path
    run(path, "generate", "A", "--regex", PATTERN, "--no-draft", env=os.environ | mock)
    letters = {"cuGraphLaunch": "L", "cuEventSynchronize": "W", "cuMemcpyHtoDAsync_v2": "C"}
    calls = "".join(letters.get(name, "") for name in log.read_text().split())
    # The layers, the wait for the token before, the mask, and the head.
    assert "LWCL" * (len(PLACES) - 1) in calls


def test_settings_that_hold_eos_back_give_way_to_the_grammar(on_cpu):
    eager = {"logit_bias": {"256": 100}}
    lines = [
        held_to("a{2,9}", **eager | setting)
        for setting in [{}, {"min_tokens": 4}, {"min_tokens": 20}, {"ignore_eos": True}]
    ]
    answers = on_cpu.answers([*lines, held_to("a{9}", max_tokens=3)])
    assert [len(answer["text"]) for answer in answers] == [2, 4, 9, 9, 3]
    assert [answer["finish_reason"] for answer in answers] == ["stop"] * 4 + ["length"]


def test_a_bad_line_fails_alone(on_cpu):
    dead_end = {"prompt": "A", "structured_outputs": {"grammar": 'root ::= "a" x\nx ::= x "b"'}}
    answers = on_cpu.answers([dead_end, held_to("("), held_to("ok")], status=1)
    assert "dead end" in answers[0]["error"] and "has no )" in answers[1]["error"]
    assert answers[2]["text"] == "ok"


def test_the_command_line(on_cpu, tmp_path, ids_of):
    schema, grammar = tmp_path / "schema.json", tmp_path / "answer.gbnf"
    schema.write_text(json.dumps(SCHEMA, indent=1), encoding="utf-8-sig", newline="\r\n")
    blanks = [f"--logit-bias={id}=-100" for id in ids_of(" \t\r\n")]
    answer = on_cpu.generate("A", 100, "--json-schema", schema, *blanks)
    jsonschema.validate(json.loads(answer["text"]), SCHEMA)
    grammar.write_text('root ::= "é" | "€"')
    assert on_cpu.generate("A", 9, "--grammar", grammar)["text"] in ("é", "€")

    unheld = {"prompt": "A", "response_format": {"type": "text"}, "max_tokens": 4, "temperature": 0}
    answers = on_cpu.answers([{"prompt": "A"}, held_to("b"), unheld], "--regex", "a")
    assert [answer["text"] for answer in answers[:2]] == ["a", "b"]
    assert answers[2]["ids"] == on_cpu.greedy("A", 4)

    schema.write_text('{"uniqueItems": true}')
    assert on_cpu.generate("A", 1, "--json-schema", schema, "--no-strict")["text"] == "["
    refused = on_cpu.run("generate", "A", "--json-schema", schema, status=1)
    assert_refused(refused, "schema.json", "uniqueItems", "--no-strict")
    assert_refused(on_cpu.run("generate", "A", "--grammar", "nowhere", status=1), "nowhere")
    assert_refused(
        on_cpu.run("generate", "A", "--regex=a", "--grammar=b", status=2), "only one", status=2
    )
