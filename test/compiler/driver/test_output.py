"""What `diecast compile` writes, and what it leaves alone when it cannot finish."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess

import pytest
import torch
from safetensors import safe_open

from tools.common import models
from tools.common.families import FAMILIES
from tools.common.programs import run

SMALL = ("--context", 128)
VERSION_1 = {
    "config": "cf7575b53de31720",
    "layout": "1e7e80c50c267f94",
    "tokenizer": "1f23f0307434b6c0",
    "eos_ids": "ae4c80b6f6ad13cd",
}


def metadata(artifact):
    with safe_open(artifact.weights, "pt") as weights:
        return weights.metadata()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def earlier(tmp_path):
    folder = tmp_path / "output"
    folder.mkdir()
    (folder / "out").write_text("earlier executable")
    (folder / "out.weights").write_text("earlier weights")
    return folder


def test_the_weights_are_safetensors_with_each_number_once(tiny_model, compiled):
    folder = tiny_model(dtype="float32", hidden_size=102, vocab_size=333, tie_word_embeddings=True)
    path = compiled(folder, *SMALL).weights

    def numbers(tensors):
        joined = torch.cat([tensor.float().flatten() for tensor in tensors])
        return joined[joined != 0].sort().values

    stored = models.read_tensors(folder).values()
    expected = numbers(tensor.bfloat16() if tensor.dim() == 2 else tensor for tensor in stored)
    with safe_open(path, "pt") as weights:
        assert torch.equal(numbers(map(weights.get_tensor, weights.keys())), expected)

    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    assert header.pop("__metadata__")["diecast.version"] == "2"
    for entry in header.values():
        assert entry["dtype"] == "U8" or (start + entry["data_offsets"][0]) % 256 == 0


def test_one_weights_file_serves_any_context_and_sm_count(tiny_model, compiled):
    one, other = compiled(tiny_model(), *SMALL), compiled(tiny_model(), "--sms", 20)
    assert one.weights.read_bytes() == other.weights.read_bytes()


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ({"rms_norm_eps": 0.01}, ["config"]),
        ({"rope_parameters": {"rope_theta": 500.0}}, ["config"]),
        ({"hidden_act": "gelu"}, ["config"]),
        ({"intermediate_size": 200}, ["config", "layout"]),
        ({"eos_token_id": 3}, ["eos_ids"]),
        ({"tokenizer": True}, ["tokenizer", "eos_ids"]),
    ],
    ids=str,
)
def test_fingerprints(tiny_model, compiled, settings, keys):
    one, other = (metadata(compiled(tiny_model(**given), *SMALL)) for given in ({}, settings))
    changed = {key.split(".")[1] for key in one if one[key] != other[key]}
    assert changed == {*keys, "source", *["checksum"] * ("layout" in keys)}


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mistral", [{"sliding_window": 71}, {"sliding_window": None}]),
        (
            "gemma2",
            [
                {"attn_logit_softcapping": 4.0},
                {"final_logit_softcapping": None},
                {"query_pre_attn_scalar": 41},
                {"layer_types": ["full_attention", "sliding_attention"]},
            ],
        ),
        (
            "gemma3",
            [{"rope_parameters": None}, {"rope_parameters": None, "rope_local_base_freq": 9}],
        ),
        ("gpt2", [{"scale_attn_weights": False}, {"scale_attn_by_inverse_layer_idx": True}]),
    ],
)
def test_settings_that_change_no_tensor_enter_the_fingerprint(
    own_model, for_cpu, tmp_path, family, changes
):
    folders = [own_model(**FAMILIES[family])]
    for index, change in enumerate(changes):
        folders.append(shutil.copytree(folders[0], tmp_path / str(index)))
        models.edit_json(folders[-1] / "config.json", **change)
    assert len({metadata(for_cpu(folder, *SMALL))["diecast.config"] for folder in folders}) == len(
        folders
    )


def test_fingerprints_are_those_of_format_version_1(tiny_model, compiled, for_cpu):
    """Stored files hold these. If one changes, every file written so far is refused."""
    folder = tiny_model(tokenizer=True)
    stored = metadata(compiled(folder, *SMALL))
    assert {key: stored[f"diecast.{key}"][:16] for key in VERSION_1} == VERSION_1
    assert (
        metadata(for_cpu(folder, *SMALL, "--quant", "int4", "--group-size", 32))["diecast.layout"][
            :16
        ]
        == "719e7a3eb36b604c"
    )


def test_eos_ids_come_from_every_file(own_model, compiled, tmp_path):
    folder = own_model(eos_token_id=9)
    models.edit_json(folder / "generation_config.json", eos_token_id=[7, 3, 7, 5000])
    models.write_tokenizer(tmp_path / "tokenizer")
    info = compiled(folder, *SMALL, "--tokenizer", tmp_path / "tokenizer").info()
    assert info["eos_ids"] == [3, 7, 9, models.END_OF_TEXT]


@pytest.mark.parametrize(("samples", "temperature"), [(True, 0.6), (False, 0)])
def test_sampling_defaults(own_model, compiled, samples, temperature):
    folder = own_model()
    asked = {"temperature": 0.6, "top_p": 0.9}
    models.edit_json(folder / "generation_config.json", do_sample=samples, **asked)
    artifact = compiled(folder, *SMALL)
    said = artifact.run("generate", "--ids", 1, "--max-tokens", 1, status=None).stderr
    assert ("top_p 0.9" in said) == samples
    assert re.search(rf"temperature {temperature}(?![.\d])", said)


@pytest.mark.parametrize(
    ("kind", "sign"), [("ptx", ".target sm_90a"), ("llvm", "nvptx64"), ("mlir", "plan.")]
)
def test_emit_writes_one_text_file(diecast, tiny_model, tmp_path, kind, sign):
    run(diecast, "compile", tiny_model(), "-o", tmp_path / "out", "--emit", kind, *SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert sign in (tmp_path / "out").read_text()


def test_text_goes_into_a_pipe(diecast, tiny_model, tmp_path):
    command = (diecast, "compile", tiny_model(), "--stop-after", "import", "-o")
    expected = run(*command, "-").stdout
    assert run(*command, "/dev/stdout").stdout == expected
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        run(*command, tmp_path / "pipe")
        assert pipe.read() == expected


def test_the_same_input_gives_the_same_files(diecast, tiny_model, compiled, earlier):
    first = compiled(tiny_model(), *SMALL)
    result = run(diecast, "compile", tiny_model(), "-o", "out", *SMALL, cwd=earlier)
    assert contents(earlier) == contents(first.path.parent)
    assert not result.stdout
    assert "compiled in" in result.stderr
    assert "packed the weights in" in result.stderr


@pytest.mark.parametrize("limit", [1000, 2_500_000, 8_000_000], ids=["ptx", "program", "weights"])
def test_a_full_disk(diecast, tiny_model, earlier, limit):
    before = contents(earlier)
    command = (diecast, "compile", tiny_model(vocab_size=20000), "-o", earlier / "out", *SMALL)
    result = run(
        *command,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert result.stderr.count("diecast: error:") == 1
    # The PTX is kept in memory, which a full disk would not limit.
    assert limit == 1000 or re.search(rf"write {earlier}/out.*; make room", result.stderr)
    assert contents(earlier) == before


def test_linking_needs_no_temporary_folder(diecast, tiny_model, tmp_path):
    command = (diecast, "compile", tiny_model(), "-o", tmp_path / "out", "--target", "cpu", *SMALL)
    run(*command, env={"TMPDIR": str(tmp_path / "absent")})
    assert "context" in run(tmp_path / "out", "info").stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_an_interruption(diecast, tiny_model, earlier, stop):
    before = contents(earlier)
    command = [diecast, "compile", tiny_model(), "-o", earlier / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        # The drafts exist by the first note, and all the passes are still to run.
        assert "context" in process.stderr.readline()
        process.send_signal(stop)
        said = process.stderr.read()
    assert contents(earlier) == before
    if stop != signal.SIGKILL:
        assert process.returncode == 1
        assert "interrupted" in said


def test_places_that_cannot_be_written(diecast, own_model, tmp_path):
    folder = own_model()
    before = contents(folder)
    (tmp_path / "taken.weights").mkdir()
    for place, message in [
        (tmp_path, "it is a folder"),
        (tmp_path / "taken", "taken.weights: it is a folder"),
        (tmp_path / "missing" / "out", "there is no folder"),
        (folder / "config.json", "would overwrite"),
        (folder / "model.safetensors", "would overwrite"),
        ("-", "stdout"),
    ]:
        assert message in run(diecast, "compile", folder, "-o", place, status=1).stderr
    assert contents(folder) == before
