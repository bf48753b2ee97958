"""Diecast's own kernels: they use only forms that another compiler vouches for, they are free of
hazards, and no schedule changes a bit of their results."""

import json
import os
import re
from dataclasses import dataclass

import numpy as np
import pytest

from sim import forms
from sim.ptx import mutate
from support.marks import long
from tools.calibration import witnesses
from tools.common.accuracy import GROUPS, VARIANTS
from tools.common.models import random_ids
from tools.common.programs import Artifact
from tools.common.programs import run as run_program
from tools.common.shapes import SHAPES
from tools.gpu_kit.models import MODELS, pack_model

SAMPLING = ["--temperature", 0.9, "--top-k", 50, "--top-p", 0.8, "--presence-penalty", 0.5]


@dataclass
class Workload:
    """A tiny model, and a prompt length. `tuned_for` SMs are few where large tiles are wanted."""

    settings: dict
    length: int
    context: int = 128
    tuned_for: int = 132
    flags: tuple = ()

    def options(self):
        sms = ("--sms", self.tuned_for) * (self.tuned_for != 132)
        return ("--context", self.context, *sms, *self.flags)

    def compile(self, tiny_model, compiled):
        return compiled(tiny_model(**self.settings), *self.options())

    def results(self, artifact):
        """The logits of prefill and of decode, then greedy and sampled ids."""
        ids = random_ids(self.length + 2, self.settings.get("vocab_size", 320))
        sampled = artifact.generate(ids[:-2], 3, *SAMPLING, "--seed", 7, "--ignore-eos")["ids"]
        return artifact.score(ids, self.length), artifact.greedy(ids[:3], 2), sampled


ONE_LAYER = {"num_hidden_layers": 1, "max_position_embeddings": 2304}
# Swapped GEMMs split a depth like this.
DEEP = {"intermediate_size": 1100}
QUICK = {
    # Past 256 positions, decode splits the cache among blocks.
    "llama split": Workload(ONE_LAYER | {"head_dim": 32}, 270, context=512),
    "qwen3": Workload(VARIANTS["qwen3"], 20),
}
WIDE = {
    "llama chunks": Workload(ONE_LAYER | {"head_dim": 32}, 2100, context=2304),
    "large tiles": Workload(ONE_LAYER | VARIANTS["head128"], 300, context=512, tuned_for=1),
    "clusters": Workload(ONE_LAYER, 300, context=512, tuned_for=2),
    "int4 clusters": Workload(ONE_LAYER, 300, context=512, tuned_for=2, flags=("--quant", "int4")),
    "int4 batch": Workload(ONE_LAYER | DEEP, 20, flags=("--quant", "int4", "--batch", 3)),
    "fp8": Workload(ONE_LAYER | DEEP, 70, flags=("--quant", "fp8")),
    "fp8 tiles": Workload(ONE_LAYER, 70, tuned_for=1, flags=("--quant", "fp8")),
    "fp8 cache": Workload(ONE_LAYER, 70, flags=("--kv-dtype", "fp8")),
    "head192": Workload(ONE_LAYER | {"head_dim": 192}, 70, tuned_for=1),
    **{name: Workload(settings, 70) for name, settings in GROUPS.items()},
    **{
        name: Workload(VARIANTS[name], 70)
        for name in ("head80", "head256", "group20", "narrow", "f16", "biases", "qwen3_odd")
    },
}
WORKLOADS = QUICK | WIDE
# Seeds 0 to 3 are the four pairs of late or early copies and launches. The others are random.
QUICK_SCHEDULES = [(3, 114), (4, 8), (5, 132)]
ALL_SCHEDULES = [(seed, sms) for seed in range(7) for sms in (132, 114, 8)][1:]


def named_long(name, *values):
    return long(name, *values, id=f"{name}, long")


@pytest.mark.parametrize(
    ("name", "schedules"),
    [
        *(pytest.param(name, QUICK_SCHEDULES, id=name) for name in QUICK),
        *(named_long(name, ALL_SCHEDULES) for name in WORKLOADS if name != "llama chunks"),
        named_long("llama chunks", QUICK_SCHEDULES),
    ],
)
def test_every_schedule_is_clean_and_gives_the_same_bits(tiny_model, compiled, name, schedules):
    """A hazard makes the simulator's exit status 3, which fails the run."""
    workload = WORKLOADS[name]
    artifact = workload.compile(tiny_model, compiled)
    logits, *ids = workload.results(artifact)
    assert np.isfinite(logits).all()
    for seed, sms in schedules:
        other_logits, *other_ids = workload.results(
            artifact.simulated("--seed", seed, "--sms", sms)
        )
        assert other_logits.tobytes() == logits.tobytes(), f"seed {seed}, {sms} SMs"
        assert other_ids == ids, f"seed {seed}, {sms} SMs"


@pytest.mark.parametrize("name", ["fp8 tiles", named_long("int4 clusters")])
def test_a_record_that_is_freed_with_no_proxy_fence_is_reported(
    tiny_model, compiled, diecast, program, tmp_path, name
):
    """The mock driver hands the simulator a changed copy of the artifact's PTX."""
    workload, path = WORKLOADS[name], tmp_path / "kernels.ptx"
    artifact = workload.compile(tiny_model, compiled)
    flags = (*workload.options(), "-o", "-", "--emit", "ptx")
    ptx = run_program(diecast, "compile", tiny_model(**workload.settings), *flags).stdout
    variables = {"LD_LIBRARY_PATH": str(program("libcuda.so.1").parent), "MOCK_PTX": str(path)}
    ids = ",".join(map(str, random_ids(workload.length, 320)))

    def generate(text, status):
        path.write_text(text)
        command = (artifact.path, "generate", "--ids", ids, "--max-tokens", 2)
        return run_program(*command, status=status, env=os.environ | variables).stderr

    assert "hazard" not in generate(ptx, 0)
    # These are the fences that follow a load from shared memory, with no store between.
    after_a_load = r"(?s)(ld\.shared(?:(?!.[dt]\.shared|\.entry).)*?)fence\.proxy\.async[^;]*;"
    report = generate(mutate(ptx, after_a_load, r"\1"), 1)
    assert re.search("bulk copy's write .* may overtake the read .* no fence.proxy.async", report)


@pytest.fixture(scope="module")
def vouched(run):
    """The forms of the foreign kernels, each of which has just given NumPy's result."""
    found = {}
    for name, case in witnesses.EXACT.items():
        image, launches, buffers, expected = case()
        outcome = run(image, launches, ["--fast"], **buffers)
        np.testing.assert_array_equal(outcome.clean["c"], expected, err_msg=name)
        found[name] = forms.of_report(outcome.report)
    return found


def require_witnesses(used, vouched):
    missing = sorted(used.difference(*vouched.values()))
    listed = "; ".join(missing)
    assert not missing, f"no kernel of tools/calibration/witnesses.py vouches for: {listed}"


def forms_that_run(workload, artifact, folder):
    report = folder / "report.json"
    watched, used = artifact.simulated("--fast", "--report", report), set()
    ids = random_ids(workload.length + 1, workload.settings.get("vocab_size", 320))
    watched.score(ids, workload.length)
    used |= forms.of_report(json.loads(report.read_text()))
    watched.greedy(ids, 2)
    return used | forms.of_report(json.loads(report.read_text()))


FOR_FORMS = [*QUICK, "head192", "fp8", "fp8 cache", "clusters"]


@pytest.mark.parametrize(
    "name", [name if name in FOR_FORMS else named_long(name) for name in WORKLOADS]
)
def test_a_foreign_kernel_vouches_for_each_form_that_runs(
    tiny_model, compiled, vouched, tmp_path, name
):
    workload = WORKLOADS[name]
    used = forms_that_run(workload, workload.compile(tiny_model, compiled), tmp_path)
    assert "wgmma A of 16 bits in registers" in used
    require_witnesses(used, vouched)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        named_long("square_clusters", "multicast that skips a rank"),
        named_long("square_clusters_fp8", "multicast that skips a rank"),
        named_long("split_k_3", "cluster of 3 blocks"),
    ],
)
def test_a_foreign_kernel_vouches_for_the_kits_pinned_clusters(
    diecast, diecast_sim, vouched, tmp_path, name, form
):
    model, path = MODELS[name], tmp_path / name
    pack_model(diecast, model, path)
    workload = Workload(model.settings, model.prompt_tokens)
    used = forms_that_run(workload, Artifact(path, diecast_sim), tmp_path)
    assert form in used
    require_witnesses(used, vouched)


@pytest.fixture(scope="module")
def full_size_ptx(diecast, tmp_path_factory):
    def emit(name):
        folder = tmp_path_factory.mktemp("shape")
        (folder / "config.json").write_text(json.dumps(SHAPES[name] | {"num_hidden_layers": 1}))
        flags = ("--random-weights", 0, "-o", "-", "--emit", "ptx")
        return run_program(diecast, "compile", folder, *flags).stdout

    return emit


@pytest.mark.parametrize(
    "name", [name if name == "llama-3.2-1b" else named_long(name) for name in SHAPES]
)
def test_a_foreign_kernel_vouches_for_each_opcode_at_full_size(full_size_ptx, vouched, name):
    ptx = full_size_ptx(name)
    require_witnesses(forms.of_ptx(ptx), vouched)
    for pattern, replacement, form in [
        ("m64n128k16", "m64n120k16", "wgmma of shape m64n120k16"),
        (r"tensor\.2d", "tensor.4d", "cp.4d.async.bulk"),
        (r"mbarrier\.arrive\.shared", "mbarrier.arrive_drop.shared", "mbarrier.arrive_drop"),
    ]:
        with pytest.raises(AssertionError, match=re.escape(form)):
            require_witnesses(forms.of_ptx(mutate(ptx, pattern, replacement)), vouched)


def test_a_mode_loses_its_cover_with_its_witness(tiny_model, compiled, vouched, tmp_path):
    """Of the exact witnesses, only CuTe's tiles keep A in registers."""
    workload = WORKLOADS["head192"]
    used = forms_that_run(workload, workload.compile(tiny_model, compiled), tmp_path)
    others = {name: found for name, found in vouched.items() if not name.startswith("cute")}
    with pytest.raises(AssertionError, match="A of 16 bits in registers"):
        require_witnesses(used, others)
