"""What a long context adds to a decoded token."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .engines import Profile, Work, decode_profile
from .workload import Config, cache_bytes


@dataclass
class PositionCost:
    """Seconds per token: attention's at two positions, and those of reading the extra cache."""

    near: float
    far: float
    reading: float

    @property
    def ratio(self) -> float:
        return (self.far - self.near) / self.reading


def attention_seconds(profile: Profile) -> float:
    """No other kernel depends on the position, and the drift of the others would hide these."""
    steps = sum(time["launches"] for name, time in profile.items() if name.startswith("commit"))
    kernels = (time for name, time in profile.items() if name.startswith("attention"))
    return sum(time["seconds"] for time in kernels) / steps


def measure(
    artifact: Path, config: Config, near: Work, far: Work, bandwidth: Callable[[], float]
) -> PositionCost:
    near_s, far_s = (attention_seconds(decode_profile(artifact, work)) for work in (near, far))
    extra_bytes = cache_bytes(config, far.prompt_tokens - near.prompt_tokens)
    return PositionCost(near_s, far_s, extra_bytes / bandwidth())
