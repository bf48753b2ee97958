"""The cost model's clock, the scheduler on it, and the fit."""

import json
import re
from dataclasses import replace

import pytest

from tools.bench.support import Unavailable
from tools.common.programs import run
from tools.common.shapes import SHAPES
from tools.counts import fit, published
from tools.counts.evidence import Cut, Setting
from tools.counts.published import ENGINES, Timing

PEAK_BYTES_PER_SECOND = 3.35e12
SETTING = Setting("bf16", 64)


@pytest.fixture(scope="module")
def programs(program):
    return program("diecast-estimate").parent


@pytest.fixture(scope="module")
def cut(programs, tmp_path_factory):
    return Cut(programs, tmp_path_factory.mktemp("cut"), SHAPES["llama-3.1-8b"], 132)


@pytest.fixture(scope="module")
def clock(cut):
    return cut.clock(SETTING)


def seconds_of(launches, *kinds):
    return sum(seconds for kernel, seconds in launches if kernel.startswith(kinds or ""))


def test_a_full_step_costs_what_its_plan_says(cut, clock):
    flags = "-o", "-", "--stop-after", "plan-memory"
    text = run(cut.programs / "diecast", "compile", *cut.model(SETTING), *flags).stdout
    entry = text.split("plan.entry @step64 ")[1].split("plan.entry")[0]
    planned = re.findall(r"plan.launch @(\w+) .*?nanoseconds = (\d+)", entry)
    (launches,) = clock.steps([[(511, 1)] * 64])
    assert [kernel for kernel, _ in launches] == [kernel for kernel, _ in planned]
    for (kernel, seconds), (_, nanoseconds) in zip(launches, planned, strict=True):
        # The compiler only approximates attention's work list.
        tolerance = 0.05 if kernel.startswith("attention") else 1e-3
        assert seconds == pytest.approx(int(nanoseconds) / 1e9, rel=tolerance), kernel


def test_attention_is_priced_by_its_positions(clock):
    even, longer, lone = (
        seconds_of(launches, "attention")
        for launches in clock.steps([[(1023, 1)] * 64, [(4095, 1)] * 64, [(4095, 1)]])
    )
    for seconds, positions in (even, 1024), (longer, 4096):
        assert 1 < seconds / (64 * positions * 4096 / PEAK_BYTES_PER_SECOND) < 1.3
    assert lone < even / 4, "one long sequence is split among the SMs"


def test_an_fp8_cache_has_half_the_bytes_to_read(cut):
    (launches,) = cut.clock(replace(SETTING, cache="fp8")).steps([[(4095, 1)] * 64])
    assert 1 < seconds_of(launches, "attention") / (64 * 4096 * 2048 / PEAK_BYTES_PER_SECOND) < 1.4


def test_tiles_past_the_last_token_cost_nothing(clock):
    half, full = (seconds_of(one, "gemm") for one in clock.steps([[(0, 1025)], [(0, 2048)]]))
    assert 0.5 < half / full < 0.8


def test_serving_adds_up_its_steps(clock):
    served = clock.ask("serve", requests=[(100, 0, 3)] * 2)
    steps = clock.steps([[(0, 100)] * 2, [(100, 1)] * 2, [(101, 1)] * 2])
    assert (served["steps"], served["output_tokens"], served["most_running"]) == (3, 6, 2)
    assert served["seconds"] == pytest.approx(sum(map(seconds_of, steps)))
    assert served["attention_seconds"] == pytest.approx(
        sum(seconds_of(one, "attention") for one in steps)
    )


def test_only_a_shared_prefix_is_reused(clock):
    own, shared = (clock.ask("serve", requests=[(1100, same, 2)] * 200) for same in (0, 1024))
    assert own["output_tokens"] == shared["output_tokens"] == 400
    assert own["steps"] >= 200 * 1100 / 2048 > 4 * shared["steps"]


@pytest.mark.parametrize(
    ("question", "fields", "message"),
    [
        ("steps", {"steps": [[[4096, 1]]]}, "within the context of 4096"),
        ("steps", {"steps": [[[0, 1]] * 65]}, "no entry holds 65 sequences"),
        ("steps", {"steps": [], "module": "module {}"}, "the module has no schedules"),
        ("serve", {"requests": [[4000, 0, 97]]}, "request 0 is not"),
        ("serve", {}, "missing value at question.requests"),
        ("kernels", {"kernels": [{"e4m3": False, "tokens": 0}], "cards": []}, "too small"),
    ],
)
def test_a_bad_question(programs, clock, question, fields, message):
    text = json.dumps({"module": clock.module, "context": 4096, "sms": 132} | fields)
    assert message in run(programs / "diecast-estimate", question, input=text, status=1).stderr


def test_the_fit_finds_the_constants_that_made_the_timings(programs):
    timings = [
        Timing("", (), {"tokens": tokens, "rows": rows, "depth": 4096, "e4m3": False}, 1)
        for tokens in (1, 16, 256, 2048)
        for rows in (4096, 16384)
    ]
    truth = {"bytesPerSecond": 2.5e12, "operationsPerSecond": 600e12, fit.ALONE: 5e-6}
    timings = [
        replace(timing, seconds={ENGINES[0]: seconds, ENGINES[1]: 2 * seconds})
        for timing, (seconds,) in zip(timings, fit.predict(programs, timings, [truth]), strict=True)
    ]
    start = {key: 1.4 * value for key, value in truth.items()}
    assert fit.fit(programs, timings, start) == pytest.approx(truth, rel=0.01)


@pytest.mark.long
def test_the_constants_are_those_of_the_fit(programs):
    try:
        timings = published.timings()
    except Unavailable as error:
        pytest.skip(str(error))
    seen, held_out = ({t.family for t in timings if fit.is_held_out(t) == x} for x in (False, True))
    assert seen and held_out and not seen & held_out
    constants, _ = fit.tables(programs, timings)
    for name, built, fitted in constants[1:]:
        assert not built or float(built) == pytest.approx(float(fitted), rel=0.05), name
