"""Has PEFT save an adapter for each [model, output folder, settings] of the first argument, and
with it the logits of the ids in the second."""

import json
import sys

import numpy as np
import peft
import torch
import transformers

for model, output, settings in json.loads(sys.argv[1]):
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    adapted = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", **settings))
    with torch.no_grad():
        for parameter in (each for each in adapted.parameters() if each.requires_grad):
            parameter += 0.05 * torch.randn_like(parameter)
        adapted.save_pretrained(output)
        np.save(
            f"{output}/logits.npy",
            adapted.eval()(torch.tensor([json.loads(sys.argv[2])])).logits[0],
        )
