// Integers and zero points are copied as they are, and scales are rounded to f16.
#include "compiler/weights/QuantizedReader.h"

#include "compiler/import/Elements.h"
#include "compiler/support/Failure.h"
#include "runtime/format/Records.h"

#include "llvm/Support/Endian.h"

namespace diecast {

static llvm::Error refuseMatrix(const StoredTensor &tensor, llvm::StringRef fault) {
  return makeError("{0}: tensor {1} {2}; check the model", tensor.file->path(), tensor.name, fault);
}

llvm::Error QuantizedReader::readLine(TensorReader &reader, const StoredTensor &part, int64_t line,
                                      int64_t lines) {
  bytes.resize_for_overwrite(part.bytes / lines);
  return reader.read(part, line * (part.elementCount() / lines), bytes);
}

llvm::Error QuantizedReader::readIntegers(TensorReader &reader, const StoredTensor &part,
                                          const std::optional<Quantization::Nibbles> &nibbles,
                                          int64_t bits, int64_t row,
                                          std::vector<uint8_t> &integers) {
  int64_t rowsInLine = nibbles ? std::ssize(*nibbles) : 1;
  DIECAST_CHECK(readLine(reader, part, row / rowsInLine, storedRows / rowsInLine));
  // Flipping the sign bit of integers and zero points alike makes them unsigned.
  const Quantization &given = *matrix->quantization;
  int mask = (1 << given.bits) - 1, flip = given.isSigned ? 1 << (given.bits - 1) : 0;
  int64_t bit = nibbles ? 4 * (*nibbles)[row % rowsInLine] : 0;
  for (uint8_t &integer : integers) {
    integer = (bytes[bit / 8] >> bit % 8 & mask) ^ flip;
    bit += nibbles ? 32 : bits;
  }
  return llvm::Error::success();
}

llvm::Error QuantizedReader::readScales(int64_t row, QuantizedRow &to) {
  const Quantization &given = *matrix->quantization;
  int64_t lines = llvm::divideCeilSigned(storedRows, given.rowsPerScale);
  DIECAST_CHECK(readLine(scales, given.scales, row / given.rowsPerScale, lines));
  std::vector<float> wide(given.scales.elementCount() / lines);
  char *numbers = reinterpret_cast<char *>(wide.data());
  // Widening cannot overflow.
  std::ignore = convertElements(bytes.data(), given.scales.type.value_or(format::ElementType::F32),
                                numbers, format::ElementType::F32, wide.size());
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

llvm::Error QuantizedReader::checkGroupOrder() {
  const Quantization &given = *matrix->quantization;
  if (!given.groupIndices)
    return llvm::Error::success();
  DIECAST_CHECK(readLine(scales, *given.groupIndices, 0, 1));
  for (int64_t k = 0; k < given.depth; ++k)
    if (llvm::support::endian::read32le(&bytes[4 * k]) !=
        (given.groupSize ? k / given.groupSize : 0))
      return refuseMatrix(*given.groupIndices, "reorders the columns, though desc_act is not set");
  return llvm::Error::success();
}

llvm::Error QuantizedReader::read(const StoredTensor &stored, int64_t row, QuantizedRow &to) {
  const Quantization &given = *stored.quantization;
  matrix = &stored;
  storedRows = stored.shape[0] * (given.levelNibbles ? 8 : 1);
  if (row == 0)
    DIECAST_CHECK(checkGroupOrder());
  if (const std::optional<RowSelection> &rows = given.rows)
    row = row / rows->count * rows->period + rows->first + row % rows->count;

  to.levels.resize(given.depth);
  DIECAST_CHECK(readIntegers(levels, stored, given.levelNibbles, given.bits, row, to.levels));
  // The kernels that unpack e4m3 would make a number of it.
  if (given.isFloat && llvm::any_of(to.levels, [](uint8_t level) { return level % 128 == 127; }))
    return refuseMatrix(stored, "holds a NaN");
  DIECAST_CHECK(readScales(row, to));
  if (!given.zeroPoints)
    return llvm::Error::success();

  to.zeroPoints.resize(to.scales.size());
  DIECAST_CHECK(readIntegers(zeroPoints, *given.zeroPoints, given.zeroPointNibbles,
                             given.zeroPointBits, row, to.zeroPoints));
  for (uint8_t &zero : to.zeroPoints) {
    zero = (zero + given.zeroPointOffset) % (1 << given.bits);
    if (given.isSymmetric && zero != 1 << (given.bits - 1))
      return refuseMatrix(*given.zeroPoints,
                          "does not fit the sym and checkpoint_format of config.json");
  }
  return llvm::Error::success();
}

} // namespace diecast
