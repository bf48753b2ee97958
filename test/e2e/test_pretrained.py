"""SmolLM2-135M-Instruct on the simulator and on the CPU, against transformers."""

import pytest
import tokenizers
import torch

from e2e.models import Reference, load

PROMPT = "The capital of France is"


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))


@pytest.fixture(scope="module")
def artifact(smollm2, for_each_target):
    """By name, as a user would. `smollm2` has skipped the test if the hub is out of reach."""
    return for_each_target("HuggingFaceTB/SmolLM2-135M-Instruct").simulated("--fast")


def test_logits(smollm2, artifact, tokenizer):
    ids = tokenizer.encode("Die casting forces molten metal into a mould under high pressure.").ids
    prefill = len(ids) - 3
    Reference.of(smollm2, ids).check_logits(artifact.score(ids, prefill), prefill)


def test_greedy_text(smollm2, artifact, tokenizer):
    prompt = tokenizer.encode(PROMPT).ids
    output = artifact.generate(PROMPT, 12, "--temperature", 0)
    model = load(smollm2, torch.float32)
    whole = model.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0].tolist()
    expected = [token for token in whole[len(prompt) :] if token != model.config.eos_token_id]
    assert output["text"].startswith(" Paris")
    assert output["text"] == tokenizer.decode(output["ids"])
    if output["ids"] != expected:
        chosen = output["ids"] + [model.config.eos_token_id] * (output["finish_reason"] == "stop")
        Reference.of(smollm2, prompt + chosen).check_greedy(chosen)
