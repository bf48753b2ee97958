// The register tile that every x86 matmul and both products of attention are built on: some rows of
// input times some panels.
#pragma once

#include "passes/cpu/TaskBuilder.h"

namespace diecast {

class PanelProduct {
public:
  PanelProduct(TaskBuilder &b, format::WeightFormat format, int64_t rows);

  /// Input comes in blocks along the depth, each in the form that the instructions take: f32, bf16,
  /// or integers of 8 bits followed by their scale and sum.
  int64_t inputBytes(int64_t blockDepth) const;
  /// Writes one row's block, from vectors of f32.
  void storeInput(mlir::ValueRange vectors, mlir::Value address);

  // These are for integer input.

  /// As `storeInput`, and writes what the rounding has lost as a block of its own at `remainder`.
  void storeInputAndRemainder(mlir::ValueRange vectors, mlir::Value address, mlir::Value remainder);
  /// Where the f32 scale of the block at `address` is. A block of scale 0 adds nothing to a sum.
  mlir::Value inputScale(mlir::Value address, int64_t blockDepth);
  /// A block's largest magnitude is this many times its scale.
  static constexpr double largestInput = 127;

  struct Panel {
    mlir::Value start;
    /// If not null, as much memory is prefetched from here as is read from `start`.
    mlir::Value ahead;
  };
  struct Operands {
    /// Several are read side by side, which draws more from memory than one stream does.
    llvm::ArrayRef<Panel> panels;
    mlir::Value input;
    int64_t inputRowBytes;
    int64_t inputBlockBytes;
    mlir::Value blocks;
    int64_t blockDepth;
    /// For each row, an f32 for each row of each panel.
    mlir::Value sums;
    int64_t sumRowBytes;
    bool addsToSums = false;
    /// How many bytes ahead the input is prefetched; 0 for not at all.
    int64_t inputAhead = 0;
    /// If not null, `blocks` blocks of remainders follow the input's own. These `correctionCount`
    /// i32 say which of them are multiplied too.
    mlir::Value corrections = {};
    mlir::Value correctionCount = {};
    /// If not empty, each row lies this many further bytes on, as an i64.
    mlir::ValueRange rowOffsets = {};
  };
  /// Each sum runs along the depth in order, so the size of the tile changes no bits.
  void multiply(const Operands &operands);

private:
  using Value = mlir::Value;
  using Values = llvm::SmallVector<Value>;

  /// A register's worth of a panel's rows.
  struct Strip {
    size_t panel;
    int64_t firstRow;
  };

  /// One pass along the depth, and the place that it has reached.
  struct Pass {
    const Operands &operands;
    llvm::ArrayRef<Strip> strips;
    bool prefetches;
    /// In bytes from the start of each panel.
    Value position;
    /// The same for the header of its superblock, if there is one.
    Value superblock;
    Value input;
    /// The mask that widens the second bf16 of a word, where that is needed.
    Value highHalves;
  };

  /// Returns what each element has lost.
  Values storeIntegers(mlir::ValueRange vectors, Value address);
  void runPass(const Operands &operands, llvm::ArrayRef<Strip> strips, bool prefetches);
  Values addFloatBlock(const Pass &pass, Values sums);
  Values addIntegerBlock(const Pass &pass, Values sums);
  /// These take `runDepth` elements.
  Values dotWithVnni(const Pass &pass, Values sums);
  Values dotBytes(const Pass &pass, Values sums);
  Values dotWords(const Pass &pass, Values sums);
  using Unpack = llvm::function_ref<Value(Value stored)>;
  using Next = llvm::function_ref<Value(Value sum, Value w, Value x)>;
  /// Replaces each sum by `next` of it, its strip's weights and its row's input at depth `k`.
  void accumulate(const Pass &pass, Values &sums, int64_t k, Unpack unpack, Next next);

  int64_t elementBytes(int64_t count) const;
  Value inputAt(const Pass &pass, int64_t row, int64_t bytes, mlir::Type type);
  /// The strip's part of the slice that lies `offset` bytes on.
  Value sliceOf(const Pass &pass, Strip strip, int64_t offset, bool isFirstLoad);
  void prefetch(const Pass &pass, int64_t offset, int64_t bytes);
  /// The strip's part of a row of f16s, as f32.
  Value halvesAt(Value header, Strip strip);
  /// A group's scales (0) or minima (1), times those of its superblock.
  Value headerField(const Pass &pass, Strip strip, int64_t field);
  /// What the input's start is to be multiplied by.
  Value floatOffsetsOf(const Pass &pass, Strip strip, Value scales);
  Value zeroPointsOf(const Pass &pass, Strip strip);
  /// Whether the weights of this strip are used where they lie, in the high half of a byte.
  bool isSixteenfold(Strip strip) const;
  /// The unsigned bytes that a strip's part of the slice at depth `k` stands for.
  Value levelsOf(const Pass &pass, Strip strip, Value bytes, int64_t k);
  Value as(mlir::Type element, Value vector);
  Value addPairs(Value left, Value right);

  TaskBuilder &b;
  format::PanelLayout layout;
  int64_t rows;
  /// The 32-bit lanes of a register.
  int64_t width;
  /// Integer products are unrolled this far, which every group is a multiple of.
  int64_t runDepth;
  mlir::Type inputType;
};

} // namespace diecast
