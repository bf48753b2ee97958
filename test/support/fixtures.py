"""Tiny models and their artifacts, each made once in a run. Do not change their files."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from support.processor import missing_features
from tools.common.programs import Artifact, run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """tiny_model(family="llama", dtype="bfloat16", tokenizer=False, **config) is a folder."""
    # Importing torch takes seconds, which runs that need no model are spared.
    from tools.common import models

    folders: dict[str, Path] = {}

    def make(tokenizer: bool = False, **settings: Any) -> Path:
        key = repr((tokenizer, sorted(settings.items())))
        if key not in folders:
            folder = tmp_path_factory.mktemp("model")
            models.write_model(folder, **settings)
            if tokenizer:
                models.write_tokenizer(folder)
            folders[key] = folder
        return folders[key]

    return make


@pytest.fixture
def own_model(tiny_model: Callable[..., Path], tmp_path: Path) -> Callable[..., Path]:
    """As tiny_model, but a copy that the test may change."""
    return lambda **settings: Path(shutil.copytree(tiny_model(**settings), tmp_path / "model"))


@pytest.fixture(scope="session")
def artifacts() -> dict[tuple, Artifact]:
    return {}


@pytest.fixture(scope="module", autouse=True)
def delete_large_artifacts(artifacts: dict[tuple, Artifact]) -> Iterator[None]:
    """Those of pretrained models would fill a disk in a long run, so they end with their module."""
    yield
    for key, artifact in list(artifacts.items()):
        if artifact.weights.exists() and artifact.weights.lstat().st_size > 500e6:
            shutil.rmtree(artifacts.pop(key).path.parent)


@pytest.fixture(scope="session")
def compiled(
    program: Callable[[str], Path],
    tmp_path_factory: pytest.TempPathFactory,
    artifacts: dict[tuple, Artifact],
) -> Callable[..., Artifact]:
    """compiled(model, *flags) is the Artifact that `diecast compile` writes."""

    def make(model: Path | str, *flags: Any) -> Artifact:
        if (key := (model, *flags)) in artifacts:
            return artifacts[key]
        path = tmp_path_factory.mktemp("artifact") / "out"
        notes = run(program("diecast"), "compile", model, "-o", path, *flags).stderr
        assert "slow code" not in notes, "a kernel's first schedule spills"
        artifacts[key] = Artifact(path, None if "cpu" in flags else program("diecast-sim"))
        return artifacts[key]

    return make


@pytest.fixture(scope="session")
def for_cpu(compiled: Callable[..., Artifact]) -> Callable[..., Artifact]:
    """for_cpu(model, *flags, cpu="native") skips the test if this processor lacks `cpu`."""

    def make(model: Path | str, *flags: Any, cpu: str = "native") -> Artifact:
        if missing := missing_features(cpu):
            pytest.skip(f"this processor lacks {', '.join(missing)}")
        return compiled(model, "--target", "cpu", "--cpu", cpu, *flags)

    return make


@pytest.fixture(scope="session", params=["h100", "cpu"])
def for_each_target(request: pytest.FixtureRequest) -> Callable[..., Artifact]:
    """As `compiled`, for a test that runs once on each target."""
    return request.getfixturevalue("for_cpu" if request.param == "cpu" else "compiled")


@pytest.fixture(scope="session")
def talking_model(
    tiny_model: Callable[..., Path], tmp_path_factory: pytest.TempPathFactory
) -> Path:
    """A tiny model with a token for each byte, and a chat template that shows all it is given."""
    source = tiny_model(tokenizer=True, vocab_size=257, max_position_embeddings=1 << 17)
    folder = Path(shutil.copytree(source, tmp_path_factory.mktemp("talking") / "model"))
    (folder / "chat_template.jinja").write_text(
        "{% for one in messages %}{{ one | tojson }}{% endfor %}{{ cue | default('>') }}"
    )
    return folder
