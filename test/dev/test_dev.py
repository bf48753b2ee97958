"""How ./dev sets itself up, in a copy whose tools are stand-ins that only log their calls."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SYSTEM_TOOLS = """bash cat chmod cp dirname flock grep mkdir mv nproc realpath rm sed sha256sum
sleep touch uname"""
LOGGER = '#!/usr/bin/env bash\necho "${0##*/} $*" >>"$HOME/log"\n[[ ${0##*/} != "${FAILING-}" ]]\n'
INSTALLER = """#!/usr/bin/env bash
echo "${0##*/} $*" >>"$HOME/log"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2/bin"
sleep 0.1
[[ ${0##*/} != "${FAILING-}" ]] || exit 1
for tool in cmake ninja ctest python; do cp "$HOME/logger" "$2/bin/$tool"; done
cp "$HOME/pip" "$2/bin"
"""
PIP = LOGGER + """(($? == 0)) && touch "${*: -1}/xgrammar-0.2.9.tar.gz"\n"""
CURL = '#!/usr/bin/env bash\nurl=${*: -1}\ncp "$HOME/release/${url##*/}" "${@: -2:1}"\n'


class Checkout:
    def __init__(self, home: Path):
        self.home, self.root = home, home / "a checkout"
        self.root.mkdir()
        for name in [
            "dev",
            "environment.yml",
            *(f"environment-{it}.yml" for it in ("editor", "server", "test")),
        ]:
            shutil.copy(ROOT / name, self.root)
        (self.root / "cmake").mkdir()
        shutil.copy(ROOT / "cmake/xgrammar.txt", self.root / "cmake")
        (home / "bin").mkdir()
        for tool in SYSTEM_TOOLS.split():
            (home / "bin" / tool).symlink_to(shutil.which(tool))
        (home / "log").touch()
        self.add_script("logger", LOGGER)
        self.add_script("pip", PIP)

    def add_script(self, name: str, text: str) -> None:
        path = self.home / name
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def start(self, *arguments: str, failing: str = "") -> subprocess.Popen:
        variables = {"HOME": str(self.home), "PATH": str(self.home / "bin"), "FAILING": failing}
        return subprocess.Popen(
            [self.root / "dev", *arguments], env=variables, stderr=subprocess.PIPE, text=True
        )

    def run(self, *arguments: str, status: int = 0, failing: str = "") -> str:
        process = self.start(*arguments, failing=failing)
        _, notes = process.communicate(timeout=60)
        assert process.returncode == status, notes
        return notes

    def calls(self, tool: str) -> list[str]:
        lines = (self.home / "log").read_text().splitlines()
        return [line for line in lines if line.split()[0] == tool]


@pytest.fixture
def bare(tmp_path) -> Checkout:
    return Checkout(tmp_path)


@pytest.fixture
def checkout(bare) -> Checkout:
    bare.add_script("bin/conda", INSTALLER)
    return bare


def test_runs_at_the_same_time_install_once(checkout):
    processes = [checkout.start("build", "a-target") for _ in range(3)]
    for process in processes:
        process.communicate(timeout=60)
        assert process.returncode == 0
    assert len(checkout.calls("conda")) == 3
    assert len(checkout.calls("pip")) == 1
    assert [call.split()[-1] for call in checkout.calls("ninja")] == ["a-target"] * 3


def test_only_a_change_of_packages_installs_again(checkout):
    file = checkout.root / "environment.yml"
    original = file.read_text()
    for addition, installs in [("", 3), ("# A remark.\n", 3), ("  - zstd\n", 4), ("", 4)]:
        file.write_text(original + addition)
        checkout.run("build")
        assert len(checkout.calls("conda")) == installs


def test_a_failed_install_is_not_used(checkout):
    assert "cannot install environment" in checkout.run("build", status=1, failing="conda")
    checkout.run("build")
    assert len(checkout.calls("conda")) == 4


def test_xgrammar_is_fetched_by_its_hash(checkout):
    assert "cannot fetch XGrammar" in checkout.run("build", status=1, failing="pip")
    assert checkout.calls("cmake") == []
    checkout.run("build")
    assert all("--require-hashes" in call for call in checkout.calls("pip"))
    assert "/sources/xgrammar-0.2.9.tar.gz" in checkout.calls("cmake")[0]


def test_micromamba_is_fetched_and_checked(bare):
    bare.add_script("bin/curl", CURL)
    assert "put micromamba, mamba or conda on PATH" in bare.run("build", status=1)
    bare.add_script("release/micromamba-linux-64", INSTALLER)
    bare.add_script("release/micromamba-linux-64.sha256", "0" * 64)
    assert "wrong checksum" in bare.run("build", status=1)
    assert bare.calls("micromamba") == []
    checksum = hashlib.sha256(INSTALLER.encode()).hexdigest()
    bare.add_script("release/micromamba-linux-64.sha256", checksum)
    bare.run("build")
    assert len(bare.calls("micromamba")) == 3


@pytest.mark.parametrize("failing", ["", "ninja", "ctest", "python"])
def test_any_failure_fails_the_tests(checkout, failing):
    checkout.run("test", "--long", status=1 if failing else 0, failing=failing)
    ran = [call.split() for call in checkout.calls("python")]
    # The server's tests run under each of two sanitizers, if the unit tests have passed there.
    count = {"ninja": 0, "ctest": 1}.get(failing, 3)
    assert [(words[2], words[-1]) for words in ran] == [("pytest", "--long")] * count


def test_the_gpu_kit_is_packed_after_its_programs_are_built(checkout):
    checkout.run("gpu-kit", "kit.tar.gz")
    assert checkout.calls("ninja")[0].endswith(" diecast diecast-sim")
    assert checkout.calls("python") == ["python -P -m tools.gpu_kit kit.tar.gz"]


def test_counts_are_taken_after_their_programs_are_built(checkout):
    checkout.run("counts", "ladder-1b")
    assert checkout.calls("ninja")[0].endswith(" diecast diecast-sim diecast-step diecast-estimate")
    (call,) = checkout.calls("python")
    assert call.startswith("python -P -m tools.counts --jobs=") and call.endswith(" ladder-1b")


def test_install_builds_first(checkout):
    checkout.run("install")
    assert checkout.calls("ninja")[0].endswith(" diecast diecast-sim")
    assert checkout.calls("cmake")[-1].endswith(f"/build --prefix {checkout.home}/.local")


def test_other_hosts_are_refused_at_once(checkout):
    checkout.add_script("bin/uname", "#!/usr/bin/env bash\necho Darwin arm64\n")
    assert "needs x86-64 Linux or WSL2, but this is Darwin" in checkout.run("demo", status=1)
    assert checkout.calls("conda") == []


@pytest.mark.parametrize("arguments", [[], ["benchmark"], ["test", "--short"], ["demo", "now"]])
def test_wrong_usage(checkout, arguments):
    assert "Usage:" in checkout.run(*arguments, status=2)
    assert checkout.calls("conda") == []
