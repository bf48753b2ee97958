"""The constraints other than schemas, and the limits of all. Python's `re` says what matches."""

import itertools
import json
import random
import re

import pytest


def random_pattern(draw: random.Random, depth: int) -> str:
    def piece() -> str:
        atoms = ["a", "b", "[ab]", "[^a]", ".", r"\^", r"[\^a]", r"\W", "é"]
        atom = draw.choice(atoms)
        if depth > 0 and draw.random() < 0.5:
            atom = f"({draw.choice(['', '?:'])}{random_pattern(draw, depth - 1)})"
        return atom + draw.choice(["", "", "", "?", "*", "+", "+?", "{2}", "{0,2}", "{2,}", "{0}"])

    branches = draw.choice([1, 1, 2])
    return "|".join("".join(piece() for _ in range(draw.randint(0, 2))) for _ in range(branches))


@pytest.mark.parametrize("count", [120, pytest.param(5000, marks=pytest.mark.long)])
def test_random_patterns_match_what_python_matches(grammars, count):
    draw = random.Random(0)
    texts = ["".join(each) for size in range(5) for each in itertools.product("ab^", repeat=size)]
    for _ in range(count):
        pattern = random_pattern(draw, 2)
        expected = [text for text in texts if re.fullmatch(pattern, text)]
        assert grammars.matched({"regex": pattern}, texts) == expected, pattern
        schema = {"json": {"type": "string", "pattern": f"^({pattern})$"}}
        quoted = grammars.matched(schema, list(map(json.dumps, texts)))
        assert list(map(json.loads, quoted)) == expected, pattern


@pytest.mark.parametrize(
    "pattern",
    [
        r"^a$|(^b|^c)d$",
        r"\S\s\D\w[^\w\s]",
        r"(?P<x>\x00[\x01-\x080-9])\u20ac{1,3}",
        "[😀-😎]{,x}..",
    ],
)
def test_sampled_texts_match(grammars, pattern):
    texts = grammars.sample({"regex": pattern}, 200)
    assert len(texts) == 200 and all(re.fullmatch(pattern, text) for text in texts)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("a(?=b)", "lookahead"),
        (r"(a)\1", r"\1 is not"),
        (r"\bword", r"\b is not"),
        ("(?i)a", "flags"),
        ("a$b", "only at the start and the end"),
        ("(a", "has no )"),
        ("[a", "ends within"),
        ("a**", "follows nothing"),
        ("[z-a]", "range"),
        ("a{3,2}", "count"),
        (r"[^\s\S]", "no text matches"),
        ("(" * 200 + ")" * 200, "nested more than 128"),
    ],
)
def test_a_pattern_is_refused_with_the_reason(grammars, pattern, reason):
    assert reason in grammars.refusal({"regex": pattern})


def test_choices(grammars):
    choices = ["yes", "yes please", 'a "b".*', "né\n"]
    assert set(grammars.sample({"choice": choices}, 60)) == set(choices)


def test_ebnf(grammars):
    grammar = {"grammar": '# Balanced.\r\nroot ::= pair+\r\npair ::= "(" pair* ")"\r\n'}
    assert grammars.matched(grammar, ["(()())()", "(()", ""]) == ["(()())()"]
    assert "pear" in grammars.refusal({"grammar": "root ::= pear"})
    assert "no text" in grammars.refusal({"grammar": 'root ::= root "a"'})


def call_of(schema: dict, **options) -> dict:
    content = {"type": "json_schema", "json_schema": schema, **options}
    tag = {"type": "tag", "begin": "<|call|>", "content": content, "end": ";"}
    calls = {"type": "triggered_tags", "triggers": ["<|call|>"], "tags": [tag]}
    return {"type": "structural_tag", "format": calls}


def test_a_special_token_is_drawn_only_as_a_marker(grammars):
    tag = call_of({"allOf": [{"type": "integer"}, {"maximum": 5}]})
    texts = ["Hello", "So <|call|>5; done", "<|call|>6;", "<|call|>5", "<|other|>"]
    assert grammars.matched(tag, texts, markers=["<|call|>", "plain"]) == texts[:2]
    assert grammars.matched(tag, texts) == texts[:1]


def test_a_refusal_names_the_tool(grammars):
    schema = {"properties": {"city": {"type": "string", "maxLength": 9}}, "required": ["city"]}
    refusal = grammars.refusal(call_of(schema, style="qwen_xml", name="weather"))
    assert '"maxLength" at #/properties/city of the schema of "weather"' in refusal
    tag = call_of(schema, style="qwen_xml", strict=False)
    texts = [f"<|call|><parameter={key}>Oslo</parameter>;" for key in ("city", "town")]
    assert grammars.matched(tag, texts, markers=["<|call|>"]) == texts[:1]


def test_the_older_spelling_of_structural_tags(grammars):
    structures = [{"begin": "<f>", "schema": {"type": "boolean"}, "end": "</f>"}]
    tag = {"type": "structural_tag", "structures": structures, "triggers": ["<f"]}
    assert grammars.matched(tag, ["a<f>true</f>", "<f>1</f>"]) == ["a<f>true</f>"]


def chain(length: int) -> dict:
    links = [{"items": {"$ref": f"#/$defs/{index + 1}"}} for index in range(length)]
    return {"$ref": "#/$defs/0", "$defs": [*links, True]}


# Its grammar has a rule for each pair of a property and a count.
HALF_OF_THE_PROPERTIES = {"properties": dict.fromkeys(range(4000), True), "maxProperties": 2000}
LIMITS = {
    "larger than 1.00 MiB": {"regex": "a" * (1 << 20)},
    "nested more than 128": '{"json":' + '{"items":' * 5000 + "{}" + "}" * 5001,
    "more than 4096 keys": {"json": {"properties": dict.fromkeys(range(5000), True)}},
    "leads back to itself": {"json": {"$ref": "#"}},
    "more than 1024 schemas deep": {"json": chain(2000)},
    "over 1024 alternatives": {"json": {"allOf": [{"anyOf": [{}, {}]}] * 40}},
    "compiling the constraint takes more": {"json": HALF_OF_THE_PROPERTIES},
    "line 2, column 3": '{"json":\n{ ]}',
    "only one constraint": {"regex": "a", "choice": ["a"]},
    '"whitespace_pattern"': {"regex": "a", "whitespace_pattern": " "},
}


@pytest.mark.parametrize("reason", LIMITS)
def test_limits(grammars, reason):
    assert reason in grammars.refusal(LIMITS[reason])
    assert grammars.matched({"json": chain(50)}, ["[[]]", "[1]"]) == ["[[]]"]
