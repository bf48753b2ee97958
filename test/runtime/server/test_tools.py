"""Tool calls and reasoning on the chat route and in a file of prompts."""

import json

import pytest
import transformers

from runtime.server.harness import CHAT
from runtime.server.scripts import CALLS, CONTENT, REASONING, TOOLS, reciting

QUESTION = [{"role": "user", "content": "Warm?"}]
CALLING = reciting("calls") | {"messages": QUESTION, "tools": TOOLS}


def calls_of(message) -> list:
    functions = [call["function"] for call in message["tool_calls"]]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def gather(chunks, index=0) -> dict:
    """The choice that a client makes of a stream."""
    choices = [
        choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index
    ]
    message = {"content": "", "reasoning_content": "", "tool_calls": []}
    for delta in (choice["delta"] for choice in choices):
        for key in ("content", "reasoning_content"):
            message[key] += delta.get(key) or ""
        for call in delta.get("tool_calls", []):
            if "id" in call:
                assert call["index"] == len(message["tool_calls"])
                message["tool_calls"].append(call)
            else:
                assert call["function"].keys() == {"arguments"}
                function = message["tool_calls"][call["index"]]["function"]
                function["arguments"] += call["function"]["arguments"]
    return {"message": message, "finish_reason": choices[-1]["finish_reason"]}


def test_reasoning_text_and_parallel_calls(reciter):
    chunks = reciter.stream(CHAT, CALLING | {"n": 2})
    choices = [*reciter.ask(CHAT, CALLING | {"n": 2})["choices"], gather(chunks), gather(chunks, 1)]
    for choice in choices:
        message = choice["message"]
        assert (message["reasoning_content"], message["content"]) == (REASONING, CONTENT)
        assert (calls_of(message), choice["finish_reason"]) == (CALLS, "tool_calls")
    assert len({call["id"] for choice in choices for call in choice["message"]["tool_calls"]}) == 8


def test_a_line_of_prompts(reciting_artifact):
    (answer,) = reciting_artifact.answers([CALLING])
    assert (answer["reasoning_content"], answer["text"]) == (REASONING, CONTENT)
    assert (calls_of(answer), answer["finish_reason"]) == (CALLS, "tool_calls")


def test_a_call_that_is_cut_short(reciter):
    (choice,) = reciter.ask(CHAT, CALLING | {"max_tokens": 9})["choices"]
    assert choice["message"]["tool_calls"][0]["function"]["arguments"] == '{"city": "Zü'
    assert choice["finish_reason"] == "length"
    assert reciter.ask(CHAT, CALLING | {"stop": "rich"})["choices"][0]["finish_reason"] == "stop"


def test_no_tool_is_offered_under_none(reciter):
    answer = reciter.ask(CHAT, CALLING | {"tool_choice": "none"})
    without = reciter.ask(CHAT, CALLING | {"tools": None})
    assert answer["usage"]["prompt_tokens"] == without["usage"]["prompt_tokens"]
    (choice,) = answer["choices"]
    assert choice["message"]["reasoning_content"] == REASONING
    assert "tool_calls" not in choice["message"] and choice["finish_reason"] == "stop"


def test_an_answer_is_sent_back_with_its_results(reciter, reciting_model):
    message = reciter.ask(CHAT, CALLING)["choices"][0]["message"]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": "21"}
        for call in message["tool_calls"]
    ]
    given = {"messages": [*QUESTION, message, *results], "tools": TOOLS}
    tokens = reciter.ask("/tokenize", given)["tokens"]
    answer = reciter.ask(CHAT, given | reciting("answer") | {"max_tokens": 2})
    assert answer["choices"][0]["message"] == {
        "role": "assistant",
        "content": "Hello wörld",
    }
    assert answer["usage"]["prompt_tokens"] == len(tokens)

    for call in message["tool_calls"]:
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(reciting_model)
    meant = oracle.apply_chat_template(given["messages"], tools=TOOLS, add_generation_prompt=True)
    assert tokens == meant["input_ids"]


@pytest.mark.parametrize(
    ("given", "prompt"),
    [
        ({"reasoning_effort": "low"}, "effort low;user:Warm?<|end|>assistant:"),
        ({"reasoning_effort": "none"}, "effort none;user:Warm?<|end|>assistant:<think></think>"),
        (
            {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
            "effort none;user:Warm?<|end|>assistant:",
        ),
        ({"add_generation_prompt": False}, "user:Warm?<|end|>"),
        ({"continue_final_message": True}, "user:Warm?"),
    ],
    ids=["effort", "no effort", "both", "no cue", "continued"],
)
def test_members_that_reach_the_template(reciter, given, prompt):
    request = given | {"messages": QUESTION}
    tokens = reciter.ask("/tokenize", request)["tokens"]
    assert reciter.ask("/detokenize", {"tokens": tokens}) == {"prompt": prompt}
    assert reciter.ask(CHAT, request)["usage"]["prompt_tokens"] == len(tokens)


def tool(**function) -> dict:
    return {"type": "function", "function": {"name": "f"} | function}


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"tools": {}}, "an array"),
        ({"tools": [tool(name=f"f{index}") for index in range(513)]}, "512"),
        ({"tools": [tool(), {"type": "custom"}]}, "tools[1]: the type 'custom'"),
        ({"tools": [{"type": "function"}]}, "such as"),
        ({"tools": [tool(name='a"')]}, "no blank, quote"),
        ({"tools": [tool(), tool()]}, "two tools are called 'f'"),
        ({"tools": [tool(parameters={"type": "array"})]}, "Schema of an object"),
        ({"tools": [tool(strict="yes")]}, "true or false"),
        ({"tool_choice": "any"}, '"required"'),
        ({"tool_choice": tool()}, "names 'f'"),
        ({"tool_choice": "required", "tools": []}, 'needs "tools"'),
        ({"parallel_tool_calls": 1}, "true or false"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tools_are_named(reciter, changes, word):
    error = reciter.ask(CHAT, CALLING | changes, status=400)
    assert error["param"] == next(iter(changes))
    assert word in error["message"]
