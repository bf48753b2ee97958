"""`diecast run`: its command line, its choice of target and its cache."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.server.harness import TEXT, Server
from tools.common import models
from tools.common.programs import run
from tools.common.shapes import shape

SMALL = ("--context", 128)
GREEDY = ("--temperature", 0, "--max-tokens", 6, "--ignore-eos", "--json")


class Runner:
    def __init__(self, diecast, folder):
        self.command = [diecast]
        self.cache = folder / "artifacts"
        self.environment = os.environ | {"DIECAST_CACHE": str(folder), "CUDA_VISIBLE_DEVICES": ""}

    def __call__(self, *words, status=0):
        return run(*self.command, "run", *words, status=status, env=self.environment)

    def compiles(self, model, *flags):
        return "compiled in" in self(model, "--ids", "1,2", *SMALL, *GREEDY, *flags).stderr

    def entries(self):
        return sorted(self.cache.glob("*"))

    def target(self):
        (entry,) = self.entries()
        return json.loads(run(entry / "model", "info", "--json").stdout)["target"]


@pytest.fixture
def runner(diecast, tmp_path):
    return Runner(diecast, tmp_path / "a cache")


def test_it_generates_as_the_executable_does(runner, tiny_model, for_cpu):
    folder = tiny_model(tokenizer=True)
    artifact = for_cpu(folder, *SMALL)
    for index, prompt in enumerate(["[INST] a, b [/INST]", "compile", "- item", "--context"]):
        result = runner(*SMALL, folder, *GREEDY, "--", prompt)
        assert result.stdout == artifact.run("generate", *GREEDY, "--", prompt).stdout
        assert ("compiled in" in result.stderr) == (index == 0)
    assert "compiled in" not in runner(folder, "hi", "--context=128", *GREEDY).stderr
    assert not runner.compiles(folder, "--target", "cpu", "--cpu", "native", "--threads", 1)
    assert runner.target() == "cpu"


def test_a_hopper_gpu_is_preferred(runner, tiny_model, diecast_sim):
    runner.command = [diecast_sim, "--", *runner.command]
    del runner.environment["CUDA_VISIBLE_DEVICES"]
    assert runner.compiles(tiny_model(), "--quant", "int8")
    assert runner.target() == "h100"
    shutil.rmtree(runner.cache)
    assert runner.compiles(tiny_model(), "--dtype", "f32")
    assert runner.target() == "cpu"


def test_the_type_of_the_cache_is_in_the_key(runner, tiny_model, diecast_sim):
    runner.command = [diecast_sim, "--", *runner.command]
    del runner.environment["CUDA_VISIBLE_DEVICES"]
    flags = [("--kv-dtype", "fp8"), (), ("--kv-dtype", "fp8")]
    assert [runner.compiles(tiny_model(), *one) for one in flags] == [True, True, False]


def test_each_change_compiles_anew(runner, own_model):
    folder = own_model()
    words = (folder, "--ids", "1,2", *SMALL, *GREEDY)
    before = runner(*words).stdout

    # The same file, size and time of modification, but other numbers.
    path = folder / "model.safetensors"
    status, content = path.stat(), path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    path.write_bytes(content[:start] + content[start + 2 :] + content[start : start + 2])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert runner(*words).stdout != before

    models.write_tokenizer(folder)
    assert runner.compiles(folder)
    (entry,) = runner.entries()
    (entry / "model.weights").unlink()
    assert runner.compiles(folder)
    assert runner.compiles(folder, "--quant", "int4")
    assert len(runner.entries()) == 2
    assert not runner.compiles(folder)


def test_another_compiler_compiles_anew(runner, tiny_model, diecast, tmp_path):
    shutil.copytree(diecast.parents[1] / "lib" / "diecast", tmp_path / "lib" / "diecast")
    (tmp_path / "bin").mkdir()
    runner.command = [shutil.copy(diecast, tmp_path / "bin")]
    assert runner.compiles(tiny_model())
    (tmp_path / "lib" / "diecast" / "runtime.o").touch()
    assert runner.compiles(tiny_model())


def test_runs_at_once_compile_once(runner, tiny_model):
    folder = tiny_model()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: runner(folder, "--ids", 1, *SMALL, *GREEDY), range(4)))
    assert len({result.stdout for result in results}) == 1
    assert sum("compiled in" in result.stderr for result in results) == 1


def test_the_cache_drops_what_was_used_longest_ago(runner, tiny_model):
    names = ["held", "oldest", "old", "recent"]
    for age, name in enumerate(names):
        entry = runner.cache / name
        entry.mkdir(parents=True)
        with open(entry / "model", "wb") as sparse:
            sparse.truncate(9 * 10**9)
        (entry / "use.lock").touch()
        os.utime(entry / "use.lock", (age, age))
    with open(runner.cache / "held" / "use.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        assert runner.compiles(tiny_model())
    assert [name for name in names if (runner.cache / name).exists()] == ["held", "recent"]


def test_a_cached_hub_model_needs_no_hub(runner, tiny_model, tmp_path):
    commit, repository = "a" * 40, tmp_path / "hub" / "models--tiny--model"
    shutil.copytree(tiny_model(), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    runner.environment |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    words = ("tiny/model", "--ids", 1, *SMALL, *GREEDY)
    # Only the hub client says this.
    assert "going on without tokenizer.json" in runner(*words).stderr
    assert "going on without" not in runner(*words).stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("MODEL --json", 2, "--json is not an option of chat"),
        ("MODEL hi --max-tokens many", 2, "--max-tokens takes a whole number"),
        ("MODEL hi --stop", 2, "--stop needs a value"),
        ("MODEL hi -o out", 2, "unknown option '-o'"),
        ("MODEL hi --context", 2, "--context"),
        ("--seed 1 MODEL hi", 2, "MODEL must come before --seed"),
        ("", 2, "MODEL is required"),
        ("MODEL hi --context 513", 1, "more than the 512"),
        ("/nowhere hi", 1, "no file or folder"),
    ],
)
def test_a_refusal_leaves_nothing(runner, tiny_model, words, status, message):
    given = [tiny_model() if word == "MODEL" else word for word in words.split()]
    assert message in runner(*given, status=status).stderr
    assert not runner.entries()


def test_without_a_prompt_it_chats(runner, own_model):
    folder = own_model(tokenizer=True)
    (folder / "chat_template.jinja").write_text("{{ messages | map(attribute='content') | join }}")
    flags = (*SMALL, "--temperature", 0, "--max-tokens", 6)
    command = (*runner.command, "run", folder, *flags, "--system", "a")
    answer = run(*command, env=runner.environment, input="b\n").stdout
    assert answer == runner(folder, "ab", *flags).stdout


def test_chat_takes_a_document_beyond_the_usual_context(runner, talking_model):
    command = (*runner.command, "chat", talking_model, "--max-tokens", 2)
    result = run(*command, env=runner.environment, input="word " * 1000)
    assert "context 131072" in result.stderr
    assert re.search(r" 50\d\d prompt tokens", result.stderr)


def test_serve_picks_sizes_and_says_them(runner, talking_model):
    command = map(str, (*runner.command, "serve", talking_model, "--port", 0, "--context", "2k"))
    streams = {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(command), env=runner.environment, **streams) as process:
        try:
            line = next(line for line in process.stderr if "serving" in line)
            assert "with a batch of 16 and a context of 2048" in line
            server = Server(process, int(re.search(r":(\d+)/v1", line)[1]))
            assert server.ask(TEXT, {"prompt": "a", "max_tokens": 1})["choices"]
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.long
def test_the_sizes_follow_the_memory(runner, tmp_path):
    """A position takes 1 MiB here, and the weights leave about 76 GiB of the card."""
    config = tmp_path / "config.json"
    config.write_text(json.dumps(shape(16, 1024, 256, 128, 128, 256, 131072, head_dim=128)))
    words = ("serve", config, "--random-weights", 0, "--target", "h100", "--port", 0)
    run(*runner.command, *words, env=runner.environment, status=1)
    (entry,) = runner.entries()
    info = json.loads(run(entry / "model", "info", "--json").stdout)
    assert (info["context"], info["batch"]) == (32768, 64)


def test_choosing_the_sizes_repeats_no_note(runner, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"auto_map": {"AutoConfig": "a.B", "AutoModelForCausalLM": "a.C"}})
    )
    assert runner(folder, "--ids", "1,2", *GREEDY).stderr.count("auto_map") == 1


def test_an_artifact_knows_the_options_of_the_compiler(diecast, for_cpu, tiny_model):
    usage = run(diecast, "run", "--help").stdout.split("After MODEL")[0]
    names = set(re.findall(r"(?m)^ +(--[a-z-]+)", usage))
    assert {"--batch", "--quant"} <= names
    artifact = for_cpu(tiny_model(tokenizer=True), *SMALL)
    for name in names:
        refusal = artifact.run("generate", "a", name, 1, status=2).stderr
        assert f"{name} is fixed when a model is compiled; run `diecast compile` again" in refusal
    assert not re.search("llm-|--disable-fusion", run(diecast, "compile", "--help").stdout)


def test_a_terminal_shows_the_progress_of_packing(diecast, tiny_model, tmp_path):
    master, slave = os.openpty()
    words = (diecast, "compile", tiny_model(), "--target=cpu", "--context=16", "-o", tmp_path / "a")
    with open(master, "rb", 0) as screen, open(slave, "wb") as terminal:
        subprocess.run(words, stderr=terminal, check=True)
        assert re.search(rb"(?s)generating code.*\] +\d+%  packing", screen.read(4096))


def test_a_cache_that_cannot_be_made(runner, tiny_model):
    runner.cache.parent.touch()
    assert "DIECAST_CACHE" in runner(tiny_model(), "--ids", 1, status=1).stderr
