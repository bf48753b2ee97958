"""Each keyword of JSON Schema is enforced or refused. The jsonschema library says what is valid."""

import json
import random
from typing import Any

import jsonschema
import pytest

from runtime.grammar.conftest import Refused

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def record(required: str = "", **properties: Any) -> dict:
    return {"type": "object", "properties": properties, "required": list(required)}


def validator_of(schema: dict) -> Any:
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema)


# A schema, and values of which the grammar must take exactly the valid ones.
ENFORCED = {
    "types": ({"type": ["integer", "null"]}, [1, -20, None, 1.5, "1", True]),
    "integer range": (
        {"type": "integer", "exclusiveMinimum": -2.5, "maximum": 11.5},
        [-3, -2, 0, 11, 12],
    ),
    "wide range": ({"type": "integer", "minimum": 2**53 + 1, "maximum": 1e30}, [2**53, 2**53 + 1]),
    "number range": (
        {"type": "number", "exclusiveMinimum": 0, "maximum": 1.25},
        [0, 0.001, 1, 1.25, 1.26],
    ),
    "narrow range": ({"type": "number", "minimum": 1e-9, "maximum": 1e-8}, [0, 1e-6]),
    "exclusive flag": (
        DRAFT4 | {"type": "integer", "minimum": 3, "exclusiveMinimum": True},
        [3, 4],
    ),
    "multiples": ({"allOf": [{"multipleOf": 4}, {"multipleOf": 6}]}, [0, 4, 6, -12, 1212]),
    "length": ({"type": "string", "minLength": 2, "maxLength": 3}, ["a", "é€", "abc", "abcd"]),
    "not empty": ({"type": "string", "minLength": 1}, ["", "\n", 'a "b"\n']),
    "pattern and length": (
        {"pattern": "^x[a-z]+$", "minLength": 3, "maxLength": 4},
        ["xa", "xab", "xabc", "xabcd", "abc"],
    ),
    "counted class": (
        {"pattern": "^[a-cé]{2,}$", "maxLength": 200},
        ["a", "aé", "ad", "aè", "c" * 200, "c" * 201],
    ),
    "open end": ({"pattern": "^https?://"}, ["http://a.b/c", "ftp://a", "https://"]),
    "open start": ({"pattern": "[a-m]$"}, ["x/y.c", "a.z"]),
    "enum and type": ({"type": "string", "enum": ["a", 1, None], "maxLength": 1}, ["a", 1, None]),
    "enum and pattern": ({"enum": ["ab", "ba", "c"], "pattern": "b$|^c"}, ["ab", "ba", "c"]),
    "enum and not": ({"enum": [1, 2, [3]], "not": {"const": 2}}, [1, 2, [3]]),
    "tuple": (
        {"prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
        [[], [1], [1, "a"], ["a"], [1, "a", 2]],
    ),
    "old tuple": (
        DRAFT7 | {"items": [INTEGER], "additionalItems": STRING, "maxItems": 2},
        [[1], [1, "a"], [1, 2], [1, "a", "b"]],
    ),
    "any items": ({"type": "array", "minItems": 1}, [[], [1, {"a": [None]}]]),
    "one unique item": ({"type": "array", "uniqueItems": True, "maxItems": 1}, [[1], [1, 1]]),
    "required alone": (record("ab", a=INTEGER), [{"a": 1}, {"a": 1, "b": [2]}]),
    "false property": (record(a=False, b=INTEGER), [{"a": 1}, {"b": 1}, {}]),
    "other keys": (
        record(a=INTEGER) | {"additionalProperties": STRING},
        [{"a": 1, "ab": "x"}, {"a": "x"}, {"b": 1}],
    ),
    "pattern keys": (
        {"patternProperties": {"^a": INTEGER, "^b": STRING}, "additionalProperties": False},
        [{"a1": 1, "b": "x"}, {"a": "x"}, {"c": 1}],
    ),
    "names": ({"propertyNames": {"enum": ["a", "b"]}}, [{"b": 1}, {"c": 1}]),
    "counts": (
        record(a=INTEGER, b=INTEGER, c=INTEGER) | {"minProperties": 2, "maxProperties": 2},
        [{"a": 1}, {"a": 1, "c": 1}, {"a": 1, "b": 1, "c": 1}],
    ),
    "allOf": (
        {"allOf": [record("a", a=INTEGER), record("b", a={"minimum": 5}, b=STRING)]},
        [{"a": 5, "b": ""}, {"a": 4, "b": ""}, {"a": 5}],
    ),
    "beside anyOf": (
        record(a=INTEGER, b=STRING) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{}, {"a": 1}, {"a": "x"}, {"a": 1, "b": "x"}],
    ),
    "oneOf by names": (
        record(a=INTEGER, b=STRING) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{}, {"a": 1}, {"b": "x"}, {"a": 1, "b": "x"}],
    ),
    "oneOf by tags": (
        {"oneOf": [record(tag={"const": "x"}, a=INTEGER), record(tag={"const": "y"}, a=INTEGER)]},
        [{"a": 1}, {"tag": "x", "a": 1}, {"tag": "y"}],
    ),
    "dependencies": (
        record(a=INTEGER, b=INTEGER) | {"dependentRequired": {"a": ["b"]}},
        [{}, {"a": 1}, {"b": 1}, {"a": 1, "b": 1}],
    ),
    "beside a reference": (
        {"$ref": "#/$defs/a~1b", "minimum": 2, "$defs": {"a/b": INTEGER}},
        [1, 2],
    ),
    "ignored beside a reference": (
        DRAFT7 | {"$ref": "#/definitions/a%20b", "minimum": 2, "definitions": {"a b": INTEGER}},
        [1, 2, "a"],
    ),
    "anchor": ({"items": {"$ref": "#n"}, "$defs": {"a": INTEGER | {"$anchor": "n"}}}, [[1], ["a"]]),
    "recursion": (
        record("v", v=INTEGER, kids={"type": "array", "items": {"$ref": "#"}}),
        [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}]}, {"v": 1, "kids": [{}]}],
    ),
}


@pytest.mark.parametrize(("schema", "values"), ENFORCED.values(), ids=ENFORCED)
def test_a_keyword_is_enforced(grammars, schema, values):
    validator = validator_of(schema)
    for layout in [{"indent": 2}, {"separators": (",", ":")}]:
        # The values of an enum have one spelling.
        texts = [json.dumps(each, ensure_ascii=False, **layout) for each in values]
        texts = [json.dumps(each) for each in values] if "enum" in schema else texts
        valid = [text for text in texts if validator.is_valid(json.loads(text))]
        assert grammars.matched({"json": schema}, texts) == valid
    texts = grammars.sample({"json": schema}, 30)
    assert texts
    for text in texts:
        validator.validate(json.loads(text))


UNENFORCED = [
    ("uniqueItems", {"type": "array", "uniqueItems": True}),
    ("contains", {"type": "array", "contains": INTEGER}),
    ("if", {"if": INTEGER, "then": {"minimum": 1}}),
    ("not", {"type": "string", "not": {"const": "a"}}),
    ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}),
    ("multipleOf", {"type": "number", "multipleOf": 0.01}),
    ("multipleOf", {"type": "integer", "multipleOf": 5, "minimum": 0}),
    ("pattern", {"pattern": "^(?!a).*$"}),
    ("pattern", {"pattern": '^"$'}),
    ("pattern", {"pattern": "^a+b+$", "maxLength": 4}),
    ("patternProperties", {"patternProperties": {"a": INTEGER, "b": STRING}}),
    ("minProperties", {"type": "object", "minProperties": 2}),
    ("unevaluatedProperties", {"type": "object", "unevaluatedProperties": False}),
    ("$ref", {"$ref": "other.json"}),
    ("$ref", {"$ref": "#/nowhere"}),
    ("$dynamicRef", {"$dynamicRef": "#a"}),
    ("type", {"type": "str"}),
    ("required", {"type": "object", "required": True}),
]


@pytest.mark.parametrize(("keyword", "inner"), UNENFORCED)
def test_a_keyword_is_refused_by_name_or_ignored(grammars, keyword, inner):
    def response_format(strict: bool) -> dict:
        schema = record("n", n=INTEGER, **{"a/b": inner})
        return {"type": "json_schema", "json_schema": {"schema": schema, "strict": strict}}

    assert f'"{keyword}" at #/properties/a~1b of' in grammars.refusal(response_format(True))
    texts = grammars.sample(response_format(False), 10)
    assert texts and all(isinstance(json.loads(text)["n"], int) for text in texts)


@pytest.mark.parametrize(
    "schema",
    [False, {"enum": []}, INTEGER | {"minimum": 2, "maximum": 1}, record("a", a=False)],
)
def test_a_schema_without_values_is_refused(grammars, schema):
    assert "no value is valid" in grammars.refusal({"json": schema})


def test_a_key_cannot_be_spelled_to_escape_its_schema(grammars):
    schema = record(a=INTEGER, é=INTEGER) | {"additionalProperties": True}
    texts = [r'{"\u0061":"x"}', '{"é":"x"}', '{"a":1,"a":"x"}']
    assert grammars.matched({"json": schema}, texts) == []
    del schema["properties"]["é"]
    assert grammars.matched({"json": schema}, texts) == ['{"é":"x"}']


@pytest.mark.parametrize("name", ["date", "uuid", "email"])
def test_formats(grammars, name):
    checker = jsonschema.FormatChecker([name])
    texts = grammars.sample({"json": {"type": "string", "format": name}}, 300)
    assert len(texts) > 200 and all(checker.conforms(json.loads(text), name) for text in texts)


def test_leap_days(grammars):
    texts = [f'"{year}-02-29"' for year in (1900, 2000, 2023, 2024)]
    assert grammars.matched({"json": {"format": "date"}}, texts) == [texts[1], texts[3]]


def test_whitespace_is_bounded(grammars):
    texts = ["{" + " " * count + "}" for count in (32, 33)]
    assert grammars.matched({"type": "json_object"}, [*texts, "[]"]) == texts[:1]


def random_schema(draw: random.Random, depth: int) -> Any:
    """Keywords in any mixture, over so few names and values that they often meet."""

    def inner() -> Any:
        return random_schema(draw, depth - 1)

    def names() -> list[str]:
        return draw.sample("abc", draw.randint(1, 2))

    values = [0, 1, 2.5, "a", "ab", None, True, [], {"a": 1}]
    types = ["object", "object", "array", "string", "integer", "number", "boolean", "null"]
    makers = {
        "type": lambda: draw.choice([draw.choice(types), draw.sample(types[1:], 2)]),
        "enum": lambda: draw.sample(values, 3),
        "const": lambda: draw.choice(values),
        "pattern": lambda: draw.choice(["^a", "b$", "^[ab]+$", "a|b"]),
        "required": names,
        "multipleOf": lambda: draw.randint(1, 3),
        "dependentRequired": lambda: {draw.choice("abc"): names()},
    }
    for bound in ["imum", "Length", "Items", "Properties"]:
        makers |= dict.fromkeys([f"min{bound}", f"max{bound}"], lambda: draw.randint(0, 3))
    if depth > 0:
        makers |= dict.fromkeys(["items", "additionalProperties", "propertyNames", "not"], inner)
        lists = ["anyOf", "oneOf", "allOf", "prefixItems"]
        makers |= dict.fromkeys(lists, lambda: [inner(), inner()])
        makers["properties"] = lambda: {name: inner() for name in names()}
        makers["patternProperties"] = lambda: {f"^{name}": inner() for name in names()}
    if draw.random() < 0.05:
        return draw.random() < 0.7
    keys = draw.choices([*makers, *["type"] * 6, *["properties"] * 6 * (depth > 0)], k=3)
    return {key: makers[key]() for key in keys}


@pytest.mark.parametrize("count", [600, pytest.param(20000, marks=pytest.mark.long)])
def test_random_schemas_allow_only_valid_values(grammars, count):
    draw, checked = random.Random(0), 0
    for _ in range(count):
        schema = {"allOf": [random_schema(draw, 2)]}
        try:
            texts = grammars.sample({"json": schema}, 8, most=300)
        except Refused as refusal:
            assert "cannot be enforced" in str(refusal) or "no value is" in str(refusal), schema
            continue
        for text in texts:
            assert validator_of(schema).is_valid(json.loads(text)), (schema, text)
        checked += bool(texts)
    assert checked > count / 2
