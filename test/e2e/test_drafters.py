"""What draft models and EAGLE-3 heads compute. Equal output cannot show that, since a broken
drafter is only slow."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from e2e.test_ragged_steps import with_stats
from support.extras import python_with
from support.marks import long
from tools.common.accuracy import sizes
from tools.common.eagle import head_ids, head_logits, head_reference, write_head
from tools.common.models import (
    Reference,
    edit_json,
    logits_of,
    random_ids,
    read_tensors,
    write_tensors,
)
from tools.common.programs import run

LAYERED = sizes(64, 96, 100, heads=2, kv_heads=1, head=32) | {"num_hidden_layers": 7}
USUAL_LAYERS = (2, 3, 4)
OTHER = sizes(32, 64, 100, heads=1, kv_heads=1, head=32) | {"family": "qwen3"}
FLAGS = ("--context", 192, "--draft-tokens", 3)


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(**LAYERED)


@pytest.fixture(scope="module")
def head(model, tmp_path_factory):
    write_head(folder := tmp_path_factory.mktemp("head"), model)
    return folder


@pytest.mark.long
def test_a_draft_model_meets_the_accuracy_rule(for_each_target, tiny_model, model):
    draft, ids = tiny_model(**OTHER), random_ids(70, 100)
    artifact = for_each_target(model, "--draft", draft, *FLAGS).simulated("--fast")
    Reference.of(draft, ids).check_logits(artifact.score(ids, 0, "--drafter"), 0)
    Reference.of(model, ids).check_logits(artifact.score(ids, 66), 66)


def test_a_head_meets_the_accuracy_rule(for_each_target, model, head):
    ids = random_ids(68, 100)
    artifact = for_each_target(model, "--draft", head, *FLAGS).simulated("--fast")
    reference = head_reference(head, model, ids, 63, USUAL_LAYERS)
    reference.check_logits(artifact.score(ids, 63, "--drafter"), 0)
    Reference.of(model, ids).check_logits(artifact.score(ids, 66), 66)


@pytest.mark.long
def test_a_head_may_have_an_embedding_and_count_the_outputs_of_layers(for_cpu, model, tmp_path):
    section = {"eagle_aux_hidden_state_layer_ids": [0, 2, 5]}
    write_head(tmp_path, model, has_embedding=True, eagle_config=section)
    ids, artifact = random_ids(20, 100), for_cpu(model, "--draft", tmp_path, "--dtype", "f32")
    exact = head_logits(tmp_path, model, ids, 15, (1, 3, 6))
    np.testing.assert_allclose(artifact.score(ids, 15, "--drafter"), exact, atol=1e-3)


@pytest.mark.parametrize("kind", [long("model"), "head"])
def test_the_drafts_of_a_run_are_the_drafters_own(
    for_each_target, tiny_model, model, head, tmp_path, kind
):
    """The drafter takes the prompt and the accepted tokens in pieces, some of which the host does
    not know. It must accept just as many drafts as the oracle's would give."""
    draft = head if kind == "head" else tiny_model(**OTHER)
    # The head has the last two under other indices.
    allowed = [3, 41, 77]
    prompt = random_ids(50, 100)
    line = {"ids": prompt, "max_tokens": 60, "logit_bias": dict.fromkeys(map(str, allowed), 100)}
    artifact = for_each_target(model, "--draft", draft, *FLAGS).simulated("--fast")
    (answer,), stats = with_stats(artifact, tmp_path, [line], "--always-draft")

    def next_draft(ids, known):
        if kind == "model":
            return allowed[logits_of(draft, ids)[-1, allowed].argmax()]
        logits = head_logits(head, model, ids, known, USUAL_LAYERS)[-1]
        return allowed[logits[np.isin(head_ids(head), allowed)].argmax()]

    ids, length, accepted = prompt + answer["ids"], len(prompt) + 1, 0
    while length < len(ids):
        known = length - 1
        for _ in range(3):
            if length == len(ids) or next_draft(ids[:length], known) != ids[length]:
                break
            length, accepted = length + 1, accepted + 1
        length += 1
    # Only a host that is a step behind drafts the very last token.
    assert accepted - stats["accepted_tokens"] in (0, 1)
    assert accepted > 10


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"family": "llama", "norm_before_residual": True},
        {
            "family": "qwen3",
            "norm_before_fc": True,
            "eagle_aux_hidden_state_layer_ids": [1, 2, 4, 6],
        },
        {"family": "llama", "layers": 2, "fc_norm": True, "norm_output": True},
    ],
    ids=["llama", "qwen3", "two-layers"],
)
def test_a_head_of_speculators_gives_its_logits(compiled, for_cpu, model, tmp_path, settings):
    ids, folder = random_ids(70, 100), tmp_path / "head"
    script = Path(__file__).with_name("speculators_head.py")
    run(python_with("speculators"), script, model, folder, json.dumps(settings), json.dumps(ids))
    expected = np.load(folder / "logits.npz")
    on_x86 = for_cpu(model, "--draft", folder, "--dtype", "f32", *FLAGS)
    known = len(ids) - 3
    np.testing.assert_allclose(on_x86.score(ids, known, "--drafter"), expected["exact"], atol=1e-3)
    on_h100 = compiled(model, "--draft", folder, *FLAGS).simulated("--fast")
    Reference(**expected).check_logits(on_h100.score(ids, known, "--drafter"), 0)


def refusal(diecast, tmp_path, model, *flags):
    result = run(diecast, "compile", model, "-o", tmp_path / "out", *flags, status=1)
    assert not (tmp_path / "out").exists()
    return result.stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hidden_size": 32}, "was made for another model: it takes hidden states of 32 numbers"),
        ({"vocab_size": 128}, "was made for another model: its vocab_size is 128, not 100"),
        ({"eagle_aux_hidden_state_layer_ids": [1, 2, 7]}, "the input of layer 7"),
        ({"draft_vocab_size": 54}, "needs a tensor d2t of 54 numbers"),
        ({"intermediate_size": 64}, "midlayer.mlp.gate_proj.weight has shape [96, 64]"),
        ({"model_type": "gemma2"}, "must be those of llama or qwen3"),
        ({"speculators_model_type": "dflash"}, "only eagle3 heads are supported"),
        ({"eagle_config": {"use_last_layernorm": False}}, "use_last_layernorm is false"),
        (
            {"speculators_config": {"verifier": {"architectures": ["Qwen3ForCausalLM"]}}},
            "was made for another model: a Qwen3ForCausalLM",
        ),
    ],
)
def test_a_head_for_another_model_is_refused(diecast, model, head, tmp_path, changes, words):
    folder = shutil.copytree(head, tmp_path / "their-head")
    edit_json(folder / "config.json", **changes)
    message = refusal(diecast, tmp_path, model, "--draft", folder)
    assert words in message and "their-head" in message


def test_a_head_may_name_no_id_outside_the_vocabulary(diecast, model, head, tmp_path):
    folder, tensors = shutil.copytree(head, tmp_path / "head"), read_tensors(head)
    tensors["d2t"][-1] += 1
    write_tensors(folder, tensors)
    assert "its token 54 outside" in refusal(diecast, tmp_path, model, "--draft", folder)


def test_a_draft_model_with_other_tokens_is_refused(diecast, talking_model, model, tmp_path):
    other = shutil.copytree(talking_model, tmp_path / "stranger")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    message = refusal(diecast, tmp_path, talking_model, "--draft", other)
    assert "stranger has another tokenizer" in message
    message = refusal(diecast, tmp_path, model, "--draft", other)
    assert "stranger has a vocabulary of 257, and the model one of 100" in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--draft-tokens 3", "add --draft lookup"),
        ("--draft mtp", "this llama model has none"),
        ("--draft ./nowhere.json", "--draft takes lookup or a model"),
    ],
)
def test_options_that_cannot_apply_are_refused(diecast, model, tmp_path, flags, words):
    assert words in refusal(diecast, tmp_path, model, *flags.split())


def test_one_weights_file_holds_both_and_serves_another_executable(
    for_cpu, diecast, model, head, tmp_path
):
    first = for_cpu(model, "--draft", head, "--quant", "int4")
    given = (model, "-o", tmp_path / "out", "--weights", first.weights)
    assert "--draft" in run(diecast, "compile", *given, status=1).stderr
    second = for_cpu(model, "--weights", first.weights, "--draft", head, "--batch", 2)
    ids = random_ids(9, 100)
    np.testing.assert_array_equal(
        second.score(ids, 5, "--drafter", "--weights", first.weights),
        first.score(ids, 5, "--drafter"),
    )


@pytest.mark.long
def test_a_drafter_as_large_as_the_model_gets_a_warning(diecast, model, head, tmp_path):
    def notes(draft):
        given = (model, "--target", "cpu", "-o", tmp_path / "out", "--draft-tokens", 1)
        return run(diecast, "compile", *given, "--draft", draft).stderr

    assert "about 100% of the time of a token" in notes(model)
    assert "warning" not in notes(head)
