"""Prints the table of docs/tokenizers.md: encoding speed beside the tokenizers library's."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizer_styles import mixed_text
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
TEXTS = {
    "English": (ROOT / "LICENSE").read_text() * 90,
    "mixed scripts": mixed_text(random.Random(2), 150_000),
    "one letter": "a" * 10**6,
    "spaces": " " * 10**6,
    "newlines": "\n" * 10**6,
}
REPEATS = 3


def measure(file: Path, text: str) -> tuple[int, str]:
    request = json.dumps({"text": text.encode().hex(), "add": True, "parse": True}) + "\n"
    command = [ROOT / "build/test/bin/tokenizer-driver", file.parent]
    output = subprocess.check_output(command, input=request * REPEATS, text=True)
    facts, *answers = map(json.loads, output.splitlines())
    library, library_times = Tokenizer.from_file(str(file)), []
    for answer in answers:
        start = time.perf_counter()
        [expected] = library.encode_batch_fast([text])
        library_times.append(time.perf_counter() - start)
        assert answer["ids"] == expected.ids
    megabytes = len(text.encode()) / 1e6
    ours = min(answer["seconds"] for answer in answers)
    return facts["bytes"], f"{megabytes / ours:.1f} / {megabytes / min(library_times):.1f}"


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print("| About 1 MB of |", " | ".join(TEXTS), "| size of the tables |")
    print("|---" * (len(TEXTS) + 2) + "|")
    for model in MODELS:
        file = Path(hf_hub_download(model, "tokenizer.json"))
        sizes, cells = zip(*(measure(file, text) for text in TEXTS.values()), strict=True)
        print(f"| {model.split('/')[1]} |", " | ".join(cells), f"| {sizes[0] / 1e6:.2f} MB |")
