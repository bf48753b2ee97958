// Pairs of 16-bit floats in one register, to which quantized weights and caches are unpacked.
#pragma once

#include "passes/h100/nvvm/Ptx.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace diecast {

constexpr int64_t inBothHalves(int64_t bits) { return bits * 0x10001; }

inline mlir::Value asPair(ScalarBuilder &b, mlir::Value word, mlir::Type element) {
  return b.create<mlir::LLVM::BitcastOp>(mlir::VectorType::get(2, element), word);
}

/// An f32, rounded into both halves.
inline mlir::Value twice(ScalarBuilder &b, mlir::Value number, mlir::Type element) {
  mlir::Value narrow = b.convert(number, element);
  return asPair(b, ptx::packWords(b, {narrow, narrow}).front(), element);
}

/// The e4m3 in the low (0) or the high (1) byte of each half of a word, over `widenedE4M3Divisor`.
/// The sign stays on top, and the other seven bits end where the fraction starts.
inline mlir::Value widenE4M3(ScalarBuilder &b, mlir::Value word, int64_t byte, mlir::Type element) {
  mlir::Value high = b.shiftLeft(word, 8 - 8 * byte);
  mlir::Value magnitude =
      b.shiftRight(b.keepBits(high, inBothHalves(0x7F00)), element.isBF16() ? 4 : 1);
  mlir::Value sign = b.keepBits(high, inBothHalves(0x8000));
  return asPair(b, b.create<mlir::arith::OrIOp>(sign, magnitude), element);
}

/// It comes from the other bias of the exponent.
inline double widenedE4M3Divisor(mlir::Type element) { return element.isBF16() ? 0x1p120 : 0x1p8; }

} // namespace diecast
