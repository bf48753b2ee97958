"""Calibration: Triton's kernels give NumPy's results and are clean; their mutants are caught."""

import re

import numpy as np
import pytest

from sim.ptx import mutate
from tools.calibration.witnesses import (
    TMA_MATMULS,
    attention_case,
    fp8_case,
    fp8_rounding_case,
    matmul_case,
    matvec_case,
    pointer_matmul_case,
    specialised_case,
    tile_sums_case,
)


@pytest.mark.parametrize(("element", "tile", "transposed", "warps"), TMA_MATMULS)
def test_tma_matmul_is_exact(run, element, tile, transposed, warps):
    ptx, launches, buffers, expected = matmul_case(element, tile, transposed, warps)
    assert "wgmma.mma_async" in ptx and "cp.async.bulk.tensor" in ptx
    for flags in [(), ("--fast", "--seed", "1")]:
        np.testing.assert_array_equal(run(ptx, launches, flags, **buffers).clean["c"], expected)


@pytest.mark.parametrize("seed", "0124")
def test_warp_specialised_matmul_is_exact(run, seed):
    ptx, launches, buffers, expected = specialised_case()
    assert "setmaxnreg.inc" in ptx
    c = run(ptx, launches, ("--seed", seed), **buffers).clean["c"]
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(("tile", "instruction"), [(64, "wgmma.mma_async"), (32, "mma.sync")])
def test_pointer_matmul_is_exact(run, tile, instruction):
    ptx, launches, buffers, expected = pointer_matmul_case(tile)
    assert instruction in ptx and "cp.async.cg" in ptx
    np.testing.assert_array_equal(run(ptx, launches, **buffers).clean["c"], expected)


def test_triton_fences_between_its_loads_and_the_next_copy(run):
    ptx, launches, buffers, expected = tile_sums_case()
    np.testing.assert_array_equal(run(ptx, launches, **buffers).clean["c"], expected)
    mutant = mutate(ptx, r"fence\.proxy\.async.*?;")
    run(mutant, launches, **buffers).expect_hazard("may overtake the read .* no fence.proxy.async")


@pytest.mark.parametrize("elements", [("fp8e4nv", "fp8e4nv"), ("fp8e4nv", "fp8e5")])
def test_fp8_matmul_is_exact(run, elements):
    ptx, launches, buffers, expected = fp8_case(elements)
    assert "k32.f32.e4m3" in ptx
    np.testing.assert_array_equal(run(ptx, launches, **buffers).clean["c"], expected)


def test_fp8_sums_keep_13_fractional_bits(run):
    def diagonal(promotes):
        ptx, launches, buffers, _ = fp8_rounding_case(promotes)
        return np.diag(run(ptx, launches, **buffers).clean["c"])[:5].tolist()

    assert diagonal(promotes=False) == [2**13 + 319, 2**14, -(2**14), 9216 + 319, 14415]
    # Sums that move into f32 lose only the products that share a run of 64 with the large one.
    assert diagonal(promotes=True) == [2**13 + 319, 2**14 + 256, 256 - 2**14, 9216 + 319, 14415]


def test_fp8_operands_cannot_be_transposed(run):
    ptx, launches, buffers, _ = fp8_case()
    outcome = run(mutate(ptx, r"(k32\.f32.*1, 1);", r"\1, 0, 1;"), launches, **buffers)
    assert outcome.status == 1
    assert re.search(r"PTX line \d+: .* only 16-bit operands can be transposed", outcome.stderr)


@pytest.mark.parametrize(("element", "head", "bits"), [("bf16", 64, 8), ("fp16", 128, 11)])
def test_flash_attention_on_every_vector_unit(run, element, head, bits):
    ptx, launches, buffers, expected = attention_case(element, head)
    outputs = [
        run(ptx, launches, variables={"DIECAST_SIM_VECTOR_UNIT": unit}, **buffers).clean["o"]
        for unit in ("sse2", "avx2", "avx512")
    ]
    # The weights and the result are each rounded once to `bits` bits.
    bound = 2 * 2.0**-bits * np.abs(buffers["v"].astype(np.float64)).max()
    assert np.abs(outputs[0].astype(np.float64) - expected).max() <= bound
    assert outputs[0].tobytes() == outputs[1].tobytes() == outputs[2].tobytes()


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("seed", ["0", "1"])
def test_dependent_launches(run, as_graph, seed):
    ptx, launches, buffers, expected = matvec_case()
    outcome = run(ptx, launches, ("--seed", seed), as_graph, **buffers)
    np.testing.assert_array_equal(outcome.clean["z"], expected)
    mutant = mutate(ptx, r"griddepcontrol\.wait;")
    run(mutant, launches, ("--seed", seed), as_graph, **buffers).expect_hazard(
        "no griddepcontrol.wait"
    )


@pytest.mark.parametrize(("seed", "is_right"), [("0", False), ("1", True)])
def test_an_early_start_is_real(run, seed, is_right):
    ptx, launches, buffers, expected = matvec_case()
    mutant = mutate(ptx, r"griddepcontrol\.wait;")
    z = run(mutant, launches, ("--fast", "--seed", seed), **buffers).clean["z"]
    assert np.array_equal(z, expected) == is_right


@pytest.mark.parametrize(
    ("pattern", "replacement", "wrong_seed", "right_seed"),
    [
        (r"@!complete bra\S* waitLoop;", "", "0", "2"),
        (r"(wgmma\.wait_group\S*) 1;", r"\1 2;", "2", "0"),
    ],
    ids=["late copy", "early copy"],
)
def test_the_timing_of_copies_is_real(run, pattern, replacement, wrong_seed, right_seed):
    """Without its checks, the simulator still gives a careless kernel the wrong data."""
    ptx, launches, buffers, expected = matmul_case()
    mutant = mutate(ptx, pattern, replacement)
    right = run(mutant, launches, ("--fast", "--seed", right_seed), **buffers).clean["c"]
    np.testing.assert_array_equal(right, expected)
    wrong = run(mutant, launches, ("--fast", "--seed", wrong_seed), **buffers)
    assert wrong.status == 3 or not np.array_equal(wrong.clean["c"], expected)


MUTANTS = {
    "no wgmma fence": (matmul_case, r"wgmma\.fence.*", "", "no wgmma.fence comes before"),
    "no last wgmma wait": (
        matmul_case,
        r"wgmma\.wait_group.* 0;",
        "",
        "before a wgmma.wait_group|busy",
    ),
    "no wgmma commit": (attention_case, r"wgmma\.commit_group.*", "", "before a wgmma.wait_group"),
    "stage refilled under wgmma": (
        matmul_case,
        r"(wgmma\.wait_group\S*) 1;",
        r"\1 2;",
        "bulk copy's write .* races with the wgmma read",
    ),
    "no wait for the stage": (
        matmul_case,
        r"@!complete bra\S* waitLoop;",
        "",
        "wgmma read .* races with the bulk copy's write",
    ),
    "too few bytes expected": (
        matmul_case,
        r"(expect_tx.*), 32768;",
        r"\1, 16384;",
        "expect_tx left out",
    ),
    "too many bytes expected": (
        matmul_case,
        r"(expect_tx.*), 32768;",
        r"\1, 32784;",
        "deadlock.* lacks 0 arrivals and 16 bytes",
    ),
    "too many arrivals expected": (
        matmul_case,
        r"(mbarrier\.init.*), 1;",
        r"\1, 2;",
        "deadlock.* lacks 1 arrivals and 0 bytes",
    ),
    "no mbarrier init": (
        matmul_case,
        r".*mbarrier\.init.*",
        "",
        "no mbarrier has been initialised",
    ),
    "no proxy fence": (matmul_case, r"fence\.proxy\.async.*", "", "no fence.proxy.async"),
    "no wait for the store": (
        matmul_case,
        r"cp\.async\.bulk\.wait_group.*",
        "",
        "exited while .* reading",
    ),
    "no block barriers": (matmul_case, r"bar\.sync.*", "", "mbarrier|races with"),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_is_reported(run, name):
    case, pattern, replacement, report = MUTANTS[name]
    ptx, launches, buffers, _ = case()
    outcome = run(mutate(ptx, pattern, replacement), launches, **buffers)
    outcome.expect_hazard(
        rf"kernel \w+, PTX line \d+ .*, block \(.*\), thread \(.*\): .*({report})"
    )
