"""--emit lib from C and from Python, against the executable of the same model."""

import dataclasses
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import diecast as package
import numpy as np
import pydantic
import pytest
import tokenizers

from support.checks import assert_refused
from tools.common import models
from tools.common.programs import run

SAMPLED = {"max_tokens": 12, "temperature": 1.0, "seed": 3, "ignore_eos": True}
REQUEST = SAMPLED | {"prompt": "Once"}
SHAPE = ("--batch", 4, "--context", 400)


@pytest.fixture(scope="module")
def executable(for_cpu, talking_model):
    return for_cpu(talking_model, *SHAPE)


@pytest.fixture(scope="module")
def library(diecast, talking_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "a modèl.so"
    return package.compile(
        talking_model, path, target="cpu", batch=4, context=400, compiler=diecast
    )


@pytest.fixture(scope="module")
def roomy(for_cpu, tiny_model):
    """Another model, with no chat template."""
    folder = tiny_model(tokenizer=True, num_hidden_layers=1, max_position_embeddings=1 << 17)
    return folder, for_cpu(folder, "--emit", "lib", "--context", 1 << 17).path


@pytest.fixture(scope="module")
def model(library):
    with package.load(library, threads=1, prefix_reuse=False) as loaded:
        yield loaded


def test_two_models_in_a_c_program(program, library, executable, roomy, for_cpu):
    folder, other = roomy
    texts = [one.answers([REQUEST])[0]["text"] for one in (executable, for_cpu(folder))]
    assert texts[0] != texts[1]
    result = run(program("c-example"), json.dumps(REQUEST), library, other, library, env={})
    assert (
        result.stdout.splitlines() == "".join(f"{it}\n" for it in [*texts, texts[0]]).splitlines()
    )
    assert_refused(run(program("c-example"), '{"promt": 1}', library, status=1), "promt")


def test_an_h100_library(program, compiled, talking_model, diecast_sim):
    flags = ("--batch", 2, "--context", 64)
    request = REQUEST | {"max_tokens": 4}
    (expected,) = compiled(talking_model, *flags).simulated("--fast").answers([request])
    path = compiled(talking_model, *flags, "--emit", "lib").path
    result = run(diecast_sim, "--fast", "--", program("c-example"), json.dumps(request), path, path)
    assert result.stdout.splitlines() == (f"{expected['text']}\n" * 2).splitlines()


def test_it_shows_one_symbol_and_needs_only_glibc(library):
    assert run("llvm-nm", "-D", "--defined-only", "-j", library).stdout.split() == ["diecastApi"]
    needed = run("llvm-readelf", "--needed-libs", library).stdout.split()[2:-1]
    assert {name.split(".")[0] for name in needed} <= {
        "ld-linux-x86-64", "libc", "libdl", "libm", "libpthread"
    }  # fmt: skip


def test_generate_and_chat(model, executable, talking_model):
    settings = SAMPLED | {"logprobs": 2}
    messages = [{"role": "user", "content": "Héllo"}]
    variables = {"chat_template_kwargs": {"cue": "A:"}}
    text, chat = executable.answers(
        [settings | {"prompt": "a\0é"}, settings | variables | {"messages": messages}]
    )
    ids = tokenizers.Tokenizer.from_file(str(talking_model / "tokenizer.json")).encode("a\0é").ids
    assert model.tokenize("a\0é") == ids
    for prompt in ("a\0é", ids):
        assert dataclasses.asdict(model.generate(prompt, **settings)) == text
    for conversation in (messages, "Héllo"):
        assert dataclasses.asdict(model.chat(conversation, **settings, **variables)) == chat
    assert "".join(model.stream("a\0é", **settings)) == text["text"]
    assert model.info == executable.info()


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    name: str = pydantic.Field(max_length=4)


class Owner(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")


def test_constraints(model):
    # The biases spare the context some whitespace.
    blanks = dict.fromkeys(model.tokenize(" \t\r\n"), -100.0)
    for seed, keyword in enumerate(["json_schema", "response_format"] * 4):
        answer = model.chat("A", temperature=1.0, seed=seed, logit_bias=blanks, **{keyword: Owner})
        Owner.model_validate_json(answer.text)
    assert model.generate("A", regex="[0-9]{3}").text.isdigit()
    assert model.generate("A", choice=["yes", "no"]).text in ("yes", "no")
    assert model.generate("A", grammar='root ::= "é"').text == "é"
    with pytest.raises(package.Error, match="uniqueItems"):
        model.generate("A", json_schema={"uniqueItems": True})
    with pytest.raises(package.Error, match="only one constraint"):
        model.generate("A", regex="a", choice=["a"])


def test_threads_share_a_model(model, executable):
    lines = [SAMPLED | {"prompt": "x" * length} for length in range(1, 25)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda line: model.generate(**line).ids, lines))
    assert found == [answer["ids"] for answer in executable.answers(lines, "--no-prefix-reuse")]


def test_a_list_of_prompts(model):
    prompts = ["a" * length for length in range(1, 20)] + [[5, 6], np.array([7, 8])]
    alone = [model.generate(prompt, **SAMPLED) for prompt in prompts]
    assert model.generate(prompts, **SAMPLED) == alone
    assert model.generate(prompts[-1:], **SAMPLED) == alone[-1:]
    assert model.generate(list(prompts[-1]), **SAMPLED) == alone[-1]


def test_a_stream_that_is_cancelled_dropped_or_closed(roomy):
    """The batch is 1, and each of these would run for many minutes."""
    with package.load(roomy[1], threads=1) as model:
        endless = {"ignore_eos": True, "temperature": 1.0}
        with model.stream("a", **endless) as stream:
            next(stream)
        assert stream.result().finish_reason == "cancelled"
        next(model.stream("b", **endless))
        assert model.generate("c", max_tokens=2, **endless).finish_reason == "length"
        stream = model.stream("d", **endless)
    for call in (stream.result, lambda: model.generate("e")):
        with pytest.raises(package.Error, match="closed"):
            call()


def test_a_path_that_is_compiled_again(library, roomy, tmp_path):
    path = tmp_path / "model.so"
    for source, context in ((library, 400), (roomy[1], 1 << 17)):
        for suffix in ("", ".weights"):
            shutil.move(shutil.copy(f"{source}{suffix}", tmp_path / "draft"), f"{path}{suffix}")
        assert package.load(path, threads=1).info["context"] == context


def test_bytes_are_not_token_ids(model):
    for text in (b"Hello", bytearray(b"Hello"), memoryview(b"Hello")):
        for call in (model.generate, model.chat, model.tokenize):
            with pytest.raises(TypeError, match="decode it"):
                call(text)


FORKING = """
import os, signal, sys, threading, diecast

model = diecast.load(sys.argv[1], threads=1)
streams = [model.stream(prompt, ignore_eos=True, temperature=1.0) for prompt in "ab"]
# The batch is 1, so this thread waits inside the second stream.
reader = threading.Thread(target=streams[1].result)
reader.start()
next(streams[0])
if os.fork() == 0:
    # It only turns a hang into a failure.
    signal.alarm(60)
    for call in (streams[0].result, streams[1].result, lambda: model.generate("c")):
        try:
            call()
        except diecast.Error as error:
            print(error)
    del streams
    model.close()
    own = diecast.load(sys.argv[1], threads=1)
    print(own.generate("d", max_tokens=1).prompt_tokens, flush=True)
    os._exit(0)
assert os.wait()[1] == 0
next(streams[0])
streams[1].cancel()
reader.join()
"""


def test_what_a_forked_child_inherits_fails_and_does_not_hang(roomy):
    sources = str(Path(package.__file__).parents[1])
    result = run(sys.executable, "-c", FORKING, roomy[1], env={"PYTHONPATH": sources})
    *errors, own = result.stdout.splitlines()
    assert (["parent process" in error for error in errors], own) == ([True] * 3, "1")


@pytest.mark.parametrize("from_a_file", [False, True])
def test_compile_passes_calibration_on(diecast, talking_model, tmp_path, from_a_file):
    calibrate, words = (tmp_path / "a b.txt", "a b.txt") if from_a_file else (True, "--calibrate")
    quant = "int4" if from_a_file else "fp8"
    with pytest.raises(package.Error, match=words):
        package.compile(
            talking_model, tmp_path / "out", quant=quant, calibrate=calibrate, compiler=diecast
        )


def test_errors(model, library, executable, roomy, diecast, tmp_path):
    cases = {
        '"top_p" must be': lambda: model.generate("a", top_p=2),
        "context holds 400": lambda: model.generate("a" * 401),
        "outside the vocabulary": lambda: model.generate([models.TINY["vocab_size"]]),
        "no chat template": lambda: package.load(roomy[1], threads=1).chat("a"),
        "--emit lib": lambda: package.load(executable.path),
        "tensor layout": lambda: package.load(library, weights=f"{roomy[1]}.weights"),
        "out of range": lambda: package.load(library, kv_memory=-1),
        "config.json": lambda: package.compile(tmp_path, tmp_path / "out", compiler=diecast),
    }
    for words, call in cases.items():
        with pytest.raises(package.Error, match=words):
            call()
