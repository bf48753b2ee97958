// The register tile that every x86 matmul and both products of attention are built on: some rows of
// input times some panels.
#pragma once

#include "passes/cpu/TaskBuilder.h"

namespace diecast {

class PanelProduct {
public:
  PanelProduct(TaskBuilder &b, format::WeightFormat format, int64_t tileRows);

  /// A tall tile has more rows than the registers hold. Each block of its quantized weights is
  /// unpacked once, into memory, and the rows then pass it a few at a time.
  static bool isTall(format::WeightFormat format, format::CpuFeatures features, int64_t tileRows) {
    return format.isQuantized() && !features.avx512 && tileRows >= 8 && tileRows % 2 == 0;
  }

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
    /// As much memory is prefetched as is read from `start`, in equal shares from these.
    llvm::SmallVector<mlir::Value, 2> ahead = {};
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
    /// If not null, an i64 for each row, which lies that many further bytes on.
    mlir::Value rowOffsets = {};
    /// A tall tile computes only this many rows, rounded up to an even number.
    mlir::Value liveRows = {};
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
    Value highHalves = {};
    /// As in the operands, from this pass's first row.
    Value rowOffsets = {};
    /// If not null, the block's weights and header are read from here, where `unpackBlock` put
    /// them.
    Value unpacked = {};
  };

  /// The vectors that a block's header gives for each strip. Each is null if the format lacks it.
  enum class HeaderField : uint8_t { Scales, Offsets, ZeroPoints };
  static constexpr int64_t headerFieldCount = 3;

  static constexpr int64_t cacheLineBytes = 64;

  // What follows a block of int8 input. Weights are stored plus a zero point, which a sum that
  // starts at -zeroPoint * sum(input) takes out again. For panels with zero points of their own,
  // the starts are yet to be multiplied by those. Offsets that are no integers are applied in f32,
  // and the starts are then the f32 that they are to be multiplied by.
  static constexpr int64_t scaleAt = 0;
  static constexpr int64_t startAt = 4;
  static constexpr int64_t sixteenfoldStartAt = 8;
  static constexpr int64_t trailerBytes = 12;

  /// The instructions take unsigned weights, so a codebook's values are multiplied plus this.
  int64_t zeroPoint() const;
  /// How many slices pmaddubsw can sum in 16 bits, such as 8 of int4: 8 * 2 * 15 * 127 = 30480.
  int64_t slicesInShortSum() const;
  bool hasFloatOffsets() const;

  /// Returns what each element has lost.
  Values storeIntegers(mlir::ValueRange vectors, Value address);
  void runPass(const Operands &operands, llvm::ArrayRef<Strip> strips, bool prefetches);
  /// Runs `add` on each block along the depth, and then on the corrections.
  Values overBlocks(const Operands &operands, llvm::ArrayRef<Strip> strips, bool prefetches,
                    mlir::ValueRange initial,
                    llvm::function_ref<Values(const Pass &pass, mlir::ValueRange sums)> add);
  /// Where a sum lies, if `first` is where those of the pass's first row start.
  Value sumAddress(const Operands &operands, llvm::ArrayRef<Strip> strips, Value first,
                   size_t index);
  /// Applies what is the same for all blocks.
  Value finishSum(const Operands &operands, Strip strip, Value sum);
  Values addFloatBlock(const Pass &pass, Values sums);
  Values dotIntegerBlock(const Pass &pass);
  /// Scales the results of that, and gives each to `keep` with the sum that `sumAt` has added.
  void addIntegers(const Pass &pass, mlir::ValueRange integers,
                   llvm::function_ref<Value(size_t index)> sumAt,
                   llvm::function_ref<void(size_t index, Value sum)> keep);
  Value startOf(const Pass &pass, int64_t row, Strip strip, mlir::Type type);
  /// The pass over one `runDepth` of a block.
  Pass runOf(const Pass &block, Value index);

  // These are for a tall tile.
  void runTallPass(const Operands &operands, llvm::ArrayRef<Strip> strips);
  void unpackBlock(const Pass &pass, Value unpacked);
  /// An unpacked block is rows of one vector for each strip: the header's, and then the weights'.
  Value unpackedAt(Value unpacked, int64_t row, Strip strip);

  /// These take `runDepth` elements.
  Values dotWithVnni(const Pass &pass, Values sums);
  Values dotBytes(const Pass &pass, Values sums);
  Values dotWords(const Pass &pass, Values sums);
  using Next = llvm::function_ref<Value(Value sum, Value w, Value x)>;
  /// Replaces each sum by `next` of it, its strip's weights and its row's input at depth `k`.
  void accumulate(const Pass &pass, Values &sums, int64_t k, Next next);
  /// A strip's weights from depth `k`, as one instruction takes them.
  Value weightsAt(const Pass &pass, Strip strip, int64_t k);
  /// The elements of a row that one such instruction takes.
  int64_t instructionDepth() const { return 32 / inputType.getIntOrFloatBitWidth(); }

  int64_t elementBytes(int64_t count) const;
  Value inputAt(const Pass &pass, int64_t row, int64_t bytes, mlir::Type type);
  /// The strip's part of the slice that lies `offset` bytes on.
  Value sliceOf(const Pass &pass, Strip strip, int64_t offset, bool isFirstLoad);
  void prefetch(const Pass &pass, int64_t offset, int64_t bytes);
  void prefetchHeader(const Pass &pass);
  /// Asks for as much as the slice at depth `k` takes, if one starts there.
  void prefetchSlice(const Pass &pass, int64_t k);
  /// The offsets need the `scales`.
  Value header(const Pass &pass, Strip strip, HeaderField field, Value scales = {});
  /// The strip's part of a row of f16s, as f32.
  Value halvesAt(Value header, Strip strip);
  /// A group's scales (0) or minima (1), times those of its superblock.
  Value storedScales(const Pass &pass, Strip strip, int64_t field);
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
  int64_t tileRows;
  /// Those that are in registers at once.
  int64_t rows;
  /// The 32-bit lanes of a register.
  int64_t width;
  /// Integer products are unrolled this far, which every group is a multiple of.
  int64_t runDepth;
  mlir::Type inputType;
};

} // namespace diecast
