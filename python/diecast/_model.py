"""A loaded model, and the streams of its answers."""

import ctypes
import json
import operator
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self, TypedDict, TypeVar, Unpack, cast, overload

from diecast._library import Api, Chunk, Error, Lock, Options, StrPath, api_of

FinishReason = Literal["stop", "length", "cancelled"]
Prompt = str | Iterable[int]
Messages = Sequence[Mapping[str, Any]]

_T = TypeVar("_T")
_FINISH_REASONS: list[FinishReason | None] = [None, "stop", "length", "cancelled"]
_CONSTRAINT_KEYS = {
    "json_schema": "json",
    "regex": "regex",
    "choice": "choice",
    "grammar": "grammar",
}
# Python sees Ctrl-C only between two calls of the library.
_PATIENCE_MS = 100


class Described(Protocol):
    """A Pydantic class."""

    def model_json_schema(self) -> dict[str, Any]: ...


class Settings(TypedDict, total=False):
    """What is left out takes the model's default."""

    max_tokens: int
    min_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    logit_bias: dict[int, float]
    logprobs: int
    seed: int
    stop: str | list[str]
    ignore_eos: bool
    chat_template_kwargs: dict[str, Any]
    json_schema: dict[str, Any] | Described
    regex: str
    choice: list[str]
    grammar: str
    response_format: dict[str, Any] | Described
    structured_outputs: dict[str, Any]


@dataclass
class Completion:
    text: str = ""
    ids: list[int] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    prompt_tokens: int = 0
    # For each id, if they were asked for: {"logprob": -0.4, "top": [{"id": 7, "logprob": -0.4}]}.
    logprobs: list[dict[str, Any]] = field(default_factory=list)


class Stream:
    """A request that is running. Iterating gives its text in pieces, and dropping it cancels it."""

    def __init__(self, model: "Model", api: Api, handle: int):
        # It keeps the model open.
        self._model, self._api, self._handle = model, api, handle
        self._lock = Lock()
        self.completion = Completion()
        """All that has been read so far."""

    def __del__(self) -> None:
        self._api.release(self._handle)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        whole, chunk = self.completion, Chunk()
        with self._lock:
            while not whole.finish_reason:
                if self._api.read(self._handle, _PATIENCE_MS, chunk) != 0:
                    raise self._api.error()
                whole.ids += chunk.ids[: chunk.id_count]
                whole.logprobs += json.loads(chunk.logprobs or b"[]")
                whole.prompt_tokens = chunk.prompt_tokens
                whole.finish_reason = _FINISH_REASONS[chunk.finish]
                if text := ctypes.string_at(chunk.text, chunk.text_bytes).decode():
                    whole.text += text
                    return text
        raise StopIteration

    def result(self) -> Completion:
        """Reads to the end."""
        try:
            for _ in self:
                pass
        finally:
            self.cancel()
        return self.completion

    def cancel(self) -> None:
        """Any thread may call it. The stream ends within a step of the model."""
        self._api.cancel(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


def _refuse_bytes(value: _T) -> _T:
    """Bytes iterate as integers, and so would pass for token ids."""
    is_byte_view = isinstance(value, memoryview) and value.itemsize == 1
    if is_byte_view or isinstance(value, bytes | bytearray):
        raise TypeError(f"text must be a str, not {type(value).__name__}; decode it first")
    return value


def _is_list_of_prompts(value: object) -> bool:
    """A list of token ids is one prompt, also if those are scalars of NumPy or PyTorch."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return isinstance(value[0], Sequence) or getattr(value[0], "ndim", 0) > 0


def _spell_constraint(request: dict[str, Any]) -> None:
    """Turns the keywords that a file of prompts lacks into those that it has."""
    if hasattr(described := request.get("response_format"), "model_json_schema"):
        schema = {"schema": cast(Described, described).model_json_schema(), "strict": True}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    for keyword, key in _CONSTRAINT_KEYS.items():
        if (value := request.pop(keyword, None)) is not None:
            spelled = value.model_json_schema() if hasattr(value, "model_json_schema") else value
            request["structured_outputs"] = {
                **(request.get("structured_outputs") or {}),
                key: spelled,
            }


class Model:
    """Any thread may use it. Requests that run at the same time share the batch."""

    def __init__(self, api: Api, handle: int):
        self._api, self._handle = api, handle
        self._lock = Lock()
        self._calls, self._is_closed = 0, False
        self._finalizer = weakref.finalize(self, api.close, handle)
        self.info: dict[str, Any] = json.loads(api.info())
        """As `info --json` prints it."""

    def tokenize(self, text: str) -> list[int]:
        content = _refuse_bytes(text).encode()
        count = len(content) + 1
        with self._live() as handle:
            while True:
                ids = (ctypes.c_int32 * count)()
                count = self._api.tokenize(handle, content, len(content), ids, len(ids))
                if count < 0:
                    raise self._api.error()
                if count <= len(ids):
                    return list(ids[:count])

    # A str is a sequence of str too, and the first form wins for it.
    @overload
    def generate(self, prompt: Prompt, **settings: Unpack[Settings]) -> Completion: ...  # type: ignore[overload-overlap]
    @overload
    def generate(
        self, prompt: Sequence[Prompt], **settings: Unpack[Settings]
    ) -> list[Completion]: ...
    def generate(self, prompt: Any, **settings: Unpack[Settings]) -> Completion | list[Completion]:
        """Continues raw text, or token ids. A list of such prompts shares the batch, and gives a
        list of completions in the same order."""
        if not _is_list_of_prompts(prompt):
            return self.stream(prompt, **settings).result()
        with ExitStack() as running:
            streams = [running.enter_context(self.stream(one, **settings)) for one in prompt]
            return [stream.result() for stream in streams]

    def chat(self, messages: str | Messages, **settings: Unpack[Settings]) -> Completion:
        """Answers a conversation. A string is one message of the user."""
        return self.stream_chat(messages, **settings).result()

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Stream:
        if isinstance(prompt, str):
            return self._submit({"prompt": prompt, **settings})
        return self._submit({"ids": list(map(operator.index, _refuse_bytes(prompt))), **settings})

    def stream_chat(self, messages: str | Messages, **settings: Unpack[Settings]) -> Stream:
        listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self._submit({"messages": list(map(dict, _refuse_bytes(listed))), **settings})

    def close(self) -> None:
        """Frees the weights and the device. Streams that have not ended then raise Error."""
        with self._lock:
            self._is_closed = True
            if self._calls == 0:
                self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _live(self) -> Iterator[int]:
        """The handle, for one call. No lock is held, as a constraint may take seconds to compile.
        If the model is closed meanwhile, the last call frees it."""
        with self._lock:
            if self._is_closed or not self._finalizer.alive:
                raise Error("the model has been closed")
            self._calls += 1
        try:
            yield self._handle
        finally:
            with self._lock:
                self._calls -= 1
                if self._is_closed and self._calls == 0:
                    self._finalizer()

    def _submit(self, request: dict[str, Any]) -> Stream:
        _spell_constraint(request)
        line = json.dumps(request, allow_nan=False).encode()
        with self._live() as model:
            handle = self._api.submit(model, line)
        if not handle:
            raise self._api.error()
        return Stream(self, self._api, handle)


def load(
    library: StrPath,
    *,
    weights: StrPath | None = None,
    device: int = 0,
    threads: int | None = None,
    kv_memory: int | None = None,
    prefix_reuse: bool = True,
) -> Model:
    """Opens what `compile` wrote. The keywords are the executable's options; sizes are in bytes."""
    api = api_of(library)
    path = None if weights is None else os.fsencode(weights)
    options = Options(path, kv_memory or 0, device, threads or 0, not prefix_reuse)
    # ctypes wraps a number around without a word.
    if (options.kv_memory, options.device, options.threads) != (
        kv_memory or 0,
        device,
        threads or 0,
    ):
        raise Error("kv_memory, device or threads is out of range")
    if not (handle := api.open(options)):
        raise api.error()
    return Model(api, handle)
