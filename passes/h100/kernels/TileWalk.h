// Which tiles of a matmul's result a block makes. Tokens run fastest through the tiles, so that
// blocks which share weights run at the same time, and tiles past the step's last token are
// skipped. With experts, a block has one tile of one expert's weights, and takes all of that
// expert's rows past it.
#pragma once

#include "passes/h100/kernels/KernelBuilder.h"
#include "passes/kernel/Parts.h"

namespace diecast {

class TileWalk {
public:
  struct Tiling {
    int64_t tokens;
    /// A cluster is a grid of so many tiles. One that overhangs the result still takes its
    /// iterations.
    int64_t tokenBlocks = 1;
    int64_t rowBlocks = 1;
    /// How many blocks take tile after tile; 0 for a block to each tile.
    int64_t blocks = 0;
  };
  struct Tile {
    PartGrid parts;
    /// Within its part.
    mlir::Value rowTile;
    mlir::Value firstToken;
    /// Not positive if there is nothing to store.
    mlir::Value tokensLeft;
    mlir::Value expert;
  };

  TileWalk(KernelBuilder &b, llm::FusedMatmulOp op, Tiling tiling,
           llvm::function_ref<int64_t(llm::PartOp)> rowTilesOf);

  int64_t blockCount() const;
  /// `iterations`, or 0 in a cluster that has no tile.
  mlir::Value iterationsOrNone(mlir::Value iterations);
  void forEachTile(llvm::function_ref<void(Tile &)> body);

  /// An operand as one box for each block of the cluster that shares it.
  struct SharedOperand {
    int64_t boxRows;
    int64_t boxCount;
    /// As `tile.fetch` takes it.
    int64_t multicast;
    llvm::SmallVector<mlir::Value> boxesFrom(ScalarBuilder &b, mlir::Value firstRow) const;
  };
  SharedOperand sharedInput() const;
  SharedOperand sharedWeights(int64_t rows) const;

private:
  int64_t clusterSize() const { return tiling.tokenBlocks * tiling.rowBlocks; }
  int64_t rowGroups() const { return llvm::divideCeilSigned(rowTiles, tiling.rowBlocks); }
  void forEachTileOfGroup(llvm::function_ref<void(Tile &)> body);
  Tile locate(mlir::Value group, mlir::Value isLive);

  KernelBuilder &b;
  llm::FusedMatmulOp op;
  Tiling tiling;
  bool isGrouped;
  llvm::SmallDenseMap<mlir::Operation *, int64_t> partTiles;
  int64_t rowTiles = 0;
  /// A group is the tiles that a cluster takes at once.
  int64_t mostTokenGroups;
  mlir::Value tokenGroups;
  mlir::Value firstGroup;
  mlir::Value groupsLeft;
};

} // namespace diecast
