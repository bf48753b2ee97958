"""The command line of ./dev counts, which has built the programs."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tools.bench.support import Unavailable
from tools.common.shapes import FULL_SIZES, SHAPES

from . import families, fit, fp8_cache, loops, published, serving, several_gpus, throughput
from .evidence import FORMATS, PLANNED, SIMULATED, Cut, Evidence
from .table import (
    CACHE_COUNTS,
    FAMILY_COUNTS,
    GPU_COUNTS,
    SERVING_COUNTS,
    arithmetic,
    markdown,
    tabulate,
)

PROGRAMS = Path(__file__).resolve().parents[2] / "build/bin"
CONFIGS = SHAPES | {name: FULL_SIZES[name] for name in ("falcon-7b", *families.FAMILIES)}
LLAMAS = ["llama-3.2-1b", "llama-3.1-8b"]
USUAL = [*LLAMAS, "falcon-7b", *(n for n in SHAPES if "ladder" in n), *families.FAMILIES]
TABLES = ("kernels", "serving", "cache", "families", "gpus", "throughput")


def gather(config: dict[str, Any], sms: int, jobs: int, programs: Path = PROGRAMS) -> Evidence:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        cut = Cut(programs, Path(folder), config, sms)
        plans = dict(zip(PLANNED, pool.map(cut.plan, PLANNED), strict=True))
        builds = pool.map(lambda one: cut.build(one, prefills=one == SIMULATED[0]), SIMULATED)
        return Evidence(sms, plans, list(builds))


def show(shapes: dict[str, Evidence]) -> list[str]:
    """Returns the misses."""
    table, misses = tabulate(shapes)
    print(*table, sep="\n")
    print(
        f"\nInstructions per weight: {loops.SMS} SMs x {loops.LANES} lanes x "
        f"{loops.HERTZ / 1e9} GHz, over {loops.BYTES_PER_SECOND / 1e12} TB/s, for each byte."
    )
    print(*arithmetic(shapes), "", sep="\n")
    return misses


def show_kernels(names: list[str], sms: int, jobs: int) -> list[str]:
    shapes = {}
    for name in names:
        print(f"counts: compiling and simulating {name}", file=sys.stderr)
        shapes[name] = gather(CONFIGS[name], sms, jobs)
    return show(shapes)


def show_serving(names: list[str], formats: list[str], sms: int, jobs: int) -> list[str]:
    def gather_one(name: str, format: str) -> serving.Serving:
        print(f"counts: compiling and simulating {name} in {format} for serving", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            return serving.gather(Cut(PROGRAMS, Path(folder), CONFIGS[name], sms), format)

    with ThreadPoolExecutor(jobs) as pool:
        work = {f"{n} {f}": pool.submit(gather_one, n, f) for n in names for f in formats}
        table, misses = tabulate({key: one.result() for key, one in work.items()}, SERVING_COUNTS)
    print(*table, "", sep="\n")
    return misses


def show_cache(names: list[str], sms: int) -> list[str]:
    shapes = {}
    for name in names:
        print(f"counts: compiling {name} with an fp8 cache", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            shapes[name] = fp8_cache.gather(Cut(PROGRAMS, Path(folder), CONFIGS[name], sms))
    table, misses = tabulate(shapes, CACHE_COUNTS)
    lines = (f"{name}: {fp8_cache.describe(cache)}" for name, cache in shapes.items())
    print(*table, "", *lines, "", sep="\n")
    return misses


def show_families(names: list[str], sms: int) -> list[str]:
    shapes = {}
    for name in names:
        print(f"counts: compiling and simulating {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            cut = Cut(PROGRAMS, Path(folder), CONFIGS[name], sms)
            shapes[name] = families.gather(cut, families.FAMILIES[name])
    table, misses = tabulate(shapes, FAMILY_COUNTS)
    print(*table, "", sep="\n")
    return misses


def show_gpus(sms: int) -> list[str]:
    print(f"counts: planning {several_gpus.SHAPE} on several GPUs", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        cut = Cut(PROGRAMS, Path(folder), FULL_SIZES[several_gpus.SHAPE], sms)
        whole = several_gpus.plan_steps(cut, 1)
        splits = [several_gpus.gather(cut, gpus, whole) for gpus in several_gpus.PUBLISHED]
    table, misses = tabulate({f"{split.gpus} GPUs": split for split in splits}, GPU_COUNTS)
    print(*table, "", *markdown(several_gpus.estimates(splits)), "", sep="\n")
    return misses


def show_throughput(sms: int) -> None:
    rows = throughput.rows(PROGRAMS, CONFIGS[throughput.SHAPE], sms)
    print("Output tokens/s of", throughput.SHAPE, "with", *throughput.FLAGS)
    print(*markdown(rows), "", sep="\n")


def show_tables(arguments: argparse.Namespace) -> int:
    names = list(dict.fromkeys(arguments.shapes or USUAL))
    tables = [arguments.only] if arguments.only else TABLES
    served = [name for name in names if name in LLAMAS]
    misses = []
    dense = [name for name in names if name not in families.FAMILIES]
    if "kernels" in tables and dense:
        misses += show_kernels(dense, arguments.sms, arguments.jobs)
    if "serving" in tables and served:
        formats = [arguments.format] if arguments.format else list(FORMATS)
        misses += show_serving(served, formats, arguments.sms, arguments.jobs)
    if "cache" in tables and served:
        misses += show_cache(served, arguments.sms)
    if "families" in tables and (others := [name for name in names if name not in dense]):
        misses += show_families(others, arguments.sms)
    if "gpus" in tables and not arguments.shapes:
        misses += show_gpus(arguments.sms)
    if "throughput" in tables and throughput.SHAPE in names:
        show_throughput(arguments.sms)
    print("These are counts and estimates, not timings; see docs/internals/h100.md.")
    if misses:
        print("\nMisses:", *misses, sep="\n  ")
    return 1 if misses else 0


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev counts")
    parser.add_argument("shapes", metavar="SHAPE", nargs="*")
    parser.add_argument("--sms", type=int, default=loops.SMS)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--format", choices=FORMATS, help="with --only serving")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--only", choices=TABLES, help="one of the tables")
    instead.add_argument("--perplexity", action="store_true")
    instead.add_argument("--fit", action="store_true", help="fit the cost model's constants")
    arguments = parser.parse_args()
    if (arguments.perplexity or arguments.fit) and (arguments.shapes or arguments.sms != loops.SMS):
        parser.error("--perplexity and --fit have their own shapes; give no shape and no --sms")
    if arguments.format and arguments.only != "serving":
        parser.error("--format picks a column of the serving table; add --only serving")
    if arguments.only == "throughput" and set(arguments.shapes) - {throughput.SHAPE}:
        parser.error(f"throughput is estimated for {throughput.SHAPE} alone; give no shape")
    if arguments.only == "gpus" and arguments.shapes:
        parser.error(f"that table is for {several_gpus.SHAPE} alone; give no shape")
    if arguments.only in ("serving", "cache") and set(arguments.shapes) - set(LLAMAS):
        parser.error(f"that table is for {' and '.join(LLAMAS)}; give one of those, or no shape")
    for name in arguments.shapes:
        if name not in CONFIGS:
            parser.error(f"there is no shape {name!r}; choose among {', '.join(CONFIGS)}")
    for flag, value in {"--sms": arguments.sms, "--jobs": arguments.jobs}.items():
        if not 1 <= value <= 1024:
            parser.error(f"{flag} is {value}; give a number from 1 to 1024")
    return arguments


def main() -> int:
    arguments = read_arguments()
    try:
        if arguments.perplexity:
            # This imports PyTorch, which takes seconds.
            from .perplexity import rows

            print(*markdown(rows(PROGRAMS)), sep="\n")
        elif arguments.fit:
            for table in fit.tables(PROGRAMS, published.timings()):
                print(*markdown(table), "", sep="\n")
        else:
            return show_tables(arguments)
    except (AssertionError, OSError, Unavailable) as error:
        print(f"counts: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
