// Stores a GEMM's 16-bit results by TMA, so that its warps can go on to their next tile.
#pragma once

#include "passes/h100/kernels/KernelBuilder.h"

namespace diecast {

class TileStores {
public:
  /// Takes what it needs of the shared memory that the schedule's ring leaves.
  TileStores(KernelBuilder &b, llm::FusedMatmulOp op, tile::GemmScheduleAttr schedule);

  /// Whether each 64 of the part's epilogues yield neighbouring columns of a 16-bit matrix.
  bool takes(llm::PartOp part) const;
  /// Takes the number of the first of 64 epilogues in the tile, and gives their results for each
  /// partner.
  using Results = llvm::function_ref<KernelBuilder::Values(int64_t start)>;
  /// The tile begins at the epilogue number `first`.
  void store(llm::PartOp part, mlir::Value firstToken, mlir::Value liveTokens, mlir::Value first,
             Results resultsFrom);
  /// Must end the kernel.
  void finish();

private:
  KernelBuilder &b;
  int64_t rows;
  int64_t slotCount;
  mlir::Value slots;
};

} // namespace diecast
