"""SmolLM2-135M-Instruct, GPT-2 and a Granite on both targets, against transformers."""

import pytest
import tokenizers
import torch

from e2e.test_ragged_steps import alone, pool_of, with_stats
from support.marks import long
from tools.common.corpus import PERPLEXITY_TEXT
from tools.common.models import Reference, load

PROMPT = "The capital of France is"
CHAT_WORDS = (30, 28, 3, 29, 31, 90, 1, 12, 5, 45, 8, 2)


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


@pytest.mark.parametrize("target", ["cpu", long("h100")])
def test_twelve_chats_from_the_smallest_pool(smollm2, compiled, for_cpu, tmp_path, target):
    model = ("HuggingFaceTB/SmolLM2-135M-Instruct", "--batch", 8, "--context", 320)
    artifact = (for_cpu if target == "cpu" else compiled)(*model).simulated("--fast")
    words = PERPLEXITY_TEXT.read_text().split()
    system = {"role": "system", "content": "Go on with the story."}
    lines = [
        {"messages": [system, {"role": "user", "content": " ".join(words[start : start + count])}]}
        for start, count in zip(range(20, 1220, 100), CHAT_WORDS, strict=True)
    ]
    flags = ("--no-prefix-reuse", "--max-tokens", 8, "--temperature", 0, "--logprobs", 1)
    answers, stats = with_stats(artifact, tmp_path, lines, *flags, *pool_of(artifact, 1))
    assert stats["most_running"] > 2
    assert stats["preemptions"] > 0
    assert answers == alone(artifact, lines, *flags)


@pytest.mark.parametrize("target", ["cpu", long("h100")])
def test_gpt2(hub_model, compiled, for_cpu, target):
    folder = hub_model("openai-community/gpt2")
    words = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = words.encode("Die casting forces molten metal into a mould under high pressure.").ids
    artifact = (for_cpu if target == "cpu" else compiled)(folder).simulated("--fast")
    Reference.of(folder, ids).check_logits(artifact.score(ids, len(ids) - 3), len(ids) - 3)
    output = artifact.generate(PROMPT, 8, "--temperature", 0)
    assert output["text"] == words.decode(output["ids"])
    Reference.of(folder, words.encode(PROMPT).ids + output["ids"]).check_greedy(output["ids"])


@pytest.mark.long
def test_gpt2_in_f32(hub_model, for_cpu):
    folder = hub_model("openai-community/gpt2")
    artifact = for_cpu(folder, "--dtype", "f32")
    prompt = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids
    model = load(folder, torch.float32)
    whole = model.generate(torch.tensor([prompt]), max_new_tokens=100, do_sample=False)[0].tolist()
    assert prompt + artifact.greedy(PROMPT, 100) == whole
    Reference.in_f32(folder, whole).check_logits(artifact.score(whole, 60), 60)


@pytest.mark.long
@pytest.mark.parametrize(("target", "dtype"), [("cpu", "f32"), ("cpu", "auto"), ("h100", "auto")])
def test_the_granite_mixture(hub_model, compiled, target, dtype):
    folder = hub_model("ibm-granite/granite-3.1-1b-a400m-instruct")
    words = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    artifact = compiled(folder, "--target", target, "--dtype", dtype, "--context", 128).simulated(
        "--fast"
    )
    assert artifact.generate(PROMPT, 2, "--temperature", 0)["text"].startswith(" Paris")
    if target == "cpu":
        ids = words.encode(PERPLEXITY_TEXT.read_text()).ids[:100]
        reference = Reference.in_f32 if dtype == "f32" else Reference.of
        reference(folder, ids).check_logits(artifact.score(ids, 80), 80)
