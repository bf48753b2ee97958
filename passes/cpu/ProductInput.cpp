// Writes a product's input in the form that its instructions take.

#include "passes/cpu/Product.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace diecast {

int64_t PanelProduct::inputBytes(int64_t blockDepth) const {
  return elementBytes(blockDepth) + (layout.isQuantized() ? trailerBytes : 0);
}

int64_t PanelProduct::elementBytes(int64_t count) const {
  return count * inputType.getIntOrFloatBitWidth() / 8;
}

void PanelProduct::storeInput(ValueRange vectors, Value address) {
  if (layout.isQuantized())
    storeIntegers(vectors, address);
  else
    for (auto [index, vector] : llvm::enumerate(vectors))
      b.storeAt(b.narrow(vector, inputType), b.offset(address, index * inputBytes(laneCount)));
}

void PanelProduct::storeInputAndRemainder(ValueRange vectors, Value address, Value remainder) {
  storeIntegers(storeIntegers(vectors, address), remainder);
}

Value PanelProduct::inputScale(Value address, int64_t blockDepth) {
  return b.offset(address, elementBytes(blockDepth) + scaleAt);
}

SmallVector<Value> PanelProduct::storeIntegers(ValueRange vectors, Value address) {
  // As integers, magnitudes keep their order and a NaN is the largest, so the scale carries it on.
  Type words = b.vectorOf(b.getI32Type());
  Value largest = b.constant(words, 0);
  for (Value vector : vectors)
    largest = b.max(largest, b.keepBits(b.bitcast(vector, words), 0x7FFFFFFF));
  Value scale = b.mul(b.bitcast(b.maxOfLanes(largest), b.getF32Type()), 1 / largestInput);
  Value inverse = b.select(b.greater(scale, 0x1p-120), b.div(b.f32(1), scale), 0);

  // Adding 1.5 * 2^23 rounds to the nearest integer, and leaves it in the low bits.
  constexpr int64_t rounderBits = 0x4B400000;
  Value total = b.constant(words, 0);
  Values lost;
  for (auto [index, vector] : llvm::enumerate(vectors)) {
    Value shifted =
        b.create<math::FmaOp>(vector, b.splat(inverse), b.constant(vector.getType(), 0x1.8p23));
    lost.push_back(b.sub(vector, b.mul(b.sub(shifted, 0x1.8p23), b.splat(scale))));
    Value integers =
        b.create<arith::SubIOp>(b.bitcast(shifted, words), b.constant(words, rounderBits));
    total = b.create<arith::AddIOp>(total, integers);
    // Words meet the even bytes of a slice first, and then the odd ones.
    if (inputType.isInteger(16))
      integers = b.create<vector::ShuffleOp>(
          integers, integers,
          ArrayRef<int64_t>{0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15});
    b.storeAt(b.create<arith::TruncIOp>(b.vectorOf(inputType), integers),
              b.offset(address, elementBytes(index * laneCount)));
  }
  total = b.sumOfLanes(total);
  Value start;
  if (hasFloatOffsets())
    start = b.mul(b.mul(b.toFloat(total), scale),
                  layout.format.hasMinima() ? 1 : -1.0 / (1 << layout.format.fractionBits()));
  else
    start = b.mul(total, layout.format.hasZeroPoints() ? -1 : -zeroPoint());
  Value trailer = b.offset(address, elementBytes(vectors.size() * laneCount));
  b.storeAt(scale, b.offset(trailer, scaleAt));
  b.storeAt(start, b.offset(trailer, startAt));
  b.storeAt(b.mul(start, 16), b.offset(trailer, sixteenfoldStartAt));
  return lost;
}

} // namespace diecast
