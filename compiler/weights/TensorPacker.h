// Makes the bytes of a packed tensor from the checkpoint, a run of rows at a time.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/TensorReader.h"
#include "compiler/weights/PackedTensor.h"
#include "compiler/weights/PanelWriter.h"
#include "compiler/weights/QuantizedReader.h"

namespace diecast {

/// One thread's. Several may share a checkpoint.
class TensorPacker {
public:
  /// Infinities are always refused. A NaN is left for the logits to show, unless `refusesNaN`.
  TensorPacker(const Checkpoint &checkpoint, bool refusesNaN)
      : checkpoint(checkpoint), refusesNaN(refusesNaN) {}

  /// Rows, or panels, from `first` up to `end`. The bytes last until the next call, and leave out
  /// rows of padding at the end.
  llvm::Expected<llvm::StringRef> pack(const PackedTensor &tensor, int64_t first, int64_t end);

private:
  /// Zeroed rows in memory.
  struct Rows {
    char *data;
    format::ElementType type;
    int64_t stride;
  };

  llvm::Error checkRecipe(const PackedTensor &tensor) const;
  llvm::Error surveyColumns(const PackedTensor &tensor);
  llvm::Error packPanels(const PackedTensor &tensor, format::PanelLayout layout, int64_t first,
                         int64_t end);
  llvm::Error packRecords(const PackedTensor &tensor, int64_t first, int64_t end);
  /// These fill `rows` with the matrix's from `first` on. The second is for sources that are
  /// quantized already.
  llvm::Error quantize(const PackedTensor &tensor, int64_t first, std::span<QuantizedRow> rows);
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
  std::vector<float> importance;
  const PackedTensor *surveyed = nullptr;
  std::string packed;
  llvm::SmallVector<char, 0> staging;
};

} // namespace diecast
