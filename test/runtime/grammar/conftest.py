"""A grammar without a model, over a tokenizer that has a token for each byte."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

import pytest
import tokenizers


class Refused(Exception):
    pass


class Grammars:
    """A constraint is a `structured_outputs`, or a `response_format` if it has a type."""

    def __init__(self, process: subprocess.Popen):
        self.process = process

    def ask(self, constraint: dict | str, **request: Any) -> dict:
        key = "response_format" if "type" in list(constraint) else "structured_outputs"
        spelled = constraint if isinstance(constraint, str) else json.dumps(constraint)
        defaults = {"texts": [], "markers": [], "walks": 0, "most": 2000}
        print(
            json.dumps({key: spelled, **defaults, **request}), file=self.process.stdin, flush=True
        )
        answer = json.loads(self.process.stdout.readline())
        if "refusal" in answer:
            raise Refused(answer["refusal"])
        assert "error" not in answer, constraint
        return answer

    def matched(self, constraint: dict, texts: Sequence[str], **request: Any) -> list[str]:
        flags = self.ask(constraint, texts=texts, **request)["matched"]
        return [text for text, flag in zip(texts, flags, strict=True) if flag]

    def sample(self, constraint: dict, count: int, **request: Any) -> list[str]:
        """Random texts that the masks allow. Decoding them checks that they are UTF-8."""
        walks = self.ask(constraint, walks=count, **request)["walks"]
        return [bytes.fromhex(walk).decode() for walk in walks if walk is not None]

    def refusal(self, constraint: dict | str) -> str:
        with pytest.raises(Refused) as refused:
            self.ask(constraint)
        return str(refused.value)


@pytest.fixture(scope="session")
def grammars(program, tmp_path_factory) -> Iterator[Grammars]:
    folder = tmp_path_factory.mktemp("tokenizer")
    words = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>", "<|call|>", "<|other|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>"}))
    command = [program("grammar-driver"), folder]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        yield Grammars(process)
