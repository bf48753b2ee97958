// How a matrix is laid out for the x86 kernels. Weights files store this, so it may not change
// without a new format version. It does not depend on the instruction set.
//
// A matrix is cut into panels of 32 rows, and each panel is one run of bytes. A panel is a series
// of slices along the depth. A slice holds, for each row in turn, the few neighbouring elements
// that one lane of a dot-product instruction takes.
#pragma once

#include "runtime/format/Plan.h"

namespace diecast::format {

constexpr int64_t panelRows = rowsInPanel(WeightLayout::Panels);
/// Partners, such as a gate row and its up row, lie this far apart.
constexpr int64_t panelHalf = panelRows / 2;
/// An f16 for each row.
constexpr int64_t panelScaleBytes = panelRows * 2;
/// The slices of this many columns are followed by their high bits, if they have any.
constexpr int64_t highBitsDepth = 16;

/// A quantized panel, or each of its groups, starts with a header: a scale for each row, and then a
/// zero point or a minimum for each if it has those. Each superblock starts with such a header too.
class PanelLayout {
public:
  constexpr PanelLayout(WeightFormat format, int64_t depth) : format(format), depth(depth) {}

  constexpr bool isQuantized() const { return format.isQuantized(); }
  constexpr bool hasGroups() const { return isQuantized() && format.groupSize != 0; }
  /// Whether rows r and r + 16 are the low and the high half of one byte.
  constexpr bool hasNibbles() const { return format.bits() < 8; }
  /// That of panels that have no offsets. Scales may be negative.
  constexpr int64_t zeroPoint() const { return int64_t{1} << (format.bits() - 1); }

  /// Of the scales in a group's header.
  constexpr int64_t scaleBytes() const {
    return format.hasSuperblocks ? panelRows : panelScaleBytes;
  }
  constexpr int64_t headerBytes() const {
    int64_t offsetBytes = format.hasMinima()       ? scaleBytes()
                          : format.hasZeroPoints() ? panelRows
                                                   : 0;
    return isQuantized() ? scaleBytes() + offsetBytes : 0;
  }
  constexpr int64_t superblockHeaderBytes() const {
    return format.hasSuperblocks ? 2 * headerBytes() : 0;
  }

  constexpr int64_t sliceDepth() const {
    if (isQuantized())
      return 4;
    return format.type == ElementType::BF16 ? 2 : 1;
  }
  constexpr int64_t sliceBytes() const {
    return panelRows * sliceDepth() * (format.bits() - format.highBits()) / 8;
  }
  /// Where the slice of column `k` starts, counted from the first slice of its block.
  constexpr int64_t sliceOffset(int64_t k) const {
    return (k / sliceDepth() + k / highBitsDepth * format.highBits()) * sliceBytes();
  }
  /// High bits lie in slices of their own. Each byte of one serves the same byte of this many
  /// slices of nibbles: first the low halves of those, from its lowest bits up, and then the high.
  constexpr int64_t slicesSharingHighBits() const { return 4 / format.highBits(); }
  constexpr int64_t highBitsOffset(int64_t k) const {
    int64_t slice = k % highBitsDepth / sliceDepth();
    return sliceOffset(k - k % highBitsDepth) +
           (highBitsDepth / sliceDepth() + slice / slicesSharingHighBits()) * sliceBytes();
  }
  constexpr int64_t highBitsShift(int64_t row, int64_t k) const {
    return row / panelHalf * 4 + k / sliceDepth() % slicesSharingHighBits() * format.highBits();
  }

  /// The depth is padded to whole blocks.
  constexpr int64_t blockDepth() const { return hasGroups() ? format.groupSize : 32; }
  constexpr int64_t blockCount() const { return (depth + blockDepth() - 1) / blockDepth(); }
  constexpr int64_t blockBytes() const {
    return (hasGroups() ? headerBytes() : 0) + sliceOffset(blockDepth());
  }
  constexpr int64_t blocksInSuperblock() const { return superblockDepth / blockDepth(); }
  constexpr int64_t superblockBytes() const {
    return superblockHeaderBytes() + blocksInSuperblock() * blockBytes();
  }
  constexpr int64_t blockOffset(int64_t block) const {
    return block * blockBytes() + (block / blocksInSuperblock() + 1) * superblockHeaderBytes();
  }
  constexpr int64_t panelBytes() const {
    return (hasGroups() ? 0 : headerBytes()) + blockOffset(blockCount() - 1) + blockBytes();
  }

  /// Where, in its panel, the header that applies at depth `k` starts.
  constexpr int64_t scalesOffset(int64_t k) const {
    return hasGroups() ? blockOffset(k / blockDepth()) : 0;
  }
  /// Where an element, or its nibble, starts.
  constexpr int64_t elementOffset(int64_t row, int64_t k) const {
    int64_t slice = headerBytes() + blockOffset(k / blockDepth()) + sliceOffset(k % blockDepth());
    int64_t index = (hasNibbles() ? row % panelHalf : row) * sliceDepth() + k % sliceDepth();
    return slice + index * (isQuantized() ? 1 : static_cast<int64_t>(byteWidth(format.type)));
  }

  WeightFormat format;
  int64_t depth;
};

} // namespace diecast::format
