"""--adapter, against the logits of PEFT, which has merged nothing."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from compiler.hub.mock_hub import MODEL, MockHub
from support.checks import assert_refused
from support.extras import python_with
from support.marks import long
from tools.common import models
from tools.common.families import FAMILIES
from tools.common.models import Reference
from tools.common.panels import read_matrices
from tools.common.programs import run

IDS = models.random_ids(20)
TIED = {"tie_word_embeddings": True}
PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"^model\.layers\.1\..*up_proj": 16},
    "alpha_pattern": {"1.mlp.down_proj": 50},
}
# The settings of each base model and of its adapter.
ADAPTERS = {
    "plain": ({}, {"r": 4, "lora_alpha": 12}),
    "patterns": ({}, {"target_modules": "all-linear", "use_rslora": True, **PATTERNS}),
    "tables": (TIED, {"target_modules": ["embed_tokens", "lm_head", "v_proj"]}),
    "saved": (
        TIED | {"attention_bias": True},
        {"modules_to_save": ["lm_head", "norm"], "bias": "all"},
    ),
    "transposed": (
        FAMILIES["gpt2"],
        {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True},
    ),
    "fused": (FAMILIES["phi3"], {"target_modules": ["qkv_proj", "gate_up_proj"]}),
    "dora": ({}, {"use_dora": True}),
}
SMALL = ("--context", 32)


@pytest.fixture(scope="module")
def adapters(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    jobs = [
        [str(tiny_model(**base)), str(folder / name), own] for name, (base, own) in ADAPTERS.items()
    ]
    run(
        python_with("peft"),
        Path(__file__).with_name("peft_adapters.py"),
        json.dumps(jobs),
        json.dumps(IDS),
    )
    return folder


@pytest.mark.parametrize(
    "name", [long("plain"), "patterns", "tables", long("saved"), long("transposed"), long("fused")]
)
def test_logits(tiny_model, adapters, for_cpu, name):
    base, exact = (
        tiny_model(**ADAPTERS[name][0]),
        np.load(adapters / name / "logits.npy").astype(float),
    )
    assert models.relative_error(models.logits_of(base, IDS), exact) > 0.05
    artifact = for_cpu(base, "--adapter", adapters / name, "--dtype", "f32", *SMALL)
    Reference(exact, exact * (1 + 1e-4 / 1.5)).check_logits(artifact.score(IDS, 15), 15)


@pytest.mark.long
def test_it_is_merged_before_quantizing_and_the_weights_swap(tiny_model, adapters, for_cpu):
    base, flags = tiny_model(dtype="float16"), ("--adapter", adapters / "patterns", *SMALL)
    exact = read_matrices(for_cpu(base, *flags, "--dtype", "f32").weights)
    artifact = for_cpu(base, *flags, "--quant", "int8")
    assert artifact.info()["dtype"] == "f16"
    for name, matrix in read_matrices(artifact.weights).items():
        assert models.relative_error(matrix.values, exact[name].values) < 0.01
    swapped = for_cpu(base, *SMALL, "--quant", "int8").score(IDS, 15, "--weights", artifact.weights)
    np.testing.assert_array_equal(swapped, artifact.score(IDS, 15))


@pytest.mark.parametrize(
    ("name", "changes", "base", "words"),
    [
        ("dora", {}, {}, "use_dora is true"),
        ("plain", {"peft_type": "IA3"}, {}, "only LORA"),
        ("plain", {"init_lora_weights": "pissa"}, {}, "changes the base model"),
        ("plain", {"target_parameters": ["experts.down_proj"]}, {}, "target_parameters"),
        ("plain", {"r": 8}, {}, "has the rank 4"),
        ("plain", {}, {"hidden_size": 64}, "name the base model that the adapter was trained on"),
        ("plain", {}, {"num_hidden_layers": 1}, "which the model lacks"),
    ],
)
def test_refusals(tiny_model, adapters, diecast, tmp_path, name, changes, base, words):
    folder = shutil.copytree(adapters / name, tmp_path / "adapter")
    models.edit_json(folder / "adapter_config.json", **changes)
    given = (tiny_model(**base), "--adapter", folder, "-o", tmp_path / "out")
    assert_refused(run(diecast, "compile", *given, status=1), folder, words)


def test_an_adapter_on_the_hub_brings_its_tokenizer(tiny_model, adapters, diecast, tmp_path):
    models.write_tokenizer(folder := shutil.copytree(adapters / "plain", tmp_path / "adapter"))
    hub = MockHub()
    environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.front.url, "PATH": os.environ["PATH"]}
    words = (
        diecast,
        "run",
        tiny_model(),
        "Hi",
        "--adapter",
        MODEL,
        "--target",
        "cpu",
        *SMALL,
        "--draft",
        "none",
        "--max-tokens",
        2,
    )
    try:
        hub.push({path.name: path.read_bytes() for path in folder.iterdir()})
        assert "its tokenizer is used" in run(*words, env=environment).stderr
    finally:
        hub.stop()
    assert "compiling" not in run(*words, env=environment).stderr
