// The quantized types of GGUF. A row is a series of blocks, each with its own scales.
#pragma once

#include "compiler/import/QuantizedRow.h"

namespace diecast {

struct BlockType {
  /// Such as "Q4_K".
  std::string_view name;
  /// The elements of a block, and its size.
  int64_t depth;
  int64_t bytes;
  /// The format that keeps its numbers. The `type` of this has no meaning.
  format::WeightFormat format;
  /// Appends one block.
  void (*unpack)(const uint8_t *block, QuantizedRow &row);

  /// Replaces what `row` holds.
  void unpackRow(std::span<const char> blocks, QuantizedRow &row) const;
};

/// Null for a type that is not quantized, or not supported.
const BlockType *findBlockType(std::string_view name);
std::span<const BlockType> blockTypes();

} // namespace diecast
