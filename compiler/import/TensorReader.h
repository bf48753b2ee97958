// Reads stored tensors and their views, a piece at a time.
#pragma once

#include "compiler/import/StoredTensor.h"

#include <list>

namespace diecast {

/// One thread's. It knows tensors by their addresses, so they must outlive it.
class TensorReader {
public:
  /// A transposed view is turned this many bytes at a time, and a few such bands are kept.
  static constexpr int64_t bandBytes = 4 << 20;

  /// Fills `bytes` with the elements from `first` on, in row-major order and in their stored type.
  llvm::Error read(const StoredTensor &tensor, int64_t first, llvm::MutableArrayRef<char> bytes);
  /// The same for a tensor that has a `type`, in f32.
  llvm::Error readFloats(const StoredTensor &tensor, int64_t first,
                         llvm::MutableArrayRef<float> numbers);

private:
  struct Band {
    const StoredTensor *tensor = nullptr;
    int64_t first = 0;
    llvm::SmallVector<char, 0> bytes;
  };

  /// Brings the band that holds `element` to the front.
  llvm::Error fetchBand(const StoredTensor &tensor, int64_t element);

  std::list<Band> bands;
};

} // namespace diecast
