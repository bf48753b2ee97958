"""Calibration on CUDA C++ as nvcc compiles it, loaded from a fatbin."""

import re

import numpy as np
import pytest

from sim.ptx import mutate
from tools.calibration import nvcc, scalar, witnesses
from tools.common.cuda import Driver, c_int


def test_math_library(run):
    image, launches, buffers, expected = scalar.math_library_case()
    out = run(image, launches, **buffers).clean["out"]
    # The largest error that CUDA documents for any of these is powf's.
    np.testing.assert_array_max_ulp(out, expected, maxulp=4)


def test_divergence_and_warp_instructions(run):
    image, launches, buffers, expected = scalar.divergence_case()
    np.testing.assert_array_equal(run(image, launches, **buffers).clean["out"], expected)


@pytest.mark.parametrize("seed", "012")
def test_last_block_sums_the_others(run, seed):
    image, launches, buffers, expected = scalar.histogram_case()
    outcome = run(image, launches, ["--seed", seed], **buffers)
    np.testing.assert_array_equal(outcome.clean["out"], expected)


@pytest.mark.parametrize(
    ("pattern", "replacement", "report"),
    [
        (
            r"membar\.gl;(?=[^;]*;?[^;]*;?\s*atom)",
            "",
            "no release and acquire order the two blocks",
        ),
        (r"(?s)(membar\.gl;.*?)membar\.gl;", r"\1", "no release and acquire order the two blocks"),
        (r"membar\.gl", "membar.cta", "no release and acquire order the two blocks"),
        (r"bar\.sync\s+0;", "", "shared memory .* no barrier orders the two warps"),
    ],
)
def test_unordered_histogram_is_reported(run, pattern, replacement, report):
    ptx = mutate(nvcc.ptx("scalar"), pattern, replacement)
    _, launches, buffers, _ = scalar.histogram_case()
    run(ptx, launches, ["--seed", "0"], **buffers).expect_hazard(report)


def test_bulk_copies(run):
    image, launches, buffers, expected = scalar.bulk_copy_case()
    np.testing.assert_array_equal(run(image, launches, **buffers).clean["b"], expected)


@pytest.mark.parametrize("name", witnesses.CUTE_TILES)
def test_cute_tile_is_exact(run, name):
    image, launches, buffers, expected = witnesses.cute_case(name)
    np.testing.assert_array_equal(run(image, launches, **buffers).clean["c"], expected)


@pytest.mark.parametrize("seed", "0245")
@pytest.mark.parametrize(
    "name", [name for name in witnesses.EXACT if re.search("cluster| ring", name)]
)
def test_clusters(run, name, seed):
    image, launches, buffers, expected = witnesses.EXACT[name]()
    outcome = run(image, launches, ["--seed", seed], as_graph=seed == "5", **buffers)
    np.testing.assert_array_equal(outcome.clean["c"], expected)


@pytest.mark.parametrize(
    ("pattern", "replacement", "report"),
    [
        (r"acquire\.cluster", "acquire.cta", "does not acquire with the cluster's scope"),
        (r"fence\.mbarrier_init.*?;", "", "after its mbarrier.init"),
        (r"barrier\.cluster\.wait.*?;", "", "may not have started|mbarrier"),
    ],
)
def test_unordered_cluster_sums_are_reported(run, pattern, replacement, report):
    _, launches, buffers, _ = witnesses.cluster_sums_case()
    ptx = mutate(nvcc.ptx("cluster_sums"), pattern, replacement)
    run(ptx, launches, **buffers).expect_hazard(report)


def register_count(image, name):
    driver = Driver()
    driver.load(image)
    function = driver.create("cuModuleGetFunction", driver.module, name.encode())
    return driver.create("cuFuncGetAttribute", 4, function, kind=c_int).value


def test_register_count_comes_from_the_cubin(simulate):
    log = (
        (nvcc.build("scalar") / "ptxas.log").read_text().split("Function properties for reverse")[1]
    )
    count = int(log.split("Used ")[1].split()[0])
    assert simulate(register_count, nvcc.fatbin("scalar"), "reverse").clean == count
