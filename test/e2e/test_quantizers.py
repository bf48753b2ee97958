"""Checkpoints that llmcompressor, GPTQModel, Optimum, auto-round and ModelOpt write, held against
transformers on the weights that each tool says they stand for."""

import json
import os
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from e2e import quantizers
from e2e.test_prequantized import check_on, refusal, verdict
from support.extras import python_with
from tools.common.models import END_OF_TEXT, edit_json, read_tensors, write_tensors
from tools.common.panels import read_matrices
from tools.common.programs import run

pytestmark = pytest.mark.long

SIZES = {"intermediate_size": 256, "num_hidden_layers": 1, "eos_token_id": END_OF_TEXT}
REFUSED = {
    "llmcompressor-nvfp4": "nvfp4-pack-quantized",
    "old-autoround-asym-gptq": "lost zero points",
}
# The weights file has their matrices reordered, or apart from a factor for each column.
REORDERED = ("gptqmodel-desc-act", "gptqmodel-head", "optimum-asym", "old-llmcompressor-actorder")
SCALED = ("modelopt-smoothquant", "modelopt-awq")
CASES = [
    (name, target)
    for name in quantizers.RECIPES
    for target in ("cpu", "h100")
    if name not in REFUSED and (target == "h100" or "-fp8" not in name)
]


def packages_of(name):
    tool = name.split("-")[0]
    special = {"old": "old-quantizers", "gptqmodel": "gptqmodel", "optimum": "gptqmodel"}
    return special.get(tool, "quantizers")


@pytest.fixture(scope="session")
def produced(tiny_model, tmp_path_factory):
    """produced(name) is the recipe's checkpoint, and a plain one of what it stands for."""
    sources, out = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("quantized")
    for name in ("tied", "untied"):
        source = tiny_model(True, dtype="float16", tie_word_embeddings=name == "tied", **SIZES)
        tensors = read_tensors(source)
        # A group with no negative weight has a zero point of 0.
        for key in [key for key in tensors if key.endswith("proj.weight")]:
            tensors[key][1::5, :32].abs_()
        write_tensors(Path(shutil.copytree(source, sources / name)), tensors)

    @cache
    def run_recipes(packages):
        names = [name for name in quantizers.RECIPES if packages_of(name) == packages]
        script = (python_with(packages), "-P", quantizers.__file__)
        run(*script, sources, out, *names, cwd=out, env=os.environ | {"HF_HUB_OFFLINE": "1"})

    @cache
    def make(name):
        run_recipes(packages_of(name))
        # Only the quantizers need the tokenizer, which lacks some of the model's ids.
        for path in list((out / name).glob("*token*")):
            path.unlink()
        plain = Path(shutil.copytree(sources / "untied", out / f"{name}.plain"))
        write_tensors(plain, load_file(out / f"{name}.safetensors"))
        return out / name, plain

    return make


@pytest.mark.parametrize(("name", "target"), CASES)
def test_the_model_is_the_one_that_the_quantizer_made(diecast, produced, compiled, name, target):
    stored, plain = produced(name)
    artifact = check_on(compiled, target, stored, plain)
    assert (artifact.info()["kv_dtype"] == "fp8") == (target == "h100" and "cache" in name)
    exact, matrices = read_tensors(plain), read_matrices(artifact.weights)
    if name in SCALED:
        return
    assert len(matrices) >= 6 or name == "llmcompressor-cache"
    for key, matrix in matrices.items():
        found, expected = matrix.values, exact[key].numpy()
        if name in REORDERED:
            found, expected = np.sort(found, None), np.sort(expected, None)
        # Scales and plain matrices may be rounded to 16 bits. An integer that is off by 1 is not.
        np.testing.assert_allclose(found, expected, rtol=2**-8, atol=1e-7, err_msg=key)


@pytest.mark.parametrize(
    "name", [name for name in quantizers.RECIPES if name not in (*REFUSED, *SCALED)]
)
def test_check_needs_no_weights(diecast, produced, name):
    folder = produced(name)[0]
    # Where the processor has bf16, auto-round stores that under a config that still says f16.
    declared = json.loads((folder / "config.json").read_text())["dtype"]
    stored = load_file(folder / "model.safetensors")["model.norm.weight"].dtype
    is_misdeclared = (declared, stored) == ("float16", torch.bfloat16)
    verdict(diecast, folder, *(("--dtype", "bf16") if is_misdeclared else ()))


def test_modelopt_settings_in_their_own_file(diecast, produced, tmp_path):
    folder = Path(shutil.copytree(produced("modelopt-fp8-cache")[0], tmp_path / "model"))
    edit_json(folder / "config.json", drop=["quantization_config"])
    assert "in fp8" in verdict(diecast, folder)


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_refused(diecast, produced, name):
    assert REFUSED[name] in refusal(diecast, produced(name)[0])
