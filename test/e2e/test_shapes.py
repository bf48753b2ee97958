"""Full-size models compile, to Hopper's own instructions, and their machine code keeps the rules.
A spill fails the compilation."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest
import torch
import transformers

from e2e.machine_rules import check_rules, find_faults
from tools.common.plan import read_plan
from tools.common.programs import run
from tools.common.sass import disassemble
from tools.common.shapes import FULL_SIZES, SHAPES, shape
from tools.counts.families import FAMILIES

ALWAYS = ("llama-3.1-8b",)
CONFIGS = SHAPES | FULL_SIZES


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ALWAYS else pytest.mark.long) for name in CONFIGS],
)
def test_shape(compiled, diecast, tmp_path, name):
    config = tmp_path / f"{name}.json"
    config.write_text(json.dumps(CONFIGS[name]))
    model = (config, "--random-weights", 0)
    executable = compiled(*model).path
    assert executable.stat().st_size <= 10_000_000

    kernels, entries = disassemble(executable), read_plan(diecast, *model)
    names = {instruction.name for kernel in kernels.values() for instruction in kernel.instructions}
    assert {"HGMMA", "UTMALDG"} <= names
    assert not {"LDL", "STL"} & names
    assert {one.kernel for launches in entries.values() for one in launches} == kernels.keys()
    assert len(entries["step1"]) == compiled(*model).info()["launches_per_token"]
    check_rules(CONFIGS[name], entries, kernels)


@pytest.mark.long
@pytest.mark.parametrize(
    "flags", ["--batch 8", "--batch 128", "--quant int4", "--quant fp8 --batch 32"]
)
@pytest.mark.parametrize("name", ["llama-3.2-1b", "llama-3.1-8b", "falcon-7b", "ladder-4b"])
def test_batched_and_quantized_shapes(compiled, diecast, tmp_path, name, flags):
    config = tmp_path / f"{name}.json"
    config.write_text(json.dumps(CONFIGS[name] | {"num_hidden_layers": 2}))
    model = (config, "--random-weights", 0, *flags.split())
    assert find_faults(read_plan(diecast, *model), disassemble(compiled(*model).path)) == {}


@pytest.mark.long
def test_the_largest_ladder_shape_just_fits_a_card(diecast, program, tmp_path):
    config, executable = tmp_path / "config.json", tmp_path / "out"
    config.write_text(json.dumps(SHAPES["ladder-42b"]))

    def notes_and_mebibytes(*flags):
        notes = run(
            diecast, "compile", config, "--random-weights", 0, "-o", executable, *flags
        ).stderr
        return notes, json.loads(run(executable, "info", "--json").stdout)[
            "device_memory_bytes"
        ] / 2**20

    notes, taken = notes_and_mebibytes("--context", 256)
    assert "warning" not in notes
    assert taken <= 80_500
    notes, _ = notes_and_mebibytes()
    advice = re.search(
        r"warning: .* 80 GB .* with (--context \d+) or (--gpus 2) or (--quant fp8) or", notes
    )
    refusal = run(program("diecast-sim"), "--", executable, "generate", "--ids", 1, status=1).stderr
    assert re.search(r"too little device memory.*--context \d+ or --gpus 2 or --quant fp8", refusal)
    for option in advice.groups():
        assert "warning" not in notes_and_mebibytes(*option.split())[0]


def write_hollow_checkpoint(config, folder):
    """It has the tensors of transformers' model, as zeros that take no room on the disk."""
    settings = transformers.AutoConfig.for_model(**config)
    settings.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(settings)
    header, size = {}, 0
    for name, tensor in model.state_dict().items():
        start, size = size, size + 2 * tensor.numel()
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [start, size]}
    text = json.dumps(header).encode()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + size)


@pytest.mark.long
@pytest.mark.parametrize("name", FAMILIES)
def test_packing_takes_little_heap(diecast, tmp_path, name):
    kinds = list(FAMILIES[name].layer_types)
    config = CONFIGS[name] | {"num_hidden_layers": len(kinds), "layer_types": kinds}
    config.pop("quantization_config", None)
    write_hollow_checkpoint(config, tmp_path)
    command = [diecast, "compile", tmp_path, "--context=64", "-o", tmp_path / "out"]
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.01)
    assert process.returncode == 0
    (tmp_path / "out.weights").unlink()
    print(peak // 1024, "MiB")
    assert 0 < peak * 1024 < 1e9


@pytest.mark.long
def test_the_stated_limits(compiled, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(shape(1, 2**15, 2**18, 1024, 128, 2**22, 128, head_dim=256)))
    assert compiled(config, "--random-weights", 0).info()["hidden_size"] == 2**15
