// Rings that a cluster's blocks share, from CUTLASS's barriers and copies and libcu++'s multicast.
#include <cuda.h>
#include <cuda/ptx>
#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_desc.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cutlass/arch/barrier.h>

namespace ptx = cuda::ptx;
using Full = cutlass::arch::ClusterTransactionBarrier;
using Empty = cutlass::arch::ClusterBarrier;

constexpr int steps = 5, boxRows = 8, boxElements = boxRows * 64;

// Each block sums the cluster's tiles. A tile is three boxes: each block multicasts one of the
// first two, and fetches the third for itself.
extern "C" __global__ __cluster_dims__(2) void shared_ring(const __grid_constant__ CUtensorMap map,
                                                           unsigned *out) {
  __shared__ alignas(128) uint16_t tile[3 * boxElements];
  __shared__ uint64_t full, empty;
  int rank = cute::block_rank_in_cluster(), lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    Full::init(&full, 1);
    Empty::init(&empty, 2);
  }
  cutlass::arch::fence_barrier_init();
  cute::cluster_sync();

  if (threadIdx.x == 32) {
    auto evictFirst = uint64_t(cute::TMA::CacheHintSm90::EVICT_FIRST);
    for (int step = 0; step < steps; ++step) {
      int row = (blockIdx.x / 2 * steps + step) * 3 * boxRows;
      Empty::wait(&empty, (step + 1) % 2);
      Full::arrive_and_expect_tx(&full, sizeof tile);
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile + rank * boxElements,
                                &map, {0, row + rank * boxRows}, &full, uint16_t{3});
      cute::SM90_TMA_LOAD_2D::copy(&map, &full, evictFirst, tile + 2 * boxElements, 0,
                                   row + 2 * boxRows);
    }
    Empty::wait(&empty, (steps + 1) % 2);
  } else if (threadIdx.x < 32) {
    for (int step = 0; step < steps; ++step) {
      Full::wait(&full, step % 2);
      for (int index = lane; index < 3 * boxElements; index += 32)
        out[blockIdx.x * 3 * boxElements + index] += tile[index];
      cutlass::arch::fence_view_async_shared();
      __syncwarp();
      Empty::arrive(&empty, lane, lane < 2);
    }
  }
}

// The four blocks of a cluster, of any shape, form a square as in a GEMM. A step has eight boxes:
// two for each row of the square, and then two for each column. A block sums those of its own row
// and column, and multicasts one of each.
extern "C" __global__ void square_ring(const __grid_constant__ CUtensorMap map, unsigned *out) {
  __shared__ alignas(128) uint16_t tile[4 * boxElements];
  __shared__ uint64_t full, empty;
  int rank = cute::block_rank_in_cluster(), lane = threadIdx.x % 32;
  int cluster = cute::cluster_id_in_grid().x, row = rank / 2, column = rank % 2;
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&map);
    Full::init(&full, 1);
    Empty::init(&empty, 3);
  }
  cutlass::arch::fence_barrier_init();
  cute::cluster_arrive_relaxed();
  cute::cluster_wait();

  if (threadIdx.x == 32) {
    auto multicast = [&](uint16_t ranks, int slot, int box) {
      cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&map, &full, ranks,
                                             uint64_t(cute::TMA::CacheHintSm90::EVICT_FIRST),
                                             tile + slot * boxElements, 0, box * boxRows);
    };
    for (int step = 0; step < steps; ++step) {
      int first = (cluster * steps + step) * 8;
      Empty::wait(&empty, (step + 1) % 2);
      Full::arrive_and_expect_tx(&full, sizeof tile);
      multicast(0b0011 << 2 * row, column, first + 2 * row + column);
      multicast(0b0101 << column, 2 + row, first + 4 + 2 * column + row);
    }
    Empty::wait(&empty, (steps + 1) % 2);
  } else if (threadIdx.x < 32) {
    for (int step = 0; step < steps; ++step) {
      Full::wait(&full, step % 2);
      for (int index = lane; index < 4 * boxElements; index += 32)
        out[(cluster * 4 + rank) * 4 * boxElements + index] += tile[index];
      cutlass::arch::fence_view_async_shared();
      __syncwarp();
      // The block in the opposite corner sends nothing here, and may be a whole step behind.
      Empty::arrive(&empty, lane, lane < 4 && lane != (rank ^ 3));
    }
  }
}
