// The epilogue of a GEMM's tile, whose rows are tokens and whose columns are features.
#pragma once

#include "passes/h100/kernels/TileStores.h"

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
  /// repeat of the layout's columns at a time. Results go to `stores`, if those take the part.
  void run(llm::PartOp part, mlir::Value rowTile, mlir::Value sums, TileStores *stores = nullptr);

private:
  KernelBuilder::Domain column() {
    return {b.tileType(tokens.count, 1, tokens.layout), tokens.live};
  }
  /// The epilogues from number `first` on.
  struct Span {
    llm::PartOp part;
    mlir::Value first;
    bool mayOverhang;
  };
  using ElementBody = llvm::function_ref<KernelBuilder::Values(mlir::Value token, mlir::Value index,
                                                               mlir::ValueRange elements)>;

  /// The slots and offsets of the tokens, or nothing if no epilogue needs a position.
  KernelBuilder::Values loadRecords();
  void loadPlaces(mlir::ValueRange records);
  void loadDraws();
  /// Tells the builder one token's elements of `places` and `draws`.
  void recall(mlir::Value token, mlir::ValueRange elements);
  mlir::Value slice(mlir::Value tile, int64_t first, int64_t columns);
  KernelBuilder::Values mapElements(Span span, mlir::ValueRange tiles, ElementBody body);
  void loopOverElements(Span span, mlir::Value tile, ElementBody body);
  /// The body gets the sums of the partners, times their token's factor.
  KernelBuilder::Values mapSums(Span span, mlir::Value sums, ElementBody body);
  void draw(Span span, mlir::Value sums);
  void storeWithSideOutputs(Span span, llm::SideOutputsOp side, mlir::Value sums);
  mlir::Value inputFactors(mlir::Value inputScales);

  KernelBuilder &b;
  llm::FusedMatmulOp op;
  Tokens tokens;
  /// Columns with an element for each token. `places` is empty, or the positions and then the pages
  /// in each of `pageTables`.
  KernelBuilder::Values places;
  KernelBuilder::Values pageTables;
  /// One for each of `pageTables`.
  KernelBuilder::Values caches;
  /// Empty, or the slots and then their `drawStateFields`.
  KernelBuilder::Values draws;
  mlir::Value factors;
  /// Whether any of the draws has a bias, a penalty or a mask, and whether any needs noise.
  mlir::Value isAdjusted;
  mlir::Value isNoisy;
};

} // namespace diecast
