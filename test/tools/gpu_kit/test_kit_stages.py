"""Each stage of the GPU kit, from the unpacked archive, and that each of its checks can fail."""

import json
import os
import re
import sys
from dataclasses import replace

import numpy as np
import pytest

from gpu_kit.conftest import ROOT, SHAPE, Kit, unpack, wrap
from tools.common.programs import run
from tools.common.shapes import SHAPES

# Time passes only when a mock engine spends it.
CLOCK = """
import time
spent = []
time.perf_counter = lambda: sum(spent)
def spend(tokens):
    spent.append(2 + tokens * {token_seconds})
"""
VLLM = """
from types import SimpleNamespace as SamplingParams
from clock import spend
class LLM:
    def __init__(self, model, load_format, **_):
        assert open(model + "/config.json") and load_format == "dummy"
    def generate(self, prompts, sampling, use_tqdm):
        ids = prompts[0]["prompt_token_ids"][:1] * sampling.max_tokens
        spend(len(ids))
        return [SamplingParams(outputs=[SamplingParams(token_ids=ids)])]
"""
SGLANG = """
from clock import spend
class Engine:
    def __init__(self, **_):
        pass
    def generate(self, input_ids, sampling_params):
        spend(sampling_params["max_new_tokens"])
        return {"meta_info": {"completion_tokens": min(sampling_params["max_new_tokens"], 20)}}
"""


def having_status(kit, status):
    return [name for name, found in kit.statuses().items() if found == status]


def test_stage_1_under_the_simulator(simulated):
    table = simulated.run(1).stdout
    assert table == simulated.results.with_suffix(".txt").read_text()
    assert "on diecast-sim" in table and "skipped: compute-sanitizer" in table
    series = [name.split("/")[1] for name in having_status(simulated, "passed")]
    batched = ["batch", "sampling", "preemption"]
    assert series == ["pdl_off"] * 3 + ["pdl_on"] * 3 + batched + ["calibration"] * 2
    assert len(having_status(simulated, "skipped")) == len(simulated.statuses()) - 11 == 9


def test_wrong_logits_fail(simulated):
    kit = simulated.copied()
    path = kit.folder / "models/plain.npz"
    stored = dict(np.load(path))
    exact, ids, own = stored["exact"], stored["ids"], stored["bf16_norms"]
    row, rows = int(stored["prefill"]), np.arange(len(ids))
    for changes, words in [
        ({"exact": np.where(rows[:, None] == 5, -exact, exact)}, "1 are wrong: [5]"),
        ({"bf16_norms": np.where(rows < row, own, own / 10)}, "the error of decode"),
    ]:
        np.savez(path, **stored | changes)
        kit.run("--only", "1/pdl_off/plain", "--again", status=1)
        assert words in kit.outcomes()["1/pdl_off/plain"]["message"]


@pytest.mark.long
def test_a_wrong_token_fails(simulated):
    kit = simulated.copied()
    shifted = 'json.dumps({"ids": [id ^ 1 for id in json.loads(output)["ids"]]})'
    wrap(kit.folder / "models/plain", f"output = output and {shifted}")
    assert "it generates" in kit.run("--only", "1/pdl_off/plain", status=1).stdout


@pytest.mark.parametrize(
    ("job", "artifact"), [("1/pdl_on/plain", "models/plain"), ("3/same*", f"shapes/{SHAPE}/model")]
)
@pytest.mark.long
def test_one_bit_that_pdl_changes_fails(simulated, job, artifact):
    kit = simulated.copied()
    flip = """
if sys.argv[1] == "score" and os.environ["DIECAST_PDL"] == "1":
    np.load(sys.argv[-1], "r+").view("u4")[3, 0] ^= 1"""
    wrap(kit.folder / artifact, flip)
    assert "PDL changes 1 rows of the logits, from row 3" in kit.run("--only", job, status=1).stdout


def test_the_distance_from_the_simulator():
    from tools.gpu_kit.card.calibration import distance
    from tools.gpu_kit.card.support import Failed

    ones = np.float32([1, 1, 1, 0, np.inf, np.nan])
    assert distance("x", "float32", ones + np.float32(2**-21), ones) == 4
    assert distance("x", "bfloat16", np.uint16([0x3F82]), np.uint16([0x3F80])) == 2
    for index, value in [(0, 1.00001), (1, np.nan), (3, 1e-5), (4, -np.inf), (5, 1)]:
        with pytest.raises(Failed, match=rf"1 of 6 elements of x differ; at \[{index}\]"):
            distance("x", "float32", np.where(np.arange(6) == index, np.float32(value), ones), ones)
    with pytest.raises(Failed):
        distance("x", "uint32", np.uint32([2**31 + 1]), np.uint32([2**31]))


def test_a_card_that_differs_from_the_simulator_fails(simulated):
    kit = simulated.copied()
    case = json.loads((kit.folder / "manifest.json").read_text())["calibration"][0]
    path = kit.folder / "calibration" / case["file"]
    # The last array in the file is the simulator's result.
    content = bytearray(path.read_bytes())
    content[-1000:-992] = b"\x7f" * 8
    path.write_bytes(content)
    assert "the card has" in kit.run("--only", "1/calibration/*", status=1).stdout
    assert list(kit.statuses().values()) == ["failed", "passed"]


def test_stage_3_on_a_mock(mocked):
    table = mocked.run(3).stdout
    assert having_status(mocked, "passed") == [
        f"3/pdl_on/{SHAPE}/standard",
        f"3/same_answers/{SHAPE}/8_6",
        f"3/serving/{SHAPE}/8_6",
        f"3/same_answers/{SHAPE}/drafting",
        f"3/speculation/{SHAPE}",
        f"3/pdl_on/{SHAPE}/plain",
        *(f"3/{series}/{SHAPE}/standard" for series in ("kernels", "pdl_off", "same_bits")),
        f"3/carve_outs/{SHAPE}",
    ]
    plain = mocked.outcomes()[f"3/pdl_on/{SHAPE}/plain"]["figures"]
    assert plain["prompt_tokens"] + plain["new_tokens"] == 50
    served = mocked.outcomes()[f"3/serving/{SHAPE}/8_6"]["figures"]
    load = [served[key] for key in ("requests", "concurrency", "prompt_tokens", "new_tokens")]
    assert load == [6, 3, 8, 6]
    assert re.search(rf"^{SHAPE} 8_6 +3 +{served['output_tokens_per_s']:.0f} ", table, re.MULTILINE)
    # The mock's kernels take a microsecond for each letter.
    assert re.search(rf"^{SHAPE} commit_0 +8\.0 ", table, re.MULTILINE)


def test_each_carve_out_gets_its_own_column(mocked):
    kit = mocked.copied()
    speed = '{"decode_tokens_per_s": int(os.environ["DIECAST_CARVEOUT"] or 7)}'
    wrap(
        kit.folder / "shapes" / SHAPE / "model",
        f"output = json.dumps(json.loads(output) | {speed})",
    )
    table = kit.run("--only", "3/carve_outs/*").stdout
    assert re.search(
        rf"default +100 KiB +164 KiB +228 KiB\n{SHAPE} +7.0 +43.0 +71.0 +100.0\n", table
    )


def test_a_pin_that_no_kernel_takes_fails(diecast, tiny_model, tmp_path):
    from tools.gpu_kit.card.support import Failed
    from tools.gpu_kit.tuning import pin_schedules

    # The deepest matrix has three iterations of 128.
    model = (tiny_model(intermediate_size=384), "--quant", "int4", "--context", 64)
    pin_schedules(diecast, model, {"*/swapped*": {"splits": 3}}, tmp_path / "tuning.json")
    with pytest.raises(Failed, match=r"takes .*splits.: 4"):
        pin_schedules(diecast, model, {"*/swapped*": {"splits": 4}}, tmp_path / "tuning.json")


def test_stage_5_writes_the_file_that_autotune_would(mocked, diecast, tmp_path):
    kit = mocked.having(MOCK_CLOCK="shared")
    kit.run(5)
    returned, made = kit.results.with_suffix(".tuning.json"), tmp_path / "made.json"
    model = (kit.folder / "shapes" / SHAPE, "--random-weights", 0, "-o", tmp_path / "out")
    run(diecast, "compile", *model, "--autotune", "--tuning", made, env=kit.environment())
    assert json.loads(returned.read_text()) == json.loads(made.read_text())
    assert "default" not in run(diecast, "compile", *model, "--tuning", returned).stderr


@pytest.mark.long
def test_the_simulator_gives_no_speeds(simulated):
    assert "tokens/s" not in simulated.run(3, status=1).stdout
    assert having_status(simulated, "passed") == [
        f"3/same_answers/{SHAPE}/8_6",
        f"3/same_answers/{SHAPE}/drafting",
        f"3/same_bits/{SHAPE}/standard",
    ]


def test_stages_2_and_4_on_the_cpu(kit):
    engines = [word for name in ("eager", "vllm", "sglang") for word in ("--only", f"4/{name}/*")]
    table = kit.run("--torch-device", "cpu", "--only", "2/*", *engines).stdout
    series = [name.split("/")[1] for name in having_status(kit, "passed")]
    assert series == ["bandwidth"] * 2 + ["matmul"] * 2 + ["eager"] * 2
    for words in ("with PyTorch on the CPU", "TFLOP/s", "to 50 tokens", "vllm is not installed"):
        assert words in table


def with_mock_engines(kit, folder, token_seconds):
    (folder / "clock.py").write_text(CLOCK.format(token_seconds=token_seconds))
    (folder / "vllm.py").write_text(VLLM)
    (folder / "sglang.py").write_text(SGLANG)
    return kit.having(PYTHONPATH=folder)


def test_an_engine_must_generate_every_token(kit, tmp_path):
    engines = ("--torch-device", "cpu", "--only", "4/vllm/*", "--only", "4/sglang/*")
    table = with_mock_engines(kit, tmp_path, 1 / 8).run(*engines, status=1).stdout
    assert having_status(kit, "failed") == [f"4/sglang/{SHAPE}/plain"]
    assert "generated 20 tokens, and not 42" in table
    passed = [kit.outcomes()[name]["figures"] for name in having_status(kit, "passed")]
    speeds = [(one["time_to_first_token_s"], one["decode_tokens_per_s"]) for one in passed]
    assert speeds == [(2.125, 8)] * 3


def test_an_engine_must_take_time_to_decode(kit, tmp_path):
    engines = ("--torch-device", "cpu", "--only", "4/vllm/*/standard")
    table = with_mock_engines(kit, tmp_path, 0).run(*engines, status=1).stdout
    assert having_status(kit, "failed") == [f"4/vllm/{SHAPE}/standard"]
    assert "16 tokens took no longer than one" in table


def test_other_engines_get_the_same_model(tmp_path):
    import transformers

    from tools.gpu_kit.shapes import portable

    for config in SHAPES.values():
        (tmp_path / "config.json").write_text(json.dumps(portable(config)))
        found = transformers.AutoConfig.from_pretrained(tmp_path).to_dict()
        wanted = transformers.AutoConfig.for_model(**config).to_dict()
        differing = {key for key in wanted if found[key] != wanted[key]}
        assert differing == {"_name_or_path", "architectures"}


@pytest.mark.long
def test_torch_compile_on_the_cpu(kit):
    engines = ("--only", "4/compiled/*/standard", "--only", "4/max_autotune/*")
    kit.having(PATH=os.environ["PATH"]).run("--torch-device", "cpu", *engines)
    assert len(having_status(kit, "passed")) == 2


@pytest.mark.long
def test_the_whole_kit(diecast_sim, tmp_path):
    from tools.common.sass import disassemble

    archive = tmp_path / "kit.tar.xz"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run(sys.executable, "-m", "tools.gpu_kit", archive, env=environment)
    assert archive.stat().st_size < 50_000_000
    kit = Kit(unpack(archive, tmp_path), tmp_path / "results.json")
    replace(kit, prefix=(diecast_sim, "--gpus", 8, "--")).run(1)
    assert all("check/" in name for name, found in kit.statuses().items() if found != "passed")
    assert kit.outcomes()["1/batch/batch_1024"]["figures"]["most_running"] > 512

    def forms(artifacts):
        kernels = [kernel for artifact in artifacts for kernel in disassemble(artifact).values()]
        opcodes = [(i.opcode, k.threads) for k in kernels for i in k.instructions]
        return {
            form for form in opcodes if form[0].startswith(("HGMMA", "USETMAXREG", "UTMA", "STAS"))
        }

    tiny = forms(path.with_suffix("") for path in kit.folder.glob("models/*.npz"))
    assert forms(kit.folder / "shapes" / name / "model" for name in SHAPES) <= tiny
