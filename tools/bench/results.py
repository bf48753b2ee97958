"""Everything that one run measured, and the figures that follow from it."""

from dataclasses import dataclass, field
from statistics import median

from .four_bits import Divergence
from .generation import SecondTurn
from .machine import Machine
from .position import PositionCost
from .serving import Served
from .speculation import Speculated
from .speed import Series, rates
from .workload import FORMATS, Config, cache_bytes, prefill_operations, weight_bytes


@dataclass
class Quality:
    engine: str
    format: str
    perplexity: float


@dataclass
class Results:
    command: str
    shape: str
    config: Config
    new_tokens: int
    format_version: int = 1
    machine: Machine | None = None
    versions: dict[str, str] = field(default_factory=dict)
    speed: list[Series] = field(default_factory=list)
    # The first format at a near position and at a far one, in each round.
    positions: list[int] = field(default_factory=list)
    position_cost: list[PositionCost] = field(default_factory=list)
    # Engines alone and in a batch.
    batch: list[Series] = field(default_factory=list)
    # What the whole sampler adds to a greedy step, as a share of it, in each round.
    sampler_cost: list[float] = field(default_factory=list)
    second_turn: SecondTurn | None = None
    startup_seconds: dict[str, list[float]] = field(default_factory=dict)
    quality_tokens: int = 0
    quality: list[Quality] = field(default_factory=list)
    divergences: list[Divergence] = field(default_factory=list)
    # By pretrained model, its int4 and its Q4_K_M in each engine.
    four_bit_speed: dict[str, list[Series]] = field(default_factory=dict)
    serving_format: str = ""
    serving: list[Served] = field(default_factory=list)
    speculation: list[Speculated] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def peak(self, kind: str) -> float:
        assert self.machine
        return self.machine.peaks[kind]

    def mean_position(self, series: Series) -> float:
        """How many positions its decode steps attend to, on average."""
        return series.prompt_tokens + self.new_tokens / 2

    def lead(self, series: Series, phase: str) -> tuple[float, Series] | None:
        """Its speed over that of the fastest peer with as many bits, and scales as fine."""
        peers = [
            other
            for other in self.speed
            if other.engine != "diecast"
            and other.prompt_tokens == series.prompt_tokens
            and FORMATS[other.format].no_coarser_than(FORMATS[series.format])
        ]
        if not peers:
            return None
        fastest = max(peers, key=lambda peer: median(rates(peer, phase)))
        return median(rates(series, phase)) / median(rates(fastest, phase)), fastest

    def share_of_peak(self, series: Series) -> float:
        per_token = prefill_operations(self.config, series.prompt_tokens) / series.prompt_tokens
        peak = self.peak(series.format.split("-")[0])
        return per_token * median(rates(series, "prefill")) / peak

    def share_of_bandwidth(self, series: Series) -> float:
        weights = series.weight_bytes_per_token or weight_bytes(self.config, FORMATS[series.format])
        per_token = weights + cache_bytes(self.config, self.mean_position(series))
        pairs = zip(rates(series, "decode"), series.read_per_s, strict=True)
        return median(per_token * rate / bandwidth for rate, bandwidth in pairs)
