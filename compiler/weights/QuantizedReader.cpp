// Integers and zero points are copied as they are, and scales are rounded to f16.
#include "compiler/weights/QuantizedReader.h"

#include "compiler/import/Elements.h"
#include "compiler/support/Failure.h"
#include "runtime/format/Records.h"

#include "llvm/Support/Endian.h"

#include <cmath>

namespace diecast {

static llvm::Error refuseMatrix(const StoredTensor &tensor, llvm::StringRef fault) {
  return makeError("{0}: tensor {1} {2}; check the model", tensor.file->path(), tensor.name, fault);
}

llvm::Error QuantizedReader::readLine(TensorReader &reader, const StoredTensor &part, int64_t line,
                                      int64_t lines) {
  bytes.resize_for_overwrite(part.bytes / lines);
  return reader.read(part, line * (part.elementCount() / lines), bytes);
}

/// The line that holds `row`, of as many as hold `rows`.
static std::pair<int64_t, int64_t> lineOf(const Quantization::Slots &slots, int64_t row,
                                          int64_t rows) {
  int64_t rowsInLine = std::max<int64_t>(std::ssize(slots), 1);
  return {row / rowsInLine, llvm::divideCeilSigned(rows, rowsInLine)};
}

/// Takes one row's integers out of its line. Without slots, they lie `stride` bits apart.
static void unpackIntegers(const Quantization &given, llvm::ArrayRef<char> line,
                           const Quantization::Slots &slots, int64_t stride, int64_t row,
                           std::vector<uint8_t> &integers) {
  // Flipping the sign bit of integers and zero points alike makes them unsigned.
  int mask = (1 << given.bits) - 1, flip = given.isSigned ? 1 << (given.bits - 1) : 0;
  int64_t bit = 0;
  if (!slots.empty()) {
    bit = given.bits * slots[row % slots.size()];
    stride = given.bits * std::ssize(slots);
  }
  for (uint8_t &integer : integers) {
    integer = (line[bit / 8] >> bit % 8 & mask) ^ flip;
    bit += stride;
  }
}

llvm::Error QuantizedReader::readLevels(int64_t row, QuantizedRow &to) {
  const Quantization &given = *matrix->quantization;
  auto [line, lines] = lineOf(given.levelSlots, row, storedRows);
  DIECAST_CHECK(readLine(levels, *matrix, line, lines));
  if (given.levelsFillBytes && given.bits < 8 &&
      !llvm::all_of(
          bytes, [&](char level) { return llvm::isIntN(given.bits, static_cast<int8_t>(level)); }))
    return refuseMatrix(*matrix, "holds an integer of more than num_bits bits");
  to.levels.resize(given.depth);
  unpackIntegers(given, bytes, given.levelSlots, given.levelsFillBytes ? 8 : given.bits, row,
                 to.levels);
  // The kernels that unpack e4m3 would make a number of it.
  if (given.isFloat && llvm::any_of(to.levels, [](uint8_t level) { return level % 128 == 127; }))
    return refuseMatrix(*matrix, "holds a NaN");
  if (!given.columnOrder.empty()) {
    unsorted = to.levels;
    for (auto [level, column] : llvm::zip_equal(to.levels, given.columnOrder))
      level = unsorted[column];
  }
  return llvm::Error::success();
}

llvm::Error QuantizedReader::readScales(int64_t row, QuantizedRow &to) {
  const Quantization &given = *matrix->quantization;
  int64_t lines = llvm::divideCeilSigned(storedRows, given.rowsPerScale);
  DIECAST_CHECK(readLine(scales, given.scales, row / given.rowsPerScale, lines));
  std::vector<float> wide(given.scales.elementCount() / lines);
  char *numbers = reinterpret_cast<char *>(wide.data());
  // An e8m0 is the exponent of an f32, except that its largest is a NaN. Widening cannot overflow.
  if (given.isMxfp4)
    llvm::transform(bytes, wide.begin(),
                    [](uint8_t scale) { return std::ldexp(1.0F, scale - 127); });
  else
    std::ignore =
        convertElements(bytes.data(), given.scales.type.value_or(format::ElementType::F32), numbers,
                        format::ElementType::F32, wide.size());
  if (given.isFloat)
    for (float &scale : wide)
      scale *= static_cast<float>(format::e4m3ScaleDivisor);
  to.scales.resize(wide.size());
  if (findWorstElement(numbers, format::ElementType::F32, wide.size()) != Finiteness::Finite ||
      !convertElements(numbers, format::ElementType::F32,
                       reinterpret_cast<char *>(to.scales.data()), format::ElementType::F16,
                       wide.size()))
    return refuseMatrix(*matrix, "has a scale that is no finite f16");
  return llvm::Error::success();
}

llvm::Error QuantizedReader::readZeroPoints(int64_t row, QuantizedRow &to) {
  const Quantization &given = *matrix->quantization;
  if (!given.zeroPoints)
    return llvm::Error::success();
  row /= given.rowsPerScale;
  auto [line, lines] =
      lineOf(given.zeroPointSlots, row, llvm::divideCeilSigned(storedRows, given.rowsPerScale));
  DIECAST_CHECK(readLine(zeroPoints, *given.zeroPoints, line, lines));
  int64_t offset = given.zeroPointOffset;
  if (given.offsetsWholeWords) {
    using namespace llvm::support::endian;
    // Such as 0x11111111.
    uint32_t inEachSlot = std::exchange(offset, 0) * (UINT32_MAX / ((1U << given.bits) - 1));
    for (char *word = bytes.begin(); word < bytes.end(); word += sizeof(uint32_t))
      write32le(word, read32le(word) + inEachSlot);
  }

  to.zeroPoints.resize(to.scales.size());
  unpackIntegers(given, bytes, given.zeroPointSlots, given.zeroPointBits, row, to.zeroPoints);
  for (uint8_t &zero : to.zeroPoints) {
    zero = (zero + offset) % (1 << given.bits);
    if (given.isSymmetric && zero != 1 << (given.bits - 1))
      return refuseMatrix(*given.zeroPoints, "is not symmetric, so it does not fit the settings, "
                                             "such as sym and checkpoint_format, of config.json");
  }
  return llvm::Error::success();
}

llvm::Error QuantizedReader::readBlocks(int64_t row, format::WeightFormat format,
                                        QuantizedRow &to) {
  const BlockType &type = *matrix->quantization->blocks;
  DIECAST_CHECK(readLine(levels, *matrix, row, storedRows));
  type.unpackRow(bytes, to);
  if (!to.isFinite() || !to.convert(type.format, format))
    return refuseMatrix(*matrix, "has a scale that is no finite f16");
  return llvm::Error::success();
}

llvm::Error QuantizedReader::read(const StoredTensor &stored, int64_t row,
                                  format::WeightFormat format, QuantizedRow &to) {
  const Quantization &given = *stored.quantization;
  matrix = &stored;
  storedRows = given.storedRows(stored);
  if (!given.rowOrder.empty())
    row = given.rowOrder[row];
  if (const std::optional<RowSelection> &rows = given.rows)
    row = row / rows->count * rows->period + rows->first + row % rows->count;
  if (given.blocks)
    return readBlocks(row, format, to);
  DIECAST_CHECK(readLevels(row, to));
  DIECAST_CHECK(readScales(row, to));
  return readZeroPoints(row, to);
}

} // namespace diecast
