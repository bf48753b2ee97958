"""Calibration: Triton's kernels give NumPy's results and are clean; their mutants are caught."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from sim import triton_kernels as kernels
from sim.cuda import TensorMap
from sim.ptx import mutate
from sim.triton_kernels import compile_kernel, descriptor

DTYPES = {"bf16": bfloat16, "fp16": np.float16}


def small_integers(seed, shape, dtype):
    """Sums of their products are exact, so any error in a layout shows."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def matmul_case(element="bf16", tile=(128, 128, 64), transposed=(False, True), warps=8):
    """A problem that fills no tile, so that loads fill and stores clip."""
    (m, n, k), (rows, columns, depth) = tile, (136, 264, 328)
    a = small_integers(0, (rows, depth), DTYPES[element])
    b = small_integers(1, (depth, columns), DTYPES[element])
    types = (
        descriptor(element, *((k, m) if transposed[0] else (m, k))),
        descriptor(element, *((n, k) if transposed[1] else (k, n))),
        descriptor("fp32", m, n),
        "i32",
    )
    kernel = compile_kernel(
        kernels.tma_matmul, types, warps, a_transposed=transposed[0], b_transposed=transposed[1]
    )
    buffers = {
        "a": a.T if transposed[0] else a,
        "b": b.T if transposed[1] else b,
        "c": np.full((rows, columns), np.nan, np.float32),
    }
    grid = (-(-rows // m), -(-columns // n))
    launch = kernel.launch(grid, ["a", "b", "c", np.int32(depth)], buffers)
    return kernel.ptx, [launch], buffers, a.astype(np.float32) @ b.astype(np.float32)


def attention_case(element="bf16", head=64):
    length, rng = 200, np.random.default_rng(2)
    buffers = {name: rng.normal(size=(length, head)).astype(DTYPES[element]) for name in "qkvo"}
    types = (*[descriptor(element, 64, head)] * 4, "fp32")
    kernel = compile_kernel(kernels.flash_attention, types, stages=2)
    scale = np.float32(np.log2(np.e) / np.sqrt(head))
    launch = kernel.launch((-(-length // 64),), [*"qkvo", scale], buffers)
    q, k, v = (buffers[name].astype(np.float64) for name in "qkv")
    weights = np.tril(np.exp(q @ k.T / np.sqrt(head)))
    return kernel.ptx, [launch], buffers, weights @ v / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("element", "tile", "transposed", "warps"),
    [
        ("bf16", (128, 128, 64), (False, True), 8),
        ("bf16", (64, 256, 64), (False, False), 4),
        ("fp16", (64, 64, 32), (False, True), 4),
        ("fp16", (64, 32, 16), (False, False), 4),
        ("bf16", (128, 16, 32), (True, False), 4),
        ("bf16", (64, 16, 128), (False, True), 4),
    ],
)
def test_tma_matmul_is_exact(run, element, tile, transposed, warps):
    ptx, launches, buffers, expected = matmul_case(element, tile, transposed, warps)
    assert "wgmma.mma_async" in ptx and "cp.async.bulk.tensor" in ptx
    for flags in [(), ("--fast", "--seed", "1")]:
        np.testing.assert_array_equal(run(ptx, launches, flags, **buffers).clean["c"], expected)


@pytest.mark.parametrize("seed", "012")
def test_warp_specialised_matmul_is_exact(run, seed):
    types = (*[descriptor("bf16", 128, 64)] * 2, "*bf16", "i32")
    kernel = compile_kernel(kernels.specialised_matmul, types)
    assert "setmaxnreg.inc" in kernel.ptx
    a, b = small_integers(7, (384, 320), bfloat16), small_integers(8, (128, 320), bfloat16)
    buffers = {"a": a, "b": b, "c": np.zeros((384, 128), bfloat16)}
    launch = kernel.launch((3,), [*"abc", np.int32(320)], buffers)
    for argument in launch.arguments:
        # Each consumer takes half of a tile's rows, though Triton's metadata gives the whole.
        if isinstance(argument, TensorMap) and argument.buffer == "a":
            argument.box = (64, argument.box[1])
    c = run(kernel.ptx, [launch], ("--seed", seed), **buffers).clean["c"]
    np.testing.assert_array_equal(
        c, (a.astype(np.float32) @ b.T.astype(np.float32)).astype(bfloat16)
    )


@pytest.mark.parametrize(("tile", "instruction"), [(64, "wgmma.mma_async"), (32, "mma.sync")])
def test_pointer_matmul_is_exact(run, tile, instruction):
    a, b = small_integers(3, (128, 176), bfloat16), small_integers(4, (176, 64), bfloat16)
    kernel = compile_kernel(
        kernels.pointer_matmul, ("*bf16", "*bf16", "*fp32", "i32", "i32"), tile=tile
    )
    assert instruction in kernel.ptx and "cp.async.cg" in kernel.ptx
    launch = kernel.launch((128 // tile, 64 // tile), [*"abc", np.int32(176), np.int32(64)], {})
    c = run(kernel.ptx, [launch], a=a, b=b, c=np.zeros((128, 64), np.float32)).clean["c"]
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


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


def matvec_case():
    kernel = compile_kernel(kernels.dependent_matvec, ("*bf16", "*fp32", "*fp32"), depth=256)
    weights, x = small_integers(5, (256, 256), bfloat16), small_integers(6, 256, np.float32)
    buffers = {"w": weights, "x": x, "y": np.zeros_like(x), "z": np.zeros_like(x)}
    launches = [kernel.launch((128,), ["w", *pair], {}, programmatic=True) for pair in ("xy", "yz")]
    matrix = weights.astype(np.float32)
    return kernel.ptx, launches, buffers, matrix @ (matrix @ x)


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
