"""Speculative decoding changes no id and no logprob, on either target and with any drafter."""

import json
import random
import shutil

import pytest
import torch

from e2e.test_batches import MODELS, NO_REUSE, WHOLE_SAMPLER
from e2e.test_ragged_steps import GEMMA, HYBRID, pool_of, with_stats
from support.marks import long
from tools.common.accuracy import sizes
from tools.common.eagle import write_head
from tools.common.models import END_OF_TEXT, read_tensors, write_tensors
from tools.common.shapes import SHAPES

ALWAYS, NEVER = "--always-draft", "--no-draft"
SMALL = sizes(64, 96, 100, heads=2, kv_heads=1, head=32) | {"eos_token_id": 99}
WINDOWED = SMALL | GEMMA
DEEP = MODELS["deep"] | {"eos_token_id": 99}
EAGLE_LAYERS = [0, 1, 1]


@pytest.fixture(scope="session")
def drafter(tiny_model, tmp_path_factory):
    """drafter(kind, model) is the value of --draft."""

    def make(kind, model):
        folder = tmp_path_factory.mktemp(kind) / kind
        if kind == "poor":
            tensors, generator = read_tensors(model), torch.Generator().manual_seed(1)
            for tensor in tensors.values():
                tensor += 0.02 * torch.randn(tensor.shape, generator=generator)
            write_tensors(shutil.copytree(model, folder), tensors)
        config = json.loads((model / "config.json").read_text())
        if kind == "random":
            other = sizes(32, 32, config["vocab_size"], heads=1, kv_heads=1, head=32)
            return tiny_model(family="mistral", sliding_window=20, num_hidden_layers=1, **other)
        if kind == "head":
            layers = [min(layer, config["num_hidden_layers"] - 1) for layer in EAGLE_LAYERS]
            write_head(folder, model, eagle_aux_hidden_state_layer_ids=layers)
        return {"lookup": kind, "perfect": model}.get(kind, folder)

    return make


def random_lines(seed, count, context):
    """Each setting of the sampler is on in some. A few favoured tokens make the text repeat, so
    that even lookup and a random drafter are often right, and penalties meet drafts."""
    source, lines = random.Random(seed), []
    for index in range(count):
        line = {key: value for key, value in WHOLE_SAMPLER.items() if source.random() < 0.6}
        line |= {"temperature": (0, 0.7, 6)[index % 3], "logprobs": 2, "seed": index}
        if index % 4 != 3:
            line["logit_bias"] = {str(id): 14 for id in source.sample(range(10), 3)}
        # One ends at the end of the context, and the others cross the start of a page.
        length = context - 14 if index == 1 else source.choice((1, 55, 60, 120))
        lines.append(line | {"ids": source.choices(range(10), k=length), "max_tokens": 24})
    # The EOS is the likeliest token as soon as it is allowed.
    lines[0] |= {"min_tokens": 9, "logit_bias": {"5": 14, "99": 40}}
    return lines


@pytest.mark.parametrize(
    ("target", "kind", "model", "flags"),
    [
        ("cpu", "lookup", WINDOWED, "--quant int4"),
        long("cpu", "poor", SMALL, "--draft-tokens 3"),
        ("cpu", "head", SMALL | {"tie_word_embeddings": True}, "--quant int8"),
        ("h100", "poor", WINDOWED, "--draft-tokens 3"),
        long("h100", "lookup", DEEP, "--quant fp8"),
        long("h100", "head", SMALL, "--kv-dtype fp8 --draft-tokens 2"),
        *(
            long(target, kind, model, flags)
            for target, formats in {
                "cpu": (
                    "--dtype bf16",
                    "--dtype f16",
                    "--dtype f32",
                    "--quant int8",
                    "--quant int4",
                ),
                "h100": (
                    "--dtype bf16",
                    "--dtype f16",
                    "--quant int8",
                    "--quant int4",
                    "--quant fp8",
                ),
            }.items()
            for flags in formats
            for kind, model in (("perfect", DEEP), ("poor", SMALL), ("random", WINDOWED))
        ),
        long("cpu", "lookup", SMALL | HYBRID, "--draft-tokens 15"),
        long("h100", "lookup", SMALL | HYBRID, "--draft-tokens 15"),
        long("cpu", "poor", SMALL | HYBRID, "--quant int8"),
        long("h100", "poor", SMALL | HYBRID, "--draft-tokens 3"),
        long("cpu", "lookup", SMALL, "--draft-tokens 15"),
        long("h100", "perfect", SMALL, "--draft-tokens 15"),
        long("h100", "head", SMALL | {"tie_word_embeddings": True}, "--quant int4"),
        long("h100", "lookup", WINDOWED, "--kv-dtype fp8"),
    ],
    ids=lambda value: value.get("family", "llama") if isinstance(value, dict) else value,
)
def test_drafts_change_nothing_in_a_batch_or_under_preemption(
    compiled, for_cpu, tiny_model, drafter, tmp_path, target, kind, model, flags
):
    folder, compile = tiny_model(**model), for_cpu if target == "cpu" else compiled
    given = ("--draft", drafter(kind, folder), "--batch", 3, "--context", 256, *flags.split())
    artifact = compile(folder, *given).simulated("--fast")
    lines = random_lines(flags, 7, 256)
    expected, plain = with_stats(artifact, tmp_path, lines, NO_REUSE, NEVER)
    assert (plain["drafted_tokens"], len(expected[0]["ids"]), len(expected[1]["ids"])) == (0, 9, 14)
    answers, stats = with_stats(artifact, tmp_path, lines, NO_REUSE, ALWAYS)
    assert answers == expected
    assert 10 < stats["accepted_tokens"] < stats["drafted_tokens"]
    assert stats["steps"] < plain["steps"]

    crowd = [line | {"ids": (line["ids"] * 58)[:58], "min_tokens": 12} for line in lines[2:]]
    expected = artifact.answers(crowd, NO_REUSE, NEVER)
    answers, stats = with_stats(artifact, tmp_path, crowd, NO_REUSE, ALWAYS, *pool_of(artifact, 1))
    assert answers == expected
    assert stats["preemptions"] > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "model"), [("poor", SMALL), ("lookup", WINDOWED | {"sliding_window": 300})]
)
def test_drafts_change_nothing_where_attention_is_split(
    for_each_target, tiny_model, drafter, tmp_path, kind, model
):
    """This candidate splits by the page, so each new page adds a split that drafts may not reach.
    The simulator also looks for hazards here."""
    folder = tiny_model(**model)
    given = ("--draft", drafter(kind, folder), "--context", 512, "--candidate", 3)
    artifact, lines = for_each_target(folder, *given), random_lines(0, 3, 384)[1:]
    lines[0]["max_tokens"] = 30
    answers, stats = with_stats(artifact, tmp_path, lines, ALWAYS)
    assert answers == artifact.simulated("--fast").answers(lines, NEVER)
    assert stats["accepted_tokens"] > 5


def test_lookup_gives_the_output_of_an_x86_artifact_without_it(for_cpu, talking_model):
    """With the default number of drafts, and a stop string in the middle of a step."""
    plain, drafting = (
        for_cpu(talking_model, "--context", 256, *flags) for flags in ((), ("--draft", "lookup"))
    )
    flags = ("--temperature", 0, "--logprobs", 2, "--logit-bias", f"{END_OF_TEXT}=-100")
    flags += ("--logit-bias", "64=40", "--logit-bias", "65=20")
    for stop in ((), ("--stop", "a" * 45)):
        given = ("generate", "aaaa", "--max-tokens", 100, *flags, *stop)
        result = drafting.run(*given)
        assert result.stdout == plain.run(*given).stdout
        assert len(json.loads(result.stdout)["ids"]) == (45 if stop else 100)
        assert "drafts accepted" in result.stderr
    assert "drafts" not in drafting.run(*given, NEVER).stderr
    assert (drafting.info()["draft"], drafting.info()["draft_tokens"]) == ("lookup", 7)
    assert drafting.weights.read_bytes() == plain.weights.read_bytes()

    sizes = ("--prompt-tokens", 8, "--new-tokens", 50, "--repeats", 1, "--logit-bias", "64=40")
    figures = json.loads(drafting.run("bench", *sizes, "--json").stdout)
    assert 35 < figures["accepted_tokens"] <= figures["drafted_tokens"]


def test_a_perfect_drafter_is_always_right_even_when_sampling(for_cpu, tiny_model, tmp_path):
    """It adds the same noise and the same penalties. The later prompts reuse the first's pages."""
    folder = tiny_model(**SMALL)
    artifact = for_cpu(folder, "--draft", folder, "--batch", 2, "--context", 256)
    line = WHOLE_SAMPLER | {"ids": list(range(90)), "max_tokens": 81, "min_tokens": 81}
    lines = [line | {"seed": seed} for seed in range(4)]
    answers, stats = with_stats(artifact, tmp_path, lines)
    assert answers == artifact.answers(lines, NEVER)
    assert stats["accepted_tokens"] == stats["drafted_tokens"] > 240


@pytest.mark.long
def test_a_drafter_that_is_always_wrong_is_given_up(for_each_target, tiny_model, drafter, tmp_path):
    folder = tiny_model(**SMALL)
    artifact = for_each_target(folder, "--draft", drafter("random", folder), "--context", 256)
    line = {"ids": [1], "max_tokens": 150, "min_tokens": 150, "temperature": 0}
    _, stats = with_stats(artifact.simulated("--fast"), tmp_path, [line])
    assert 0 < stats["drafted_tokens"] < 25


@pytest.mark.long
def test_a_draft_that_overflows_fails_nothing(for_each_target, own_model, tmp_path):
    """Its NaN reaches the tokens before it in the step."""
    folder = own_model(dtype="float16", **sizes(120, 192, 320, heads=2, kv_heads=1, head=32))
    draft, tensors, bad = shutil.copytree(folder, tmp_path / "draft"), read_tensors(folder), 300
    # The drafter's logits are all 0, so it drafts the token with the largest bias.
    write_tensors(draft, tensors | {"lm_head.weight": tensors["lm_head.weight"] * 0})
    embedding = tensors["model.embed_tokens.weight"]
    embedding[:, 0] = embedding[bad] = 0
    embedding[bad, 0] = 1
    tensors["model.layers.0.self_attn.v_proj.weight"][:, 0] = 60000
    tensors["lm_head.weight"][bad] = 0
    write_tensors(folder, tensors)
    artifact = for_each_target(folder, "--draft", draft, "--context", 64).simulated("--fast")
    line = {"ids": [1, 2], "max_tokens": 6, "logit_bias": {str(bad): 0.01}, "logprobs": 1}
    answers, stats = with_stats(artifact, tmp_path, [line], ALWAYS)
    assert answers == artifact.answers([line], NEVER)
    assert len(answers[0]["ids"]) == 6 and stats["drafted_tokens"] > 0


def simulated_totals(artifact, tmp_path, count, *flags):
    """The simulator's report and --stats, for a text that says one token over and over."""
    report, line = tmp_path / "report.json", {"ids": [5] * 8, "max_tokens": count}
    simulated = artifact.simulated("--report", report)
    _, stats = with_stats(simulated, tmp_path, [line | {"logit_bias": {"5": 1e4}}], *flags)
    return json.loads(report.read_text()) | stats


@pytest.mark.parametrize("kind", ["lookup", long("poor"), long("head")])
def test_the_host_stays_a_step_behind(compiled, tiny_model, drafter, tmp_path, kind):
    folder = tiny_model(**SMALL)
    artifact = compiled(folder, "--draft", drafter(kind, folder), "--context", 128)
    short, longer = (simulated_totals(artifact, tmp_path, count, ALWAYS) for count in (17, 57))
    assert longer["accepted_tokens"] - short["accepted_tokens"] == 35
    assert (longer["drains"], longer["hazards"]) == (short["drains"], 0)


@pytest.mark.long
def test_verifying_8_tokens_reads_the_bytes_of_one(compiled, tmp_path):
    """Two layers of the 8B shape. Its head is cut down to the same share of the bytes."""
    shape = SHAPES["llama-3.1-8b"]
    config = shape | {"num_hidden_layers": 2, "vocab_size": shape["vocab_size"] // 16}
    (tmp_path / "config.json").write_text(json.dumps(config))
    given = (tmp_path / "config.json", "--random-weights", 0, "--context", 128)

    def bytes_of_a_step(artifact, tokens, *flags):
        short, longer = (
            simulated_totals(artifact, tmp_path, 1 + steps * tokens, *flags) for steps in (1, 2)
        )
        assert longer["accepted_tokens"] - short["accepted_tokens"] == tokens - 1
        assert (longer["drains"], longer["hazards"]) == (short["drains"], 0)
        steps = longer["steps"] - short["steps"]
        return (longer["distinct_bytes_read"] - short["distinct_bytes_read"]) / steps

    verifying = bytes_of_a_step(compiled(*given, "--draft", "lookup"), 8, ALWAYS)
    ratio = verifying / bytes_of_a_step(compiled(*given), 1)
    print(f"eight tokens read {ratio:.4f} times the bytes of one")
    assert ratio <= 1.03
