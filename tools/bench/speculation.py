"""Speculative decoding with a real pair of models, beside llama.cpp's with the same pair.

Every engine runs as a server, so that one client and one clock time them all.
"""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import load, pretrained, serving
from .engines import Checkpoint, Diecast, LlamaCpp, Setting, Work, bench_artifact
from .support import note

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
FORMATS = ("int4-32", "int8-32")
CONTEXT = 1024
FULL_BATCH = 32
TEMPERATURES = (0, 0.7)
CODE = """def read_scores(path):
    scores = {}
    with open(path) as file:
        for line in file:
            name, value = line.strip().split(",")
            scores.setdefault(name, []).append(float(value))
    return scores


def report(scores):
    for name, values in sorted(scores.items()):
        mean = sum(values) / len(values)
        print(f"{name}: {mean:.1f} over {len(values)} rounds, at best {max(values)}")
"""
# Each has an answer of more than this many tokens.
NEW_TOKENS = 96
PROMPTS = {
    "chat": "I am moving to a new city next month. How can I make friends there?",
    "code": "Write a Python function that merges two sorted lists, and explain how it works.",
    "arithmetic": "A shop sells pens at $3 and books at $12. Ann buys 7 pens and 4 books, and pays "
    "with $100. How much change does she get? Work it out step by step.",
    "edit": f"Rename the variable `scores` to `marks`. Give only the whole code.\n\n{CODE}",
}
ORDINARY = ("chat", "code", "arithmetic")
# The most drafts, and the probability below which llama.cpp stops drafting.
LLAMA_SETTINGS: Sequence[Setting] = [
    {"n-max": most, "p-min": least} for most, least in ((3, 0), (7, 0.5), (7, 0.75))
]


@dataclass
class Contender:
    engine: str
    drafter: str
    command: Sequence[object]
    # Each is a prompt's name and a temperature.
    tasks: Sequence[tuple[str, float]]


@dataclass
class Speculated:
    format: str
    engine: str
    drafter: str
    prompt: str
    temperature: float
    # From the first token on, in each round.
    tokens_per_s: list[float] = field(default_factory=list)


def rate_of(port: int, prompt: str, temperature: float, seed: int) -> float:
    text = f"<|im_start|>user\n{PROMPTS[prompt]}<|im_end|>\n<|im_start|>assistant\n"
    # llama-server would truncate by default.
    sampler = {"temperature": temperature, "seed": seed, "top_k": 0, "top_p": 1, "min_p": 0}
    answer = load.ask(port, load.Request(text, NEW_TOKENS), sampler)
    assert answer
    return (answer.new_tokens - 1) / (answer.last_token_s - answer.first_token_s)


def contrarian(draft: Checkpoint) -> Path:
    """The draft model with its logits negated, so that it drafts the least likely token."""
    from safetensors.torch import load_file, save_file

    def make(folder: Path) -> None:
        for name in pretrained.FILES.split()[:-1]:
            shutil.copy(draft.folder / name, folder)
        tensors = load_file(draft.folder / "model.safetensors")
        tensors["model.norm.weight"] = -tensors["model.norm.weight"]
        save_file(tensors, folder / "model.safetensors")

    return draft.derive("contrarian", make)


class Race:
    """The engines in one format. Making one converts and compiles all that they need."""

    def __init__(self, compiler: Path, cache: Path, format: str, threads: int) -> None:
        self.cache, self.format, self.threads = cache, format, threads
        self.pair = model, draft = pretrained.download(cache, MODEL), pretrained.download(cache)

        def compile(label: str, *flags: object, batch: int = 1) -> Path:
            engine = Diecast(compiler, CONTEXT, batch, f"-{label}", ("--draft", *flags))
            return engine.prepare(model, format)

        def serve(
            drafter: str, artifact: Path, tasks: Sequence[tuple[str, float]], *flags: str
        ) -> Contender:
            command = serving.artifact_server(Diecast.name, artifact, threads).command({})
            return Contender(Diecast.name, drafter, [*command, *flags], tasks)

        self.tasks = [(prompt, heat) for heat in TEMPERATURES for prompt in ORDINARY]
        paired, lookup = compile("paired", draft.folder), compile("lookup", "lookup")
        wrong = compile("wrong", contrarian(draft))
        self.batched = compile(
            "paired", draft.folder, "--weights", f"{paired}.weights", batch=FULL_BATCH
        )
        self.contenders = [
            serve("none", lookup, [*self.tasks, ("edit", 0)], "--no-draft"),
            serve("135M", paired, self.tasks),
            serve("lookup", lookup, [("chat", 0), ("edit", 0)]),
            serve("always wrong", wrong, [("chat", 0)]),
        ]
        self.llama: list[object] = []
        self.llama_draft: list[object] = []

    def add_llama(self, server: Path) -> None:
        model, draft = (LlamaCpp(self.cache).prepare(each, self.format) for each in self.pair)
        self.llama = [server, "--model", model, "--threads", self.threads, "--parallel", 1]
        self.llama += ["--ctx-size", CONTEXT, "--offline", "--verbosity", 1]
        self.llama += ["--no-cache-prompt", "--cache-ram", 0]
        self.llama_draft = ["--spec-type", "draft-simple", "--spec-draft-model", draft]

    def llama_contenders(self) -> list[Contender]:
        """With the setting that is fastest on the greedy answer to the arithmetic."""

        def command(setting: Mapping[str, object]) -> list[object]:
            flags = [
                word for key, value in setting.items() for word in (f"--spec-draft-{key}", value)
            ]
            return [*self.llama, *self.llama_draft, *flags]

        def trial(setting: Setting) -> float:
            with serving.started(command(setting)) as port:
                rate = rate_of(port, "arithmetic", 0, 0)
            note(f"llama.cpp: {rate:.1f} tokens/s with {setting}")
            return rate

        best = max(LLAMA_SETTINGS, key=trial)
        drafter = f"135M, n-max {best['n-max']}, p-min {best['p-min']}"
        return [
            Contender(LlamaCpp.name, "none", self.llama, self.tasks[:1]),
            Contender(LlamaCpp.name, drafter, command(best), self.tasks),
        ]

    def run(self, rounds: int) -> list[Speculated]:
        contenders = self.contenders + (self.llama_contenders() if self.llama else [])
        with contextlib.ExitStack() as servers:
            ports = [servers.enter_context(serving.started(each.command)) for each in contenders]
            rows = [
                (port, Speculated(self.format, each.engine, each.drafter, *task))
                for task in contenders[0].tasks
                for port, each in zip(ports, contenders, strict=True)
                if task in each.tasks
            ]
            for port in ports:
                # Brings the weights into memory.
                load.ask(port, load.Request(pretrained.PROMPT, 2))
            for seed in range(rounds):
                for port, row in rows[:: -1 if seed % 2 else 1]:
                    row.tokens_per_s.append(rate_of(port, row.prompt, row.temperature, seed))
        return [row for _, row in rows] + self.run_full_batch(rounds)

    def run_full_batch(self, rounds: int) -> list[Speculated]:
        work = Work(2, 12, self.threads, vocabulary=0, sequences=FULL_BATCH)
        flags = {"none": ["--no-draft"], "135M": []}
        rows = [
            Speculated(self.format, Diecast.name, name, f"batch of {FULL_BATCH}", 0)
            for name in flags
        ]
        for index in range(rounds):
            for row in rows[:: -1 if index % 2 else 1]:
                figures = bench_artifact(
                    self.batched, work, "--temperature", 0, *flags[row.drafter]
                )
                row.tokens_per_s.append(figures["decode_tokens_per_s"])
        return rows
