"""The pages' links, and the programs of the README and the manual, as they are and as released."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from compiler.gguf import llama_cpp
from compiler.onnx.producers import torch_export
from support.extras import python_with
from tools.common.corpus import PERPLEXITY_TEXT
from tools.common.programs import run

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/reference/*.md")]
MANUAL = sorted(str(path.relative_to(ROOT)) for path in PAGES)
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RELEASE = "39801bc"


def blocks_of(text):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)


def programs_of(text):
    blocks = blocks_of(text)
    return [
        one for one in blocks if one[0] in ("sh", "python") and not one[1].startswith("# Needs")
    ]


def anchors_of(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return {re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings}


def test_every_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text())
        for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors_of(target), f"{page.name}: {name}#{anchor}"


def test_no_block_of_the_manual_escapes_being_run():
    for page in MANUAL:
        text = (ROOT / page).read_text()
        assert {kind for kind, _ in blocks_of(text)} <= {"sh", "python", "c", "json", "text"}, page
        assert not re.search(r"\n\n    (diecast|\./)", text), page


class Reader:
    """Types a page's programs into one folder. A server stays up, on a free port, until the end."""

    def __init__(self, folder, programs, smollm2, tiny_model, stack):
        self.folder, self.smollm2, self.tiny_model, self.stack = folder, smollm2, tiny_model, stack
        self.address = "no server"
        self.variables = os.environ | {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "python"),
            "DIECAST_CACHE": str(folder.parent / "manual-cache"),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def supply(self, text):
        """Makes the files that a reader is taken to have."""
        (self.folder / "text.txt").write_text(PERPLEXITY_TEXT.read_text()[:3000])
        city = {"properties": {"name": {"type": "string", "maxLength": 20}}, "required": ["name"]}
        (self.folder / "city.json").write_text(json.dumps(city))
        if "my-lora" in text:
            jobs = [[str(self.smollm2), str(self.folder / "my-lora"), {"r": 4}]]
            run(python_with("peft"), ROOT / "test/e2e/peft_adapters.py", json.dumps(jobs), "[1]")
        if found := re.search(r"\S+Q4_K_M\.gguf", text):
            whole = llama_cpp.convert(self.smollm2, self.folder / "whole.gguf", is_tiny=False)
            llama_cpp.quantize(whole, self.folder / found[0], "Q4_K_M")
        if "export/model.onnx" in text:
            shutil.copytree(self.tiny_model(tokenizer=True), self.folder / "export")
            torch_export(self.folder / "export", self.folder / "export/model.onnx")

    def run(self, *command):
        words = [str(word).replace("localhost:8000", self.address) for word in command]
        output = run(*words, cwd=self.folder, env=self.variables, input="Say hello.\n").stdout
        assert '{"error"' not in output

    def serve(self, line):
        command = ["bash", "-c", f"exec {line.split(' #')[0]} --port 0 --log none"]
        server = subprocess.Popen(
            command, cwd=self.folder, env=self.variables, stderr=subprocess.PIPE, text=True
        )
        self.stack.enter_context(server)
        self.stack.callback(server.terminate)
        note = next(note for note in server.stderr if re.search("serving|error", note))
        self.address = re.search(r"http://(127\S+)/v1", note)[1]

    def follow(self, programs):
        self.supply("".join(code for _, code in programs))
        for code in (code for kind, code in programs if kind != "python"):
            for line in filter(None, code.replace("\\\n", "").splitlines()):
                if " serve" in line:
                    self.serve(line)
                else:
                    self.run("bash", "-o", "pipefail", "-c", line)
        if script := "".join(code for kind, code in programs if kind == "python"):
            self.run(python_with("clients"), "-c", script)


@pytest.fixture
def reader(tmp_path, diecast, smollm2, tiny_model):
    with contextlib.ExitStack() as stack:
        yield Reader(tmp_path, diecast.parent, smollm2, tiny_model, stack)
    for weights in tmp_path.glob("*.weights"):
        weights.unlink()


@pytest.mark.long
@pytest.mark.parametrize("page", [one for one in MANUAL if programs_of((ROOT / one).read_text())])
def test_the_programs_of_a_page(reader, page):
    reader.follow(programs_of((ROOT / page).read_text()))


# What the release left to its readers: placeholders, imports, and lines that need a card.
FILLED_IN = {
    "README.md": [(r"(?m)^(\./dev|export|.*# on an H100).*", "")],
    "docs/api.md": [(r"(?m)^streams", 'model, prompts = diecast.load(library), ["a"]\nstreams')],
    "docs/artifact.md": [
        (
            r"(?m)^(?=OUT generate \")",
            f"diecast compile {SMOL} -o OUT --target cpu --context 640\n",
        ),
        (r"(?m)^OUT", "./OUT"),
        (r"book.txt --against OTHER", "text.txt --against OUT"),
    ],
    "docs/compiling.md": [
        (r"(?m)^(gpt2 compiles.*|  \w.*MiB.*)", ""),
        (r"MODEL (-o out --quant int4)", rf"{SMOL} \1 --target cpu --context 64"),
        (r"\$ diecast", "diecast"),
        (r"config.json (.*) \| less", rf"{SMOL} \1"),
    ],
    "docs/hub.md": [(r"(?m)^    (diecast .*)", r"```\n\1\n```")],
    "docs/onnx.md": [(r"\S*model(_q4)?\.onnx", "export/model.onnx")],
    "docs/tokenizers.md": [
        (r"(?m)^(?=AutoTokenizer\.)", f"from transformers import AutoTokenizer\nMODEL = {SMOL!r}\n")
    ],
    "docs/serving.md": [
        (r"(?m)^client =", "import openai\nclient ="),
        # test_clients.py runs this line, with tasks of its own.
        (r"(?s)lm_eval.*?tions\n", ""),
    ],
}


@pytest.mark.long
@pytest.mark.parametrize("page", FILLED_IN)
def test_the_programs_of_the_release(reader, page):
    shown = run("git", "-C", ROOT, "show", f"{RELEASE}:{page}", status=None)
    if shown.returncode != 0:
        pytest.skip("the sources have no git history")
    text = shown.stdout
    for pattern, replacement in FILLED_IN[page]:
        text = re.sub(pattern, replacement, text)
    programs = [one for one in blocks_of(text) if one[0] in ("", "python")]
    assert programs
    reader.follow(programs)
