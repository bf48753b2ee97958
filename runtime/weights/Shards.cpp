// A piece is built strip by strip. A strip is a row of the buffer: a row of the matrix, or a panel
// of 64 rows in records. Zero bytes stand for zeros in every format, since their scales are 0.
#include "runtime/weights/Shards.h"

#include "runtime/format/Records.h"

#include <cstring>

namespace diecast::runtime {
namespace {

/// Copies a row of one panel of records to any row of another.
void copyRecordRow(format::RecordLayout layout, const uint8_t *from, int64_t fromRow, uint8_t *to,
                   int64_t toRow) {
  for (int64_t record = 0; record < layout.panelBytes(); record += layout.recordBytes()) {
    auto copy = [&](int64_t bytes, auto offsetOf) {
      std::memcpy(to + record + offsetOf(toRow), from + record + offsetOf(fromRow), bytes);
    };
    for (int64_t line = 0; line < layout.headerLines(); ++line)
      copy(2, [&](int64_t row) { return format::RecordLayout::scaleOffset(row, line); });
    // Four threads share a row, and each word of theirs is of that row alone.
    for (int64_t first = 0; first < 8; first += 2) {
      for (int64_t k = first; k < format::recordDepth; k += 8 * layout.wordPairs())
        copy(4, [&](int64_t row) { return layout.elementBit(row, k) / 8; });
      copy(4 * layout.format.highBits(),
           [&](int64_t row) { return layout.highBit(row, first) / 8; });
    }
  }
}

class ShardReader {
public:
  ShardReader(const WeightSource &source, const format::Buffer &weight, format::WeightShard shard,
              uint32_t rank)
      : source(source), own(weight), whole(wholeTensorOf(weight)), shard(shard),
        first(rank / shard.copies * shard.size), stripRows(format::rowsInPanel(weight.layout)),
        stripBytes(tensorBytes(own) / own.rows), wholeStripBytes(tensorBytes(whole) / whole.rows) {}

  Status read(uint64_t offset, std::span<uint8_t> part) {
    std::vector<uint8_t> cut;
    while (!part.empty()) {
      uint64_t skipped = offset % stripBytes, count = std::min(part.size(), stripBytes - skipped);
      if (count == stripBytes) {
        DIECAST_TRY(fill(offset / stripBytes, part.first(count)));
      } else {
        cut.resize(stripBytes);
        DIECAST_TRY(fill(offset / stripBytes, cut));
        DIECAST_TRY(flush());
        std::memcpy(part.data(), &cut[skipped], count);
      }
      offset += count;
      part = part.subspan(count);
    }
    return flush();
  }

private:
  /// Reads that follow each other in the file and in memory become one.
  Status request(uint64_t offset, std::span<uint8_t> target) {
    if (offset != pendingOffset + pending.size() ||
        target.data() != pending.data() + pending.size()) {
      DIECAST_TRY(flush());
      pendingOffset = offset;
      pending = target.first(0);
    }
    pending = {pending.data(), pending.size() + target.size()};
    return ok();
  }
  Status flush() {
    return pending.empty() ? ok() : source.read(whole, pendingOffset, std::exchange(pending, {}));
  }

  Status fill(uint64_t strip, std::span<uint8_t> target) {
    return shard.splitsRows ? fillFromRows(strip, target) : fillFromColumns(strip, target);
  }

  Status fillFromColumns(uint64_t strip, std::span<uint8_t> target) {
    auto bytesBefore = [&](uint64_t column) -> uint64_t {
      if (own.layout == format::WeightLayout::Rows)
        return column * format::byteWidth(own.format.type);
      return format::RecordLayout(own.format, static_cast<int64_t>(column)).panelBytes();
    };
    uint64_t start = bytesBefore(std::min(first, shard.length));
    uint64_t count = bytesBefore(std::min(first + shard.size, shard.length)) - start;
    std::ranges::fill(target.subspan(count), 0);
    return request(strip * wholeStripBytes + start, target.first(count));
  }

  /// The row of the whole matrix that is this row of the piece, if any is.
  std::optional<uint64_t> wholeRowOf(uint64_t row) const {
    uint64_t partners = shard.hasPartners ? 2 : 1;
    uint64_t index = row / (8 * partners) * 8 + row % 8;
    if (index * partners >= shard.size || first + index * partners >= shard.length)
      return std::nullopt;
    index += first / partners;
    return (index / 8 * partners + row / 8 % partners) * 8 + index % 8;
  }

  Status fillFromRows(uint64_t strip, std::span<uint8_t> target) {
    uint64_t strips = own.rows / shard.matrices;
    uint64_t matrixStart = strip / strips * (whole.rows / shard.matrices) * wholeStripBytes;
    uint64_t firstRow = strip % strips * stripRows;
    auto stripAround = [&](uint64_t row) {
      return matrixStart + row / stripRows * wholeStripBytes;
    };
    std::optional<uint64_t> top = wholeRowOf(firstRow);
    if (top && *top % stripRows == 0 &&
        wholeRowOf(firstRow + stripRows - 1) == *top + stripRows - 1)
      return request(stripAround(*top), target);

    std::ranges::fill(target, 0);
    for (uint64_t index = 0; index < stripRows; ++index) {
      std::optional<uint64_t> row = wholeRowOf(firstRow + index);
      if (!row)
        continue;
      if (std::exchange(panelOffset, stripAround(*row)) != stripAround(*row)) {
        panel.resize(wholeStripBytes);
        DIECAST_TRY(source.read(whole, stripAround(*row), panel));
      }
      copyRecordRow({own.format, static_cast<int64_t>(own.depth)}, panel.data(),
                    static_cast<int64_t>(*row % stripRows), target.data(),
                    static_cast<int64_t>(index));
    }
    return ok();
  }

  const WeightSource &source;
  const format::Buffer &own;
  format::Buffer whole;
  format::WeightShard shard;
  /// The first row or column of the piece.
  uint64_t first;
  uint64_t stripRows;
  uint64_t stripBytes;
  uint64_t wholeStripBytes;
  uint64_t pendingOffset = 0;
  std::span<uint8_t> pending;
  /// The panel from which rows were last taken one by one.
  std::optional<uint64_t> panelOffset;
  std::vector<uint8_t> panel;
};

} // namespace

Status readShard(const WeightSource &source, const format::Buffer &weight, uint32_t rank,
                 uint64_t offset, std::span<uint8_t> part) {
  if (!weight.shard)
    return source.read(weight, offset, part);
  return ShardReader(source, weight, *weight.shard, rank).read(offset, part);
}

} // namespace diecast::runtime
