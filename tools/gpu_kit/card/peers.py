"""Stage 4: the same shapes in other engines, with random weights, greedy, at batch 1."""

import gc
import importlib.util
import json
import random
import statistics
import time
from pathlib import Path
from typing import Any

from .limits import import_torch
from .support import KIT, Failed, Figures, Skipped, read_manifest

REPEATS = 3
COMPILE_MODES = {"eager": None, "compiled": "reduce-overhead", "max_autotune": "max-autotune"}


def require_count(found: int, wanted: int) -> None:
    if found != wanted:
        raise Failed(f"the engine generated {found} tokens, and not {wanted}")


class Stopwatch:
    """A streamer for generate(), which hands it the prompt and then each token on the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


class Transformers:
    def __init__(self, folder: Path, config: dict[str, Any], device: str, mode: str | None) -> None:
        self.torch = torch = import_torch(device)
        import transformers

        gc.collect()
        torch.cuda.empty_cache()
        # The keyword for the type has changed between versions, but the default works in all.
        dtype = getattr(torch, config["torch_dtype"])
        torch.set_default_dtype(dtype)
        with torch.device(device):
            described = transformers.AutoConfig.from_pretrained(folder)
            self.model = transformers.AutoModelForCausalLM.from_config(described).eval()
        torch.set_default_dtype(torch.float32)
        if self.model.dtype != dtype:
            raise Failed(f"transformers made the model in {self.model.dtype}, and not {dtype}")
        self.model.generation_config.eos_token_id = None

        self.options: dict[str, Any] = {}
        if mode:
            compiling = transformers.CompileConfig(mode=mode)
            compiling._compile_all_devices = True
            self.options = {"cache_implementation": "static", "compile_config": compiling}

    def run(self, prompt: list[int], new_tokens: int) -> tuple[float, float]:
        """Seconds until the first token, and until the last."""
        ids = self.torch.tensor([prompt], device=self.model.device)
        given = {"attention_mask": self.torch.ones_like(ids), "max_new_tokens": new_tokens}
        given |= {"do_sample": False, "return_dict_in_generate": True}
        watch, start = Stopwatch(), time.perf_counter()
        output = self.model.generate(ids, streamer=watch, **given, **self.options)
        require_count(len(watch.times) - 1, new_tokens)
        if self.options:
            self.keep_cache(output.past_key_values)
        return watch.times[1] - start, watch.times[-1] - start

    def keep_cache(self, cache: Any) -> None:
        """A new cache for each run would have the CUDA graph recorded again inside the timing."""
        # transformers decides for itself whether to compile, and at most warns if it does not.
        if not self.torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise Failed("transformers did not compile the model")
        cache.reset()
        self.options.pop("cache_implementation", None)
        self.options["past_key_values"] = cache


class Server:
    """An engine that answers only whole requests, so the first token is a request of its own."""

    def generate(self, prompt: list[int], new_tokens: int) -> int:
        raise NotImplementedError

    def run(self, prompt: list[int], new_tokens: int) -> tuple[float, float]:
        seconds = {}
        for count in sorted({1, new_tokens}):
            start = time.perf_counter()
            require_count(self.generate(prompt, count), count)
            seconds[count] = time.perf_counter() - start
        return seconds[1], seconds[new_tokens]


class Vllm(Server):
    def __init__(self, folder: Path, config: dict[str, Any], context: int) -> None:
        import vllm

        self.sampling = vllm.SamplingParams
        self.engine = vllm.LLM(
            model=str(folder),
            dtype=config["torch_dtype"],
            load_format="dummy",
            skip_tokenizer_init=True,
            enable_prefix_caching=False,
            max_model_len=context,
            max_num_seqs=1,
        )

    def generate(self, prompt: list[int], new_tokens: int) -> int:
        greedy = self.sampling(
            temperature=0, max_tokens=new_tokens, ignore_eos=True, detokenize=False
        )
        [answer] = self.engine.generate([{"prompt_token_ids": prompt}], greedy, use_tqdm=False)
        return len(answer.outputs[0].token_ids)


class Sglang(Server):
    def __init__(self, folder: Path, config: dict[str, Any], context: int) -> None:
        import sglang

        self.engine = sglang.Engine(
            model_path=str(folder),
            dtype=config["torch_dtype"],
            load_format="dummy",
            skip_tokenizer_init=True,
            disable_radix_cache=True,
            context_length=context,
            max_running_requests=1,
        )

    def generate(self, prompt: list[int], new_tokens: int) -> int:
        greedy = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
        answer = self.engine.generate(input_ids=prompt, sampling_params=greedy)
        return int(answer["meta_info"]["completion_tokens"])


# The last engine and shape, for the next workload.
loaded: dict[tuple[str, str], Transformers | Server] = {}


def load(engine: str, device: str, name: str, config: dict[str, Any]) -> Transformers | Server:
    folder = KIT / "shapes" / name
    package = "transformers" if engine in COMPILE_MODES else engine
    if not importlib.util.find_spec(package):
        raise Skipped(f"{package} is not installed")
    if engine in COMPILE_MODES:
        return Transformers(folder, config, device, COMPILE_MODES[engine])
    context = read_manifest()["shapes"][name]["context"]
    return (Vllm if engine == "vllm" else Sglang)(folder, config, context)


def measure(engine: str, device: str, name: str, prompt_tokens: int, new_tokens: int) -> Figures:
    config = json.loads((KIT / "shapes" / name / "config.json").read_text())
    if (engine, name) not in loaded:
        loaded.clear()
        loaded[engine, name] = load(engine, device, name, config)
    prompt = random.Random(0).choices(range(config["vocab_size"]), k=prompt_tokens)
    # torch.compile records its CUDA graphs only after a first run.
    warm_ups = 2 if COMPILE_MODES.get(engine) else 1
    runs = [loaded[engine, name].run(prompt, new_tokens) for _ in range(warm_ups + REPEATS)]
    first, total = (statistics.median(times) for times in zip(*runs[warm_ups:], strict=True))
    if new_tokens > 1 and total <= first:
        raise Failed(f"{new_tokens} tokens took no longer than one; run again on a quiet machine")
    return {
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
        "prefill_tokens_per_s": prompt_tokens / first,
        "decode_tokens_per_s": (new_tokens - 1) / (total - first) if new_tokens > 1 else None,
        "time_to_first_token_s": first,
        "total_s": total,
        "first_run_s": runs[0][1],
    }
