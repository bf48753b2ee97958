// All that a schedule depends on, apart from the target.
#pragma once

#include "dialects/llm/Ops.h"
#include "dialects/tile/Ops.h"

#include "llvm/Support/FormatVariadic.h"

namespace diecast {

struct RowShape {
  int64_t columns;
  /// Whether a row is reduced, and so must stay in one block.
  bool isReduced;
};

struct MatmulShape {
  int64_t tokens;
  int64_t depth;
  /// The weight rows of each part, both partners counted.
  llvm::SmallVector<int64_t> partRows;
  bool hasPartners;
  /// Whether the epilogue samples, which takes many registers for each sum.
  bool draws = false;
  /// Of an iteration of 64 quantized rows; 0 for 16-bit weights.
  int64_t recordBytes = 0;
  bool hasE4M3Input = false;
  /// Of the weights, the input and the results.
  int64_t bytes = 0;
  /// If there are experts, each token goes to `choices` of them. The weights above are then those
  /// of one expert.
  int64_t experts = 0;
  int64_t choices = 1;

  /// No tile spans two parts.
  int64_t rowTiles(int64_t rows) const {
    int64_t tiles = 0;
    for (int64_t part : partRows)
      tiles += llvm::divideCeilSigned(part, rows);
    return tiles;
  }
  int64_t tokenTiles(int64_t size) const { return llvm::divideCeilSigned(tokens, size); }
  int64_t iterations(int64_t tileDepth) const { return llvm::divideCeilSigned(depth, tileDepth); }

  // For an iteration of a swapped GEMM.
  int64_t weightBytes(int64_t rows, int64_t tileDepth) const {
    return recordBytes != 0 ? rows / format::recordRows * recordBytes : rows * tileDepth * 2;
  }
  int64_t inputBytes(int64_t tileTokens, int64_t tileDepth) const {
    return tileTokens * tileDepth * (hasE4M3Input ? 1 : 2);
  }
  /// In shared memory, where each record starts at a whole period of the swizzle.
  int64_t stageBytes(int64_t rows, int64_t tileTokens, int64_t tileDepth) const {
    int64_t lines = weightBytes(format::recordRows, tileDepth) / format::recordLineBytes;
    return rows / format::recordRows * tile::boxStride(lines) * format::recordLineBytes +
           inputBytes(tileTokens, tileDepth);
  }
};

/// The tokens that a block routes, which is one for each warp.
constexpr int64_t routeTileTokens = 8;

/// The most tokens of one head that a block appends to an e4m3 cache.
constexpr int64_t appendTileTokens = 32;

/// The step that an entry is tuned for: one token of each of many sequences, or many tokens of one.
struct AttentionShape {
  /// Of each sequence.
  int64_t tokens;
  /// The most positions that a query sees.
  int64_t context;
  int64_t kvHeadCount;
  /// Query heads for each KV head.
  int64_t groupSize;
  int64_t headSize;
  int64_t sequences = 1;
  /// Whether there is no window and scores are only scaled, which spares registers.
  bool isPlain = true;
  /// Whether the step is small and mostly decodes.
  bool isSmallBatch = false;
  /// Whether a step may hold tokens that decode beside those of a prompt.
  bool isMixed = false;
  bool hasE4M3Cache = false;

  static constexpr int64_t sliceLimit = 256;
  /// The parts that a head is cut into, so that the registers hold the output of one.
  int64_t slices() const { return llvm::divideCeilSigned(headSize, sliceLimit); }
  /// Of a slice, in whole swizzle spans.
  int64_t width() const {
    return llvm::divideCeilSigned(headSize / slices(), tile::swizzleColumns) * tile::swizzleColumns;
  }
  /// The tallest tile that the registers hold.
  int64_t mostQueries() const { return isPlain && width() == tile::swizzleColumns ? 192 : 128; }
  /// What one KV head keeps of a position.
  int64_t positionBytes() const {
    return hasE4M3Cache ? format::E4M3Page{headSize}.positionBytes() : 4 * headSize;
  }
  /// The blocks on each SM. An e4m3 page of a head of 128 arrives in about the time that one
  /// warpgroup takes for it, so two take turns on the tensor cores, where the registers allow that.
  /// In the smallest steps, the next kernel has better use for those.
  int64_t residentBlocks(int64_t queries) const {
    int64_t widest = tokens * sequences > 8 ? 128 : 64;
    return hasE4M3Cache && queries == tile::warpgroupRows && width() <= widest ? 2 : 1;
  }
  int64_t queryTiles(int64_t queries) const {
    return llvm::divideCeilSigned(tokens * groupSize, queries) * kvHeadCount * sequences;
  }
  /// Such as "attention_32x8x128".
  std::string kernelName() const {
    return llvm::formatv("attention_{0}{1}x{2}x{3}", hasE4M3Cache ? "e4m3_" : "",
                         kvHeadCount * groupSize, kvHeadCount, headSize);
  }
};

AttentionShape attentionShapeOf(llm::AttentionOp op, int64_t context);

} // namespace diecast
