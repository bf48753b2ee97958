"""Prints the table of docs/internals/frontends.md: encoding speed beside that of tokenizers."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from compiler.tokenizer.tokenizer_styles import STYLES, large_text, style_json
from tools.common.corpus import PERPLEXITY_TEXT

ROOT = Path(__file__).resolve().parents[3]
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
TEXTS = {
    "mixed": large_text(),
    "English": PERPLEXITY_TEXT.read_text(),
    "one letter": "a" * 10**6,
    "spaces": " " * 10**6,
    "newlines": "\n" * 10**6,
}
REPEATS = 3


def measure(file: Path, text: str) -> str:
    request = json.dumps({"text": text.encode().hex(), "add": True, "parse": True}) + "\n"
    command = [ROOT / "build/test/bin/tokenizer-driver", file.parent]
    output = subprocess.check_output(command, input=request * REPEATS, text=True)
    _, *answers = map(json.loads, output.splitlines())
    library, library_times = Tokenizer.from_file(str(file)), []
    for answer in answers:
        start = time.process_time()
        [expected] = library.encode_batch_fast([text])
        library_times.append(time.process_time() - start)
        assert answer["ids"] == expected.ids
    megabytes = len(text.encode()) / 1e6
    ours = min(answer["seconds"] for answer in answers)
    return f"{megabytes / ours:.1f} / {megabytes / min(library_times):.1f}"


def print_row(name: str, file: Path) -> None:
    print(f"| {name} |", " | ".join(measure(file, t) for t in TEXTS.values()), "|", flush=True)


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    heads = [f"{name}, {len(text.encode()) / 1e6:.2g} MB" for name, text in TEXTS.items()]
    print("| |", " | ".join(heads), "|")
    print("|---" * (len(TEXTS) + 1) + "|")
    for model in MODELS:
        print_row(model.split("/")[1], Path(hf_hub_download(model, "tokenizer.json")))
    with tempfile.TemporaryDirectory() as folder:
        for style in STYLES:
            (file := Path(folder, "tokenizer.json")).write_text(style_json(style, large=True))
            print_row(f"{style} style", file)
