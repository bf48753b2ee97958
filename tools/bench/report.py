"""Results as Markdown tables."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import mean, median, quantiles

from . import four_bits, load, pretrained, speculation
from .engines import Setting
from .machine import Machine
from .results import Results
from .serving import Served
from .speed import PHASES, Series, rates


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def spread(values: Sequence[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def milliseconds(seconds: Sequence[float]) -> str:
    return spread([value * 1000 for value in seconds], 2)


def machine_section(machine: Machine) -> Iterator[str]:
    yield "## Machine"
    yield (
        f"{machine.processor}, {len(machine.cpus)} threads. "
        f"The load average at the start was {machine.load_average:.2f}."
    )
    kinds = {
        "read": ("Read bandwidth", 1e9, "GB/s"),
        "int8": ("int8 peak", 1e12, "TOPS"),
        "int4": ("int4 peak", 1e12, "TOPS"),
        "bf16": ("bf16 peak", 1e12, "TFLOP/s"),
    }
    rows = (
        [name, f"{machine.peaks[kind] / scale:.3g} {unit}", machine.loops[kind]]
        for kind, (name, scale, unit) in kinds.items()
    )
    yield table(["Limit", "Measured", "Fastest loop"], rows)


def speed_row(results: Results, series: Series) -> list[str]:
    def lead(phase: str) -> str:
        found = results.lead(series, phase) if series.engine == "diecast" else None
        return f"{found[0]:.2f} x {found[1].engine}" if found else ""

    return [
        series.format,
        series.engine,
        spread(rates(series, "prefill"), 1),
        lead("prefill"),
        f"{results.share_of_peak(series):.0%}",
        spread(rates(series, "decode"), 2),
        lead("decode"),
        f"{results.share_of_bandwidth(series):.0%}",
    ]


def words(setting: Setting) -> str:
    return ", ".join(f"{name} {value}" for name, value in setting.items())


def settings_row(series: Series) -> list[str]:
    prefill, decode = (words(series.settings[phase]) for phase in PHASES)
    return [series.format, series.engine, prefill, "the same" if decode == prefill else decode]


def speed_section(results: Results) -> Iterator[str]:
    for length in sorted({series.prompt_tokens for series in results.speed}):
        chosen = [series for series in results.speed if series.prompt_tokens == length]
        yield f"## {results.shape}: {length} prompt tokens, then {results.new_tokens} new"
        rounds = len(chosen[0].seconds["decode"])
        yield f"Tokens per second, as median (least to most). Rounds: {rounds}."
        header = ["Format", "Engine", "Prefill", "To fastest peer", "Of peak"]
        header += ["Decode", "To fastest peer", "Of bandwidth"]
        yield table(header, (speed_row(results, series) for series in chosen))
        if rows := [settings_row(series) for series in chosen if series.settings["prefill"]]:
            yield table(["Format", "Engine", "Fastest setting for prefill", "For decode"], rows)


def position_section(results: Results) -> Iterator[str]:
    yield f"## {results.shape}: decoding far into the context"
    costs, (near, far) = results.position_cost, results.positions
    rows = [
        [f"Attention at position {near}", milliseconds([cost.near for cost in costs])],
        [f"Attention at position {far}", milliseconds([cost.far for cost in costs])],
        ["Reading the extra cache", milliseconds([cost.reading for cost in costs])],
    ]
    yield table(["Work", "Milliseconds per token"], rows)
    yield f"The difference is {spread([cost.ratio for cost in costs], 2)} times the reading."


def generation_section(results: Results) -> Iterator[str]:
    if results.batch:
        first = results.batch[0]
        yield f"## {results.shape}, {first.format}: batches after {first.prompt_tokens} tokens"
        alone = {
            row.engine: median(rates(row, "decode")) for row in results.batch if row.sequences == 1
        }
        rows = (
            [
                row.engine,
                str(row.sequences),
                spread(rates(row, "decode"), 1),
                f"{median(rates(row, 'decode')) / alone[row.engine]:.2f} x"
                if row.engine in alone
                else "",
            ]
            for row in results.batch
        )
        yield table(["Engine", "Sequences", "Decode, summed", "To one sequence"], rows)
    if results.sampler_cost:
        percent = spread([100 * cost for cost in results.sampler_cost], 2)
        yield f"Top-k, top-p and all penalties add {percent} percent to a greedy step."
    if turn := results.second_turn:
        yield (
            f"A second turn of {turn.prompt_tokens} tokens, after {turn.earlier_tokens}, prefilled "
            f"{turn.prefilled_tokens} of them. "
            f"Its first token took {turn.first_token_s * 1000:.0f} ms."
        )


def quality_section(results: Results) -> Iterator[str]:
    yield f"## {pretrained.MODEL}: perplexity"
    yield f"{results.quality_tokens} tokens, in disjoint windows of {pretrained.WINDOW}."
    exact = next((row.perplexity for row in results.quality if row.format == "f32"), None)
    rows = (
        [
            row.engine,
            row.format,
            f"{row.perplexity:.4f}",
            f"{row.perplexity / exact - 1:+.2%}" if exact else "",
        ]
        for row in results.quality
    )
    yield table(["Engine", "Format", "Perplexity", "Over transformers in f32"], rows)


def divergence_section(results: Results) -> Iterator[str]:
    yield "## KL divergence from the unquantized model"
    yield "Each mean has its standard error."
    rows = {(row.model, row.format): row for row in results.divergences}
    lines = []
    for (model, format), row in rows.items():
        means = (
            "{:.4f} ± {:.4f}".format(*four_bits.mean_and_error(runs)) for runs in row.runs.values()
        )
        lines.append([model, format, f"{row.file_bytes / 1e6:.1f}", *means])
        if rival := rows.get((model, four_bits.RIVALS.get(format, ""))):
            ratios = map(four_bits.ratio_and_error, row.runs.values(), rival.runs.values())
            lines.append(
                [
                    "",
                    f"over {rival.format}",
                    "",
                    *("{:.2f} ± {:.2f}".format(*ratio) for ratio in ratios),
                ]
            )
    yield table(["Model", "Format", "MB", *four_bits.TEXTS], lines)


def four_bit_speed_section(results: Results) -> Iterator[str]:
    for model, all_series in results.four_bit_speed.items():
        yield f"## {model}: {pretrained.WINDOW} prompt tokens, then {results.new_tokens} new"
        rows = (
            [
                row.format,
                row.engine,
                spread(rates(row, "prefill"), 1),
                spread(rates(row, "decode"), 2),
                share_of_bandwidth(row),
            ]
            for row in all_series
        )
        yield table(["Format", "Engine", "Prefill", "Decode", "Weights, of bandwidth"], rows)


def share_of_bandwidth(series: Series) -> str:
    if not series.weight_bytes_per_token:
        return ""
    pairs = zip(rates(series, "decode"), series.read_per_s, strict=True)
    return f"{series.weight_bytes_per_token * median(rate / read for rate, read in pairs):.0%}"


def percentiles(seconds: Iterable[float]) -> str:
    cuts = quantiles(seconds, n=100, method="inclusive")
    return " / ".join(f"{cuts[percent - 1] * 1000:.0f}" for percent in (50, 90, 99))


def serving_row(served: Served) -> list[str]:
    answers = [answer for one in served.rounds for answer in one.answers]
    return [
        served.engine,
        spread([len(one.answers) / one.seconds for one in served.rounds], 1),
        spread([one.tokens_per_s for one in served.rounds], 0),
        percentiles(answer.first_token_s for answer in answers),
        percentiles(answer.last_token_s for answer in answers),
        f"{mean(answer.prompt_tokens for answer in answers):.2f}",
        f"{mean(answer.new_tokens for answer in answers):.2f}",
        words(served.setting),
    ]


def serving_section(results: Results) -> Iterator[str]:
    yield f"## {pretrained.MODEL}, {results.serving_format}: serving {load.CLIENTS} clients"
    yield "Of the good requests. Latencies are the 50th / 90th / 99th percentile, in milliseconds."
    header = ["Engine", "Requests per second", "New tokens per second", "First token"]
    header += ["Whole answer", "Mean prompt tokens", "Mean new tokens", "Fastest setting"]
    yield table(header, map(serving_row, results.serving))


def speculation_section(results: Results) -> Iterator[str]:
    yield f"## {speculation.MODEL}: speculation"
    yield "Decoded tokens per second. A ratio is taken in each round."
    plain = {
        (row.format, row.prompt, row.temperature): row.tokens_per_s
        for row in results.speculation
        if (row.engine, row.drafter) == ("diecast", "none")
    }

    def cells(row: speculation.Speculated) -> list[str]:
        pairs = zip(row.tokens_per_s, plain[row.format, row.prompt, row.temperature], strict=True)
        ratios = spread([own / other for own, other in pairs], 2)
        task = [row.format, row.prompt, f"{row.temperature:g}"]
        return [*task, row.engine, row.drafter, spread(row.tokens_per_s, 1), ratios]

    header = ["Format", "Prompt", "Temperature", "Engine", "Drafter", "Decode"]
    yield table([*header, "To Diecast without drafts"], map(cells, results.speculation))


def markdown(results: Results) -> str:
    blocks = ["# Benchmark results", f"`{results.command}`"]
    if results.machine:
        blocks += machine_section(results.machine)
    blocks += speed_section(results)
    if results.position_cost:
        blocks += position_section(results)
    blocks += generation_section(results)
    if results.startup_seconds:
        blocks.append(f"## {pretrained.MODEL}: process start to first token")
        rows = ([name, milliseconds(times)] for name, times in results.startup_seconds.items())
        blocks.append(table(["Format", "Milliseconds"], rows))
    if results.quality:
        blocks += quality_section(results)
    if results.divergences:
        blocks += divergence_section(results)
    blocks += four_bit_speed_section(results)
    if results.serving:
        blocks += serving_section(results)
    if results.speculation:
        blocks += speculation_section(results)
    if results.versions:
        blocks += ["## Versions", table(["Engine", "Version"], results.versions.items())]
    if results.skipped:
        blocks += ["## Skipped", table(["What", "Why"], results.skipped.items())]
    return "\n\n".join(blocks) + "\n"
