"""The one stopwatch that every peer is timed with."""

import time
from collections.abc import Callable


class Stopwatch:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.clock = clock
        self.times = [clock()]

    def token(self) -> None:
        self.times.append(self.clock())

    def result(self, new_tokens: int) -> dict[str, float]:
        start, *tokens = self.times
        if len(tokens) != new_tokens:
            raise RuntimeError(f"{len(tokens)} tokens came instead of {new_tokens}")
        return {
            "time_to_first_token_s": tokens[0] - start,
            "inter_token_s": (tokens[-1] - tokens[0]) / (new_tokens - 1),
        }
