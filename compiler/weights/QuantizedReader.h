// Reads the rows of a matrix that is quantized already, in any of the layouts of Quantization.
#pragma once

#include "compiler/import/TensorReader.h"

namespace diecast {

/// One thread's.
class QuantizedReader {
public:
  /// `format` is the matrix's own, or what a target has made of that.
  llvm::Error read(const StoredTensor &stored, int64_t row, format::WeightFormat format,
                   QuantizedRow &to);

private:
  /// One of `lines` equal parts of a view.
  llvm::Error readLine(TensorReader &reader, const StoredTensor &part, int64_t line, int64_t lines);
  llvm::Error readBlocks(int64_t row, format::WeightFormat format, QuantizedRow &to);
  llvm::Error readLevels(int64_t row, QuantizedRow &to);
  llvm::Error readScales(int64_t row, QuantizedRow &to);
  llvm::Error readZeroPoints(int64_t row, QuantizedRow &to);

  /// Each keeps its own bands of a view that is transposed.
  TensorReader levels, scales, zeroPoints;
  const StoredTensor *matrix = nullptr;
  int64_t storedRows = 0;
  llvm::SmallVector<char, 0> bytes;
  std::vector<uint8_t> unsorted;
};

} // namespace diecast
