"""The page of `--report`, against the executable that it describes."""

import json
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tools.common.programs import Artifact, run
from tools.common.sass import disassemble
from tools.common.shapes import shape

LAYER = Path(__file__).parents[2] / "passes/Inputs/llama-layer.mlir"
HIDDEN, INTERMEDIATE, LAYERS = 128, 384, 3


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def text(self):
        return "".join(one if isinstance(one, str) else one.text() for one in self.children)

    def all(self, tag=None):
        for child in self.children:
            if isinstance(child, Element):
                yield from [child] * (tag in (None, child.tag))
                yield from child.all(tag)

    def rows(self):
        headings, *rows = ([cell.text() for cell in row.children] for row in self.all("tr"))
        return [dict(zip(headings, row, strict=True)) for row in rows]

    def kernels(self, entry):
        (step,) = (one for one in self.all("details") if one.attributes["id"] == entry)
        names = [next(row.all("code")).text() for row in list(step.all("tr"))[1:]]
        return dict(zip(names, step.rows(), strict=True))


class Parser(HTMLParser):
    """Requires each element to be closed, in order."""

    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        if tag not in ("meta", "br", "wbr"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def write_report(diecast, model, *flags, context=16):
    page, executable = model.with_name("page.html"), model.with_name("out")
    flags = ("--random-weights", 0, "--context", context, *flags)
    run(diecast, "compile", model, "-o", executable, "--report", page, *flags)
    parser = Parser()
    parser.feed(page.read_text())
    (root,) = parser.open
    return root


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "config.json"
    path.write_text(json.dumps(shape(LAYERS, HIDDEN, INTERMEDIATE, 2, 1, 256, 128)))
    return path


@pytest.fixture(scope="module")
def page(diecast, config):
    return write_report(diecast, config)


def fused(page, entry):
    """Without the names of the weights."""
    texts = (row["What is fused"] for row in page.kernels(entry).values())
    return [
        re.findall(r"lookup|norm(?= )|matmul|RoPE|append|gate$|residual|e4m3|draw", text)
        for text in texts
    ]


def test_it_needs_nothing_else_and_calls_its_times_estimates(page, config):
    assert not re.search(
        r"<script|<link|<img|src=|url\(|@import|href=\"[^#]",
        config.with_name("page.html").read_text(),
    )
    for table in page.all("table"):
        for heading, cell in (pair for row in table.rows() for pair in row.items()):
            if heading.endswith("/s") or cell.endswith(("µs", " ms")):
                assert heading.startswith("Estimated")
    assert "None was measured" in page.text()


def test_it_says_why_a_fusion_was_refused(diecast, config, tmp_path):
    """In f16, only a GEMV takes a norm in."""
    (own := tmp_path / "config.json").write_text(config.read_text())
    page = write_report(diecast, own, "--dtype", "f16")
    rows = [row for table in page.all("table") for row in table.rows() if "Reason" in row]
    (norms,) = (row for row in rows if "could overflow f16" in row["Reason"])
    assert f"{2 * LAYERS} in step16" in norms["Ops"]
    assert not re.search(r"step1\b", norms["Ops"])


def test_kernels_are_those_of_the_executable(page, config):
    executable = config.with_name("out")
    kernels = disassemble(executable)
    rows = {}
    for step in page.all("details"):
        rows |= page.kernels(step.attributes["id"])
    assert rows.keys() == kernels.keys()
    for name, row in rows.items():
        assert int(row["Registers"]) == kernels[name].registers
        assert row["Blocks × threads"].endswith(f" × {kernels[name].threads}")
    decode = page.kernels("step1")
    launches = Artifact(executable, None).info()["launches_per_token"]
    assert sum(int(row["Launches"]) for row in decode.values()) == launches
    down = decode[f"gemv_{HIDDEN}x{INTERMEDIATE}_0"]
    assert (down["Launches"], down["Operations"]) == (
        "3",
        f"{2 * HIDDEN * INTERMEDIATE / 1000:.2f} k",
    )
    assert float(down["Bytes"].removesuffix(" KiB")) == pytest.approx(96, rel=0.05)


def test_fusions_of_a_llama(page):
    assert fused(page, "step1") == [
        ["lookup"],
        ["norm", "matmul", "RoPE", "matmul", "RoPE", "append", "matmul", "append"],
        [],
        ["matmul", "residual"],
        ["norm", "matmul", "gate"],
        ["matmul", "residual"],
        ["norm", "matmul", "draw"],
        [],
    ]


def test_a_folded_norm_is_shown_in_both_its_kernels(page):
    texts = [row["What is fused"] for row in page.kernels("step16").values()]
    (before,) = (text for text in texts if "o_proj" in text)
    (after,) = (text for text in texts if "gate_proj" in text)
    assert re.search("residual → sums of squares → × .*post_attention_layernorm", before)
    assert after.startswith("norm")


@pytest.mark.long
def test_what_is_not_fused_is_not_shown_as_fused(diecast, config, tmp_path):
    (own := tmp_path / "config.json").write_text(config.read_text())
    page = write_report(diecast, own, "--disable-fusion", "epilogue", "--quant", "fp8", context=128)
    steps = fused(page, "step128")
    assert ["residual"] in steps
    assert any("e4m3" in kernel for kernel in steps)
    assert all(set(kernel) == {"matmul"} for kernel in steps if "matmul" in kernel)


def test_memory_and_plots(diecast, page, config):
    checked = run(diecast, "check", config, "--random-weights", 0, "--context", 16).stdout
    total = re.search(r"total +(.*)", checked)[1]
    assert f"Generating takes {total} of device memory" in page.text()
    plots = list(page.all("svg"))
    assert [plot.attributes["class"] for plot in plots] == ["roofline"] * 2 + ["arena"] * 2
    # Five matmuls and attention. With folded norms, the first and the last of the layers' differ.
    assert [len(list(plot.all("circle"))) for plot in plots[:2]] == [6, 8]
    for plot in plots:
        marks = [*plot.all("circle"), *plot.all("rect")]
        assert marks
        for mark in marks:
            x, y = (float(mark.attributes.get(key) or mark.attributes[f"c{key}"]) for key in "xy")
            assert 0 < x < 560 and 0 < y < 330


def test_names_are_text(diecast, tmp_path):
    name = "<img src=x onerror='1'>&amp;{0}"
    model = tmp_path / f"{name}.mlir"
    model.write_text(LAYER.read_text().replace('llm.weight "', f'llm.weight "{name}'))
    page = write_report(diecast, model)
    assert not list(page.all("img"))
    assert next(page.all("h1")).text().startswith(name)
    assert sum(one.text().startswith(name) for one in page.all("code")) > 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target cpu", "--report is for --target h100"),
        ("--emit ptx", "leave out --emit ptx"),
        ("--stop-after import", "leave out --stop-after"),
        ("--context 4096", "4096"),
        ("--report ./out", "--report ./out would overwrite out"),
        ("--report config.json", "would overwrite the model's own"),
        ("--report .", "--report . is no regular file"),
        ("--report -", "--report - is no regular file"),
        ("--report absent/page.html", "there is no folder absent"),
    ],
)
def test_a_refusal_changes_no_file(diecast, config, tmp_path, flags, message):
    files = {"config.json": config.read_text(), "page.html": "earlier"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    words = flags.split() + ["--report", "page.html"] * ("--report" not in flags)
    command = (diecast, "compile", "config.json", "--random-weights", 0, "-o", "out", *words)
    assert message in run(*command, status=1, cwd=tmp_path).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
