"""--draft mtp. transformers leaves the layer out, so the oracle puts it together from that
library's own modules, in the order in which vLLM's Qwen3_5MultiTokenPredictor does."""

import copy

import numpy as np
import pytest
import torch

from e2e.test_ragged_steps import with_stats
from support.checks import assert_refused
from support.marks import long
from tools.common import models
from tools.common.families import FAMILIES, QWEN3_5
from tools.common.models import Reference
from tools.common.programs import run

IDS, KNOWN = models.random_ids(70, 257), 66


class MtpLayer(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        decoder, self.config = model.model, model.config
        self.layers = torch.nn.ModuleList([copy.deepcopy(decoder.layers[-1])])
        for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            self.add_module(name, copy.deepcopy(decoder.norm))
        self.fc = torch.nn.Linear(2 * self.config.hidden_size, self.config.hidden_size, bias=False)
        # Values that bf16 holds, whatever the type of the model.
        models.draw_weights(self.float()).bfloat16().to(model.dtype)

    def forward(self, decoder, ids, states):
        tokens = self.pre_fc_norm_embedding(decoder.embed_tokens(ids))
        x = self.fc(torch.cat([tokens, self.pre_fc_norm_hidden(states)], -1))
        angles = decoder.rotary_emb(x, torch.arange(ids.shape[1]).expand(3, 1, -1))
        mask = torch.full((1, 1, ids.shape[1], ids.shape[1]), -torch.inf, dtype=x.dtype).triu(1)
        return self.norm(self.layers[0](x, position_embeddings=angles, attention_mask=mask))


def write_mtp_layer(folder):
    layer = MtpLayer(models.load(folder, torch.bfloat16)).state_dict(prefix="mtp.")
    models.write_tensors(folder, models.read_tensors(folder) | layer)


def mtp_logits(folder, dtype=torch.float32):
    """It has the model's states for the first KNOWN ids, and its own for the rest."""
    model, ids = models.load(folder, dtype), torch.tensor([IDS])
    layer = MtpLayer(model)
    with torch.no_grad():
        states = model.model(ids[:, :KNOWN]).last_hidden_state
        for end in range(KNOWN + 1, len(IDS) + 1):
            outputs = layer(model.model, ids[:, 1:end], states)
            states = torch.cat([states, outputs[:, -1:]], 1)
        return model.lm_head(outputs)[0].double().numpy()


def check_mtp(artifact, folder):
    np.testing.assert_allclose(
        artifact.score(IDS, KNOWN, "--drafter"), mtp_logits(folder), atol=1e-3
    )


@pytest.mark.parametrize(
    "settings",
    [long(QWEN3_5 | {"tie_word_embeddings": True}), FAMILIES["qwen3_5_moe"]],
    ids=["tied", "experts"],
)
def test_its_logits_and_the_models_own_output(own_model, for_cpu, tmp_path, settings):
    write_mtp_layer(folder := own_model(**settings))
    artifact = for_cpu(
        folder, "--draft", "mtp", "--dtype", "f32", "--context", 128, "--draft-tokens", 3
    )
    check_mtp(artifact, folder)
    line = {"ids": IDS[:50], "max_tokens": 40, "logit_bias": {"3": 100, "41": 100}}
    drafted, stats = with_stats(artifact, tmp_path, [line], "--always-draft")
    assert drafted[0]["ids"] == artifact.answers([line], "--no-draft")[0]["ids"]
    assert stats["accepted_tokens"] > 5


@pytest.mark.long
def test_on_the_h100(own_model, compiled):
    write_mtp_layer(folder := own_model(**QWEN3_5))
    artifact = compiled(folder, "--draft", "mtp", "--context", 128, "--draft-tokens", 3).simulated(
        "--fast"
    )
    reference = Reference(mtp_logits(folder), mtp_logits(folder, torch.bfloat16))
    reference.check_logits(artifact.score(IDS, KNOWN, "--drafter"), 0)
    Reference.of(folder, IDS).check_logits(artifact.score(IDS, KNOWN), KNOWN)


@pytest.mark.long
def test_a_draft_model_may_have_experts(tiny_model, for_cpu):
    draft = tiny_model(**FAMILIES["mixtral"])
    artifact = for_cpu(tiny_model(), "--draft", draft, "--dtype", "f32", "--context", 128)
    Reference.in_f32(draft, IDS).check_logits(artifact.score(IDS, 0, "--drafter"), 0)


def test_a_checkpoint_without_the_layer_is_refused(tiny_model, diecast, tmp_path):
    given = (tiny_model(**QWEN3_5), "--draft", "mtp", "-o", tmp_path / "out")
    assert_refused(run(diecast, "compile", *given, status=1), "this qwen3_5_text model has none")
