"""The counts of the shapes with experts, DeltaNet layers or heads of several sizes."""

from dataclasses import dataclass, replace

from tools.common.plan import Buffer, Launch

from .evidence import CHUNK, POSITIONS, Build, Cut, Setting, matmuls, matrices
from .figures import PAGE_POSITIONS, Figures, faults_of

BATCH = 64


@dataclass(frozen=True)
class Family:
    layer_types: tuple[str, ...]
    """One of each kind that the shape has."""
    choices: int = 0
    most_launches: int = 7


FAMILIES = {
    "qwen3-30b-a3b": Family(("full_attention",), choices=8),
    "gpt-oss-20b": Family(("full_attention",), choices=4),
    "qwen3.5-27b": Family(("linear_attention", "full_attention")),
    "gemma-4-26b-a4b": Family(("sliding_attention", "full_attention"), choices=8, most_launches=9),
}


@dataclass
class Layers:
    family: Family
    step: list[Launch]
    """Of one token, through each kind of layer and then through each again."""
    alone: Build
    batched: Build


def gather(cut: Cut, family: Family) -> Layers:
    def repeated(times: int) -> Cut:
        types = family.layer_types * times
        return replace(cut, config=cut.config | {"layer_types": types}, layers=len(types))

    alone, once = Setting("bf16", 1), repeated(1)
    batched = Setting("bf16", BATCH)
    return Layers(
        family,
        repeated(2).plan(alone)["step1"],
        once.build(alone),
        once.build(batched, positions=1) if family.choices else once.assemble(batched),
    )


def is_mixer(launch: Launch) -> bool:
    return launch.kernel.startswith(("attention", "delta"))


def active_bytes(launches: list[Launch], choices: int) -> float:
    """The chosen experts, the other weights, the live keys and values, and DeltaNet's states."""
    needed: dict[Buffer, float] = {}
    for launch in launches:
        for one in matrices(launch):
            needed[one] = choices / one.experts if one.experts else 1
        for one in launch.buffers:
            if one.kind == "vector" or one.name.endswith("_state"):
                needed[one] = 1
            elif one.kind == "cache" and launch.kernel.startswith("attention"):
                needed[one] = POSITIONS / PAGE_POSITIONS
    return sum(one.bytes * share for one, share in needed.items())


def distinct_bytes(layers: Layers) -> Figures:
    if step := layers.alone.decode:
        launches = step.launches[: step.launches.index(matmuls(step.launches)[-1])]
        read = sum(step.count(launch, "distinct_bytes_read") for launch in launches)
        yield read / active_bytes(launches, layers.family.choices), "the layers"


def requests_of_each_byte(layers: Layers) -> Figures:
    """Of all matrices, and so of each chosen expert."""
    for build in (layers.alone, layers.batched):
        for launch in matmuls(build.decode.launches) if build.decode else ():
            if step := build.decode:
                asked, there = (
                    step.read(launch, matrices(launch), key)
                    for key in ("bytes_read", "distinct_bytes_read")
                )
                yield asked / there, f"{build.setting}: {launch.kernel}"


def launches_over_goal(layers: Layers) -> Figures:
    mixers = [index for index, launch in enumerate(layers.step) if is_mixer(launch)]
    for kind, first, after in zip(layers.family.layer_types, mixers, mixers[1:], strict=False):
        yield after - first - layers.family.most_launches, f"{kind} ({after - first} in all)"


def prefill_without_wgmma(layers: Layers) -> Figures:
    launches = layers.alone.plan.get(f"step{CHUNK}", [])
    for launch in (*matmuls(launches)[:-1], *filter(is_mixer, launches)):
        instructions = layers.alone.kernels[launch.kernel].instructions
        yield not any(one.name.endswith("GMMA") for one in instructions), launch.kernel


def slow_code(layers: Layers) -> Figures:
    return map(faults_of, (layers.alone, layers.batched))
