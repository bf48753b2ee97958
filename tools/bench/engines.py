"""For each engine: its formats, how a checkpoint is converted for it, and its settings."""

import json
import random
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

from . import install
from .machine import processor
from .support import Unavailable, cached, digest, run
from .worker import Peer
from .workload import FORMATS

Setting = dict[str, Any]
# The keys of an artifact's `bench --json`, of which a peer gives the two times.
Sample = dict[str, Any]
# The values to try for each part of a setting, the likeliest first.
Choices = Mapping[str, Sequence[object]]
# Rises when peers/gguf_file.py writes something else, so that cached files are made again.
GGUF_REVISION = 2


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    # Where its conversions are kept, and what tells whether they are stale.
    store: Path
    key: str

    def derive(self, name: str, make: Callable[[Path], object], *recipe: object) -> Path:
        return cached(self.store / name, make, digest(self.key, *recipe))


@dataclass(frozen=True)
class Work:
    prompt_tokens: int
    new_tokens: int
    threads: int
    vocabulary: int
    sequences: int = 1


class Runner(Protocol):
    def sample(self) -> Sample: ...
    def close(self) -> None: ...


class Engine(ABC):
    name: str
    formats: ClassVar[Sequence[str]]

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def prepare(self, checkpoint: Checkpoint, format: str) -> Path: ...

    @abstractmethod
    def start(self, model: Path, work: Work, setting: Setting) -> Runner: ...

    def choices(self, format: str) -> Choices:
        return {}


@dataclass
class CommandRunner:
    sample: Callable[[], Sample]

    def close(self) -> None:
        pass


class PeerRunner:
    def __init__(self, peer: Peer, model: Path, work: Work, setting: Setting) -> None:
        self.work = work
        self.random = random.Random(0)
        context = work.prompt_tokens + work.new_tokens
        batch = {"sequences": work.sequences} if work.sequences > 1 else {}
        self.worker = peer.load(
            path=model, threads=work.threads, context=context, **setting, **batch
        )
        # Brings the weights into memory, as an artifact's own warm-up does.
        self.worker.call("generate", prompt=[0] * min(16, work.prompt_tokens), new_tokens=2)

    def sample(self) -> Sample:
        # A new prompt each time, so that no engine can reuse a prefix.
        prompt = self.random.choices(range(self.work.vocabulary), k=self.work.prompt_tokens)
        return dict(self.worker.call("generate", prompt=prompt, new_tokens=self.work.new_tokens))

    def close(self) -> None:
        self.worker.close()


def bench_artifact(model: Path, work: Work, *flags: object, **environment: str) -> Sample:
    command = [model, "bench", "--json", "--threads", work.threads, "--repeats", 1, *flags]
    command += ["--prompt-tokens", work.prompt_tokens, "--new-tokens", work.new_tokens]
    return dict(json.loads(run(*command, "--concurrency", work.sequences, environment=environment)))


# By kernel, as DIECAST_PROFILE has it.
Profile = Mapping[str, Mapping[str, float]]


def decode_profile(model: Path, work: Work, *flags: object) -> Profile:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "profile.json")
        bench_artifact(model, work, *flags, DIECAST_PROFILE=str(path))
        return dict(json.loads(path.read_text())["decode"])


class Diecast(Engine):
    name = "diecast"
    formats = tuple(FORMATS)

    def __init__(
        self,
        compiler: Path,
        context: int,
        batch: int = 1,
        label: str = "",
        flags: Sequence[object] = (),
    ) -> None:
        """Artifacts with other `flags` need another `label`."""
        self.label = label
        self.flags = flags
        self.compiler = compiler
        self.batch = batch
        self.context = context

    def version(self) -> str:
        return run(self.compiler, "--version").split()[-1]

    def prepare(self, checkpoint: Checkpoint, format: str) -> Path:
        options: list[object] = [
            "--target",
            "cpu",
            "--context",
            self.context,
            "--batch",
            self.batch,
            *self.flags,
        ]
        quant, _, group = format.partition("-")
        if quant.startswith("int"):
            options += ["--quant", quant, *(("--group-size", group) if group else ())]

        def make(folder: Path) -> None:
            run(self.compiler, "compile", checkpoint.folder, "-o", folder / "model", *options)

        built = self.compiler.stat().st_mtime_ns
        name = f"diecast-{format}{self.label}" + (f"-batch{self.batch}" if self.batch > 1 else "")
        return checkpoint.derive(name, make, options, built, processor()) / "model"

    def start(self, model: Path, work: Work, setting: Setting) -> Runner:
        def sample() -> Sample:
            result = bench_artifact(model, work, "--temperature", 0)
            prefill = work.sequences * work.prompt_tokens / result["prefill_tokens_per_s"]
            return result | {"time_to_first_token_s": prefill}

        return CommandRunner(sample)


class PythonEngine(Engine):
    def __init__(self, cache: Path) -> None:
        self.cache = cache

    @cached_property
    @abstractmethod
    def peer(self) -> Peer: ...

    def version(self) -> str:
        return str(self.peer.call("version"))

    def start(self, model: Path, work: Work, setting: Setting) -> Runner:
        return PeerRunner(self.peer, model, work, setting)


class LlamaCpp(PythonEngine):
    name = "llama.cpp"
    formats = ("int4-32", "int8-32", "bf16")

    @cached_property
    def peer(self) -> Peer:
        python = install.python_with(self.cache, "gguf")
        return Peer(python, "llama", (install.llama_cpp(self.cache),))

    def prepare(self, checkpoint: Checkpoint, format: str) -> Path:
        kind = {"int4-32": "Q4_0", "int8-32": "Q8_0", "bf16": "BF16"}[format]
        return self.gguf(checkpoint, kind)

    def gguf(self, checkpoint: Checkpoint, kind: str, pure: bool = True) -> Path:
        def make(folder: Path) -> None:
            output = folder / "model.gguf"
            if kind == "BF16":
                writer = Peer(install.python_with(self.cache, "gguf"), "gguf_file")
                writer.call("convert", checkpoint=checkpoint.folder, output=output)
            else:
                source = self.gguf(checkpoint, "BF16")
                self.peer.call("quantize", source=source, output=output, kind=kind, pure=pure)

        name = f"gguf-{kind}{'' if pure else '-mixed'}"
        return (
            checkpoint.derive(name, make, install.LLAMA_CPP_VERSION, GGUF_REVISION) / "model.gguf"
        )

    def choices(self, format: str) -> Choices:
        repack = {} if format == "bf16" else {"repack": [True, False]}
        return {"flash_attention": [True, False], "micro_batch": [512, 128], **repack}


class LlamaBench(Engine):
    """Any llama-bench program, on llama.cpp's files. It times the model without a sampler."""

    formats = LlamaCpp.formats

    def __init__(self, name: str, program: Path, files: LlamaCpp) -> None:
        self.name = name
        self.program = program
        self.files = files

    def version(self) -> str:
        return str(self.program)

    def prepare(self, checkpoint: Checkpoint, format: str) -> Path:
        return self.files.prepare(checkpoint, format)

    @cached_property
    def usage(self) -> str:
        return run(self.program, "--help")

    def choices(self, format: str) -> Choices:
        choices: dict[str, list[object]] = {"-fa": [1, 0], "-ub": [512, 128]}
        # llama.cpp and its fork ik_llama.cpp each have their own flag.
        return choices | {
            flag: [1, 0] for flag in ("--repack", "--run-time-repack") if flag in self.usage
        }

    def start(self, model: Path, work: Work, setting: Setting) -> Runner:
        steps = work.new_tokens - 1
        command = [self.program, "-m", model, "-t", work.threads, "-r", 1, "-o", "json"]
        command += [word for pair in setting.items() for word in pair]

        def seconds(*test: object) -> float:
            output = run(*command, *test)
            try:
                return float(json.loads(output[output.index("[") :])[0]["avg_ns"]) / 1e9
            except (ValueError, LookupError) as error:
                raise Unavailable(f"{self.program} printed no result as JSON") from error

        def sample() -> Sample:
            if "--n-depth" in self.usage:
                decode = seconds("-p", 0, "-n", steps, "-d", work.prompt_tokens)
            else:
                decode = seconds("-p", 0, "-n", 0, "-gp", f"{work.prompt_tokens},{steps}")
            prefill = seconds("-p", work.prompt_tokens, "-n", 0)
            return {"time_to_first_token_s": prefill, "inter_token_s": decode / steps}

        return CommandRunner(sample)


class OnnxRuntime(PythonEngine):
    name = "onnxruntime-genai"
    formats = ("int4-32", "int8-32")

    @cached_property
    def peer(self) -> Peer:
        return Peer(install.python_with(self.cache, "onnxruntime"), "onnx_runtime")

    def prepare(self, checkpoint: Checkpoint, format: str) -> Path:
        def make(folder: Path) -> None:
            weights = vars(FORMATS[format])
            self.peer.call("convert", checkpoint=checkpoint.folder, output=folder, **weights)

        return checkpoint.derive(f"onnx-{format}", make, install.PACKAGES["onnxruntime"])

    def choices(self, format: str) -> Choices:
        return {"chunk": [0, 256]}


class OpenVino(PythonEngine):
    name = "openvino-genai"
    formats = ("int4-32", "int4-channel", "int8-channel", "bf16")

    @cached_property
    def peer(self) -> Peer:
        return Peer(install.python_with(self.cache, "openvino"), "open_vino")

    def prepare(self, checkpoint: Checkpoint, format: str) -> Path:
        def make(folder: Path) -> None:
            if format == "bf16":
                self.peer.call("export", checkpoint=checkpoint.folder, output=folder)
            else:
                source = self.prepare(checkpoint, "bf16")
                self.peer.call("compress", source=source, output=folder, **vars(FORMATS[format]))

        return checkpoint.derive(f"openvino-{format}", make, install.PACKAGES["openvino"])

    def choices(self, format: str) -> Choices:
        precisions = ["bf16", "f32"] if "avx512_bf16" in processor()[1] else ["f32"]
        attention = {"attention": ["SDPA", "PA"]}
        if format == "bf16":
            return {"precision": precisions[:1], **attention}
        # Activations are quantized to int8 in groups that must divide those of the weights.
        groups = [32] if FORMATS[format].group else [256, 32]
        return {"precision": precisions[::-1], "activation_group": groups, **attention}


class Transformers(PythonEngine):
    name = "transformers"
    formats = ("bf16",)

    @cached_property
    def peer(self) -> Peer:
        return Peer(Path(sys.executable), "pytorch")

    def prepare(self, checkpoint: Checkpoint, format: str) -> Path:
        return checkpoint.folder
