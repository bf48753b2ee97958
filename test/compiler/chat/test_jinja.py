"""The template language against Jinja2, as transformers sets it up."""

import copy
import datetime
import json
import random
import struct
import unicodedata

import pytest

from compiler.chat.conftest import request
from compiler.chat.random_templates import VARIABLES, expression, statements
from support.marks import long

# What Diecast says where Jinja would go on. The docs list these.
GIVES_UP = ("Diecast does not support", "Diecast can print", "as a key")


def render_with_jinja(template: str, **variables) -> str | None:
    from transformers.utils.chat_template_utils import _compile_jinja_template

    try:
        # A copy, since indenting a list changes it before it fails.
        return _compile_jinja_template(template).render(**copy.deepcopy(variables))
    except Exception:
        return None


def check(driver, templates: list[str], least_share: float = 1.0, **variables) -> None:
    """At least `least_share` of the templates must render, and none may render differently."""
    answers = driver.ask(request(template=template, **variables) for template in templates)
    wrong = [
        f"{template!r} gives {answer.get('text', answer)!r:.300}, not {expected!r:.300}"
        for template, answer in zip(templates, answers, strict=True)
        if not any(reason in answer.get("error", "") for reason in GIVES_UP)
        and answer.get("text") != (expected := render_with_jinja(template, **variables))
    ]
    assert not wrong, "\n".join(wrong[:20])
    assert sum("text" in answer for answer in answers) >= least_share * len(templates)


SIZES = [pytest.param(1, id="quick"), long(10, id="long")]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@pytest.mark.parametrize("scale", SIZES)
def test_random_expressions(driver, scale):
    rng = random.Random(scale)
    forms = [expression(rng, rng.choice("SINLDB"), rng.randint(2, 3)) for _ in range(2500 * scale)]
    check(driver, ["{{ " + form + " }}" for form in forms], 0.75, **VARIABLES)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@pytest.mark.parametrize("scale", SIZES)
def test_random_statements(driver, scale):
    rng = random.Random(scale)
    start = "{% set ns = namespace(v='') %}"
    check(driver, [start + statements(rng, 2) for _ in range(400 * scale)], 0.75, **VARIABLES)


def test_keys_and_separators_fail_where_pythons_do(driver):
    forms = ["(1, (d,)) in d", "(1, 2) in d", "'a'|tojson(separators=(1, 2))"]
    forms.append("[1]|tojson(separators=(1, 2))")
    check(driver, ["{{ " + form + " }}" for form in forms], 0.5, **VARIABLES)


def test_precedence_and_scopes(driver):
    expressions = [
        "1 + 2 * 3 ~ 4 ~ '' if false else 1 - 2 - 3",
        "-n|abs, - -n, not n is string, not n == 7, n is not none and n",
        "'a' + t|upper + 'b'",
        "1 if 0 else 2 if 0 else 3",
        "{'a': {'b': '}}'}}",
        "[[1, 2]].0.1",
        "n is odd or xs is in [xs]",
    ]
    templates = [
        "{% for x in xs %}{{ n }}{% endfor %}{% set n = 1 %}",
        "{% for x in xs %}{{ n }}{% endfor %}{% if n %}{% set n = 1 %}{% endif %}",
        "{% for x in xs %}{{ y }}{% set y = x %}{% endfor %}{{ y }}",
        "{% macro a(k) %}{{ k }}{{ b(k - 1) if k }}{% endmacro %}{% set b = a %}{{ a(50) }}",
        "{% for x in xs %}{% set o = loop %}{% for y in xs %}{{ o.index }}{% endfor %}{% endfor %}",
        "{% for (a, b), c in [((1, 2), 3)] %}{{ a, b, c }}{% endfor %}",
        "{% if n: %}a{% else: %}b{% endif %}\n\n",
        "  {% if n %}\n  {% endif %}  {# c #}\n{ } {{ '{%' }} #}",
        "{% if false %}{{ xs.append(1) }}{{ nowhere() }}{% endif %}",
    ]
    check(driver, ["{{ " + form + " }}" for form in expressions] + templates, **VARIABLES)


def test_floats(driver):
    rng = random.Random(0)
    drawn = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)]
    numbers = [x for x in drawn if x - x == 0] + [2.0**power for power in range(-1074, 1024)]
    numbers += [10.0**power for power in range(-8, 24)] + [-0.0, 0.1 + 0.2]
    check(driver, ["{{ numbers }}", "{{ numbers | tojson }}"], numbers=numbers)


def test_every_character(driver):
    """Of Unicode 3.2, since Python and utf8proc need not follow the same later version."""
    old = unicodedata.ucd_3_2_0
    characters = [
        character
        for character in map(chr, [*range(0x3400), *range(0xF900, 0x20000)])
        if old.category(character) == unicodedata.category(character) != "Cn"
        and character not in "ƛɤʕ"  # Their case changed after Unicode 15.
    ]
    forms = "c.lower()", "c.upper()", "c.title()", "[c]", "c|tojson(true)", "c.split()", "c|int(-1)"
    templates = ["{% for c in cs %}{{ " + form + " }}\n{% endfor %}" for form in forms]
    check(driver, [*templates, "{{ (cs|join).splitlines()|length }}"], cs=characters)


def test_strftime_now(driver):
    form = "%d %b %Y, %A %B %-d %j%z%Z %% é"
    before = datetime.datetime.now().strftime(form)
    answer = driver.ask_one(template="{{ strftime_now(form) }}", form=form)
    assert answer["text"] in (before, datetime.datetime.now().strftime(form))


def test_unpacked_arguments(driver):
    macro = "{% macro m(a, b=2) %}{{ a, b }}{% endmacro %}"
    surplus = "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}"
    templates = [
        macro + "{{ m(*xs[:2]) }}{{ m(1, *[]) }}{{ m(*'a', b=3) }}{{ m(**{'b': 1, 'a': 0}) }}",
        macro + "{{ [m][0](*[[1]][0]) }}{% set ns = namespace(f=m) %}{{ ns.f(b=0, *[1]) }}",
        surplus + "{{ m(*xs, **d) }}{{ m(a=1, z=2) }}{{ m(1, a=2) }}{{ m() }}",
        "{% macro m(kwargs) %}{{ kwargs }}{% endmacro %}{{ m(1) }}{{ varargs }}{{ caller }}",
        "{% macro m() %}{% if n < 0 %}{% set kwargs = 1 %}{% endif %}{{ kwargs }}{% endmacro %}"
        "{{ m() }}",
        "{{ dict(d, **{t: n}) }}{{ t | replace(*'ab') }}{{ n is divisibleby(*[7]) }}",
    ]
    check(driver, templates, **VARIABLES)
    calls = ["*xs", "*n", "**xs", "**{1: 2}", "a=1, **{'a': 2}", "*[], 1", "*[], *[]", "**{}, a=1"]
    check(driver, [macro + "{{ m(" + call + ") }}" for call in calls], 0, **VARIABLES)


@pytest.mark.parametrize("name", ["from_json", "fromjson"])
def test_from_json(driver, name):
    texts = ['{"b": [1, 2.50, null], "a": {"\\u00e9": true}}', ' "a" ', "1e3"]
    template = "{{ [text | " + name + "] }}"
    *answers, broken = driver.ask(request(template=template, text=t) for t in [*texts, "{"])
    assert [answer["text"] for answer in answers] == [str([json.loads(text)]) for text in texts]
    assert "not valid JSON" in broken["error"]


UNSUPPORTED = {
    "{{ x | wordwrap }}": "the filter wordwrap",
    "{{ x is lower }}": "the test lower",
    "{{ x.zfill(2) }}": "the method zfill",
    "{{ x | int(base=2) }}": "these arguments of int",
    "{{ x | replace('a') }}": "replace lacks its argument new",
    "{{ '%5.2f' % x }}": "conversions other than",
    "{{ '{:>4}'.format(x) }}": "fields other than",
    "{{ 2 ** x }}": "the operator **",
    "{% include 'a' %}": "the tag include",
    "{% for a in x recursive %}{% endfor %}": "recursive loops",
    "{% with a = 1 %}{{ a }}{% endwith %}": "the tag with",
}
# Whether these fail depends on the values.
UNSUPPORTED_FOR_VALUES = {
    "{{ x | map('urlize') | list }}": "the filter urlize",
    "{{ x | select('match', 'b') | list }}": "the test match",
    "{{ cycler(1) }}": "the function cycler",
    "{{ nowhere() }}": "'nowhere' is undefined",
    "{{ x.strftime('%Y') }}": "'strftime' is undefined",
}


@pytest.mark.parametrize(
    "form",
    [
        "{% if reached %}\n@{% endif %}a",
        "{% if not reached %}a{% else %}\n@{% endif %}",
        "{% for _ in range(reached) %}\n@{% endfor %}a",
        "{% macro f() %}\n@{% endmacro %}{{ reached and f() or 'a' }}",
    ],
)
def test_what_is_unsupported_fails_only_when_it_is_reached(driver, form):
    cases = UNSUPPORTED | UNSUPPORTED_FOR_VALUES
    skipped, reached = (
        driver.ask(request(template=form.replace("@", case), x="b", reached=r) for case in cases)
        for r in (0, 1)
    )
    assert [answer.get("text") for answer in skipped] == ["a"] * len(cases)
    for message, answer in zip(cases.values(), reached, strict=True):
        assert answer["error"].startswith("line 2 of") and message in answer["error"]


def test_expressions_that_are_never_evaluated(driver):
    forms = ["n.strftime('%Y') if n.strftime is defined", "n or n | wordwrap", "0 and n is lower"]
    check(driver, ["{{ " + form + " }}" for form in [*forms, "0 > 1 > 2 ** n"]], **VARIABLES)


# Every rendering would fail on these.
REFUSALS = UNSUPPORTED | {
    "{% break %}": "belong directly in a loop",
    "{% endif %}": "but found endif",
    "{% if x %}": "expected endif, but found the end",
    "{{ 1 + }}": "expected an expression",
    "{{ 'a }}": "the string never ends",
    "{{ '\\ud800' }}": "spells no character",
    "{{ 99999999999999999999 }}": "fit in 64 bits",
    "{{ a ? b }}": "the character '?'",
    "{# a": "the comment never ends",
    "{% raw %}": "has no endraw",
    "{{ " + "(" * 50_000 + ")" * 50_000 + " }}": "nests deeper",
    "{{ a" + "+a" * 50_000 + " }}": "nests deeper",
    "{{ " + "-" * 50_000 + "a }}": "nests deeper",
    "{% if a %}" * 10_000: "nests deeper",
}


def test_refusals_name_the_line(driver):
    start = "a\r\n{#\n#}{{ '\n' -}}\n\n"
    answers = driver.ask(request(template=start + template) for template in REFUSALS)
    for message, answer in zip(REFUSALS.values(), answers, strict=True):
        assert answer["refusal"].startswith("line 6 of") and message in answer["refusal"]


def repeated(statement: str) -> str:
    loop = "{% for a in range(99999) %}{% for b in range(99999) %}"
    return "{% set ns = namespace(v='ab') %}" + loop + statement + "{% endfor %}{% endfor %}"


FAULTS = {
    "{{ messages[0].name.first }}": "'name' is undefined",
    "{{ messages[0].content + 1 }}": "expected a string, but got an integer",
    "{% set g = [1] | select %}{{ g | list }}{{ g | list }}": "reading a generator twice",
    "{{ 9223372036854775807 + 1 }}": "beyond 64 bits",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "too deeply",
    "{{ 'a' | map(*['map'] * 5000) }}": "more than 16 arguments",
    "{{ range(100001) }}": "at most 100000",
    "{{ 'abcdefgh' * 999999999999 }}": "limit of 16777216 characters",
    repeated("{% set ns.v = ns.v + ns.v %}"): "limit of 16777216 characters",
    repeated("{% set ns.v = [ns.v] %}"): "limit of 100 levels",
    repeated(""): "limit of 16777216 steps",
}


def test_rendering_fails_with_the_line_and_is_bounded(driver):
    answers = driver.ask(request(template="a\n" + template) for template in FAULTS)
    for message, answer in zip(FAULTS.values(), answers, strict=True):
        assert answer["error"].startswith("line 2 of") and message in answer["error"]
