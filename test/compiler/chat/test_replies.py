"""What a model's template writes for reasoning and calls parses back, however it is cut."""

import json
import random

import jsonschema
import pytest

from compiler.chat.families import (
    CHATML,
    FAMILIES,
    HARMONY,
    LLAMA,
    MISTRAL,
    template_of,
    write_family,
)
from compiler.chat.test_chat import load_oracle
from runtime.grammar.conftest import grammars  # noqa: F401


def described(kind: str, **more) -> dict:
    return {"type": kind, "description": "D", **more}


# In the order of the alphabet, in which Gemma's template writes arguments.
PROPERTIES = {
    "city": described("string"),
    "code": described("string"),
    "days": described("integer"),
    "exact": described("boolean"),
    "hours": described("array", items={"type": "number"}),
    "place": described("object", properties={"name": described("string")}),
    "unit": described("string", enum=["°C", "7"]),
}
SCHEMAS = {
    "get": {"type": "object", "properties": {}},
    "get_weather": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "D", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
ARGUMENTS = {
    "city": ' São "Paulo" \\ {a: [1, <b>]}\n\n😀\n',
    "code": "123",
    "days": -7,
    "exact": True,
    "hours": [1.5, 20],
    "place": {"name": "},"},
    "unit": "7",
}
CALLS = [["get_weather", ARGUMENTS], ["get", {}]]
QUESTION = [{"role": "user", "content": "Warm?"}]
THOUGHT, ANSWER = "Let me <see>.\n\nHm.", "It is\n\n{warm} <now>."


def calling(calls, ids=("callid001", "callid002")) -> dict:
    spelled = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, (name, arguments) in zip(ids, calls, strict=False)
    ]
    return {"role": "assistant", "content": "", "tool_calls": spelled}


def results(ids=("callid001", "callid002")) -> list[dict]:
    return [{"role": "tool", "tool_call_id": id, "content": f"{n}1 °C"} for n, id in enumerate(ids)]


def cuts(text: str) -> list[list[str]]:
    """Whole, in characters, in two at each place, and at random."""
    rng = random.Random(0)
    places = [[], range(len(text)), *([place] for place in range(len(text) + 1))]
    places += [sorted(rng.choices(range(len(text) + 1), k=len(text) // 4)) for _ in range(20)]
    return [[text[a:b] for a, b in zip([0, *at], [*at, None], strict=True)] for at in places]


# Harmony has a marker that is the EOS of the grammar's tokenizer.
NOT_EOS = ("<|end|>", "<|fin|>")


@pytest.fixture
def driver(driver, grammars):  # noqa: F811
    driver.grammars = grammars
    return driver


def grammar_of(turn: dict) -> dict:
    return {"type": "structural_tag", "format": json.loads(turn["grammar"].replace(*NOT_EOS))}


def take_turn(
    driver, messages=QUESTION, replies=(), tools=TOOLS, template=None, required=False, **arguments
):
    schemas = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}
    request = {
        "messages": json.dumps(messages),
        "tools": json.dumps(tools) if tools else "",
        "schemas": {name: json.dumps(schema) for name, schema in schemas.items()},
        "required": required,
        "arguments": json.dumps(arguments),
        "replies": list(replies),
        "template": template,
    }
    (answer,) = driver.ask([request])
    assert "error" not in answer
    return answer


def check_reply(driver, text, reasoning="", content="", calls=(), is_allowed=True, **request):
    turn = take_turn(driver, replies=cuts(text), **request)
    # Some templates write a boolean as Python does, which only the parser takes.
    drawn = text.replace(*NOT_EOS).replace("\nTrue\n", "\ntrue\n")
    assert bool(driver.grammars.matched(grammar_of(turn), [drawn])) == is_allowed
    whole, *others = turn["replies"]
    assert all(other == whole for other in others)
    found = [[name, json.loads(arguments)] for name, arguments in whole["calls"]]
    assert (whole["reasoning"], whole["content"], found) == (reasoning, content, list(calls))
    assert whole["whole"] == bool(calls)


def render(oracle, messages, prompt=True, tools=TOOLS, **arguments) -> str:
    return oracle.apply_chat_template(
        messages, tools=tools, tokenize=False, add_generation_prompt=prompt, **arguments
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_a_reply_as_the_template_writes_it(driver, name):
    family = FAMILIES[name]
    write_family(driver.folder, name, family.special_tokens)
    oracle = load_oracle(driver.folder)
    prompt = render(oracle, QUESTION, **family.arguments)
    turn = take_turn(driver, **family.arguments)
    assert (turn["text"], turn["generic"]) == (prompt, False)

    reasoning = {family.reasoning_key: THOUGHT} if family.reasoning_key else {}
    calls = CALLS[: family.most_calls]
    for message, meant in [
        ({"role": "assistant", "content": ANSWER}, {"content": ANSWER}),
        (calling(calls), {"calls": calls}),
        (calling(CALLS[1:]), {"calls": CALLS[1:]}),
    ]:
        whole = render(oracle, [*QUESTION, message | reasoning], prompt=False, **family.arguments)
        assert whole.startswith(prompt)
        text = whole.removeprefix(prompt).rstrip()
        for end in family.ends:
            text = text.removesuffix(end)
        # SentencePiece's decoder would drop this space.
        text = text.removeprefix(" ") if name == "mistral_7b_v0_3" else text
        check_reply(driver, text, THOUGHT if reasoning else "", **meant, **family.arguments)


@pytest.mark.parametrize("name", FAMILIES)
def test_results_reach_the_model(driver, name):
    """Where a template takes one call in a message, each gets a message of its own."""
    family = FAMILIES[name]
    write_family(driver.folder, name, family.special_tokens)
    given = meant = [*QUESTION, calling(CALLS), *results()]
    if family.most_calls == 1:
        given = [*QUESTION, calling(CALLS), *reversed(results())]
        meant = [*QUESTION, calling(CALLS[:1]), results()[0]]
        meant += [calling(CALLS[1:], ["callid002"]), results()[1]]
    assert take_turn(driver, given)["text"] == render(load_oracle(driver.folder), meant)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "qwen3_thinking_2507"])
def test_whatever_the_grammar_allows_parses_to_valid_calls(driver, name):
    write_family(driver.folder, name, FAMILIES[name].special_tokens)
    # A random walk would never close the reasoning, or a string without quotes.
    properties = {key: PROPERTIES[key] for key in ("days", "exact", "hours", "unit")}
    schemas = SCHEMAS | {
        "get_weather": {"type": "object", "properties": properties, "required": ["unit"]}
    }
    tools = [
        tool | {"function": tool["function"] | {"parameters": schemas[tool["function"]["name"]]}}
        for tool in TOOLS
    ]
    request = {"tools": tools, "required": True, "enable_thinking": False}
    texts = driver.grammars.sample(grammar_of(take_turn(driver, **request)), 20, most=1000)
    replies = take_turn(
        driver, replies=[list(text.replace(*NOT_EOS[::-1])) for text in texts], **request
    )["replies"]
    assert replies
    for text, reply in zip(texts, replies, strict=True):
        assert reply["whole"] and not reply["content"], text
        for called, arguments in reply["calls"]:
            jsonschema.validate(json.loads(arguments), schemas[called])


JSON_CALLS = [json.dumps({"name": n, "arguments": a}, ensure_ascii=False) for n, a in CALLS]
TAGGED_CALLS = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in JSON_CALLS)


def check_described_format(driver, text):
    """The template lists tools and names a format, but drops the calls of earlier messages."""
    check_reply(driver, "One moment. \n" + text, content="One moment.", calls=CALLS)
    oracle = load_oracle(driver.folder)
    turn = take_turn(driver, [*QUESTION, calling(CALLS), *results()])
    meant = render(oracle, [*QUESTION, {"role": "assistant", "content": text}, *results()])
    assert (turn["ids"], turn["generic"]) == (oracle.encode(meant, add_special_tokens=False), False)
    return turn


def test_granite(driver, hub_model):
    driver.folder = hub_model("ibm-granite/granite-3.1-1b-a400m-instruct", weights=False)
    turn = check_described_format(driver, f"<|tool_call|>[{', '.join(JSON_CALLS)}]")
    assert turn["markers"] == ["<|tool_call|>"]
    check_reply(driver, f"Well.<tool_call>[{', '.join(JSON_CALLS)}]", content="Well.", calls=CALLS)


def test_smollm3(driver):
    write_family(driver.folder, "smollm3", CHATML)
    check_described_format(driver, TAGGED_CALLS)
    check_reply(driver, f"<think>\n{THOUGHT}\n</think>\n{TAGGED_CALLS}", THOUGHT, calls=CALLS)


@pytest.mark.parametrize("name", ["smollm2", "gemma", "gemma3", "phi4_mini", "olmo3_instruct"])
def test_the_generic_format(driver, name):
    """These templates have no tools, or calls in a syntax that no grammar here can hold."""
    write_family(driver.folder, name, CHATML)
    check_reply(driver, TAGGED_CALLS, calls=CALLS)
    turn = take_turn(driver, [*QUESTION, calling(CALLS), *results()])
    assert turn["generic"]
    responses = "<tool_response>\n01 °C\n</tool_response>\n<tool_response>\n11 °C\n</tool_response>"
    for part in ("Warm?", json.dumps(TOOLS[1], ensure_ascii=False), TAGGED_CALLS, responses):
        assert turn["text"].count(part) == 1


def test_earlier_calls_are_kept_when_no_tools_are_offered(driver):
    write_family(driver.folder, "smollm2", CHATML)
    text = take_turn(driver, [*QUESTION, calling(CALLS), *results()], tools=[])["text"]
    assert TAGGED_CALLS in text and "<tools>" not in text


def test_a_special_token_in_a_call_or_a_result_stays_text(driver):
    write_family(driver.folder, "smollm2", CHATML)
    end = load_oracle(driver.folder).convert_tokens_to_ids("<|im_end|>")

    def ends_with(word):
        tools = [{"function": {"name": "f", "description": word}}]
        messages = [*QUESTION, calling([[word, {word: word}]]), {"role": "tool", "content": word}]
        return take_turn(driver, messages, tools=tools)["ids"].count(end)

    assert ends_with("<|im_end|>") == ends_with("word") == 4


def test_mistral_gets_ids_of_its_own_length(driver):
    write_family(driver.folder, "mistral_nemo", MISTRAL)
    ids = ["call_" + "a" * 24, "call_" + "b" * 24]
    text = take_turn(driver, [*QUESTION, calling(CALLS, ids), *results(ids)])["text"]
    first, second = (part[:9] for part in text.split('"call_id": "')[1:])
    assert first != second
    short = [first, second]
    meant = [*QUESTION, calling(CALLS, short), *results(short)]
    assert text == render(load_oracle(driver.folder), meant)


def test_harmony_gets_the_fields_that_it_needs(driver):
    write_family(driver.folder, "gptoss", HARMONY)
    bare = [{"type": "function", "function": {"name": "get"}}]
    messages = [*QUESTION, calling(CALLS[1:]) | {"reasoning_content": THOUGHT}, results()[0]]
    text = take_turn(driver, messages, tools=bare)["text"]
    assert "type get = () => any;" in text and f"analysis<|message|>{THOUGHT}<|end|>" in text


ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("name", "tokens", "text"),
    [
        (
            "gptoss",
            HARMONY,
            ANALYSIS + "<|channel|>commentary to=functions.get <|constrain|>json<|message|>{}",
        ),
        ("llama3_2", LLAMA, '<|python_tag|>{"name": "get", "parameters": {}}'),
        ("llama3_2", LLAMA, '{"type": "function", "name": "get", "parameters": {}}'),
        ("mistral_nemo", MISTRAL, '[TOOL_CALLS][{"name": "get", "arguments": {}}]'),
    ],
    ids=["harmony", "python_tag", "type", "no_id"],
)
def test_what_models_write_and_their_templates_do_not(driver, name, tokens, text):
    write_family(driver.folder, name, tokens)
    check_reply(driver, text, THOUGHT if name == "gptoss" else "", calls=CALLS[1:])


@pytest.mark.parametrize(
    ("name", "tokens", "text"),
    [
        ("llama3_2", LLAMA, ' {"named": 1} or {"name": "get", "parameters": {}} '),
        ("qwen3", CHATML, "\n <thin> a <tool_call b <think> c </think> <tool_"),
    ],
    ids=["llama", "qwen"],
)
def test_near_misses_are_content(driver, name, tokens, text):
    write_family(driver.folder, name, tokens)
    check_reply(driver, text, content=text, is_allowed=name != "qwen3")


def test_calls_are_content_when_no_tools_are_offered(driver):
    write_family(driver.folder, "qwen3", CHATML)
    check_reply(driver, TAGGED_CALLS, content=TAGGED_CALLS, tools=[])


def test_the_prompt_says_where_the_reply_starts(driver):
    write_family(driver.folder, "qwen3", CHATML)
    text = "<think>a</think> b"
    check_reply(driver, text, "a", "b")
    check_reply(driver, text, "a", "b", messages=[{"role": "user", "content": "<think>"}])
    check_reply(driver, text, content=text, enable_thinking=False)
    continued = {"continue_final_message": True}
    for start, meant in [
        ("It", {"content": " a</think> b"}),
        ("<think>It", {"reasoning": " a", "content": "b"}),
    ]:
        messages = [*QUESTION, {"role": "assistant", "content": start}]
        check_reply(driver, " a</think> b", messages=messages, **meant, **continued)


def test_a_reply_that_is_cut_short(driver):
    write_family(driver.folder, "qwen3", CHATML)
    text = "Hi\n" + TAGGED_CALLS
    ends = range(len("Hi\n<tool_call>"), len(text) + 1)
    replies = take_turn(driver, replies=[[text[:end]] for end in ends])["replies"]
    spelled = [json.dumps(arguments, ensure_ascii=False) for _, arguments in CALLS]
    for reply in replies:
        assert reply["content"] == "Hi"
        found = [arguments for _, arguments in reply["calls"]]
        assert all(map(str.startswith, spelled, found))
        assert reply["whole"] == (bool(found) and found[-1] in spelled)


def test_the_schema_gives_a_tagged_value_its_type(driver):
    write_family(driver.folder, "qwen3_coder", CHATML)
    nullable = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    cases = [
        (nullable, "null", None),
        (nullable, "12", "12"),
        (nullable, " a ", " a "),
        ({"$ref": "#/$defs/Level"}, " 1 ", "1"),
        ({"$ref": "#/$defs/List"}, "[1]", [1]),
        ({"type": ["integer", "string"]}, "12", 12),
        ({"type": "boolean"}, "True", True),
        ({"type": "string"}, "", ""),
        ({}, '"a"', '"a"'),
        ({}, "{a", "{a"),
    ]
    schema = {
        "properties": {f"p{index}": case[0] for index, case in enumerate(cases)},
        "$defs": {"Level": {"enum": ["1", "2"]}, "List": {"type": "array"}},
    }
    text = "".join(f"<parameter=p{n}>\n{case[1]}\n</parameter>\n" for n, case in enumerate(cases))
    check_reply(
        driver,
        f"<tool_call>\n<function=f>\n{text}</function>\n</tool_call>",
        calls=[["f", {f"p{index}": case[2] for index, case in enumerate(cases)}]],
        tools=[{"function": {"name": "f", "parameters": schema}}],
    )


def test_a_format_that_no_table_lists(driver):
    template = (
        template_of("qwen2_5").replace("tool_call>", "invoke>").replace('"arguments"', '"with"')
    )
    text = TAGGED_CALLS.replace("tool_call>", "invoke>").replace('"arguments"', '"with"')
    check_reply(driver, text, calls=CALLS, template=template)
