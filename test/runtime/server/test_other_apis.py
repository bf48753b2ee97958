"""OpenAI's Responses API and Anthropic's Messages API give what the chat route does."""

import json

import pytest

from runtime.server.harness import CHAT, MESSAGES, RESPONSES, serving
from runtime.server.scripts import CALLS, CITY, CONTENT, FUNCTIONS, REASONING, TOOLS, reciting

RESPONSES_TOOLS = [{"type": "function", **function} for function in FUNCTIONS]
MESSAGES_TOOLS = [{"name": "weather", "description": "D", "input_schema": CITY}, {"name": "clock"}]
QUESTION = {"role": "user", "content": "Warm?"}
ASK_RESPONSES = reciting("calls") | {"input": "Warm?", "tools": RESPONSES_TOOLS}
ASK_MESSAGES = reciting("calls") | {"messages": [QUESTION], "tools": MESSAGES_TOOLS}


def check_items(items):
    reasoning, message, *calls = items
    assert reasoning["content"] == [{"type": "reasoning_text", "text": REASONING}]
    assert message["content"] == [{"type": "output_text", "text": CONTENT, "annotations": []}]
    assert [(call["name"], json.loads(call["arguments"])) for call in calls] == CALLS


def test_a_response(reciter):
    response = reciter.ask(RESPONSES, ASK_RESPONSES)
    check_items(response["output"])
    assert (response["status"], response["tools"]) == ("completed", RESPONSES_TOOLS)
    usage = response["usage"]
    assert (usage["output_tokens"], usage["output_tokens_details"]) == (13, {"reasoning_tokens": 4})


def test_a_streamed_response(reciter):
    events = reciter.typed_events(RESPONSES, ASK_RESPONSES)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.completed")
    items = events[-1]["response"]["output"]
    check_items(items)
    for index, item in enumerate(items):
        first, *inner, last = (event for event in events if event.get("output_index") == index)
        assert (first["type"], first["item"]["id"]) == ("response.output_item.added", item["id"])
        assert (last["type"], last["item"]) == ("response.output_item.done", item)
        text = "".join(event.get("delta", "") for event in inner)
        assert text == (item["arguments"] if "arguments" in item else item["content"][0]["text"])


def test_a_stream_repeats_members_that_span_lines(reciter):
    body = json.dumps(ASK_RESPONSES | {"stream": True, "metadata": {"a": "b"}}, indent=1)
    lines = reciter.fetch(RESPONSES, body)[2].decode().splitlines()
    assert json.loads(lines[1].removeprefix("data: "))["response"]["metadata"] == {"a": "b"}


def test_an_incomplete_response(reciter):
    request = ASK_RESPONSES | {"max_tokens": None, "max_output_tokens": 9}
    last = reciter.typed_events(RESPONSES, request)[-1]
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    statuses = [item["status"] for item in last["response"]["output"]]
    assert statuses == ["completed", "completed", "incomplete"]


def check_blocks(blocks):
    thinking, text, *calls = blocks
    assert (thinking["thinking"], text) == (REASONING, {"type": "text", "text": CONTENT})
    assert [(call["name"], call["input"]) for call in calls] == CALLS


def test_a_message(reciter):
    message = reciter.ask(MESSAGES + "?beta=true", ASK_MESSAGES)
    check_blocks(message["content"])
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("tool_use", 13)
    again = reciter.ask(MESSAGES, ASK_MESSAGES)["usage"]
    counted = reciter.ask(MESSAGES + "/count_tokens", ASK_MESSAGES)["input_tokens"]
    assert (
        counted == again["input_tokens"] + again["cache_read_input_tokens"] > again["input_tokens"]
    )


def test_a_streamed_message(reciter):
    start, *events, delta, stop = reciter.typed_events(MESSAGES, ASK_MESSAGES)
    assert (start["message"]["content"], stop) == ([], {"type": "message_stop"})
    assert (delta["delta"]["stop_reason"], delta["usage"]["output_tokens"]) == ("tool_use", 13)
    blocks = []
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        assert event["index"] == len(blocks) - 1
        for key in event.get("delta", {}).keys() & {"thinking", "text", "partial_json"}:
            blocks[-1][key] = blocks[-1].get(key, "") + event["delta"][key]
        if event["type"] == "content_block_stop" and "partial_json" in blocks[-1]:
            blocks[-1]["input"] = json.loads(blocks[-1]["partial_json"])
    check_blocks(blocks)


@pytest.mark.parametrize(
    ("changes", "reason", "sequence"),
    [
        ({"tools": None}, "end_turn", None),
        ({"max_tokens": 9}, "max_tokens", None),
        ({"stop_sequences": ["never", "me"]}, "stop_sequence", "me"),
    ],
)
def test_why_a_message_stops(reciter, changes, reason, sequence):
    message = reciter.ask(MESSAGES, ASK_MESSAGES | changes)
    assert (message["stop_reason"], message["stop_sequence"]) == (reason, sequence)


def call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def parts(kind, *texts):
    return [{"type": kind, "text": text} for text in texts]


CONVERSATION = [
    {"role": "system", "content": "a\nb"},
    {"role": "user", "content": "c\nd"},
    {"role": "assistant", "content": "f", "reasoning_content": "e"}
    | {"tool_calls": [call("1", "g", '{"z": 1, "a": 2}'), call("2", "h", "{}")]},
    {"role": "tool", "content": "i", "tool_call_id": "1"},
    {"role": "tool", "content": "Error: j", "tool_call_id": "2"},
    {"role": "user", "content": "k"},
]
AS_ITEMS = [
    {"role": "developer", "content": "b"},
    {"type": "message", "role": "user", "content": parts("input_text", "c", "d")},
    {"type": "reasoning", "summary": [], "content": parts("reasoning_text", "e")},
    {"type": "message", "role": "assistant", "content": parts("output_text", "f")},
    {"type": "function_call", "call_id": "1", "name": "g", "arguments": '{"z": 1, "a": 2}'},
    {"type": "function_call", "call_id": "2", "name": "h", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": "i"},
    {"type": "function_call_output", "call_id": "2", "output": parts("input_text", "Error: j")},
    {"role": "user", "content": "k"},
]
AS_BLOCKS = [
    {"role": "user", "content": "c"},
    {"role": "user", "content": [{"type": "text", "text": "d", "cache_control": {}}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "e", "signature": "s"},
            *parts("text", "f"),
            {"type": "tool_use", "id": "1", "name": "g", "input": {"z": 1, "a": 2}},
            {"type": "tool_use", "id": "2", "name": "h", "input": {}},
        ],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": "1", "content": "i"},
            {
                "type": "tool_result",
                "tool_use_id": "2",
                "content": parts("text", "j"),
                "is_error": True,
            },
            *parts("text", "k"),
        ],
    },
]


@pytest.mark.parametrize("continues", [False, True])
def test_one_conversation_gets_one_answer(for_cpu, talking_model, continues):
    """The model is random and its template shows all that it is given, so any change would show."""
    last = [{"role": "assistant", "content": "l"}] * continues
    settings = {"temperature": 1, "top_k": 50, "seed": 1, "ignore_eos": True, "max_tokens": 30}
    items = AS_ITEMS + [message | {"status": "incomplete"} for message in last]
    with serving(for_cpu(talking_model, "--context", 1 << 17), "--no-prefix-reuse") as server:
        chat = {"messages": CONVERSATION + last, "continue_final_message": continues}
        expected = server.ask(CHAT, settings | chat)
        response = server.ask(RESPONSES, settings | {"instructions": "a", "input": items})
        blocks = {"system": parts("text", "a", "b"), "messages": AS_BLOCKS + last}
        message = server.ask(MESSAGES, settings | blocks)
    text = expected["choices"][0]["message"]["content"]
    assert response["output"][0]["content"][0]["text"] == message["content"][0]["text"] == text
    count = expected["usage"]["prompt_tokens"]
    assert response["usage"]["input_tokens"] == message["usage"]["input_tokens"] == count


def test_tools_and_effort_are_those_of_the_chat_route(reciter):
    chat = {"messages": [QUESTION], "tools": TOOLS, "reasoning_effort": "low"}
    count = reciter.ask("/tokenize", chat)["count"]
    response = reciter.ask(RESPONSES, ASK_RESPONSES | {"reasoning": {"effort": "low"}})
    assert response["usage"]["input_tokens"] == count
    request = ASK_MESSAGES | {"output_config": {"effort": "low"}}
    assert reciter.ask(MESSAGES + "/count_tokens", request) == {"input_tokens": count}
    request |= {"thinking": {"type": "disabled"}}
    assert reciter.ask(MESSAGES + "/count_tokens", request) == {"input_tokens": count + 2}


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"previous_response_id": "resp_1"}, "whole conversation"),
        ({"background": True}, "stores responses"),
        ({"truncation": "auto"}, "disabled"),
        ({"include": ["message.output_text.logprobs"]}, "logprobs"),
        ({"n": 2}, "not supported"),
        ({"max_output_tokens": "a"}, '"max_output_tokens" must be'),
        ({"tools": [{"type": "web_search"}]}, "'web_search'"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "needs its id"),
        ({"input": [{"type": "function_call_output", "output": "a"}]}, "the id of its call"),
        ({"input": []}, 'needs "input"'),
        ({"input": [{"type": "item_reference"}]}, "input[0]: the type 'item_reference'"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "'input_image'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_for_a_response(reciter, changes, word):
    error = reciter.ask(RESPONSES, {"input": "a"} | changes, status=400)
    assert [error["param"]] == list(changes) and word in error["message"]


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"messages": None}, 'needs "messages"'),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "messages[0]: a block"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "'bash_20250124'"),
        ({"tool_choice": {"type": "tool", "name": "other"}}, "names 'other'"),
        ({"stop_sequences": [1]}, '"stop_sequences" must be'),
        ({"container": "c"}, '"container" is not supported'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_for_a_message(reciter, changes, word):
    error = reciter.ask(MESSAGES, ASK_MESSAGES | changes, status=400)
    assert error["type"] == "invalid_request_error" and word in error["message"]


def test_the_key_as_anthropic_sends_it(reciting_artifact):
    with serving(reciting_artifact, DIECAST_API_KEY="secret") as server:
        assert server.ask(MESSAGES, ASK_MESSAGES, x_api_key="secret")["type"] == "message"
        error = server.ask(MESSAGES, ASK_MESSAGES, status=401, x_api_key="wrong")
        assert error["type"] == "authentication_error"
