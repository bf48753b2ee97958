// A panel is its rows cut into slices, with the slices of all rows at one depth side by side.
#include "compiler/weights/PanelWriter.h"

#include <algorithm>
#include <cstring>

namespace diecast {
using format::highBitsDepth;
using format::panelHalf;
using format::panelRows;

/// A `Slice` is as large as one row's part of a slice.
template <typename Slice>
void PanelWriter::interleave(const void *from, int64_t rowCount, char *panel) const {
  int64_t slicesInRun = highBitsDepth / layout.sliceDepth(), runs = depth / highBitsDepth;
  for (int64_t run = 0; run < runs; ++run) {
    char *to = panel + layout.elementOffset(0, run * highBitsDepth);
    for (int64_t row = 0; row < rowCount; ++row) {
      const char *slices =
          static_cast<const char *>(from) + (row * runs + run) * slicesInRun * sizeof(Slice);
      for (int64_t slice = 0; slice < slicesInRun; ++slice)
        std::memcpy(to + (slice * rowCount + row) * sizeof(Slice), slices + slice * sizeof(Slice),
                    sizeof(Slice));
    }
  }
}

void PanelWriter::write(const char *rows, char *panel) const {
  if (layout.sliceBytes() == panelRows * sizeof(uint16_t))
    interleave<uint16_t>(rows, panelRows, panel);
  else
    interleave<uint32_t>(rows, panelRows, panel);
}

void PanelWriter::writeHeaders(const QuantizedRow &given, int64_t row, char *panel) const {
  auto put = [&](const auto &fields, int64_t offset, auto headerOf) {
    for (int64_t index = 0; auto field : fields)
      std::memcpy(panel + headerOf(index++) + offset + row * sizeof field, &field, sizeof field);
  };
  auto ofGroup = [&](int64_t group) { return layout.scalesOffset(group * layout.blockDepth()); };
  auto ofScale = [&](int64_t index) {
    return layout.format.hasSuperblocks ? index * layout.superblockBytes() : ofGroup(index);
  };
  put(given.scales, 0, ofScale);
  put(given.minima, format::panelScaleBytes, ofScale);
  put(given.zeroPoints, layout.scaleBytes(), ofGroup);
  put(given.scaleFactors, 0, ofGroup);
  put(given.minimumFactors, layout.scaleBytes(), ofGroup);
}

/// Leaves the nibbles in `levels`. Each word is one row's four elements of a slice.
void PanelWriter::writeHighBits(char *panel) {
  for (int64_t k = 0; k < depth; k += layout.sliceDepth()) {
    int64_t inBlock = k % layout.blockDepth();
    char *slice = panel + layout.elementOffset(0, k - inBlock) + layout.highBitsOffset(inBlock);
    int64_t shift = layout.highBitsShift(0, inBlock);
    std::array<uint32_t, panelHalf> words{};
    std::memcpy(words.data(), slice, sizeof words);
    for (int64_t row = 0; row < panelRows; ++row) {
      uint32_t word = 0;
      std::memcpy(&word, &levels[row * depth + k], sizeof word);
      words[row % panelHalf] |= (word >> 4 & 0x0F0F0F0F) << (shift + row / panelHalf * 4);
    }
    std::memcpy(slice, words.data(), sizeof words);
  }
  for (uint8_t &level : levels)
    level &= 15;
}

void PanelWriter::write(std::span<const QuantizedRow> rows, char *panel) {
  levels.assign(panelRows * depth, layout.zeroPoint());
  for (int64_t row = 0; row < panelRows; ++row) {
    const QuantizedRow &given = rows[row];
    uint8_t *end = std::ranges::copy(given.levels, &levels[row * depth]).out;
    if (!given.zeroPoints.empty())
      std::fill_n(end, depth - std::ssize(given.levels), given.zeroPoints.back());
    writeHeaders(given, row, panel);
  }
  if (layout.format.highBits() != 0)
    writeHighBits(panel);
  int64_t halfSize = panelHalf * depth;
  if (uint8_t *low = levels.data(); layout.hasNibbles())
    for (int64_t index = 0; index < halfSize; ++index)
      low[index] |= low[halfSize + index] << 4;
  interleave<uint32_t>(levels.data(), layout.hasNibbles() ? panelHalf : panelRows, panel);
}

} // namespace diecast
