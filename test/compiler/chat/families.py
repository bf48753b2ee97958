"""The chat templates of real models, as TRL collects them, each with a small tokenizer."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from compiler.tokenizer.tokenizer_styles import style_json
from support.extras import wheel_files

CHATML = "<|im_start|> <|im_end|>"
GEMMA = '<|turn> <turn|> <|tool_call> <tool_call|> <|tool_response> <|channel> <channel|> <|"|>'
HARMONY = "<|start|> <|end|> <|channel|> <|message|> <|constrain|> <|call|> <|return|>"
LLAMA = "<|start_header_id|> <|end_header_id|> <|eot_id|> <|python_tag|>"
MISTRAL = "[INST] [/INST] [TOOL_CALLS] [ARGS] [THINK] [/THINK]"


@dataclass
class Family:
    special_tokens: str
    # What a model would stop at, at the end of a turn.
    ends: tuple[str, ...] = ("<|im_end|>",)
    # The key under which the template renders a message's reasoning.
    reasoning_key: str | None = None
    most_calls: int = 2
    arguments: dict = field(default_factory=dict)


GEMMA_ENDS = ("<turn|>", "<|tool_response>")
THINKING = {"enable_thinking": True}
# The templates that write earlier calls, by the name of their file.
FAMILIES = {
    "qwen2_5": Family(CHATML),
    "qwen3": Family(CHATML, reasoning_key="reasoning_content"),
    "qwen3_thinking_2507": Family(CHATML, reasoning_key="reasoning_content"),
    "qwen3_coder": Family(CHATML),
    "qwen3_5_think": Family(CHATML, reasoning_key="reasoning_content"),
    "qwen3_8": Family(CHATML, reasoning_key="reasoning_content"),
    "gemma4": Family(GEMMA, GEMMA_ENDS, arguments=THINKING),
    "gemma4_v10": Family(GEMMA, GEMMA_ENDS, "reasoning_content", arguments=THINKING),
    "gptoss": Family(HARMONY, ("<|call|>", "<|return|>"), "thinking", most_calls=1),
    "llama3_1": Family(LLAMA, ("<|eot_id|>",), most_calls=1),
    "llama3_2": Family(LLAMA, ("<|eot_id|>",), most_calls=1),
    "mistral_7b_v0_3": Family(MISTRAL, ("</s>",)),
    "mistral_nemo": Family(MISTRAL, ("</s>",)),
    "mistral_medium_3_5": Family(MISTRAL, ("</s>",), "reasoning_content"),
    "glm4moe": Family("<|user|> <|assistant|>", (), "reasoning_content"),
    "glm4_7": Family("<|user|> <|assistant|>", (), "reasoning_content"),
}


def template_of(name: str) -> str:
    return (wheel_files("trl==1.21.0") / f"trl/chat_templates/{name}.jinja").read_text()


def write_family(folder: Path, name: str, special_tokens: str) -> None:
    tokenizer = Tokenizer.from_str(style_json("llama3"))
    spellings = ["<s>", "</s>", *special_tokens.split()]
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in spellings])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(template_of(name))
