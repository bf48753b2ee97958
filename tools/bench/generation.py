"""What happens between forward passes: the cost of the sampler, and a second turn."""

from dataclasses import dataclass, replace
from pathlib import Path

from .engines import Profile, Work, bench_artifact, decode_profile

BATCH = 8
BATCH_PROMPT_TOKENS = 128
EARLIER_TOKENS = 1000
TURN_TOKENS = 1024
WHOLE_SAMPLER = (
    *("--temperature", 0.8, "--top-k", 40, "--top-p", 0.95, "--repetition-penalty", 1.1),
    *("--frequency-penalty", 0.1, "--presence-penalty", 0.1),
)


@dataclass
class SecondTurn:
    earlier_tokens: int
    prompt_tokens: int
    prefilled_tokens: int
    first_token_s: float


def added_share(greedy: Profile, sampled: Profile, vocabulary: int) -> float:
    """Only the head and the commit differ, so all other kernels serve each run as its clock."""

    def step_over_layers(profile: Profile) -> float:
        seconds = {name: time["seconds"] for name, time in profile.items()}
        samplers = (f"gemv_{vocabulary}x", "commit")
        layers = sum(value for name, value in seconds.items() if not name.startswith(samplers))
        return sum(seconds.values()) / layers

    return step_over_layers(sampled) / step_over_layers(greedy) - 1


def sampler_cost(artifact: Path, work: Work) -> float:
    work = replace(work, new_tokens=128)
    greedy = decode_profile(artifact, work, "--temperature", 0)
    return added_share(greedy, decode_profile(artifact, work, *WHOLE_SAMPLER), work.vocabulary)


def second_turn(artifact: Path, work: Work) -> SecondTurn:
    turn = replace(work, prompt_tokens=TURN_TOKENS)
    result = bench_artifact(artifact, turn, "--cached-tokens", EARLIER_TOKENS)
    prefilled = TURN_TOKENS - result["cached_tokens"]
    return SecondTurn(EARLIER_TOKENS, TURN_TOKENS, prefilled, result["time_to_first_token_s"])
