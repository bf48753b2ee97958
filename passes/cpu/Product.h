// The register tile that every x86 matmul and both products of attention are built on: some rows of
// input times one panel.
#pragma once

#include "passes/cpu/TaskBuilder.h"

namespace diecast {

class PanelProduct {
public:
  PanelProduct(TaskBuilder &b, format::PanelFormat format, int64_t rows);

  /// Input comes in blocks along the depth, each in the form that the instructions take: f32, bf16,
  /// or int8 followed by its scale and sum.
  int64_t inputBytes(int64_t blockDepth) const;
  /// Writes one row's block, from vectors of f32.
  void storeInput(mlir::ValueRange vectors, mlir::Value address);

  struct Operands {
    mlir::Value panel;
    /// If not null, as much memory is prefetched from here as is read from `panel`.
    mlir::Value ahead;
    mlir::Value input;
    int64_t inputRowBytes;
    int64_t inputBlockBytes;
    mlir::Value blocks;
    int64_t blockDepth;
    /// For each row, an f32 for each of the panel's rows.
    mlir::Value sums;
    int64_t sumRowBytes;
    bool addsToSums = false;
  };
  /// Each sum runs along the depth in order, so the number of rows changes no bits.
  void multiply(const Operands &operands);

private:
  using Value = mlir::Value;
  using Values = llvm::SmallVector<Value>;

  /// What one pass along the depth works on: the vectors that start at these rows of the panel.
  struct Pass {
    const Operands &operands;
    llvm::SmallVector<int64_t> panelRows;
    Value weights;
    Value input;
  };

  void runPass(const Operands &operands, llvm::ArrayRef<int64_t> panelRows, bool prefetches);
  Values addFloatBlock(const Pass &pass, Values sums);
  Values addIntegerBlock(const Pass &pass, Value scales, Values sums);
  Values dotWithVnni(const Pass &pass, Values sums);
  Values dotWithWords(const Pass &pass, Values sums);

  Value inputAt(const Pass &pass, int64_t row, int64_t bytes, mlir::Type type);
  Value bytesAt(const Pass &pass, int64_t k, int64_t panelRow);
  Value halvesAt(Value start, int64_t panelRow);
  /// Whether the weights of this row are used where they lie, in the high half of a byte.
  bool isSixteenfold(int64_t panelRow) const;
  Value as(mlir::Type element, Value vector);

  TaskBuilder &b;
  format::PanelLayout layout;
  int64_t rows;
  /// The 32-bit lanes of a register.
  int64_t width;
  mlir::Type inputType;
};

} // namespace diecast
