"""The counts and the estimate of a decode step that is split over several GPUs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tools.common.plan import Launch

from .evidence import Cut, Setting, decode_of, matrices
from .figures import Figures

SHAPE = "llama-3.3-70b"
# vLLM's published milliseconds a token, by the number of H100s, in fp8 with four clients.
PUBLISHED = {2: 17.4, 4: 11.8, 8: 9.1}
SETTING = Setting("fp8", 4)
POSITION = 1024


@dataclass
class Steps:
    """Of the model cut to one layer and to two. Each further layer adds what the second does."""

    layers: int
    launches: list[list[Launch]]

    def of_a_layer(self, measure: Callable[[list[Launch]], float]) -> float:
        one, two = map(measure, self.launches)
        return two - one

    def total(self, measure: Callable[[list[Launch]], float]) -> float:
        return measure(self.launches[0]) + (self.layers - 1) * self.of_a_layer(measure)


@dataclass
class Split:
    gpus: int
    steps: Steps
    whole: Steps
    seconds: float


def plan_steps(cut: Cut, gpus: int) -> Steps:
    setting = replace(SETTING, gpus=gpus)
    launches = [decode_of(replace(cut, layers=count).plan(setting), setting) for count in (1, 2)]
    return Steps(cut.config["num_hidden_layers"], launches)


def gather(cut: Cut, gpus: int, whole: Steps) -> Split:
    def seconds(layers: int) -> float:
        clock = replace(cut, layers=layers).clock(replace(SETTING, gpus=gpus))
        return sum(time for _, time in clock.steps([[(POSITION, 1)] * SETTING.batch])[0])

    one, two = seconds(1), seconds(2)
    return Split(gpus, plan_steps(cut, gpus), whole, one + (whole.layers - 1) * (two - one))


def weight_bytes(launches: list[Launch]) -> float:
    vectors = {one for launch in launches for one in launch.buffers if one.kind == "vector"}
    return sum(one.bytes for one in vectors.union(*map(matrices, launches)))


def exchanges(launches: list[Launch]) -> list[str]:
    return [mover for launch in launches for mover in launch.exchanges]


def share_of_weights(split: Split) -> Figures:
    yield split.gpus * split.steps.total(weight_bytes) / split.whole.total(weight_bytes), "a step"


def collectives(split: Split) -> Figures:
    yield split.steps.of_a_layer(lambda launches: len(exchanges(launches))), "a layer"


def host_transfers(split: Split) -> Figures:
    yield split.steps.total(lambda launches: exchanges(launches).count("host")), "a step"


def estimates(splits: list[Split]) -> list[list[str]]:
    return [
        ["Milliseconds a token", *(f"{split.gpus} GPUs" for split in splits)],
        ["Diecast, estimated", *(f"{split.seconds * 1e3:.1f}" for split in splits)],
        ["vLLM, measured", *(f"{PUBLISHED[split.gpus]}" for split in splits)],
    ]
