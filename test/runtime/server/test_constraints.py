"""Constraints on each route, and the grammars that hold calls and follow reasoning."""

import json

import jsonschema
import pytest

from runtime.server.harness import CHAT, MESSAGES, RESPONSES, TEXT, serving
from runtime.server.scripts import CALLS, REASONING, TOOLS, id_of, reciting
from runtime.server.test_tools import CALLING, QUESTION, calls_of, gather, tool

SCHEMA = {
    "type": "object",
    "properties": {
        "z": {"type": "integer", "minimum": 1, "maximum": 99},
        "a": {"type": "array", "items": {"enum": ["é", None, 1.5]}, "maxItems": 2},
    },
    "required": ["z", "a"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA, "strict": True}}
FLAG = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
SCHEMAS = {"f": SCHEMA, "f_g": FLAG}
OFFERED = [tool(name=name, parameters=schema) for name, schema in SCHEMAS.items()]
RANDOM = {"temperature": 2, "seed": 0, "max_tokens": 1000}


@pytest.fixture(scope="module")
def roomy(for_cpu, talking_model):
    """Its template has no tools, so it gets the generic format."""
    with serving(for_cpu(talking_model, "--context", 1 << 17)) as running:
        yield running


def check_value(text: str):
    jsonschema.validate(value := json.loads(text), SCHEMA)
    assert list(value) == ["z", "a"]


def test_a_schema_on_each_route(roomy):
    request = RANDOM | {"response_format": FORMAT, "n": 4}
    for choice in roomy.ask(TEXT, request | {"prompt": ["a", "b"]})["choices"]:
        check_value(choice["text"])
    check_value(
        gather(roomy.stream(CHAT, request | {"messages": QUESTION}), 3)["message"]["content"]
    )
    form = {"type": "json_schema", "schema": SCHEMA}
    response = roomy.ask(RESPONSES, RANDOM | {"input": "a", "text": {"format": form}})
    check_value(response["output"][0]["content"][0]["text"])
    message = roomy.ask(
        MESSAGES, RANDOM | {"messages": QUESTION, "output_config": {"format": form}}
    )
    check_value(message["content"][0]["text"])


@pytest.mark.parametrize(
    ("changes", "names", "counts"),
    [
        ({"tool_choice": "required", "parallel_tool_calls": False}, {"f", "f_g"}, {1}),
        ({"tool_choice": tool(name="f_g")}, {"f_g"}, {1}),
        (
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "allowed_tools": {"mode": "required", "tools": [tool(name="f_g")]},
                }
            },
            {"f_g"},
            {1, 2},
        ),
    ],
    ids=["required", "named", "allowed"],
)
def test_a_random_model_makes_valid_calls(roomy, changes, names, counts):
    request = RANDOM | {"messages": QUESTION, "tools": OFFERED, "n": 16} | changes
    choices = roomy.ask(CHAT, request)["choices"]
    assert {(one["finish_reason"], one["message"]["content"]) for one in choices} == {
        ("tool_calls", None)
    }
    replies = [calls_of(choice["message"]) for choice in choices]
    for name, arguments in (call for calls in replies for call in calls):
        jsonschema.validate(arguments, SCHEMAS[name])
    assert {name for calls in replies for name, _ in calls} == names
    assert {min(len(calls), 2) for calls in replies} == counts


def test_either_calls_or_an_answer_in_the_format(roomy):
    request = RANDOM | {"messages": QUESTION, "tools": OFFERED[1:], "response_format": FORMAT}
    choices = roomy.ask(CHAT, request | {"n": 16, "temperature": 100})["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop", "tool_calls"}
    for choice in choices:
        if choice["finish_reason"] == "stop":
            check_value(choice["message"]["content"])


def test_a_call_that_has_begun_is_held_to_its_schema(reciter):
    tools = [
        tool(
            name="weather", parameters={"properties": {"city": {"const": 7}}, "required": ["city"]}
        )
    ]
    (choice,) = reciter.ask(CHAT, CALLING | {"tools": tools, "max_tokens": 200})["choices"]
    assert calls_of(choice["message"]) == [("weather", {"city": 7})]


def test_one_call_without_parallel_ones(reciter):
    (choice,) = reciter.ask(CHAT, CALLING | {"parallel_tool_calls": False})["choices"]
    assert calls_of(choice["message"]) == CALLS[:1]


def test_a_grammar_starts_after_the_reasoning(reciter, reciting_artifact):
    request = reciting("calls") | {
        "messages": QUESTION,
        "structured_outputs": {"choice": ["<call>"]},
    }
    message = reciter.ask(CHAT, request)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == (REASONING, "<call>")
    (line,) = reciting_artifact.answers([request])
    assert (line["reasoning_content"], line["text"]) == (REASONING, "<call>")
    message = reciter.ask(CHAT, request | {"reasoning_effort": "none"})["choices"][0]["message"]
    assert message == {"role": "assistant", "content": "<call>"}


def test_a_required_call_follows_the_reasoning(reciter):
    request = CALLING | {
        "tool_choice": TOOLS[0],
        "logit_bias": {id_of("<think>"): 5, id_of("<call>"): 2},
    }
    message = reciter.ask(CHAT, request)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == (REASONING, None)
    assert calls_of(message) == CALLS[:1]


def test_a_budget_closes_the_reasoning(reciter):
    request = reciting("calls") | {"messages": QUESTION}
    request["logit_bias"][id_of("</think>")] = 3
    request["thinking"] = {"type": "enabled", "budget_tokens": 1}
    thinking, text = reciter.ask(MESSAGES, request)["content"]
    assert thinking["thinking"] == "I should" and text["text"].startswith("Let me see.")


UNIQUE = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}


@pytest.mark.parametrize(
    ("path", "changes", "word"),
    [
        (CHAT, {"tools": [tool(parameters=UNIQUE, strict=True)]}, '"uniqueItems"'),
        (CHAT, {"response_format": {"type": "yaml"}}, "json_schema"),
        (CHAT, {"structured_outputs": {"regex": "("}}, "regular expression"),
        (CHAT, {"structured_outputs": {"regex": "a" * (2 << 20)}}, "MiB"),
        (
            RESPONSES,
            {"text": {"format": FORMAT["json_schema"] | {"type": "json_schema", "schema": UNIQUE}}},
            '"uniqueItems"',
        ),
    ],
    ids=["tool", "type", "regex", "size", "responses"],
)
def test_a_bad_constraint_is_named(roomy, path, changes, word):
    request = {"messages": QUESTION} if path == CHAT else {"input": "a"}
    error = roomy.ask(path, request | changes, status=400)
    assert [error["param"]] == list(changes) and word in error["message"]


def test_a_tool_that_is_not_strict_ignores_what_cannot_be_enforced(roomy):
    roomy.ask(CHAT, {"messages": QUESTION, "tools": [tool(parameters=UNIQUE)], "max_tokens": 1})
