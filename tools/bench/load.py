"""Clients that load an OpenAI-compatible server on loopback, and time its answers."""

import contextlib
import http.client
import json
import random
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

from tools.common.corpus import PERPLEXITY_TEXT

from .support import Unavailable

CLIENTS = 64
PATIENCE_S = 120


@dataclass(frozen=True)
class Request:
    prompt: str
    new_tokens: int
    fault: Literal["malformed", "abandoned"] | None = None


@dataclass(frozen=True)
class Answer:
    prompt_tokens: int
    new_tokens: int
    first_token_s: float
    last_token_s: float


def draw_requests(count: int) -> list[Request]:
    """A tenth of them have a fault. A shorter list is the start of a longer one."""
    words = PERPLEXITY_TEXT.read_text().split()
    rng, requests = random.Random(0), []
    for index in range(count):
        start = rng.randrange(len(words) - 20)
        prompt = " ".join(words[start : start + rng.randint(4, 20)])
        fault: Literal["malformed", "abandoned"] | None = None
        if index % 10 == 9:
            fault = "malformed" if index % 20 == 9 else "abandoned"
        requests.append(Request(prompt, rng.randint(4, 16), fault))
    return requests


def connect(port: int) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S))


def ask(port: int, request: Request, sampler: Mapping[str, float] | None = None) -> Answer | None:
    settings = {"max_tokens": request.new_tokens, "temperature": 0, "ignore_eos": True}
    streams = {"stream": True, "stream_options": {"include_usage": True}}
    body = json.dumps({"prompt": request.prompt, **settings, **streams, **(sampler or {})})
    is_malformed = request.fault == "malformed"
    start = time.perf_counter()
    with connect(port) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/v1/completions", body[:-1] if is_malformed else body, headers)
        with connection.getresponse() as response:
            if (response.status != 200) != is_malformed:
                raise Unavailable(f"{request} got the status {response.status}")
            if is_malformed:
                return None
            response.readline()
            first = time.perf_counter()
            if request.fault:
                return None
            events = response.read().split(b"data: ")
    last = time.perf_counter()
    usage = json.loads(events[-2]).get("usage", {}) if len(events) > 2 else {}
    if usage.get("completion_tokens") != request.new_tokens:
        raise Unavailable(f"{request} ended with the usage {usage}")
    return Answer(usage["prompt_tokens"], request.new_tokens, first - start, last - start)


def send(port: int, requests: Sequence[Request]) -> list[Answer]:
    """The answers to the good requests. A client sends its next as soon as one has ended."""
    with ThreadPoolExecutor(CLIENTS) as pool:
        try:
            return [answer for answer in pool.map(partial(ask, port), requests) if answer]
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"a request failed: {error!r}") from error
