"""Kernels for Triton to compile, with no GPU. Their PTX is the simulator's outside witness."""

# Triton gives a parameter's annotation a meaning of its own, so these have only the ones it needs.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def tma_matmul(a, b, c, depth, a_transposed: tl.constexpr, b_transposed: tl.constexpr):
    rows: tl.constexpr = c.block_shape[0]
    columns: tl.constexpr = c.block_shape[1]
    step: tl.constexpr = a.block_shape[0] if a_transposed else a.block_shape[1]
    row, column = tl.program_id(0) * rows, tl.program_id(1) * columns
    total = tl.zeros((rows, columns), tl.float32)
    for k in range(0, depth, step):
        left = a.load([k, row]).T if a_transposed else a.load([row, k])
        right = b.load([column, k]).T if b_transposed else b.load([k, column])
        total = tl.dot(left, right, total)
    c.store([row, column], total)


@triton.jit
def specialised_matmul(a, b, c, depth):
    """A producer warpgroup feeds two consumers."""
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, depth, 64, warp_specialize=True):
        total = tl.dot(a.load([row, k]), b.load([column, k]).T, total)
    # Reusing `row` here makes Triton 3.6 add the second consumer's 64 rows twice.
    rows = (tl.program_id(0) << 7) + tl.arange(0, 128)[:, None]
    columns = column + tl.arange(0, 128)[None, :]
    tl.store(c + rows * 128 + columns, total.to(tl.bfloat16))


@triton.jit
def fp8_matmul(a, b, c, depth, promotes: tl.constexpr):
    """One tile. If it `promotes`, the sums move into f32 after every 64 products."""
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 64):
        left, right = a.load([0, k]), b.load([0, k]).T
        # With max_num_imprecise_acc, Triton 3.6 reads sums before their wait, for ptxas to repair.
        total = total + tl.dot(left, right) if promotes else tl.dot(left, right, total)
    tl.store(c + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], total)


@triton.jit
def tile_sums(a, c, length):
    """Ordinary loads read each stage of the ring."""
    total = tl.zeros((32, 64), tl.float32)
    for row in tl.range(0, length, 32, num_stages=3):
        total += a.load([row, 0])
    tl.store(c + tl.arange(0, 32)[:, None] * 64 + tl.arange(0, 64)[None, :], total)


@triton.jit
def pointer_matmul(a, b, c, depth, width, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, depth, 32):
        k = start + tl.arange(0, 32)
        left = tl.load(a + rows * depth + k[None, :], k[None, :] < depth, 0)
        right = tl.load(b + k[:, None] * width + columns, k[:, None] < depth, 0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * width + columns, total)


@triton.jit
def flash_attention(q, k, v, out, scale):
    """Causal attention for one head, by the online softmax."""
    rows: tl.constexpr = q.block_shape[0]
    head: tl.constexpr = q.block_shape[1]
    step: tl.constexpr = k.block_shape[0]
    first = tl.program_id(0) * rows
    queries = q.load([first, 0])
    peak = tl.full((rows,), -float("inf"), tl.float32)
    mass = tl.zeros((rows,), tl.float32)
    total = tl.zeros((rows, head), tl.float32)
    for start in range(0, first + rows, step):
        scores = tl.dot(queries, k.load([start, 0]).T) * scale
        visible = first + tl.arange(0, rows)[:, None] >= start + tl.arange(0, step)[None, :]
        scores = tl.where(visible, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(queries.dtype), v.load([start, 0]), total * decay[:, None])
        peak = new_peak
    out.store([first, 0], (total / mass[:, None]).to(queries.dtype))


@triton.jit
def dependent_matvec(weights, vector, out, depth: tl.constexpr):
    """Two rows a block, with the weights fetched before the wait."""
    gdc_launch_dependents()
    rows, k = tl.program_id(0) * 2 + tl.arange(0, 2), tl.arange(0, depth)
    held = tl.load(weights + rows[:, None] * depth + k[None, :])
    gdc_wait()
    tl.store(out + rows, tl.sum(held.to(tl.float32) * tl.load(vector + k)[None, :], 1))
