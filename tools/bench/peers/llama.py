"""llama.cpp, through the bare bindings of its C API."""

import ctypes
import os

import llama_cpp as api
import numpy as np

from .timing import Stopwatch

api.llama_backend_init()


def version() -> str:
    features = api.llama_print_system_info().decode()
    enabled = [part.split()[-3] for part in features.split("|") if part.rstrip().endswith("= 1")]
    return f"llama-cpp-python {api.__version__} ({' '.join(enabled)})"


def quantize(source: str, output: str, kind: str, pure: bool) -> None:
    """Unless `pure`, llama.cpp keeps the head in a finer type."""
    options = api.llama_model_quantize_default_params()
    options.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
    options.pure = pure
    options.nthread = len(os.sched_getaffinity(0))
    if api.llama_model_quantize(os.fsencode(source), os.fsencode(output), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantize {source}")


class Model:
    def __init__(
        self,
        path: str,
        threads: int,
        context: int,
        flash_attention: bool = True,
        micro_batch: int = 512,
        repack: bool = True,
        sequences: int = 1,
    ) -> None:
        self.sequences = sequences
        loading = api.llama_model_default_params()
        loading.use_extra_bufts = repack
        model = api.llama_model_load_from_file(os.fsencode(path), loading)
        if not model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        options = api.llama_context_default_params()
        options.n_ctx = options.n_batch = context * sequences
        options.n_seq_max = sequences
        options.n_ubatch = micro_batch
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)
        self.context = api.llama_init_from_model(model, options)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot make a context of {context} positions")
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.batch = api.llama_batch_init(context * sequences, 0, 1)

    def feed(self, rows: list[list[int]], position: int, logits_of_all: bool = False) -> None:
        """Each row continues one sequence."""
        if position == 0:
            api.llama_memory_clear(api.llama_get_memory(self.context), False)
        batch = self.batch
        batch.n_tokens = 0
        for sequence, ids in enumerate(rows):
            for offset, token in enumerate(ids):
                index = batch.n_tokens
                batch.token[index], batch.pos[index] = token, position + offset
                batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequence
                batch.logits[index] = logits_of_all or offset == len(ids) - 1
                batch.n_tokens += 1
        if status := api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")

    def logits(self, index: int) -> "np.typing.NDArray[np.float32]":
        row = api.llama_get_logits_ith(self.context, index)
        return np.ctypeslib.as_array(row, (self.vocabulary,))

    def generate(self, prompt: list[int], new_tokens: int) -> dict[str, float]:
        watch = Stopwatch()
        rows = [prompt[shift:] + prompt[:shift] for shift in range(self.sequences)]
        position = 0
        for _ in range(new_tokens):
            self.feed(rows, position)
            length = len(rows[0])
            position += length
            rows = [[int(self.logits((row + 1) * length - 1).argmax())] for row in range(len(rows))]
            watch.token()
        return watch.result(new_tokens)

    def write_logits(self, ids: list[int], output: str) -> None:
        self.feed([ids], 0, logits_of_all=True)
        np.save(output, np.stack([self.logits(index) for index in range(len(ids))]))

    def loss(self, ids: list[int]) -> float:
        """The summed negative log-likelihood of each id after the first."""
        self.feed([ids], 0, logits_of_all=True)
        total = 0.0
        for index, following in enumerate(ids[1:]):
            row = self.logits(index)
            row = row - row.max()
            total += float(np.log(np.exp(row).sum(dtype=np.float64)) - row[following])
        return total
