"""Full-size models compile, to Hopper's own instructions, and their machine code keeps the rules.
A spill fails the compilation."""

import json

import pytest

from e2e.families import FULL_SIZES
from e2e.machine_rules import find_faults, read_plan
from e2e.sass import disassemble
from e2e.shapes import SHAPES, shape

ALWAYS = ("llama-3.1-8b", "qwen3-0.6b")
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
    assert executable.stat().st_size <= 5_000_000

    kernels, entries = disassemble(executable), read_plan(diecast, *model)
    names = {instruction.name for kernel in kernels.values() for instruction in kernel.instructions}
    assert {"HGMMA", "UTMALDG"} <= names
    assert not {"LDL", "STL"} & names
    assert {kernel for launches in entries.values() for kernel, _ in launches} == kernels.keys()
    assert len(entries["decode"]) == compiled(*model).info()["launches_per_token"]
    faults = find_faults(entries, kernels)
    # Registers hold a head start of 32768 weights of a row, so a longer row has later loads too.
    if CONFIGS[name].get("intermediate_size", 0) > 2**15:
        assert f"x{CONFIGS[name]['intermediate_size']}_" in faults.pop(
            "a matrix is loaded after the wait"
        )
    assert faults == {}


@pytest.mark.long
def test_the_stated_limits(compiled, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(shape(1, 2**15, 2**18, 1024, 128, 2**22, 128, head_dim=256)))
    assert compiled(config, "--random-weights", 0).info()["hidden_size"] == 2**15
