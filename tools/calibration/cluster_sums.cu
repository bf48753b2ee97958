// Split-K's exchange, through libcu++'s PTX wrappers and CuTe's cluster barrier: the blocks of a
// cluster along y send each row of their partial sums to the block that adds that row up.
#include <cuda/ptx>
#include <cute/arch/cluster_sm90.hpp>

namespace ptx = cuda::ptx;

constexpr unsigned mostBlocks = 8, mostRows = 6, threadWords = 4, rowWords = 64 * threadWords;

// `in` is [clusters, mostBlocks, rows, rowWords]. Each sum is weighted by its sender's rank plus
// one. With more blocks than rows, some blocks receive nothing.
template <unsigned Blocks, unsigned StoreWords>
__device__ void sumRows(const unsigned *in, unsigned *out, unsigned rows) {
  __shared__ alignas(16) unsigned received[(mostRows + Blocks - 1) / Blocks][Blocks][rowWords];
  __shared__ uint64_t barrier;
  unsigned rank = cute::block_rank_in_cluster(), first = threadIdx.x * threadWords;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&barrier, 1);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
  cute::cluster_arrive_relaxed();
  in += (blockIdx.x * mostBlocks + blockIdx.y) * rows * rowWords + first;
  cute::cluster_wait();

  for (unsigned row = 0; row < rows; ++row) {
    auto atOwner = [&](auto *own) {
      return static_cast<decltype(own)>(__cluster_map_shared_rank(own, row % Blocks));
    };
    for (unsigned word = 0; word < threadWords; word += StoreWords) {
      unsigned *target = atOwner(&received[row / Blocks][rank][first + word]), sent[StoreWords];
      for (unsigned index = 0; index < StoreWords; ++index)
        sent[index] = in[row * rowWords + word + index];
      if constexpr (StoreWords == 1)
        ptx::st_async(target, sent[0], atOwner(&barrier));
      else
        ptx::st_async(target, sent, atOwner(&barrier));
    }
  }
  // Some bytes may have landed before they are expected.
  unsigned ownRows = (rows + Blocks - 1 - rank) / Blocks;
  if (threadIdx.x == 0)
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &barrier,
                                   ownRows * sizeof received[0]);
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, &barrier, 0)) {
  }

  out += ((Blocks - 2) * gridDim.x + blockIdx.x) * rows * rowWords + first;
  for (unsigned own = 0; own < ownRows; ++own) {
    uint4 sum{};
    for (unsigned sender = 0; sender < Blocks; ++sender) {
      uint4 part = *reinterpret_cast<uint4 *>(&received[own][sender][first]);
      unsigned weight = sender + 1;
      sum = {sum.x + weight * part.x, sum.y + weight * part.y, sum.z + weight * part.z,
             sum.w + weight * part.w};
    }
    *reinterpret_cast<uint4 *>(out + (own * Blocks + rank) * rowWords) = sum;
  }
}

#define SUM_ROWS(blocks, storeWords)                                                               \
  extern "C" __global__ __cluster_dims__(1, blocks) void sum_rows_##blocks(                        \
      const unsigned *in, unsigned *out, unsigned rows) {                                          \
    sumRows<blocks, storeWords>(in, out, rows);                                                    \
  }

SUM_ROWS(2, 1)
SUM_ROWS(3, 2)
SUM_ROWS(4, 4)
SUM_ROWS(5, 1)
SUM_ROWS(6, 2)
SUM_ROWS(7, 1)
SUM_ROWS(8, 4)
