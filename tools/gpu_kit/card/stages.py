"""The jobs of each stage, with the most telling first, since a stage ends when its time is up."""

from collections.abc import Iterator, Sequence
from typing import Any

from .jobs import Job

# Others have published speeds of these.
LEADING_SHAPES = ("llama-3.2-1b", "llama-3.1-8b")

Manifest = dict[str, Any]


def correctness(manifest: Manifest) -> Iterator[Job]:
    models = manifest["models"]
    for series, pdl in (("pdl_off", False), ("pdl_on", True)):
        for model in models:
            yield Job(f"1/{series}/{model}", "accuracy.check_model", [model, pdl], 25)
    for model, series in manifest["batches"].items():
        yield Job(f"1/batch/{model}", "batches.check_batch", [model], 40)
        if "sampling" in series:
            yield Job(f"1/sampling/{model}", "sampling.check_sampling", [f"models/{model}"], 40)
        if "preemption" in series:
            yield Job(f"1/preemption/{model}", "batches.check_preemption", [model], 40)
        if "speculation" in series:
            path = f"models/{model}"
            yield Job(f"1/speculation/{model}", "speculation.check_speculation", [path], 40)
        if "constraints" in series:
            yield Job(f"1/constraints/{model}", "constraints.check_constraints", [model], 40)
    for model in manifest["split"]:
        yield Job(f"1/several_gpus/{model}", "several_gpus.check_collectives", [model], 120)
    for case in manifest["calibration"]:
        yield Job(f"1/calibration/{case['name']}", "calibration.replay", [case["file"]], 15, "cuda")
    for index, model in enumerate(models):
        for tool in ("memcheck", "racecheck", "synccheck") if index < 4 else ("memcheck",):
            yield Job(f"1/{tool}/{model}", "sanitizer.sanitize", [model, tool], 45)


def limits(device: str) -> Iterator[Job]:
    for kind in ("copy", "read"):
        yield Job(f"2/bandwidth/{kind}", "limits.bandwidth", [device, kind], 45, "torch")
    for dtype in ("bfloat16", "float16"):
        yield Job(f"2/matmul/{dtype}", "limits.matmul_rate", [device, dtype], 45, "torch")


def gigabytes(shape: dict[str, Any]) -> float:
    return float(shape["weight_bytes"] / 1e9)


def serving(manifest: Manifest) -> Iterator[Job]:
    for name, workloads in manifest["serving"].items():
        for kind, workload in workloads.items():
            path = f"shapes/{name}/{kind}"
            yield Job(f"3/same_answers/{name}/{kind}", "sampling.check_sampling", [path], 60)
            sizes = [workload[key] for key in ("prompt_tokens", "new_tokens", "batch")]
            job = f"3/serving/{name}/{kind}"
            yield Job(job, "speed.serve", [name, kind, *sizes], workload["seconds"])


def speculation(manifest: Manifest) -> Iterator[Job]:
    for name in manifest["drafted"]:
        path = f"shapes/{name}/drafting"
        yield Job(f"3/same_answers/{name}/drafting", "speculation.check_speculation", [path], 60)
        arguments = [name, *manifest["shapes"][name]["workloads"]["standard"]]
        yield Job(f"3/speculation/{name}", "speculation.time_rounds", arguments, 90)


def carve_outs(manifest: Manifest) -> Iterator[Job]:
    for name, shape in manifest["shapes"].items():
        arguments = [name, *shape["workloads"]["standard"]]
        seconds = 60 + 2 * gigabytes(shape)
        yield Job(f"3/carve_outs/{name}", "speed.compare_carve_outs", arguments, seconds)


def speed(manifest: Manifest) -> Iterator[Job]:
    def for_each_shape(series: str, workload: str, function: str, *more: Any) -> Iterator[Job]:
        for name, shape in manifest["shapes"].items():
            if tokens := shape["workloads"].get(workload):
                seconds = 25 + gigabytes(shape)
                yield Job(
                    f"3/{series}/{name}/{workload}", function, [name, *tokens, *more], seconds
                )

    yield from for_each_shape("pdl_on", "standard", "speed.bench", True)
    yield from serving(manifest)
    yield from speculation(manifest)
    yield from for_each_shape("pdl_on", "plain", "speed.bench", True)
    yield from for_each_shape("kernels", "standard", "speed.time_kernels")
    yield from for_each_shape("pdl_on", "long_prompt", "speed.bench", True)
    yield from for_each_shape("pdl_off", "standard", "speed.bench", False)
    yield from for_each_shape("same_bits", "standard", "speed.compare_pdl")
    yield from carve_outs(manifest)


def peers(manifest: Manifest, device: str, autotuned: Sequence[str]) -> Iterator[Job]:
    shapes = {name: shape for name, shape in manifest["shapes"].items() if "+" not in name}

    def measure(engine: str, name: str, *workloads: str) -> Iterator[Job]:
        loading = gigabytes(shapes[name])
        seconds = {"eager": 90 + loading, "max_autotune": 370}.get(engine, 240 + loading)
        for workload in workloads or shapes[name]["workloads"]:
            if tokens := shapes[name]["workloads"].get(workload):
                job = f"4/{engine}/{name}/{workload}"
                # After a second length of cache, torch.compile would make slower, dynamic code.
                shared = {"eager": engine, "vllm": engine + name, "sglang": engine + name}
                arguments = [engine, device, name, *tokens]
                yield Job(job, "peers.measure", arguments, seconds, shared.get(engine, job))

    def contend(name: str) -> Iterator[Job]:
        # transformers compiles only the decode step, so a long prompt would tell nothing new.
        yield from measure("compiled", name, "standard", "plain")
        yield from measure("vllm", name)
        yield from measure("sglang", name)

    smallest = sorted(shapes, key=lambda name: gigabytes(shapes[name]))[:1]
    for name in autotuned:
        yield from measure("max_autotune", name, "standard")
    for name in shapes:
        yield from measure("eager", name)
    for name in [name for name in LEADING_SHAPES if name in shapes]:
        yield from contend(name)
    for name in [name for name in smallest if name not in autotuned]:
        yield from measure("max_autotune", name, "standard")
    for name in [name for name in shapes if name not in LEADING_SHAPES]:
        yield from contend(name)


def tuning(manifest: Manifest) -> Iterator[Job]:
    for name in manifest["tuning"]:
        yield Job(f"5/tuning/{name}", "tuning.tune", [name], 90)
