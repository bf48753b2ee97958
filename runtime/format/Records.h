// How a quantized matrix is laid out for the H100. Weights files store this, so it may not change
// without a new format version.
//
// A matrix is cut into panels of 64 rows, and a panel into records of 128 columns. A record is what
// one warpgroup multiplies by in one step: lines of 128 bytes that hold the scales, the zero points
// or minima if any, and then the elements, each thread's in the order in which wgmma takes them.
// The high bits of elements of five or six bits come last.
//
// For example, an int4 record with groups of 32 has 4 lines of scales, and then 32 lines of
// elements. wgmma has thread t of the 128 supply rows r and r + 8, where r = 16 (t / 32) + t % 32 /
// 4, and of each 8 columns the pair that starts at 2 (t % 4). Thread 5 has rows 1 and 9, and so
// these words:
//
//   word   row   low half, nibble by nibble   high half            byte in the record
//   0      1     columns 2, 10, 18, 26        3, 11, 19, 27        512 + 5 * 16
//   1      1     34, 42, 50, 58               35, 43, 51, 59       512 + 5 * 16 + 4
//   4      9     2, 10, 18, 26                3, 11, 19, 27        512 + (128 + 5) * 16
//
// The two columns of a pair are 16 bits apart, so one shift and one mask put both where a register
// of two 16-bit numbers wants them. Four words of a thread are neighbours, and the threads follow
// each other, so a warp reads shared memory 16 bytes a lane without a bank conflict.
#pragma once

#include "runtime/format/Plan.h"

#include <algorithm>

namespace diecast::format {

constexpr int64_t recordRows = rowsInPanel(WeightLayout::Records);
constexpr int64_t recordDepth = 128;
constexpr int64_t recordLineBytes = 128;
/// A thread reads its elements in pieces of this size. A piece of all 128 threads is one run.
constexpr int64_t recordPieceBytes = 16;
constexpr int64_t recordThreads = 128;
/// An e4m3 element stands for its value times the scale over this, which keeps scales well inside
/// the range of f16.
constexpr double e4m3ScaleDivisor = 256;

class RecordLayout {
public:
  constexpr RecordLayout(WeightFormat format, int64_t depth) : format(format), depth(depth) {}

  /// The columns that share a scale in a record. A larger group repeats its scale in each.
  constexpr int64_t groupDepth() const {
    return format.groupSize == 0 ? recordDepth : std::min(format.groupSize, recordDepth);
  }
  constexpr int64_t groupCount() const { return recordDepth / groupDepth(); }
  /// The element that stands for zero, unless there are offsets.
  constexpr int64_t zeroPoint() const {
    return format.isFp8() ? 0 : int64_t{1} << (format.bits() - 1);
  }

  constexpr int64_t headerLines() const {
    return groupCount() * (format.hasZeroPoints() || format.hasMinima() ? 2 : 1);
  }
  constexpr int64_t recordLines() const {
    return headerLines() + recordRows * recordDepth * format.bits() / 8 / recordLineBytes;
  }
  constexpr int64_t recordBytes() const { return recordLines() * recordLineBytes; }
  constexpr int64_t recordCount() const { return (depth + recordDepth - 1) / recordDepth; }
  constexpr int64_t panelBytes() const { return recordCount() * recordBytes(); }

  /// Of an element, without its high bits.
  constexpr int64_t lowBits() const { return format.bits() - format.highBits(); }
  /// The 32-bit words of one row that a thread holds, and the pairs of neighbours in each. A row
  /// has a further word for each high bit.
  constexpr int64_t rowWords() const { return lowBits(); }
  constexpr int64_t wordPairs() const { return 16 / lowBits(); }
  constexpr int64_t firstHighLine() const {
    return headerLines() + recordRows * recordDepth * lowBits() / 8 / recordLineBytes;
  }

  /// Where in its record the f16 scale of a row starts. Rows r and r + 8 share a word. The zero
  /// point or the minimum, of 16 bits, is `groupCount` lines on.
  static constexpr int64_t scaleOffset(int64_t row, int64_t group) {
    return group * recordLineBytes + (row / 16 * 8 + row % 8) * 4 + row / 8 % 2 * 2;
  }

  /// Where in its record an element starts, in bits.
  constexpr int64_t elementBit(int64_t row, int64_t k) const {
    int64_t word = row / 8 % 2 * rowWords() + k / 8 / wordPairs();
    int64_t piece = word / 4 * recordThreads + threadOf(row, k);
    int64_t byte = headerLines() * recordLineBytes + piece * recordPieceBytes + word % 4 * 4;
    return byte * 8 + k % 2 * 16 + k / 8 % wordPairs() * lowBits();
  }
  /// The same for its high bits. Each thread's words of these are neighbours.
  constexpr int64_t highBit(int64_t row, int64_t k) const {
    int64_t bit = k / 8 * format.highBits();
    int64_t word = (threadOf(row, k) * 2 + row / 8 % 2) * format.highBits() + bit / 16;
    return firstHighLine() * recordLineBytes * 8 + word * 32 + k % 2 * 16 + bit % 16;
  }
  static constexpr int64_t threadOf(int64_t row, int64_t k) {
    return row / 16 * 32 + row % 8 * 4 + k % 8 / 2;
  }

  WeightFormat format;
  int64_t depth;
};

} // namespace diecast::format
