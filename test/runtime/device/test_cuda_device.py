"""The runtime's use of the CUDA driver, seen from a mock that stands in front of the simulator."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from support.checks import assert_refused
from support.extras import conda_package
from tools.common.programs import run
from tools.common.shapes import shape

GENERATE = ("generate", "--ids", "1,2,3", "--max-tokens", 4, "--temperature", 0, "--json")
RELEASES = {
    "cuDevicePrimaryCtxRetain": "cuDevicePrimaryCtxRelease_v2",
    "cuStreamCreate": "cuStreamDestroy_v2",
    "cuModuleLoadData": "cuModuleUnload",
    "cuEventCreate": "cuEventDestroy_v2",
    "cuMemAlloc_v2": "cuMemFree_v2",
    "cuMemHostAlloc": "cuMemFreeHost",
    "cuGraphCreate": "cuGraphDestroy",
    "cuGraphInstantiateWithFlags": "cuGraphExecDestroy",
}


@pytest.fixture(scope="module")
def with_random_weights(compiled, tmp_path_factory):
    def make(config, *flags):
        path = tmp_path_factory.mktemp("shape") / "config.json"
        path.write_text(json.dumps(config))
        return compiled(path, "--random-weights", 0, *flags)

    return make


@pytest.fixture(scope="module")
def artifact(with_random_weights):
    return with_random_weights(shape(2, 64, 64, 1, 1, 64, 16))


@pytest.fixture
def mocked(program, artifact, tmp_path):
    """mocked(**variables) generates, and returns the result and the names of the driver's calls."""

    def generate(status=0, **variables):
        log = tmp_path / "calls"
        variables |= {"LD_LIBRARY_PATH": program("libcuda.so.1").parent, "MOCK_LOG": log}
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        result = run(artifact.path, *GENERATE, status=status, env=environment)
        return result, log.read_text().split()

    return generate


def assert_all_released(calls):
    counts = Counter(calls)
    assert {name: counts[release] for name, release in RELEASES.items()} == {
        name: counts[name] for name in RELEASES
    }


def test_any_call_may_fail(mocked, tmp_path):
    profile = tmp_path / "profile.json"
    _, calls = mocked(DIECAST_PROFILE=profile)
    assert_all_released(calls)
    profile.unlink()
    # The two calls before that belong to the destructor too, which has nobody to tell.
    calls = calls[: calls.index("cuStreamDestroy_v2") - 2]
    last_lines = {name: line for line, name in enumerate(calls, 1)}
    for name in last_lines.keys() - RELEASES.values():
        for line in {calls.index(name) + 1, last_lines[name]}:
            result, made = mocked(status=1, DIECAST_PROFILE=profile, MOCK_FAIL=line)
            assert result.stderr.count(": error: ") == 1, name
            assert "CUDA_ERROR_NOT_SUPPORTED" in result.stderr or name == "cuDriverGetVersion"
            assert not result.stdout and not profile.exists(), name
            assert_all_released(made[: line - 1] + made[line:])


@pytest.mark.parametrize("call", ["cuGraphAddDependencies_v2", "cuGraphInstantiateWithFlags"])
def test_a_driver_that_refuses_overlap_leads_to_the_switch(mocked, call):
    line = mocked()[1].index(call) + 1
    assert_refused(mocked(status=1, MOCK_FAIL=line)[0], "DIECAST_PDL=0")
    assert "DIECAST_PDL" not in mocked(status=1, MOCK_FAIL=line, DIECAST_PDL=0)[0].stderr


def test_the_switch_leaves_no_programmatic_edge(mocked, artifact):
    assert mocked(MOCK_HANG=1, DIECAST_PDL=0)[0].stdout == artifact.run(*GENERATE).stdout


@pytest.mark.parametrize("carve_out", ["", 71])
def test_a_profile_gives_each_kernel_its_own_time(mocked, artifact, tmp_path, carve_out):
    path = tmp_path / "profile.json"
    result, _ = mocked(DIECAST_PROFILE=path, DIECAST_CARVEOUT=carve_out)
    assert result.stdout == artifact.run(*GENERATE).stdout
    profile = json.loads(path.read_text())
    assert list(profile) == ["version", "decode", "prefill"]
    launches = sum(kernel["launches"] for kernel in profile["decode"].values())
    assert launches == 3 * artifact.info()["launches_per_token"]
    for name, kernel in [*profile["decode"].items(), *profile["prefill"].items()]:
        each = (len(name) + (carve_out or 0)) * 1e-6
        assert kernel["seconds"] == pytest.approx(kernel["launches"] * each, rel=1e-4)


@pytest.mark.parametrize("value", ["101", "-1", "50%", "max"])
def test_a_carve_out_is_a_percentage(artifact, value):
    result = artifact.simulated(DIECAST_CARVEOUT=value).run(*GENERATE, status=1)
    assert_refused(result, f"DIECAST_CARVEOUT is '{value}'", "0 to 100")


def test_the_memory_check_counts_what_the_driver_rounds_up(with_random_weights):
    """Each matrix of the MLP, and each cache, takes a little over 1 MiB."""
    artifact = with_random_weights(shape(1, 64, 8256, 1, 1, 64, 8256), "--context", 8256)
    info = artifact.info()
    needed = info["device_memory_bytes"]
    assert needed >= info["weight_bytes"] + info["kv_cache_bytes"] + 3 * 2**20
    artifact.simulated("--fast", DIECAST_SIM_MEMORY=str(needed)).run(*GENERATE)
    result = artifact.simulated(DIECAST_SIM_MEMORY=str(needed - 1)).run(*GENERATE, status=1)
    assert_refused(result, "too little device memory", "rounds them up", "--context")


def test_the_simulator_gives_no_profile(artifact, tmp_path):
    profiled = artifact.simulated(DIECAST_PROFILE=str(tmp_path / "profile.json"))
    assert_refused(profiled.run(*GENERATE, status=1), "DIECAST_PROFILE", "H100")
    assert not os.listdir(tmp_path)


@pytest.mark.long
def test_a_cache_beyond_the_reach_of_a_copy_is_refused(with_random_weights):
    """129 heads of 2^24 positions are more than 2^31 rows, and still fit on the card."""
    config = shape(1, 8, 8, 129, 129, 8, 2**24, head_dim=8)
    huge = with_random_weights(config, "--context", 2**24).simulated("--fast")
    assert_refused(huge.run(*GENERATE, status=1), "2^31", "--context")


def test_every_call_is_in_cuda_12_4_under_that_name(program):
    """Each signature has a typedef that names its first release, and the second is called _v2."""
    header = Path(__file__).parents[3] / "runtime/device/CudaDriver.h"
    names = re.findall(r"X\((cu\w+)\)", header.read_text())
    settings = (program("diecast").parents[1] / "CMakeCache.txt").read_text()
    include = Path(re.search(r"DIECAST_CUDA_INCLUDE_DIR:PATH=(.*)", settings)[1])
    typedefs = (include / "cudaTypedefs.h").read_text()
    assert len(names) > 30
    for name in names:
        bare, _, revision = name.partition("_v")
        versions = sorted({int(found) for found in re.findall(rf"PFN_{bare}_v(\d+)\)", typedefs)})
        assert sum(version <= 12040 for version in versions) == int(revision or 1), name


@pytest.mark.long
@pytest.mark.parametrize("version", ["575.57.08", "595.45.04"])
def test_every_call_resolves_in_nvidias_own_driver(artifact, version):
    """The program looks all its calls up before it asks for a GPU, and is shown none."""
    library = next(conda_package(f"cuda-compat-impl={version}").rglob("libcuda.so.1"))
    variables = {"LD_LIBRARY_PATH": str(library.parent), "CUDA_VISIBLE_DEVICES": ""}
    result = run(artifact.path, *GENERATE, status=1, env=os.environ | variables)
    assert re.search("driver sees no GPU|cannot start the NVIDIA driver", result.stderr)
