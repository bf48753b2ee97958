"""The results as text, short enough to read at the end of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from .speed import CARVE_OUTS

Outcomes = dict[str, dict[str, Any]]

STATUSES = ("passed", "failed", "timed_out", "skipped", "pending")
ENGINES = {
    "3/pdl_on": "Diecast",
    "3/pdl_off": "no PDL",
    "4/eager": "eager",
    "4/compiled": "compiled",
    "4/max_autotune": "autotuned",
    "4/vllm": "vLLM",
    "4/sglang": "SGLang",
}
COMPARISONS = (
    ("decode, tokens/s", "standard", "decode_tokens_per_s", ".1f"),
    ("prefill, tokens/s", "standard", "prefill_tokens_per_s", ".0f"),
    ("long prompt, tokens/s", "long_prompt", "prefill_tokens_per_s", ".0f"),
    ("to 50 tokens, s", "plain", "total_s", ".3f"),
)
LATENCIES = {"TTFT": "time_to_first_token", "ITL": "inter_token"}
SHOWN_FAULTS = 12


def aligned(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in padded) if rows else ""


def passed(outcomes: Outcomes, series: str) -> Iterator[tuple[list[str], dict[str, Any]]]:
    for name, outcome in outcomes.items():
        if name.startswith(f"{series}/") and outcome["status"] == "passed":
            yield name.split("/")[2:], outcome["figures"]


def summary(outcomes: Outcomes) -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name in sorted(outcomes, key=lambda name: name[0]):
        counts["/".join(name.split("/")[:2])][outcomes[name]["status"]] += 1
    rows = [[series, *(found[s] or "" for s in STATUSES)] for series, found in counts.items()]
    return aligned(["jobs", *STATUSES], rows)


def limits(outcomes: Outcomes) -> str:
    rows = [
        [f"{kind} {unit}", f"{figures[key] / scale:.1f}", f"{figures[f'best_{key}'] / scale:.1f}"]
        for series, key, scale, unit in (
            ("2/bandwidth", "bytes_per_s", 1e9, "bandwidth, GB/s"),
            ("2/matmul", "flop_per_s", 1e12, "matmul, TFLOP/s"),
        )
        for (kind,), figures in passed(outcomes, series)
    ]
    return aligned(["limit", "median", "best"], rows)


def comparison(outcomes: Outcomes, title: str, workload: str, key: str, style: str) -> str:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for series, engine in ENGINES.items():
        for (shape, kind), figures in passed(outcomes, series):
            if kind == workload:
                cells[shape][engine] = format(figures[key], style)
                if series == "3/pdl_on" and key == "decode_tokens_per_s":
                    rate = figures[key] * figures["weight_bytes_per_token"] / 1e9
                    cells[shape]["weights GB/s"] = f"{rate:.0f}"
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    rows = [[shape, *(row.get(column, "-") for column in columns)] for shape, row in cells.items()]
    return aligned([title, *columns], rows)


def serving(outcomes: Outcomes) -> str:
    latencies = [f"{kind}_p{rank}_s" for kind in LATENCIES.values() for rank in (50, 99)]
    rows = [
        [
            " ".join(name),
            figures["concurrency"],
            f"{figures['output_tokens_per_s']:.0f}",
            *(f"{figures[key] * 1e3:.1f}" for key in latencies),
            figures["preemptions"],
        ]
        for name, figures in passed(outcomes, "3/serving")
    ]
    titles = [f"{kind} p{rank}, ms" for kind in LATENCIES for rank in (50, 99)]
    return aligned(["serving", "at once", "tokens/s", *titles, "preemptions"], rows)


def speculation(outcomes: Outcomes) -> str:
    kinds = {"plain": "no head", "no_draft": "--no-draft", "all_accepted": "all drafts accepted"}
    rows = [
        [shape, *(f"{figures[f'{kind}_tokens_per_s']:.1f}" for kind in kinds)]
        for (shape,), figures in passed(outcomes, "3/speculation")
    ]
    return aligned(["speculation, tokens/s", *kinds.values()], rows)


def carve_outs(outcomes: Outcomes) -> str:
    found = {shape: by_size for (shape,), by_size in passed(outcomes, "3/carve_outs")}
    rows = [
        [shape, *(f"{figures['decode_tokens_per_s']:.1f}" for figures in by_size.values())]
        for shape, by_size in found.items()
    ]
    return aligned(["decode by carve-out, tokens/s", *CARVE_OUTS], rows)


def kernels(outcomes: Outcomes) -> str:
    rows = []
    for (shape, _), profile in passed(outcomes, "3/kernels"):
        total = sum(kernel["seconds"] for kernel in profile["decode"].values())
        for name, kernel in sorted(profile["decode"].items(), key=lambda row: -row[1]["seconds"]):
            microseconds = kernel["seconds"] / kernel["launches"] * 1e6
            rows.append(
                [f"{shape} {name}", f"{microseconds:.1f}", f"{kernel['seconds'] / total:.0%}"]
            )
    return aligned(["decode kernel, alone", "us", "share"], rows)


def remarks(outcomes: Outcomes) -> str:
    faults = [
        f"{name} {outcome['status']}: {outcome['message'][:200]}"
        for name, outcome in outcomes.items()
        if outcome["status"] in ("failed", "timed_out")
    ]
    if len(faults) > SHOWN_FAULTS:
        faults[SHOWN_FAULTS:] = [f"and {len(faults) - SHOWN_FAULTS} more, in the JSON file"]
    reasons = {o["message"] for o in outcomes.values() if o["status"] == "skipped"}
    return "\n".join([*faults, *(f"skipped: {reason}" for reason in sorted(reasons))])


def render(content: dict[str, Any]) -> str:
    kit, machine, outcomes = content["kit"], content["machine"], content["results"]
    title = f"{kit['diecast']} ({kit['commit']}) on {machine['gpu'] or 'no GPU'}"
    sections = [
        title + (", with PyTorch on the CPU" if machine["torch_device"] == "cpu" else ""),
        kernels(outcomes),
        limits(outcomes),
        *(comparison(outcomes, *compared) for compared in COMPARISONS),
        carve_outs(outcomes),
        serving(outcomes),
        speculation(outcomes),
        summary(outcomes),
        remarks(outcomes),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
