// The cases are those of format::Offsets.
#include "passes/kernel/Dequantize.h"

using namespace mlir;

namespace diecast {

Value dequantizeLevel(ScalarBuilder &b, format::WeightFormat format, Value level,
                      const GroupHeader &header) {
  if (!format.codebook().empty()) {
    Value value = b.f32(0);
    for (auto [index, entry] : llvm::enumerate(format.codebook()))
      value = b.select(b.equal(level, index), b.f32(entry * infoOf(format.quantType).codebookUnit),
                       value);
    return b.mul(value, header.scale);
  }
  switch (format.offsets) {
  case format::Offsets::None:
    return b.mul(b.toFloat(b.sub(level, 1 << (format.bits() - 1))), header.scale);
  case format::Offsets::ZeroPoints:
    return b.mul(b.toFloat(b.sub(level, header.zeroPoint())), header.scale);
  case format::Offsets::InScales: {
    Value zeroPoint = b.toFloat(b.keepBits(header.scaleBits(), format::zeroPointInScaleMask));
    zeroPoint = b.mul(zeroPoint, 1.0 / (1 << format.fractionBits()));
    return b.mul(b.sub(b.toFloat(level), zeroPoint), header.scale);
  }
  case format::Offsets::Minima: {
    Value product = b.mul(b.toFloat(level), header.scale);
    return b.add(product, header.minimum());
  }
  }
  llvm_unreachable("every kind is listed");
}

Value widenF16Bits(ScalarBuilder &b, Value bits) {
  Value half = b.bitcast(b.create<arith::TruncIOp>(b.getI16Type(), bits), b.getF16Type());
  return b.convert(half, b.getF32Type());
}

} // namespace diecast
