// The epilogue of a GEMM's tile, whose rows are tokens and whose columns are features.
#pragma once

#include "passes/h100/kernels/KernelBuilder.h"

namespace diecast {

class TileEpilogue {
public:
  struct Tokens {
    mlir::Value first;
    /// How many from the first on are in the step and the block's to store.
    mlir::Value live;
    /// The rows of the tile.
    int64_t count;
    tile::LayoutAttr layout;
  };

  /// Loads what the epilogue needs to know of each token. It is meant to stand before the matmul's
  /// loop, where the loads overlap with the kernel before or with the first copies. `inputScales`
  /// is the buffer of factors that the input has been divided by, if there is one.
  TileEpilogue(KernelBuilder &b, llm::FusedMatmulOp op, Tokens tokens,
               mlir::Value inputScales = {});

  /// Runs the epilogue of the part's tile number `rowTile`. Partners alternate in `sums`, one
  /// repeat of the layout's columns at a time.
  void run(llm::PartOp part, mlir::Value rowTile, mlir::Value sums);

private:
  KernelBuilder::Domain column() {
    return {b.tileType(tokens.count, 1, tokens.layout), tokens.live};
  }
  void loadPlaces();
  void loadDraws();
  /// Tells the builder one token's elements of `places` and `draws`.
  void recall(mlir::Value token, mlir::ValueRange elements);
  mlir::Value slice(mlir::Value tile, int64_t first, int64_t columns);
  /// Runs the epilogues from number `first` on. Returns the terms of any side outputs.
  mlir::Value storeElements(llm::PartOp part, mlir::Value first, mlir::Value sums,
                            bool mayOverhang);
  mlir::Value inputFactors(mlir::Value inputScales);

  KernelBuilder &b;
  llm::FusedMatmulOp op;
  Tokens tokens;
  /// Columns with an element for each token. `places` is empty, or the positions and then the pages
  /// in each of `pageTables`.
  KernelBuilder::Values places;
  KernelBuilder::Values pageTables;
  /// Empty, or the slots and then their `drawStateFields`.
  KernelBuilder::Values draws;
  mlir::Value factors;
  /// Whether any of the draws needs noise.
  mlir::Value isNoisy;
};

} // namespace diecast
