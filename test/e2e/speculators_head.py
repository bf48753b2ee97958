"""Has the speculators package save a random EAGLE-3 head, and the logits that it gives.

Arguments: the model's folder, the head's, its settings and the ids. The last two rows of the logits
are those of a second and a third draft.
"""

# ruff: noqa: E402

import json
import sys
from pathlib import Path

# The package requires these two but has no use for them here, and PyPI's do not load beside
# conda-forge's PyTorch.
sys.modules.update(torchvision=None, torchaudio=None)

import numpy as np
import torch
import transformers
from speculators.config import SpeculatorsConfig, VerifierConfig
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from speculators.proposals.greedy import GreedyTokenProposalConfig

model, folder, settings, ids = sys.argv[1], Path(sys.argv[2]), *map(json.loads, sys.argv[3:])
verifier = transformers.AutoConfig.from_pretrained(model)
layer = transformers.AutoConfig.for_model(
    settings.pop("family"),
    num_hidden_layers=settings.pop("layers", 1),
    hidden_size=verifier.hidden_size,
    vocab_size=verifier.vocab_size,
    intermediate_size=96,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=32,
)
layer._attn_implementation = "eager"
kept = torch.arange(1, verifier.vocab_size, 2)
config = Eagle3SpeculatorConfig(
    transformer_layer_config=layer,
    draft_vocab_size=len(kept),
    speculators_config=SpeculatorsConfig(
        algorithm="eagle3",
        proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=3)],
        default_proposal_method="greedy",
        verifier=VerifierConfig(name_or_path=model, architectures=verifier.architectures),
    ),
    **settings,
)
head = Eagle3DraftModel(config).eval().requires_grad_(False)
generator = torch.Generator().manual_seed(0)
for parameter in head.parameters():
    parameter.normal_(float(parameter.ndim == 1), 0.15, generator=generator)
    parameter.copy_(parameter.bfloat16())
head.load_vocab_mappings(
    torch.isin(torch.arange(verifier.vocab_size), kept), kept - torch.arange(len(kept))
)
head.save_pretrained(folder)
count = verifier.num_hidden_layers
layers = config.eagle_aux_hidden_state_layer_ids or [2, count // 2, count - 3]


@torch.no_grad()
def logits_in(dtype):
    target = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    states = target(torch.tensor([ids[:-1]]), output_hidden_states=True).hidden_states
    # Casting the whole head would round RoPE's frequencies too.
    for parameter in head.parameters():
        parameter.data = parameter.data.to(dtype)
    by_draft = []
    with head.lm_head.register_forward_hook(lambda _, __, logits: by_draft.append(logits[0])):
        following = torch.tensor([ids[1:]])
        features = torch.cat([states[index] for index in layers], -1)
        head(features, following, torch.zeros_like(following), ttt_steps=3)
    known = len(ids) - 3
    rows = [by_draft[0][:known], *(logits[known - 1 : known] for logits in by_draft[1:])]
    return torch.cat(rows).double().numpy()


np.savez(folder / "logits.npz", exact=logits_in(torch.float32), rough=logits_in(torch.bfloat16))
