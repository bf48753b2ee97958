"""transformers on PyTorch, in eager mode."""

import torch
import transformers

from .timing import Stopwatch


def version() -> str:
    return f"{transformers.__version__} on PyTorch {torch.__version__}"


class Model:
    def __init__(self, path: str, threads: int, context: int, dtype: str = "bfloat16") -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            path, dtype=dtype, attn_implementation="sdpa"
        )

    def generate(self, prompt: list[int], new_tokens: int) -> dict[str, float]:
        watch = Stopwatch()
        ids, cache = torch.tensor([prompt]), None
        with torch.inference_mode():
            for _ in range(new_tokens):
                step = self.model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
                ids, cache = step.logits.argmax(-1), step.past_key_values
                watch.token()
        return watch.result(new_tokens)

    def loss(self, ids: list[int]) -> float:
        """The summed negative log-likelihood of each id after the first."""
        window = torch.tensor([ids])
        return float(self.model(window, labels=window).loss) * (len(ids) - 1)
