"""Tiny random models as transformers saves them, and what transformers computes from them."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

TINY: dict[str, Any] = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 320,
    "max_position_embeddings": 512,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
FOREIGN_KEYS = dict.fromkeys(
    ["falcon", "gpt2"], ("intermediate_size", "num_key_value_heads", "head_dim")
)
# The id that follows the 256 bytes in write_tokenizer's vocabulary.
END_OF_TEXT = 256


# The mean and deviation of the parameters whose names end so. DeltaNet decays slowly, so that a
# lost state shows.
OWN_RANGES = {
    "linear_attn.norm.weight": (1.0, 0.15),
    "conv1d.weight": (0.0, 0.5),
    "A_log": (-4.0, 1.0),
    "sinks": (3.0, 3.0),
    "router.scale": (8.0, 1.0),
    "per_expert_scale": (1.0, 0.3),
    "layer_scalar": (1.0, 0.15),
}


def draw_weights(model: torch.nn.Module) -> torch.nn.Module:
    """The weights are drawn wide, or a wrong mask or position would hide in the tolerance."""
    generator = torch.Generator().manual_seed(0)
    # These store what they add to a gain of 1.
    gain = 0.0 if model.config.model_type.startswith(("gemma2", "gemma3", "qwen3_5")) else 1.0
    scalars = [pair for pair in model.named_buffers() if pair[0].endswith("layer_scalar")]
    with torch.no_grad():
        for name, parameter in [*model.named_parameters(), *scalars]:
            is_gain = parameter.ndim == 1 and name.endswith(".weight")
            own = (given for ending, given in OWN_RANGES.items() if name.endswith(ending))
            parameter.normal_(*next(own, (gain if is_gain else 0.0, 0.15)), generator=generator)
    return model


def write_model(
    folder: Path, family: str = "llama", dtype: str = "bfloat16", **settings: Any
) -> None:
    usual = {key: value for key, value in TINY.items() if key not in FOREIGN_KEYS.get(family, ())}
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(usual | settings))
    model = draw_weights(transformers.AutoModelForCausalLM.from_config(config))
    model.to(getattr(torch, dtype)).save_pretrained(folder)


def write_constant_model(folder: Path, logits: Sequence[float], **settings: Any) -> None:
    """A model that gives these logits, rounded to bf16, whatever it is fed."""
    small = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 32}
    write_model(folder, vocab_size=len(logits), **(small | settings))
    tensors = {name: torch.zeros_like(tensor) for name, tensor in read_tensors(folder).items()}
    tensors["model.embed_tokens.weight"].fill_(1)
    tensors["model.norm.weight"].fill_(1)
    tensors["lm_head.weight"][:, 0] = torch.tensor(logits)
    write_tensors(folder, tensors)


def write_tokenizer(folder: Path) -> tokenizers.Tokenizer:
    """One token for each byte, then an EOS token."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: index for index, letter in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>"}))
    return tokenizer


def read_tensors(folder: Path) -> dict[str, torch.Tensor]:
    return {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}


def write_tensors(folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def edit_json(path: Path, drop: Sequence[str] = (), **changes: Any) -> None:
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(kept | changes))


def random_ids(count: int, vocabulary: int = TINY["vocab_size"]) -> list[int]:
    return list(map(int, np.random.default_rng(count).integers(vocabulary, size=count)))


@cache
def load(folder: Path, dtype: torch.dtype) -> torch.nn.Module:
    # Loading anew, unlike casting a loaded model, leaves RoPE's frequencies in f32.
    # The default kernel for experts takes no odd sizes.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, experts_implementation="eager"
    ).eval()
    # The default attention leaves the cap out.
    if getattr(model.config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")
    return model


def logits_of(folder: Path, ids: Sequence[int], dtype: torch.dtype = torch.float32) -> np.ndarray:
    with torch.no_grad():
        return load(folder, dtype)(torch.tensor([ids])).logits[0].double().numpy()


def has_experts(model: torch.nn.Module) -> bool:
    return any(name.endswith(".experts") for name, _ in model.named_modules())


def relative_error(found: np.ndarray, exact: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.linalg.norm(found - exact, axis=axis) / np.linalg.norm(exact, axis=axis)


@dataclass
class Reference:
    """An oracle's logits for one sequence: exact, and as the oracle itself gives them in bf16."""

    exact: np.ndarray
    rough: np.ndarray
    # Rounding can change a token's experts, which moves its row a long way.
    rounds_routes: bool = False

    @staticmethod
    def of(folder: Path, ids: Sequence[int]) -> "Reference":
        exact, rough = logits_of(folder, ids), logits_of(folder, ids, torch.bfloat16)
        return Reference(exact, rough, has_experts(load(folder, torch.float32)))

    @staticmethod
    def in_f32(folder: Path, ids: Sequence[int]) -> "Reference":
        """For `--dtype f32`, where the rule allows a relative error of 1e-4."""
        exact = logits_of(folder, ids)
        return Reference(exact, exact * (1 + 1e-4 / 1.5))

    def check_logits(self, found: np.ndarray, prefill: int) -> None:
        """The accuracy rule, for the rows from prefill and those from decode apart."""
        assert found.shape == self.exact.shape
        errors = relative_error(found, self.exact, axis=1)
        if self.rounds_routes:
            self.check_typical_rows(errors, prefill)
            return
        # In a long sequence, the overall error would dilute one wrong row.
        row_limit = 3 * relative_error(self.rough, self.exact, axis=1).max()
        wrong = np.flatnonzero(~(errors <= row_limit))
        assert wrong.size == 0, (
            f"with {prefill} of {len(found)} tokens prefilled, {wrong.size} rows are off by more "
            f"than {row_limit:.3g}: {wrong[:12]}, by {errors[wrong[:12]].round(3)}"
        )
        for phase, rows in (("prefill", slice(prefill)), ("decode", slice(prefill, None))):
            if found[rows].size:
                error = relative_error(found[rows], self.exact[rows])
                own = relative_error(self.rough[rows], self.exact[rows])
                assert error <= 1.5 * own, f"{phase}: {error:.3g}, and {own:.3g} for bf16 itself"

    def check_typical_rows(self, errors: np.ndarray, prefill: int) -> None:
        """The rule for a mixture of experts: on the median row, and on how many are far from it."""
        own = relative_error(self.rough, self.exact, axis=1)
        typical = np.median(own)
        for phase, rows in (("prefill", errors[:prefill]), ("decode", errors[prefill:])):
            if rows.size:
                error = np.median(rows)
                assert error <= 1.5 * typical, f"{phase}: {error:.3g}, and {typical:.3g} for bf16"
        outliers, allowed = (np.count_nonzero(~(one <= 3 * typical)) for one in (errors, own))
        assert outliers <= allowed, f"{outliers} rows are far off, and {allowed} for bf16 itself"

    def check_greedy(self, new_ids: Sequence[int]) -> None:
        """The sequence ends with `new_ids`. Each must be the best choice, or nearly tie with it."""
        rows = slice(-len(new_ids) - 1, -1)
        for step, (token, exact, rough) in enumerate(
            zip(new_ids, self.exact[rows], self.rough[rows], strict=True)
        ):
            # Each of the two logits may be off by 1.5 times bf16's worst error in this row.
            margin = 3 * np.abs(rough - exact).max()
            assert exact.max() - exact[token] <= margin, (
                f"step {step} chose {token}, at {exact[token]:.3f}, "
                f"and not {exact.argmax()}, at {exact.max():.3f}"
            )


# Gives the reference for the model in a folder and a sequence of ids.
Oracle = Callable[[Path, Sequence[int]], Reference]
