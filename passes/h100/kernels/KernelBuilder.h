// Builds one tile.kernel, and collects the buffers that it takes.
#pragma once

#include "passes/plan/Buffers.h"
#include "passes/support/ScalarBuilder.h"

#include "mlir/IR/OwningOpRef.h"

namespace diecast {

/// The words of format::SequenceState.
enum class StateField : uint8_t {
  Position,
  Count,
  Draws,
  DrawLimit,
  StopAtEos,
  Temperature,
  SeedLow,
  SeedHigh
};

/// A kernel that is in no module yet, and how to launch it.
struct KernelCall {
  mlir::OwningOpRef<tile::KernelOp> kernel;
  std::array<int64_t, 3> grid;
  llvm::SmallVector<mlir::Value> arguments;
};

class KernelBuilder : public ScalarBuilder {
public:
  using Values = llvm::SmallVector<Value>;
  using TileType = mlir::RankedTensorType;

  KernelBuilder(mlir::Operation *source, Buffers &buffers, const llvm::Twine &name, int64_t warps);
  KernelCall finish(int64_t x, int64_t y = 1, int64_t z = 1);

  /// The kernel's parameter for a buffer or tensor map of the plan.
  Value parameter(Value planned);
  Value blockIndex(int64_t axis) { return create<tile::BlockIndexOp>(axis); }
  /// Loaded once, as the kernel starts.
  Value state(StateField field);

  Value load(Value planned, Operand row, Operand column, Value condition = {});
  void store(Value value, Value planned, Operand row, Operand column, Value condition = {});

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
  void forEach(Domain domain, mlir::ValueRange inputs, llvm::function_ref<void(Element)> body);
  Value fill(TileType type, double number);
  /// Reduces rows to a column in `layout`, by default the tile's own.
  Value reduce(tile::ReduceKind kind, Value input, tile::LayoutAttr layout = {});
  /// Multiplies on the tensor cores, onto `sums` if that is not null, and waits.
  Value multiply(TileType result, Value a, Value b, Value sums, bool transposed = false);

  void when(Value condition, llvm::function_ref<void()> body);
  /// `change(tile)` if the condition holds, and else `tile`.
  Value changeIf(Value condition, Value tile, llvm::function_ref<Value()> change);
  using LoopBody = llvm::function_ref<Values(Value step, mlir::ValueRange carried)>;
  Values loop(int64_t steps, mlir::ValueRange initial, LoopBody body);
  using StreamBody =
      llvm::function_ref<Values(Value step, mlir::ValueRange operands, mlir::ValueRange carried)>;
  Values stream(Value steps, int64_t stages, mlir::ValueRange initial,
                llvm::function_ref<Values(Value step)> fetch, StreamBody body);
  Value fetch(Value tensorMap, mlir::ValueRange rows, Value column, int64_t columns, Value settled);

  Buffers &buffers;

private:
  Values mapToAll(Domain domain, mlir::ValueRange inputs, llvm::function_ref<Values(Element)> body);

  mlir::OwningOpRef<tile::KernelOp> kernel;
  llvm::SetVector<Value> arguments;
  llvm::SmallDenseMap<int, Value> stateWords;
};

} // namespace diecast
