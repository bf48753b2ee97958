"""ONNX Runtime GenAI, on a model from its own builder."""

import json
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import onnxruntime_genai as api

from .timing import Stopwatch


def version() -> str:
    return f"{api.__version__} on ONNX Runtime {metadata.version('onnxruntime')}"


def convert(checkpoint: str, output: str, bits: int, group: int) -> None:
    from tokenizers import Tokenizer, models

    with tempfile.TemporaryDirectory() as source:
        for name in ("config.json", "model.safetensors"):
            Path(source, name).symlink_to(Path(checkpoint, name))
        # The builder insists on a tokenizer, which is never used.
        Tokenizer(models.BPE({"a": 0}, [])).save(f"{source}/tokenizer.json")
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        paths = ["--input", source, "--output", output, "--cache_dir", f"{output}/scratch"]
        target = ["--precision", f"int{bits}", "--execution_provider", "cpu"]
        # Level 4 quantizes activations to int8. A pruned head sees only the prompt's last token.
        extras = [f"block_size={group}", "accuracy_level=4", "prune_lm_head=true", "hf_token=false"]
        if status := subprocess.call([*builder, *paths, *target, "--extra_options", *extras]):
            sys.exit(status)


class Model:
    def __init__(self, path: str, threads: int, context: int, chunk: int = 0) -> None:
        session = {"intra_op_num_threads": threads, "inter_op_num_threads": 1}
        overlay: dict[str, object] = {"model": {"decoder": {"session_options": session}}}
        if chunk:
            overlay["search"] = {"chunk_size": chunk}
        config = api.Config(path)
        config.overlay(json.dumps(overlay))
        self.model = api.Model(config)

    def generate(self, prompt: list[int], new_tokens: int) -> dict[str, float]:
        length = len(prompt) + new_tokens
        options = api.GeneratorParams(self.model)
        options.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = api.Generator(self.model, options)
        watch = Stopwatch()
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
            watch.token()
        return watch.result(new_tokens)
