"""The counts of an fp8 KV cache, for one shape."""

from dataclasses import dataclass, replace

from tools.common.patterns import find
from tools.common.plan import Launch

from .cache import CacheLoop, cache_loop
from .evidence import Build, Cut, Setting
from .figures import PAGE_POSITIONS, Figures, faults_of
from .serving import SLOTS, layer_of, steps_of

SETTING = Setting("fp8", SLOTS, cache="fp8")


@dataclass
class Fp8Cache:
    layers: int
    build: Build

    def attentions(self) -> dict[str, Launch]:
        """By kernel, of all entries that draw."""
        steps = steps_of(self.build.plan).values()
        return {launch.kernel: launch for launch in (layer_of(step)[0] for step in steps)}

    def position_bytes(self, launch: Launch, of_scales: bool) -> float:
        """In all layers."""
        caches = {buffer for buffer in launch.buffers if buffer.kind == "cache"}
        page = sum(one.bytes for one in caches if one.name.endswith("_scales") == of_scales)
        return self.layers * page / PAGE_POSITIONS

    def loops(self) -> dict[str, CacheLoop]:
        kernels = self.build.kernels
        return {name: cache_loop(kernels[name], heads_of(name)[1]) for name in self.attentions()}


def heads_of(kernel: str) -> tuple[int, int]:
    """The number of KV heads, and their size."""
    count, size = find(r"_\d+x(\d+)x(\d+)_", kernel).groups()
    return int(count), int(size)


def gather(cut: Cut) -> Fp8Cache:
    return Fp8Cache(cut.config["num_hidden_layers"], replace(cut, layers=2).assemble(SETTING))


def bytes_per_element(cache: Fp8Cache) -> Figures:
    for name, launch in cache.attentions().items():
        count, size = heads_of(name)
        yield cache.position_bytes(launch, False) / (cache.layers * 2 * count * size), name


def issue_load(cache: Fp8Cache) -> Figures:
    return ((100 * loop.load, name) for name, loop in cache.loops().items())


def slow_code(cache: Fp8Cache) -> Figures:
    yield faults_of(cache.build)


def describe(cache: Fp8Cache) -> str:
    if not (loops := cache.loops()):
        return "not counted"
    name = max(loops, key=lambda one: loops[one].load)
    stored, scales = (cache.position_bytes(cache.attentions()[name], x) for x in (False, True))
    return (
        f"a position takes {stored:,.0f} bytes and {scales:,.0f} of scales; a layer has "
        f"{len(layer_of(cache.build.plan['step32']))} launches at 32 tokens; {name}: {loops[name]}"
    )
