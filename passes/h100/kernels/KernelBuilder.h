// Builds one tile.kernel.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

class KernelBuilder : public ProgramBuilder {
public:
  using TileType = mlir::RankedTensorType;

  KernelBuilder(mlir::Operation *source, Buffers &buffers, const llvm::Twine &name, int64_t warps,
                int64_t cluster = 1, int64_t splits = 1);

  Value parameter(Value planned) override;
  Value workIndex() override { return blockIndex(0); }
  void writeCache(Value cache, const CacheSlot &slot, Value value) override;
  Value read(Value tensor, Value row, Value column) override;

  int64_t warps() { return mlir::cast<tile::KernelOp>(*kernel).getWarpsAttr().getInt(); }
  void markCrowded() { mlir::cast<tile::KernelOp>(body().getParentOp()).setCrowded(true); }
  void setResidents(int64_t blocks) { mlir::cast<tile::KernelOp>(*kernel).setResidents(blocks); }

  Value blockIndex(int64_t axis) { return create<tile::BlockIndexOp>(axis); }
  /// The first row, in a cache's buffer, of one head's part of a page.
  Value cacheRow(Value cache, Value page, Value head);
  /// Gains and biases are read only after the wait for inputs, and should not be far by then.
  void prefetchVectors(mlir::Operation *source);

  /// Builds `body`, which stores elements of `tensor`. If those go into draws, it is built twice,
  /// and the copy without Gumbel noise runs unless `isNoisy()`.
  void withAndWithoutNoise(Value tensor, llvm::function_ref<Value()> isNoisy,
                           llvm::function_ref<void()> body);

  TileType tileType(int64_t rows, int64_t columns, tile::LayoutAttr layout);

  /// The elements of a tile that count. A null bound is no bound.
  struct Domain {
    Domain(mlir::Type type, Value rows = {}, Value columns = {})
        : type(mlir::cast<TileType>(type)), rows(rows), columns(columns) {}
    TileType type;
    Value rows;
    Value columns;
  };
  struct Element {
    Value row;
    Value column;
    mlir::ValueRange inputs;
  };
  Value map(Domain domain, mlir::ValueRange inputs, llvm::function_ref<Value(Element)> body);
  Values mapToAll(Domain domain, mlir::ValueRange inputs, llvm::function_ref<Values(Element)> body);
  void forEach(Domain domain, mlir::ValueRange inputs, llvm::function_ref<void(Element)> body);
  Value fill(TileType type, double number);
  /// Reduces rows to a column in `layout`, by default the tile's own.
  Value reduce(tile::ReduceKind kind, Value input, tile::LayoutAttr layout = {});
  /// Multiplies on the tensor cores, onto `sums` if that is not null, and waits.
  Value multiply(TileType result, Value a, Value b, Value sums, bool transposed = false,
                 bool e4m3 = false);

  /// Puts a tile of 16-bit elements where the tensor cores can read it.
  Value share(Value tile);

  using StreamBody = llvm::function_ref<Values(Value iteration, mlir::ValueRange operands,
                                               mlir::ValueRange carried)>;
  Values stream(Value iterations, int64_t stages, mlir::ValueRange initial,
                llvm::function_ref<Values(Value iteration)> fetch, StreamBody body,
                bool staggered = false, bool late = false);

  /// The flags of `tile.fetch`.
  struct Fetching {
    Value settled;
    bool evictFirst = false;
    int64_t multicast = 0;
  };
  Value fetch(Value tensorMap, mlir::ValueRange rows, Value column, int64_t columns, Fetching how);
};

} // namespace diecast
