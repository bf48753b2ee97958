// A tensor whose bytes are still in a file, and views of it that copy nothing.
#pragma once

#include "compiler/import/Blocks.h"
#include "compiler/import/InputFile.h"
#include "runtime/format/Plan.h"

#include "llvm/ADT/SmallVector.h"

#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace diecast {

struct Quantization;

/// For example, the keys of a fused [3 * n, k] matrix are `fused.select(0, n, n)`, and a matrix
/// that is stored transposed is `stored.permute({1, 0})`. TensorReader reads any such view.
struct StoredTensor {
  /// `size` elements that lie `stride` elements apart.
  struct Run {
    int64_t size;
    int64_t stride;
  };
  using Runs = llvm::SmallVector<Run, 3>;

  /// The file's own, for messages. A view keeps it.
  std::string name;
  /// As the file spells it.
  std::string typeName;
  /// Absent for a type that is no weight's.
  std::optional<format::ElementType> type;
  std::vector<int64_t> shape;
  std::shared_ptr<const InputFile> file;
  /// Of the first element, from the start of the file.
  uint64_t offset = 0;
  /// Of the elements alone, without what a view steps over.
  uint64_t bytes = 0;
  /// Nested loops, outermost first, that visit the elements in row-major order. Empty if they lie
  /// in that order with no gaps.
  Runs runs;
  /// If set, the elements hold the integers or e4m3 of a matrix.
  std::shared_ptr<const Quantization> quantization;

  int64_t elementCount() const;
  /// `runs` in the fewest loops, but at least one.
  Runs layout() const;

  // Each gives nullopt if its arguments do not fit the shape, or if no strides express the result.
  // Elements must be whole bytes.
  std::optional<StoredTensor> reshape(llvm::ArrayRef<int64_t> to) const;
  /// Axis i of the result is axis `order[i]`.
  std::optional<StoredTensor> permute(llvm::ArrayRef<int64_t> order) const;
  /// Keeps `count` entries of one axis, from `first` on.
  std::optional<StoredTensor> select(size_t axis, int64_t first, int64_t count) const;
};

/// Some rows of a fused tensor: of each `period` rows, `count` from `first` on.
struct RowSelection {
  int64_t groups = 1;
  int64_t period = 0;
  int64_t first = 0;
  int64_t count = 0;

  static RowSelection all(int64_t rows) { return {.period = rows, .count = rows}; }
  int64_t selected() const { return groups * count; }
  /// Of a tensor whose elements make `groups * period` rows. The result is a matrix.
  StoredTensor takeFrom(const StoredTensor &tensor) const;
};

/// What a checkpoint calls one matrix of a stack, once the importer has defined it.
inline std::string nameInStack(llvm::StringRef stack, int64_t expert) {
  return stack.str() + "#" + std::to_string(expert);
}

/// An integer q stands for (q - zero point) * scale. Of two in a byte, the first is the low half.
struct Quantization {
  /// 4 or 8.
  int64_t bits = 0;
  /// Of the integers and their zero points alike.
  bool isSigned = false;
  /// The integers of a row, without its padding.
  int64_t depth = 0;
  /// The integers that share a scale, or 0 for a whole row.
  int64_t groupSize = 0;
  /// Row by row, as are the zero points. Each row of those starts at a whole byte.
  StoredTensor scales = {};
  /// Without them, zero is the middle of the integers' range.
  std::optional<StoredTensor> zeroPoints = std::nullopt;
  int64_t zeroPointBits = 8;
  /// Added to each stored zero point, modulo the integers' range.
  int64_t zeroPointOffset = 0;
  /// It is added to all slots of a word at once, so one that overflows carries into the next.
  bool offsetsWholeWords = false;
  /// Whether any zero points must all be the middle, and so need not be kept.
  bool isSymmetric = false;
  /// The elements are e4m3, and stand for their value times the scale.
  bool isFloat = false;
  /// The elements are e2m1, and the scales e8m0.
  bool isMxfp4 = false;
  /// The rows that share a scale and a zero point.
  int64_t rowsPerScale = 1;
  /// Each of the integers has a byte to itself, whatever its bits.
  bool levelsFillBytes = false;

  /// A row of the integers or of the zero points is one of the matrix, unless it has slots. Then it
  /// holds as many rows as there are slots, and row r is in this slot of each of its elements.
  using Slots = llvm::SmallVector<int, 8>;
  Slots levelSlots = {};
  Slots zeroPointSlots = {};
  /// If set, the matrix is only these of the stored rows.
  std::optional<RowSelection> rows = std::nullopt;
  /// If not empty, the matrix takes those rows, and the stored columns, in this order. Groups are
  /// of the columns as it takes them.
  std::vector<int32_t> rowOrder = {};
  std::vector<int32_t> columnOrder = {};
  /// If set, a stored row is the bytes of such blocks. Then only the depth and the rows above
  /// count.
  const BlockType *blocks = nullptr;

  /// The rows in `levels`, before any selection.
  int64_t storedRows(const StoredTensor &levels) const {
    return levels.shape[0] * std::max<int64_t>(std::ssize(levelSlots), 1);
  }
  bool keepsZeroPoints() const { return zeroPoints && !isSymmetric; }
  /// The format that keeps these numbers, in a model of this type.
  format::WeightFormat formatFor(format::ElementType type) const {
    if (blocks) {
      format::WeightFormat own = blocks->format;
      own.type = type;
      return own;
    }
    return {type,
            isMxfp4   ? format::QuantType::Mxfp4
            : isFloat ? format::QuantType::Fp8
                      : format::integerType(bits),
            groupSize, keepsZeroPoints() ? format::Offsets::ZeroPoints : format::Offsets::None};
  }
};

// Vectors that an importer has computed.
StoredTensor holdFloats(const std::string &name, llvm::ArrayRef<double> values);
StoredTensor holdInMemory(const std::string &name, int64_t count, std::string bytes);

/// Fills `numbers` with the elements from `first` on. Several threads may call it at once.
using FloatSource = std::function<llvm::Error(int64_t first, llvm::MutableArrayRef<float> numbers)>;
/// A tensor of f32 that is computed whenever it is read. Messages name it as `origin`.
StoredTensor computeFloats(const StoredTensor &origin, llvm::ArrayRef<int64_t> shape,
                           FloatSource source);

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

} // namespace diecast
