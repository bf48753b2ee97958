"""A model that recites: each of its tokens is followed by the next of its script."""

from pathlib import Path

import torch
from tokenizers import AddedToken

from tools.common import models

# Reasoning and calls as Qwen3 has them, but in special tokens.
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% if reasoning_effort %}effort {{ reasoning_effort }};{% endif %}"
    "{% for one in messages %}{{ one.role }}:"
    "{% if one.reasoning_content %}<think>{{ one.reasoning_content }}</think>{% endif %}"
    "{{ one.content }}"
    "{% for call in one.tool_calls %}"
    "<call>{{ call.function.name }}={{ call.function.arguments | tojson }}</call>"
    "{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
SPECIAL = ["<think>", "</think>", "<call>", "<note>"]
# No token comes twice, unless the same follows it.
SCRIPTS = {
    "answer": ["Hello", " wörld", "<note>", ". Bye", " now"],
    "calls": [
        *("<think>", "\nI should", " look.\n", "</think>", "\n\nLet me see. ", "<call>"),
        *("weather=", '{"city"', ': "Zü', 'rich"}</call', "><call>clock={", "}</call>"),
    ],
}
REASONING, CONTENT = "I should look.", "Let me see."
CALLS = [("weather", {"city": "Zürich"}), ("clock", {})]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTIONS = [{"name": "weather", "description": "D", "parameters": CITY}, {"name": "clock"}]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
TOKENS = [token for script in SCRIPTS.values() for token in script]


def id_of(token: str) -> int:
    return models.END_OF_TEXT + 1 + TOKENS.index(token)


def reciting(script: str) -> dict:
    """The members of a request that make the model start this script."""
    return {"logit_bias": {id_of(SCRIPTS[script][0]): 5}, "temperature": 0, "max_tokens": 40}


def write_reciter(folder: Path) -> None:
    """Of the tokens that no script names as the next, EOS is the likeliest by a little."""
    tokenizer = models.write_tokenizer(folder)
    for token in TOKENS:
        tokenizer.add_tokens([AddedToken(token, special=token in SPECIAL, normalized=False)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)

    size = tokenizer.get_vocab_size()
    settings = {"eos_token_id": models.END_OF_TEXT, "max_position_embeddings": 2048}
    models.write_constant_model(folder, [0.0] * size, **settings)
    tensors = models.read_tensors(folder)
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    embedding.zero_()[:, 0] = 1
    head[models.END_OF_TEXT] = 0.1
    for script in SCRIPTS.values():
        for token, following in zip(
            script, [*map(id_of, script[1:]), models.END_OF_TEXT], strict=True
        ):
            place = 1 + TOKENS.index(token)
            embedding[id_of(token)] = torch.eye(64)[place]
            head[following, place] = 4
    models.write_tensors(folder, tensors)
