"""`diecast check` agrees with `compile`, lists all faults, and leaves the weights alone."""

import json
import os
import re

import pytest
import torch

from compiler.hub.mock_hub import MODEL, MockHub
from tools.common.models import edit_json, read_tensors, write_tensors, write_tokenizer
from tools.common.programs import run
from tools.common.shapes import FULL_SIZES, SHAPES

UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
QUICK = ("--target", "cpu", "--context", 100)


@pytest.fixture
def check(diecast):
    return lambda *words, **options: run(diecast, "check", *words, **options)


def memory(result):
    rows = re.findall(r"^  (\D+?) +([\d.]+) (\w+)", result.stdout, re.MULTILINE)
    return {name: float(number) * UNITS[unit] for name, number, unit in rows}


@pytest.mark.parametrize("flags", [("--context", 100), (*QUICK, "--quant", "int4")], ids=str)
def test_the_memory_is_that_of_the_artifact(tiny_model, compiled, check, flags):
    needed = memory(check(tiny_model(), *flags))
    stored = compiled(tiny_model(), *flags).weights.read_bytes()
    header = 8 + int.from_bytes(stored[:8], "little")
    assert needed["weights"] == pytest.approx(len(stored) - header, rel=0.01)
    # Keys and values of two layers, in two pages, with one head of 64 bf16 numbers.
    assert needed["KV cache"] == 2 * 2 * 128 * 64 * 2
    assert needed["work space"] > 0
    assert needed.pop("total") == pytest.approx(sum(needed.values()), rel=0.01)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "parameters", "fits"), [("llama-3.1-8b", 8.03e9, True), ("ladder-42b", 41.7e9, False)]
)
def test_a_config_without_weights(check, tmp_path, name, parameters, fits):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES[name]))
    result = check(tmp_path)
    assert "not checked" in result.stderr
    assert memory(result)["weights"] == pytest.approx(2 * parameters, rel=0.01)
    assert ("On an 80 GB H100, the model does not fit" in result.stdout) != fits


@pytest.mark.long
def test_the_advice_for_a_model_that_outgrows_a_card(check, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(FULL_SIZES["llama-3.3-70b"]))
    assert re.search("does not fit: .*--gpus 2 or --quant fp8", check(tmp_path).stdout)
    halved = check(tmp_path, "--gpus", 2)
    assert "80 GB" not in halved.stdout
    assert memory(halved)["weights"] == pytest.approx(70.6e9 + 1.05e9, rel=0.01)
    batched = check(tmp_path, "--gpus", 2, "--batch", 64).stdout
    assert re.search(r"fits, with a smaller KV cache: at most \d+ of the 64 sequences", batched)


def test_the_cache_of_a_batch_and_of_a_window(tiny_model, check):
    def cache(*flags, **settings):
        folder = tiny_model(family="mistral", max_position_embeddings=4096, **settings)
        return memory(check(folder, "--target", "cpu", *flags))["KV cache"]

    assert cache("--batch", 3, sliding_window=None) == 3 * 4096 * 2 * 2 * 64 * 2
    assert cache(sliding_window=100) < 1024 * 2 * 2 * 64 * 2


def test_all_faults_at_once(own_model, check):
    folder = own_model()
    faults = {"hidden_act": "xielu", "head_dim": 20, "num_local_experts": 8}
    edit_json(folder / "config.json", rope_parameters={"rope_type": "dynamic"}, **faults)
    edit_json(folder / "generation_config.json", do_sample=True, top_p=9)
    write_tokenizer(folder)
    edit_json(folder / "tokenizer.json", normalizer={"type": "Unheard"})
    os.truncate(folder / "model.safetensors", 100)
    result = check(folder, status=1)
    assert not result.stdout
    lines = result.stderr.splitlines()
    assert lines[0].endswith("model does not compile:")
    named = [*faults, "rope_type", "top_p", "Unheard", "cut short"]
    assert len(lines) == 1 + len(named)
    assert all(name in result.stderr for name in named)


def test_tensors_are_held_against_the_config(own_model, check):
    folder = own_model()
    tensors = read_tensors(folder) | {"stray": torch.zeros(1)}
    del tensors["model.norm.weight"]
    write_tensors(folder, tensors)
    edit_json(folder / "config.json", vocab_size=300)
    said = check(folder, status=1).stderr
    assert said.count("but the model needs [300, 128]") == 2
    assert "lacks tensor model.norm.weight" in said
    assert "no use for tensor stray" in said
    edit_json(folder / "config.json", num_hidden_layers=1000)
    assert re.search(r"and \d{4} more", check(folder, status=1).stderr)


def test_the_numbers_of_the_weights_are_not_read(own_model, check):
    """`compile` would keep both tables, and then refuse the infinity."""
    folder = own_model(tie_word_embeddings=True)
    expected = check(folder, *QUICK).stdout
    write_tensors(
        folder, read_tensors(folder) | {"lm_head.weight": torch.full((320, 128), torch.inf)}
    )
    assert check(folder, *QUICK).stdout == expected


@pytest.mark.parametrize(
    ("weights", "status"), [("model.safetensors", 0), ("pytorch_model.bin", 1)]
)
def test_a_hub_model_is_not_downloaded(tiny_model, check, tmp_path, weights, status):
    hub = MockHub()
    try:
        hub.push({"config.json": (tiny_model() / "config.json").read_bytes(), weights: b"unread"})
        environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.front.url}
        said = check(MODEL, *QUICK, status=status, env=environment).stderr
    finally:
        hub.stop()
    assert ("save_pretrained" if status else "not checked") in said
    assert not hub.storage.requests
    assert {request.method for request in hub.front.requests if weights in request.path} == {"HEAD"}


def test_options(tiny_model, check):
    assert "--context 513 is more" in check(tiny_model(), "--context", 513, status=1).stderr
    assert "not checked" not in check(tiny_model(), *QUICK, "--random-weights", 0).stderr
    check(tiny_model(), "--autotune", status=2)
