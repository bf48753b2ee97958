"""A random model whose template shows all it is given, a model that recites, and their servers."""

import pytest

from runtime.server.harness import serving
from runtime.server.scripts import write_reciter


@pytest.fixture(scope="session")
def artifact(for_cpu, talking_model):
    return for_cpu(talking_model, "--batch", 4, "--context", 400)


@pytest.fixture(scope="module")
def server(artifact):
    with serving(
        artifact, "--no-prefix-reuse", "--model-name", "tiny", "--max-queue", 8
    ) as running:
        yield running


@pytest.fixture(scope="session")
def reciting_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder)
    return folder


@pytest.fixture(scope="session")
def reciting_artifact(for_cpu, reciting_model):
    return for_cpu(reciting_model, "--batch", 2, "--context", 1024)


@pytest.fixture(scope="module")
def reciter(reciting_artifact):
    with serving(reciting_artifact, "--model-name", "tiny") as running:
        yield running
