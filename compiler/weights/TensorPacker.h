// Makes the bytes of a packed tensor from the checkpoint, a run of rows at a time.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/TensorReader.h"
#include "compiler/weights/ColumnCosts.h"
#include "compiler/weights/PackedTensor.h"
#include "compiler/weights/QuantizedReader.h"

namespace diecast {

/// One thread's. Several may share a checkpoint.
class TensorPacker {
public:
  /// Infinities are always refused. A NaN is left for the logits to show, unless `refusesNaN`.
  TensorPacker(const Checkpoint &checkpoint, bool refusesNaN)
      : checkpoint(checkpoint), refusesNaN(refusesNaN) {}

  /// Rows, or panels, from `first` up to `end`. The bytes last until the next call, and leave out
  /// rows of padding at the end. Without `measured` costs, the quantizer guesses them.
  llvm::Expected<llvm::StringRef> pack(const PackedTensor &tensor, int64_t first, int64_t end,
                                       const ColumnCosts *measured);

private:
  /// Zeroed rows in memory.
  struct Rows {
    char *data;
    format::ElementType type;
    int64_t stride;
  };

  llvm::Error checkRecipe(const PackedTensor &tensor) const;
  llvm::Error surveyColumns(const PackedTensor &tensor);
  llvm::Error packPlainPanels(const PackedTensor &tensor, int64_t first, int64_t end);
  llvm::Error packQuantized(auto writer, const PackedTensor &tensor, int64_t first, int64_t end,
                            const ColumnCosts *measured);
  /// These fill `rows` with the matrix's from `first` on. The second is for sources that are
  /// quantized already.
  llvm::Error quantize(const PackedTensor &tensor, int64_t first, const ColumnCosts *measured,
                       std::span<QuantizedRow> rows);
  llvm::Error copyQuantized(const PackedTensor &tensor, int64_t first,
                            std::span<QuantizedRow> rows);
  llvm::Error gatherRows(const PackedTensor &tensor, int64_t first, int64_t end, Rows to);
  llvm::Error copyRows(const PackedTensor &tensor, PackedTensor::SourceRow start, int64_t count,
                       Rows to);

  const Checkpoint &checkpoint;
  bool refusesNaN;
  TensorReader reader;
  QuantizedReader quantizedReader;
  /// Of the columns of `surveyed`.
  ColumnCosts guessed;
  const PackedTensor *surveyed = nullptr;
  std::vector<float> values;
  std::string packed;
  llvm::SmallVector<char, 0> staging;
};

} // namespace diecast
