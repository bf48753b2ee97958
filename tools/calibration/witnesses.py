"""The calibration set: kernels from other compilers, with inputs and NumPy's result."""

from collections.abc import Callable
from functools import partial

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

from tools.common.cuda import Launch, TensorMap

from . import nvcc
from . import triton_kernels as kernels
from .triton_compiler import compile_kernel, descriptor

# The module's image, the launches, the named buffers, and the expected output.
Case = tuple[str | bytes, list[Launch], dict[str, np.ndarray], np.ndarray]

DTYPES = {"bf16": bfloat16, "fp16": np.float16, "fp8e4nv": float8_e4m3fn, "fp8e5": float8_e5m2}


def small_integers(seed: int, shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
    """Sums of their products are exact, so any error in a layout shows."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def matmul_case(
    element: str = "bf16",
    tile: tuple[int, int, int] = (128, 128, 64),
    transposed: tuple[bool, bool] = (False, True),
    warps: int = 8,
    result: str = "fp32",
) -> Case:
    """A problem that fills no tile, so that loads fill and stores clip."""
    (m, n, k), (rows, columns, depth) = tile, (136, 264, 328)
    a = small_integers(0, (rows, depth), DTYPES[element])
    b = small_integers(1, (depth, columns), DTYPES[element])
    types = (
        descriptor(element, *((k, m) if transposed[0] else (m, k))),
        descriptor(element, *((n, k) if transposed[1] else (k, n))),
        descriptor(result, m, n),
        "i32",
    )
    kernel = compile_kernel(
        kernels.tma_matmul, types, warps, a_transposed=transposed[0], b_transposed=transposed[1]
    )
    buffers = {
        "a": a.T if transposed[0] else a,
        "b": b.T if transposed[1] else b,
        "c": np.full((rows, columns), np.nan, DTYPES.get(result, np.float32)),
    }
    grid = (-(-rows // m), -(-columns // n))
    launch = kernel.launch(grid, ["a", "b", "c", np.int32(depth)], buffers)
    return kernel.ptx, [launch], buffers, product(a, b.T).astype(buffers["c"].dtype)


def pointer_matmul_case(tile: int) -> Case:
    a, b = small_integers(3, (128, 176), bfloat16), small_integers(4, (176, 64), bfloat16)
    kernel = compile_kernel(
        kernels.pointer_matmul, ("*bf16", "*bf16", "*fp32", "i32", "i32"), tile=tile
    )
    launch = kernel.launch((128 // tile, 64 // tile), [*"abc", np.int32(176), np.int32(64)], {})
    buffers = {"a": a, "b": b, "c": np.zeros((128, 64), np.float32)}
    return kernel.ptx, [launch], buffers, a.astype(np.float32) @ b.astype(np.float32)


def tile_sums_case() -> Case:
    kernel = compile_kernel(kernels.tile_sums, (descriptor("fp32", 32, 64), "*fp32", "i32"))
    a = small_integers(18, (7, 32, 64), np.float32)
    buffers = {"a": a.reshape(-1, 64), "c": np.zeros((32, 64), np.float32)}
    launch = kernel.launch((1,), ["a", "c", np.int32(7 * 32)], buffers)
    return kernel.ptx, [launch], buffers, a.sum(axis=0)


def attention_case(element: str = "bf16", head: int = 64) -> Case:
    length, rng = 200, np.random.default_rng(2)
    buffers = {name: rng.normal(size=(length, head)).astype(DTYPES[element]) for name in "qkvo"}
    types = (*[descriptor(element, 64, head)] * 4, "fp32")
    kernel = compile_kernel(kernels.flash_attention, types, stages=2)
    scale = np.float32(np.log2(np.e) / np.sqrt(head))
    launch = kernel.launch((-(-length // 64),), [*"qkvo", scale], buffers)
    q, k, v = (buffers[name].astype(np.float64) for name in "qkv")
    weights = np.tril(np.exp(q @ k.T / np.sqrt(head)))
    return kernel.ptx, [launch], buffers, weights @ v / weights.sum(1, keepdims=True)


def matvec_case() -> Case:
    kernel = compile_kernel(kernels.dependent_matvec, ("*bf16", "*fp32", "*fp32"), depth=256)
    weights, x = small_integers(5, (256, 256), bfloat16), small_integers(6, 256, np.float32)
    buffers = {"w": weights, "x": x, "y": np.zeros_like(x), "z": np.zeros_like(x)}
    launches = [kernel.launch((128,), ["w", *pair], {}, programmatic=True) for pair in ("xy", "yz")]
    matrix = weights.astype(np.float32)
    return kernel.ptx, launches, buffers, matrix @ (matrix @ x)


TMA_MATMULS = [
    ("bf16", (128, 128, 64), (False, True), 8),
    ("bf16", (64, 256, 64), (False, False), 4),
    ("fp16", (64, 64, 32), (False, True), 4),
    ("fp16", (64, 32, 16), (False, False), 4),
    ("bf16", (128, 16, 32), (True, False), 4),
    ("bf16", (64, 16, 128), (False, True), 4),
]


def specialised_case() -> Case:
    types = (*[descriptor("bf16", 128, 64)] * 2, "*bf16", "i32")
    kernel = compile_kernel(kernels.specialised_matmul, types)
    a, b = small_integers(7, (384, 320), bfloat16), small_integers(8, (128, 320), bfloat16)
    buffers = {"a": a, "b": b, "c": np.zeros((384, 128), bfloat16)}
    launch = kernel.launch((3,), [*"abc", np.int32(320)], buffers)
    for argument in launch.arguments:
        # Each consumer takes half of a tile's rows, though Triton's metadata gives the whole.
        if isinstance(argument, TensorMap) and argument.buffer == "a":
            argument.box = (64, argument.box[1])
    return kernel.ptx, [launch], buffers, product(a, b).astype(bfloat16)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.astype(np.float32) @ b.astype(np.float32).T


def fp8_case(
    elements: tuple[str, str] = ("fp8e4nv", "fp8e4nv"),
    a: np.ndarray | None = None,
    b: np.ndarray | None = None,
    promotes: bool = False,
) -> Case:
    """The default sums stay below 2^13, where even the tensor cores' short ones are exact."""
    if a is None or b is None:
        a = small_integers(9, (64, 320), DTYPES[elements[0]])
        b = small_integers(10, (64, 320), DTYPES[elements[1]])
    types = (*(descriptor(element, 64, 64) for element in elements), "*fp32", "i32")
    kernel = compile_kernel(kernels.fp8_matmul, types, promotes=promotes)
    buffers = {"a": a, "b": b, "c": np.zeros((64, 64), np.float32)}
    launch = kernel.launch((1,), [*"abc", np.int32(a.shape[1])], buffers)
    return kernel.ptx, [launch], buffers, product(a, b)


def fp8_rounding_case(promotes: bool) -> Case:
    """Each row starts with one large product, and 319 products of 1 follow it."""
    a, b = np.ones((64, 320), float8_e4m3fn), np.ones((64, 320), float8_e4m3fn)
    a[:4, 0], b[:4, 0] = [64, 128, -128, 96], [128, 128, 128, 96]
    # 120 x 120 has the exponent 12, so the halves survive, and only the total, 14,415.5, is cut.
    a[4], b[4, 0] = 0, 120
    a[4, :32] = [120, *[0.5] * 31]
    return fp8_case(a=a, b=b, promotes=promotes)


# The kernels of cute_tiles.cu: the types of A and B, and N.
CUTE_TILES = {
    "plain_n8": (bfloat16, bfloat16, 8),
    "plain_transposed_n96": (bfloat16, bfloat16, 96),
    "narrow_swizzles_n64": (np.float16, np.float16, 64),
    "negated_n32": (bfloat16, bfloat16, 32),
    "registers_n160": (bfloat16, bfloat16, 160),
    "registers_n192": (bfloat16, bfloat16, 192),
    "fp8_plain_n16": (float8_e4m3fn, float8_e4m3fn, 16),
    "fp8_swizzled_n256": (float8_e4m3fn, float8_e4m3fn, 256),
    "fp8_registers_n32": (float8_e5m2, float8_e4m3fn, 32),
    "fp8_registers_n128": (float8_e4m3fn, float8_e4m3fn, 128),
    "fp8_registers_n160": (float8_e4m3fn, float8_e4m3fn, 160),
}


def cute_case(name: str) -> Case:
    a_type, b_type, columns = CUTE_TILES[name]
    depth = 128 // np.dtype(a_type).itemsize
    a, b = small_integers(11, (64, depth), a_type), small_integers(12, (columns, depth), b_type)
    buffers = {"a": a, "b": b, "c": np.zeros((64, columns), np.float32)}
    launch = Launch(name, [*"abc"], threads=128, shared=(64 + columns) * 128)
    sign = -1 if name.startswith("negated") else 1
    return nvcc.fatbin("cute_tiles"), [launch], buffers, sign * product(a, b)


def cluster_histogram_case() -> Case:
    """Six clusters of 2 x 2 blocks, which the kernel itself asks for."""
    values = np.random.default_rng(13).integers(0, 2**32, (6, 4, 64), np.uint32)
    expected = np.zeros_like(values)
    for cluster, rank in np.ndindex(6, 4):
        bins = np.bincount(values[cluster].ravel() % 128, minlength=128).reshape(4, 32)
        x, y = rank % 2, rank // 2
        facts = np.array([cluster % 3 * 2 + x, cluster // 3 * 2 + y, x, y, rank ^ 1])
        expected[cluster, rank] = [*bins[rank ^ 1], *facts[np.arange(32, 64) % 5]]
    launch = Launch("histogram", ["a", "c"], (6, 4), 64)
    return nvcc.fatbin("clusters"), [launch], {"a": values, "c": np.zeros_like(values)}, expected


def cluster_gather_case() -> Case:
    values, thread = np.random.default_rng(14).integers(0, 2**32, 256, np.uint32), np.arange(64)
    senders = (np.arange(8) - 1) % 4
    expected = np.uint32([[*values, *rank * thread, *1000 * rank + thread] for rank in senders])
    launch = Launch("gather", ["a", "c"], (8,), 64, cluster=(4,))
    buffers = {"a": values, "c": np.zeros_like(expected)}
    return nvcc.fatbin("clusters"), [launch], buffers, expected


def shared_ring_case() -> Case:
    """Two clusters, each passing five tiles of three boxes through a ring of one stage."""
    a = np.random.default_rng(15).integers(0, 2**16, (2, 5, 3, 8, 64), np.uint16)
    sums = a.sum(axis=1, dtype=np.uint32).reshape(2, 1, -1)
    buffers = {"a": a.reshape(-1, 64), "c": np.zeros((2, 2, sums.shape[-1]), np.uint32)}
    launch = Launch("shared_ring", [TensorMap("a", (8, 64)), "c"], (4,), 64)
    return nvcc.fatbin("cute_ring"), [launch], buffers, sums.repeat(2, axis=1)


def square_ring_case(cluster: tuple[int, int]) -> Case:
    """Two clusters of four blocks, in which each box goes to a row or a column of their square."""
    a = np.random.default_rng(16).integers(0, 2**16, (2, 5, 4, 16, 64), np.uint16)
    sums = a.sum(axis=1, dtype=np.uint32)
    expected = np.stack([sums[:, [rank // 2, 2 + rank % 2]] for rank in range(4)], axis=1)
    grid = (2 * cluster[0], cluster[1])
    launch = Launch("square_ring", [TensorMap("a", (8, 64)), "c"], grid, 64, cluster=cluster)
    buffers = {"a": a.reshape(-1, 64), "c": np.zeros_like(expected)}
    return nvcc.fatbin("cute_ring"), [launch], buffers, expected


def cluster_sums_case() -> Case:
    """For each size from 2 to 8, two clusters along y add up five rows."""
    a = np.random.default_rng(17).integers(0, 2**24, (2, 8, 5, 256), np.uint32)
    weighted = a * np.arange(1, 9, dtype=np.uint32)[:, None, None]
    expected = weighted.cumsum(axis=1, dtype=np.uint32)[:, 1:].swapaxes(0, 1)
    launches = [
        Launch(f"sum_rows_{blocks}", ["a", "c", np.uint32(5)], (2, blocks), 64)
        for blocks in range(2, 9)
    ]
    return nvcc.fatbin("cluster_sums"), launches, {"a": a, "c": np.zeros_like(expected)}, expected


# The cases whose buffer c must equal NumPy's result exactly.
EXACT: dict[str, Callable[[], Case]] = {
    **{f"triton {settings}": partial(matmul_case, *settings) for settings in TMA_MATMULS},
    "triton 16-bit stores": partial(matmul_case, tile=(128, 64, 64), result="bf16"),
    "triton specialised": specialised_case,
    "triton fp8": fp8_case,
    "triton fp8 promoted": partial(fp8_case, promotes=True),
    **{f"cute {name}": partial(cute_case, name) for name in CUTE_TILES},
    "cutlass shared ring": shared_ring_case,
    "cutlass square ring": partial(square_ring_case, (2, 2)),
    "cutlass square ring along x": partial(square_ring_case, (4, 1)),
    "nvcc cluster sums": cluster_sums_case,
    "nvcc cluster histogram": cluster_histogram_case,
    "nvcc cluster gather": cluster_gather_case,
}
