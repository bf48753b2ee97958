// Lazy arrays, and the decoding of stored elements.
#include "compiler/onnx/Array.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/bit.h"

#include <cmath>
#include <cstring>

namespace diecast::onnx {

static double decodeHalf(uint64_t bits) {
  int exponent = bits >> 10 & 31;
  double fraction = bits & 1023;
  double size = exponent == 0 ? fraction * 0x1p-24 : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31)
    size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 ? -size : size;
}

static double decode(DataType type, uint64_t bits) {
  using enum DataType;
  if (type == F16)
    return decodeHalf(bits);
  if (type == F32 || type == BF16)
    return llvm::bit_cast<float>(static_cast<uint32_t>(type == F32 ? bits : bits << 16));
  if (type == F64)
    return llvm::bit_cast<double>(bits);
  if (llvm::is_contained({I4, I8, I16, I32, I64}, type))
    return llvm::SignExtend64(bits, bitsOf(type));
  return type == Bool ? bits != 0 : bits;
}

double roundTo(DataType type, double number) {
  if (type == DataType::Bool)
    return number != 0;
  if (!isFloat(type))
    return bitsOf(type) == 64
               ? std::trunc(number)
               : decode(type, toInteger(number) & llvm::maskTrailingOnes<uint64_t>(bitsOf(type)));
  if (type == DataType::F64 || number == 0)
    return number;
  if (type == DataType::F32)
    return static_cast<float>(number);
  llvm::APFloat narrow(number);
  bool isInexact = false;
  narrow.convert(type == DataType::F16 ? llvm::APFloat::IEEEhalf() : llvm::APFloat::BFloat(),
                 llvm::APFloat::rmNearestTiesToEven, &isInexact);
  return narrow.convertToDouble();
}

Array::Array(DataType type, Shape shape, int64_t cost, Rule rule)
    : elementType(type), sizes(std::move(shape)), elementCount(countElements(sizes)),
      steps(std::min<int64_t>(cost, INT32_MAX)), rule(std::make_shared<Rule>(std::move(rule))) {
  if (bitsOf(type) == 0)
    refuse("uses ONNX's data type {0}, which Diecast cannot read", static_cast<int>(type));
}

Array::Array(DataType type, Shape shape, std::vector<double> values)
    : Array(type, std::move(shape), 1,
            [values = std::move(values)](int64_t index) { return values[index]; }) {}

Array Array::filled(DataType type, Shape shape, double value) {
  return {type, std::move(shape), 1, [value](int64_t) { return value; }};
}

Array Array::of(const Constant &constant) {
  auto rule = [&constant, page = std::string(), loaded = int64_t{-1}](int64_t index) mutable {
    constexpr int64_t pageBytes = 2048;
    int64_t width = bitsOf(constant.type), byte = index * width / 8;
    if (int64_t start = byte - byte % pageBytes; start != loaded) {
      page.resize(std::min<int64_t>(pageBytes, constant.stored.bytes - start));
      refuseIf(
          constant.stored.file->read(constant.stored.offset + start, {page.data(), page.size()}));
      loaded = start;
    }
    uint64_t bits = 0;
    std::memcpy(&bits, &page[byte - loaded], (width + 7) / 8);
    return decode(constant.type, width == 4 ? bits >> index % 2 * 4 & 15 : bits);
  };
  return {constant.type, Shape(llvm::ArrayRef(constant.stored.shape)), 2, rule};
}

Shape Array::strides() const {
  Shape result(sizes.size(), 1);
  for (int64_t axis = rank() - 1; axis > 0; --axis)
    result[axis - 1] = result[axis] * sizes[axis];
  return result;
}

Array Array::reshape(Shape to) const {
  if (countElements(to) != count())
    refuse("cannot view {0} as {1}", spellShape(sizes), spellShape(to));
  Array result = *this;
  result.sizes = std::move(to);
  return result;
}

Array Array::strided(const Shape &to, int64_t offset, const Shape &by) const {
  return {type(), to, cost() + 1, [source = rule, to, offset, by](int64_t index) {
            int64_t at = offset;
            for (size_t axis = to.size(); index != 0 && axis-- > 0; index /= to[axis])
              at += index % to[axis] * by[axis];
            return (*source)(at);
          }};
}

Array Array::broadcast(const Shape &to) const {
  if (broadcastShapes(sizes, to) != to)
    refuse("cannot broadcast {0} to {1}", spellShape(sizes), spellShape(to));
  if (countElements(to) == count())
    return reshape(to);
  Shape by(to.size() - sizes.size(), 0), own = strides();
  for (auto [size, stride] : llvm::zip_equal(sizes, own))
    by.push_back(size == 1 ? 0 : stride);
  return strided(to, 0, by);
}

Shape broadcastShapes(llvm::ArrayRef<int64_t> left, llvm::ArrayRef<int64_t> right) {
  Shape result(left.size() < right.size() ? right : left);
  llvm::ArrayRef<int64_t> shorter = left.size() < right.size() ? left : right;
  for (auto [size, other] : llvm::zip(llvm::reverse(result), llvm::reverse(shorter))) {
    if (size != other && size != 1 && other != 1)
      refuse("combines the shapes {0} and {1}", spellShape(left), spellShape(right));
    size = size == 1 ? other : size;
  }
  return result;
}

int64_t resolveAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    refuse("names axis {0} of a tensor that has {1}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

} // namespace diecast::onnx
