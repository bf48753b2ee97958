"""Full-size models compile, to Hopper's own instructions. A spill fails the compilation."""

import json
import re

import pytest

from e2e.programs import run
from e2e.shapes import SHAPES, shape

ALWAYS = ("llama-3.1-8b", "qwen3-0.6b")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ALWAYS else pytest.mark.long) for name in SHAPES],
)
def test_shape(compiled, diecast, tmp_path, name):
    config = tmp_path / f"{name}.json"
    config.write_text(json.dumps(SHAPES[name]))
    executable = compiled(config, "--random-weights", 0).path
    assert executable.stat().st_size <= 5_000_000

    sass = run("cuobjdump", "--dump-sass", executable).stdout
    assert "HGMMA" in sass
    assert "UTMALDG" in sass
    assert not re.search(r"\b(LDL|STL)\b", sass)


@pytest.mark.long
def test_the_stated_limits(compiled, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(shape(1, 2**15, 2**18, 1024, 128, 2**22, 128, head_dim=256)))
    assert compiled(config, "--random-weights", 0).info()["hidden_size"] == 2**15
