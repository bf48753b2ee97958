"""The command line of ./dev bench."""

import argparse
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tools.common.corpus import PERPLEXITY_TEXT

from .engines import Diecast, LlamaCpp, OnnxRuntime, OpenVino, Transformers
from .generation import TURN_TOKENS
from .machine import cpus_by_core
from .support import ROOT
from .workload import FORMATS, OTHER_FAMILIES, SHAPES

PEERS = (LlamaCpp, OnnxRuntime, OpenVino, Transformers)
ENGINES = [Diecast.name, *(peer.name for peer in PEERS)]
PARTS = [
    *("speed", "position", "generation", "startup", "quality", "serving", "speculation"),
    *("kl", "gguf"),
]
# A text travels as one argument of `tokenize`, and Linux limits those.
TEXT_BYTES = 128 * 1024 - 1


def count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def counts(text: str) -> list[int]:
    return sorted(set(map(count, text.split(","))))


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(known)}")
        return [name for name in known if name in text.split(",")]

    return parse


def program(text: str) -> Path:
    if not Path(text).is_file() or not os.access(text, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return Path(text).absolute()


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measures Diecast's x86 target beside other engines; see "
        "docs/internals/measuring.md.",
    )
    add = parser.add_argument
    # ./dev passes these two.
    add("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    add("--programs", type=Path, default=ROOT / "build/bin", help=argparse.SUPPRESS)
    for name, known in {"parts": PARTS, "engines": ENGINES, "formats": FORMATS}.items():
        description = f"some of {','.join(known)} (default: all)"
        add(f"--{name}", type=some_of(known), default=[*known], metavar="LIST", help=description)
    add("--shape", choices=SHAPES, default="llama-3.2-1b", help="default: %(default)s")
    for name, kind, default in (
        ("prompt-tokens", counts, "1024"),
        ("new-tokens", count, "32"),
        ("positions", counts, "100,4000"),
        ("requests", count, "2000"),
        ("rounds", count, "3"),
    ):
        metavar = "N" if kind is count else "LIST"
        add(f"--{name}", type=kind, default=default, metavar=metavar, help="default: %(default)s")
    cpus, cores = cpus_by_core()
    add("--threads", type=count, default=cores, metavar="N", help="default: one for each core")
    add(
        "--llama-bench",
        type=program,
        action="append",
        default=[],
        metavar="PROGRAM",
        help="another build of llama.cpp to run as a peer; may be repeated",
    )
    add(
        "--llama-tools",
        type=Path,
        metavar="FOLDER",
        help="has llama-server, llama-quantize and llama-imatrix (default: they are built here)",
    )
    add("--tuning", type=Path, metavar="FILE", help="stores and replays the peers' best settings")
    text = PERPLEXITY_TEXT
    add("--text", type=Path, default=text, metavar="FILE", help="the text for perplexity")
    add("--prepare", action="store_true", help="install, convert and compile, but measure nothing")
    output = ROOT / "build/bench"
    add("--output", type=Path, default=output, metavar="FOLDER", help="default: build/bench")
    options = parser.parse_args(words)

    if options.threads > len(cpus):
        parser.error(f"--threads {options.threads} exceeds the {len(cpus)} CPUs at hand")
    options.cpus = cpus[: options.threads]
    if options.shape in OTHER_FAMILIES and set(options.engines) - {
        Diecast.name,
        LlamaCpp.name,
        Transformers.name,
    }:
        parser.error(f"not every peer converts {options.shape}; add --engines diecast,llama.cpp")
    if options.new_tokens < 2:
        parser.error("--new-tokens must be at least 2, since the first comes from prefill")
    if options.requests < 2:
        parser.error("--requests must be at least 2, since percentiles are taken")
    lengths = [*options.prompt_tokens] if "speed" in options.parts else []
    if "position" in options.parts:
        # The decode steps lie on both sides of the position.
        options.position_prompts = [place - options.new_tokens // 2 for place in options.positions]
        if len(options.positions) != 2 or options.position_prompts[0] < 1:
            parser.error("--positions takes two different numbers above half of --new-tokens")
        lengths += options.position_prompts
    if "generation" in options.parts:
        lengths.append(TURN_TOKENS)
    needed = max(lengths, default=0) + options.new_tokens
    limit = SHAPES[options.shape]["max_position_embeddings"]
    if needed > limit:
        parser.error(
            f"{options.shape} has {limit} positions but this needs {needed}; "
            "lower --prompt-tokens, --positions or --new-tokens"
        )
    options.context = min(max(needed, 4096), limit)
    if "quality" in options.parts and not (
        options.text.is_file() and 0 < options.text.stat().st_size <= TEXT_BYTES
    ):
        parser.error(f"--text {options.text} must be a file of 1 to {TEXT_BYTES} bytes")
    return options
