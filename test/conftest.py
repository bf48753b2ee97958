"""Fixtures that every Python test shares: the built programs, and models from the hub."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest

pytest_plugins = ["support.fixtures"]

BUILD = Path(os.environ.get("DIECAST_BUILD", Path(__file__).resolve().parents[1] / "build"))
SMALL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
# A long run starts with these files, so that no worker is left alone with one at the end.
SLOWEST_FILES = {
    "test_kit_stages.py",
    "test_shapes.py",
    "test_speculation.py",
    "test_families.py",
    "test_several_gpus.py",
    "test_pretrained.py",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--long", action="store_true", help="also run the tests marked long")
    parser.addoption(
        "--sanitized", type=Path, metavar="BUILD", help="link artifacts with this build's runtime"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--long"):
        # Otherwise xdist hands out the files with the most tests first.
        config.option.loadscopereorder = False
    if (sanitized := config.getoption("--sanitized")) and not hasattr(config, "workerinput"):
        # The compiler takes the runtime from beside itself.
        (sanitized / "bin").mkdir(exist_ok=True)
        shutil.copy(BUILD / "bin/diecast", sanitized / "bin")
        # No test expects this status.
        for name in ("ASAN", "UBSAN", "TSAN"):
            os.environ[f"{name}_OPTIONS"] = "halt_on_error=1:exitcode=66"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    unwanted = {
        "long": not config.getoption("--long"),
        "unsanitized": config.getoption("--sanitized"),
    }

    def is_wanted(item: pytest.Item) -> bool:
        return not any(unwanted.get(marker.name) for marker in item.iter_markers())

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    if config.getoption("--long"):
        items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


@pytest.fixture(scope="session")
def program(pytestconfig: pytest.Config) -> Callable[[str], Path]:
    """program(name) is the path of a built program, be it a product or a test driver."""

    folders = [BUILD / "bin", BUILD / "test" / "bin"]
    if sanitized := pytestconfig.getoption("--sanitized"):
        folders.insert(0, sanitized.resolve() / "bin")

    def find(name: str) -> Path:
        for folder in folders:
            if (folder / name).is_file():
                return folder / name
        pytest.fail(f"{name} is not in {BUILD}; run ./dev build")

    return find


@pytest.fixture(scope="session")
def diecast(program: Callable[[str], Path]) -> Path:
    return program("diecast")


@pytest.fixture(scope="session")
def diecast_opt(program: Callable[[str], Path]) -> Path:
    return program("diecast-opt")


@pytest.fixture(scope="session")
def diecast_sim(program: Callable[[str], Path]) -> Path:
    return program("diecast-sim")


@pytest.fixture(scope="session")
def hub_model() -> Callable[..., Path]:
    """hub_model(name, weights=True) is a model's folder. It skips if the hub is out of reach."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    def fetch(name: str, weights: bool = True) -> Path:
        files = [*SMALL_FILES, "model.safetensors"] if weights else SMALL_FILES
        try:
            paths = [hf_hub_download(name, file) for file in files]
        except (HfHubHTTPError, LocalEntryNotFoundError) as error:
            pytest.skip(f"the hub does not serve {name} here: {error}")
        return Path(paths[0]).parent

    return fetch


@pytest.fixture(scope="session")
def smollm2(hub_model: Callable[..., Path]) -> Path:
    return hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
