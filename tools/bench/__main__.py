"""./dev bench: prepares all that was asked for, then measures it and writes the results."""

import contextlib
import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from . import (
    four_bits,
    generation,
    install,
    load,
    machine,
    position,
    pretrained,
    serving,
    speculation,
    speed,
)
from .checkpoint import write_checkpoint
from .engines import Checkpoint, Diecast, Engine, LlamaBench, LlamaCpp, Transformers, Work
from .options import PEERS, parse
from .report import markdown
from .results import Quality, Results
from .speed import Entry, Tuning
from .support import Unavailable, cached, digest, note
from .workload import FORMATS, SHAPES

# What llama.cpp's users run keeps a finer head; the speed table has the pure kind, which is faster.
GGUF_KINDS = {
    "BF16": ("BF16", True),
    "Q8_0": ("Q8_0", True),
    "Q4_0": ("Q4_0", False),
    "Q4_0, pure": ("Q4_0", True),
}


class Benchmark:
    def __init__(self, options: Namespace, command: str) -> None:
        self.options = options
        self.results = Results(command, options.shape, SHAPES[options.shape], options.new_tokens)
        self.compiler = options.programs / "diecast"
        self.peaks = options.programs / "diecast-peaks"

    @contextlib.contextmanager
    def or_skip(self, name: str) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            note(f"skipping {name}: {error}")
            self.results.skipped[name] = str(error)

    def random_checkpoint(self) -> Checkpoint:
        store = self.options.cache / "models" / self.options.shape
        key = digest(self.results.config)
        folder = cached(store / "checkpoint", partial(write_checkpoint, self.results.config), key)
        return Checkpoint(folder, store, key)

    def prepare(
        self, engines: list[Engine], checkpoint: Checkpoint, formats: list[str]
    ) -> list[Entry]:
        """The entries that can run, by format and then by engine."""
        entries = []
        for engine in engines:
            with self.or_skip(engine.name):
                for format in (format for format in formats if format in engine.formats):
                    if engine.name not in self.results.versions:
                        self.results.versions[engine.name] = engine.version()
                    with self.or_skip(f"{engine.name} {format} on {checkpoint.store.name}"):
                        entries.append(Entry(engine, format, engine.prepare(checkpoint, format)))
        return sorted(entries, key=lambda entry: formats.index(entry.format))

    def engines(self, context: int, with_peers: bool) -> list[Engine]:
        options = self.options
        engines: list[Engine] = [Diecast(self.compiler, context)]
        if with_peers:
            engines += (peer(options.cache) for peer in PEERS)
        engines = [engine for engine in engines if engine.name in options.engines]
        for number, program in enumerate(options.llama_bench if with_peers else [], 1):
            engines.append(LlamaBench(f"llama-bench-{number}", program, LlamaCpp(options.cache)))
        return engines

    def work(self, prompt_tokens: int, sequences: int = 1) -> Work:
        options, vocabulary = self.options, self.results.config["vocab_size"]
        return Work(prompt_tokens, options.new_tokens, options.threads, vocabulary, sequences)

    def bandwidth(self) -> float:
        assert self.results.machine
        return machine.read_bandwidth(self.peaks, self.results.machine)

    def time(self, jobs: list[tuple[Entry, Work]], tuning: Tuning) -> list[speed.Series]:
        options, results = self.options, self.results
        series = speed.measure(jobs, options.rounds, tuning, results.skipped, self.bandwidth)
        if options.tuning:
            write_json(options.tuning, {"format_version": 1, "settings": tuning})
        return series

    def prepare_batches(self, entries: list[Entry]) -> list[tuple[Entry, Work]]:
        """Diecast and llama.cpp in the first format, each alone and in a batch."""
        format, jobs = self.options.formats[0], []
        work = partial(self.work, generation.BATCH_PROMPT_TOKENS)
        for entry in entries:
            if entry.format == format and isinstance(entry.engine, Diecast | LlamaCpp):
                batched = [entry]
                if isinstance(entry.engine, Diecast):
                    engine = Diecast(self.compiler, self.options.context, generation.BATCH)
                    batched = self.prepare([engine], self.random_checkpoint(), [format])
                jobs += [(entry, work()), *((other, work(generation.BATCH)) for other in batched)]
        return jobs

    def llama_server(self) -> Path:
        return install.llama_program(self.options.cache, "llama-server", self.options.llama_tools)

    def prepare_contests(self) -> list[tuple[four_bits.Contest, list[Entry]]]:
        options, contests = self.options, []
        engines = self.engines(four_bits.CONTEXT, with_peers=True)
        peers = [engine for engine in engines if isinstance(engine, LlamaCpp | LlamaBench)]
        for name in four_bits.MODELS:
            with self.or_skip(f"{Diecast.name} beside Q4_K_M on {name}"):
                contest = four_bits.Contest(name, self.compiler, options.cache, options.llama_tools)
                if "kl" in options.parts:
                    contest.files()
                contests.append(
                    (contest, contest.entries(peers) if "gguf" in options.parts else [])
                )
        return contests

    def run_contest(self, contest: four_bits.Contest, entries: list[Entry], tuning: Tuning) -> None:
        options, results = self.options, self.results
        if entries:
            work = Work(
                pretrained.WINDOW, options.new_tokens, options.threads, four_bits.VOCABULARY
            )
            results.four_bit_speed[contest.name] = self.time(
                [(entry, work) for entry in entries], tuning
            )
        if "kl" in options.parts:
            with self.or_skip(f"{Diecast.name} KL divergence on {contest.name}"):
                results.divergences += contest.divergences(options.threads)

    def prepare_servers(self, model: Checkpoint) -> list[serving.Server]:
        """Diecast and llama.cpp in the first format."""
        options, servers = self.options, []
        engines = [Diecast(self.compiler, pretrained.WINDOW, load.CLIENTS), LlamaCpp(options.cache)]
        chosen = [engine for engine in engines if engine.name in options.engines]
        for entry in self.prepare(chosen, model, options.formats[:1]):
            name, threads = entry.engine.name, options.threads
            with self.or_skip(f"{name} serving"):
                servers.append(
                    serving.artifact_server(name, entry.model, threads)
                    if name == Diecast.name
                    else serving.llama_server(name, self.llama_server(), entry.model, threads)
                )
        return servers

    def prepare_races(self) -> list[speculation.Race]:
        options, races = self.options, []
        for format in (format for format in speculation.FORMATS if format in options.formats):
            with self.or_skip(f"{Diecast.name} speculation in {format}"):
                races.append(
                    speculation.Race(self.compiler, options.cache, format, options.threads)
                )
                with self.or_skip(f"{LlamaCpp.name} speculation in {format}"):
                    if LlamaCpp.name in options.engines:
                        races[-1].add_llama(self.llama_server())
        return races

    def measure_position(self, artifact: Path) -> None:
        options, results = self.options, self.results
        near, far = map(self.work, options.position_prompts)
        with self.or_skip(f"{Diecast.name} position"):
            results.positions = options.positions
            results.position_cost = [
                position.measure(artifact, results.config, near, far, self.bandwidth)
                for _ in range(options.rounds)
            ]

    def measure_generation(self, artifact: Path) -> None:
        work = self.work(generation.BATCH_PROMPT_TOKENS)
        with self.or_skip(f"{Diecast.name} generation"):
            rounds = range(self.options.rounds)
            self.results.sampler_cost = [generation.sampler_cost(artifact, work) for _ in rounds]
            self.results.second_turn = generation.second_turn(artifact, work)

    def measure_speed(self, entries: list[Entry], tuning: Tuning) -> None:
        # Only those that are compared with each other are in memory together.
        for length in self.options.prompt_tokens:
            for bits in dict.fromkeys(FORMATS[entry.format].bits for entry in entries):
                rivals = [entry for entry in entries if FORMATS[entry.format].bits == bits]
                jobs = [(entry, self.work(length)) for entry in rivals]
                self.results.speed += self.time(jobs, tuning)

    def measure_quality(self, model: Checkpoint, artifacts: list[Entry]) -> None:
        options, results = self.options, self.results
        if not artifacts:
            raise Unavailable("the token ids come from a Diecast artifact, and there is none")
        ids = pretrained.tokenize(artifacts[0].model, options.text)
        if len(ids) < 2:
            raise Unavailable(f"{options.text} holds fewer than two tokens")
        results.quality_tokens = len(ids)
        of_peer = partial(pretrained.peer_perplexity, ids=ids, threads=options.threads)

        def record(engine: str, format: str, perplexity: float) -> None:
            note(f"{engine} {format}: perplexity {perplexity:.4f}")
            results.quality.append(Quality(engine, format, perplexity))

        if Transformers.name in options.engines:
            with self.or_skip("transformers perplexity"):
                peer = Transformers(options.cache).peer
                record(Transformers.name, "f32", of_peer(peer, model.folder, dtype="float32"))
        for entry in artifacts:
            with self.or_skip(f"{entry.name} perplexity"):
                value = pretrained.artifact_perplexity(
                    entry.model, options.text, ids, options.threads
                )
                record(Diecast.name, entry.format, value)
        if LlamaCpp.name in options.engines:
            with self.or_skip("llama.cpp perplexity"):
                llama = LlamaCpp(options.cache)
                results.versions[llama.name] = llama.version()
                for name, (kind, pure) in GGUF_KINDS.items():
                    record(llama.name, name, of_peer(llama.peer, llama.gguf(model, kind, pure)))

    def run(self, tuning: Tuning) -> None:
        options, results, parts = self.options, self.results, set(self.options.parts)
        entries: list[Entry] = []
        if parts & {"speed", "position", "generation"}:
            formats = options.formats if "speed" in parts else options.formats[:1]
            engines = self.engines(
                options.context, with_peers=bool(parts & {"speed", "generation"})
            )
            entries = self.prepare(engines, self.random_checkpoint(), formats)
        batches = self.prepare_batches(entries) if "generation" in parts else []
        model, artifacts = None, []
        if parts & {"startup", "quality", "serving"}:
            with self.or_skip(pretrained.MODEL):
                model = pretrained.download(options.cache)
        if model and parts & {"startup", "quality"}:
            engines = self.engines(pretrained.WINDOW, with_peers=False)
            artifacts = self.prepare(engines, model, options.formats)
        servers = self.prepare_servers(model) if model and "serving" in parts else []
        races = self.prepare_races() if "speculation" in parts else []
        contests = self.prepare_contests() if parts & {"kl", "gguf"} else []
        if options.prepare:
            return

        # Otherwise the kernel would be writing the conversions out during the first rounds.
        os.sync()
        # Every program that is started from here on inherits these CPUs.
        os.sched_setaffinity(0, options.cpus)
        if entries or "gguf" in parts:
            results.machine = machine.measure(self.peaks)
        if "speed" in parts:
            self.measure_speed(entries, tuning)
        ours = [entry for entry in entries if entry.engine.name == Diecast.name][:1]
        if "position" in parts and ours:
            self.measure_position(ours[0].model)
        if batches:
            results.batch = self.time(batches, tuning)
        if "generation" in parts and ours:
            self.measure_generation(ours[0].model)
        if "startup" in parts:
            for entry in artifacts:
                with self.or_skip(f"{entry.name} startup"):
                    verified, unverified = pretrained.startup_seconds(entry.model, options.threads)
                    results.startup_seconds[entry.format] = verified
                    results.startup_seconds[f"{entry.format}, --no-verify"] = unverified
        if "quality" in parts and model:
            with self.or_skip("quality"):
                self.measure_quality(model, artifacts)
        if servers:
            results.serving_format = options.formats[0]
            results.serving = serving.measure(
                servers, options.requests, options.rounds, results.skipped
            )
        for contest, rivals in contests:
            self.run_contest(contest, rivals, tuning)
        for race in races:
            with self.or_skip(f"{Diecast.name} speculation in {race.format}"):
                results.speculation += race.run(options.rounds)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(value, indent=2) + "\n")
    draft.replace(path)


def read_tuning(path: Path | None) -> Tuning:
    if not path or not path.exists():
        return {}
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(path.read_bytes())
        if stored["format_version"] == 1:
            return {
                name: {phase: dict(settings[phase]) for phase in speed.PHASES}
                for name, settings in stored["settings"].items()
            }
    raise Unavailable(f"{path} is not a file that --tuning wrote; name another")


def write_results(results: Results, folder: Path) -> None:
    write_json(folder / "results.json", asdict(results))
    text = markdown(results)
    (folder / "results.md").write_text(text)
    (folder / "speed.png").unlink(missing_ok=True)
    if results.speed:
        from .plot import plot

        plot(results, folder / "speed.png")
    print(text, end="")
    note(f"the results are in {folder}")


def main(words: Sequence[str]) -> int:
    options = parse(words)
    shown = [word for word in words if not word.startswith(("--cache=", "--programs="))]
    benchmark = Benchmark(options, shlex.join(["./dev", "bench", *shown]))
    try:
        tuning = read_tuning(options.tuning)
        options.output.mkdir(parents=True, exist_ok=True)
        benchmark.run(tuning)
        if not options.prepare:
            write_results(benchmark.results, options.output)
    except (Unavailable, OSError) as error:
        note(str(error))
        return 1
    except KeyboardInterrupt:
        note("interrupted")
        return 1
    # A peer may be missing, but Diecast may not.
    return int(any(name.startswith(Diecast.name) for name in benchmark.results.skipped))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
