// Each lane of a register sums for one row of the panel. A step loads the panel's weights once and
// multiplies them by a broadcast of each input row, so nothing is ever summed across lanes.

#include "passes/cpu/Product.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr int64_t cacheLineBytes = 64;

// What follows a block of int8 input. Weights are stored plus a zero point, which a sum that starts
// at -zeroPoint * sum(input) takes out again.
constexpr int64_t scaleAt = 0;
constexpr int64_t startAt = 4;
constexpr int64_t sixteenfoldStartAt = 8;
constexpr int64_t trailerBytes = 12;

} // namespace

PanelProduct::PanelProduct(TaskBuilder &b, format::PanelFormat format, int64_t rows)
    : b(b), layout(format, 1), rows(rows), width(b.features.avx512 ? 16 : 8),
      inputType(b.getF32Type()) {
  if (layout.isQuantized())
    inputType = b.getI8Type();
  else if (format.type == format::ElementType::BF16 && b.features.bf16)
    inputType = b.getBF16Type();
}

int64_t PanelProduct::inputBytes(int64_t blockDepth) const {
  return blockDepth * inputType.getIntOrFloatBitWidth() / 8 +
         (layout.isQuantized() ? trailerBytes : 0);
}

void PanelProduct::storeInput(ValueRange vectors, Value address) {
  if (!layout.isQuantized()) {
    for (auto [index, vector] : llvm::enumerate(vectors))
      b.storeAt(b.narrow(vector, inputType), b.offset(address, index * inputBytes(laneCount)));
    return;
  }

  // As integers, magnitudes keep their order and a NaN is the largest, so the scale carries it on.
  Type words = b.vectorOf(b.getI32Type());
  Value largest = b.constant(words, 0);
  for (Value vector : vectors)
    largest = b.max(largest, b.keepBits(b.bitcast(vector, words), 0x7FFFFFFF));
  Value scale = b.mul(b.bitcast(b.maxOfLanes(largest), b.getF32Type()), 1.0 / 127);
  Value inverse = b.select(b.greater(scale, 0x1p-120), b.div(b.f32(1), scale), 0);

  // Adding 1.5 * 2^23 rounds to the nearest integer, and leaves it in the low bits.
  constexpr int64_t rounderBits = 0x4B400000;
  Value total = b.constant(words, 0);
  for (auto [index, vector] : llvm::enumerate(vectors)) {
    Value shifted =
        b.create<math::FmaOp>(vector, b.splat(inverse), b.constant(vector.getType(), 0x1.8p23));
    Value integers =
        b.create<arith::SubIOp>(b.bitcast(shifted, words), b.constant(words, rounderBits));
    total = b.create<arith::AddIOp>(total, integers);
    b.storeAt(b.create<arith::TruncIOp>(b.vectorOf(inputType), integers),
              b.offset(address, index * laneCount));
  }
  Value start = b.create<arith::MulIOp>(b.sumOfLanes(total), b.i32(-layout.zeroPoint()));
  Value trailer = b.offset(address, vectors.size() * laneCount);
  b.storeAt(scale, b.offset(trailer, scaleAt));
  b.storeAt(start, b.offset(trailer, startAt));
  b.storeAt(b.shiftLeft(start, 4), b.offset(trailer, sixteenfoldStartAt));
}

void PanelProduct::multiply(const Operands &operands) {
  constexpr int64_t half = format::panelHalf;
  if (width == half)
    return runPass(operands, {0, half}, true);
  if (rows <= (layout.isQuantized() ? 1 : 2))
    return runPass(operands, {0, half, width, half + width}, true);
  runPass(operands, {0, half}, true);
  runPass(operands, {width, half + width}, false);
}

void PanelProduct::runPass(const Operands &operands, ArrayRef<int64_t> panelRows, bool prefetches) {
  Type floats = b.vectorOf(b.getF32Type(), width);
  auto sumAddress = [&](size_t index) {
    return b.offset(operands.sums, index / panelRows.size() * operands.sumRowBytes +
                                       panelRows[index % panelRows.size()] * sizeof(float));
  };
  Values initial;
  for (size_t index = 0; index < rows * panelRows.size(); ++index)
    initial.push_back(operands.addsToSums ? b.loadAt(floats, sumAddress(index))
                                          : b.constant(floats, 0));

  int64_t blockBytes = operands.blockDepth / layout.stepDepth() * layout.stepBytes() +
                       (layout.hasGroups() ? format::panelScaleBytes : 0);
  Values sums = b.loop(operands.blocks, initial, [&](Value block, ValueRange carried) {
    if (operands.ahead && prefetches)
      for (int64_t line = 0; line < blockBytes; line += cacheLineBytes)
        b.prefetch(b.offset(b.offset(operands.ahead, block, blockBytes), line));
    Value start = b.offset(operands.panel, block, blockBytes);
    Pass pass{operands, SmallVector<int64_t>(panelRows),
              b.offset(start, layout.isQuantized() ? format::panelScaleBytes : 0),
              b.offset(operands.input, block, operands.inputBlockBytes)};
    if (!layout.isQuantized())
      return addFloatBlock(pass, carried);
    return addIntegerBlock(pass, layout.hasGroups() ? start : Value(), carried);
  });

  for (auto [index, sum] : llvm::enumerate(sums)) {
    int64_t panelRow = panelRows[index % panelRows.size()];
    if (layout.isQuantized() && !layout.hasGroups())
      sum = b.mul(sum, halvesAt(operands.panel, panelRow));
    b.storeAt(isSixteenfold(panelRow) ? b.mul(sum, 1.0 / 16) : sum, sumAddress(index));
  }
}

Value PanelProduct::inputAt(const Pass &pass, int64_t row, int64_t bytes, Type type) {
  return b.splat(b.loadAt(type, b.offset(pass.input, row * pass.operands.inputRowBytes + bytes)),
                 width);
}

/// The register of 32-bit lanes that holds the step at depth `k`, from a row of the panel on.
Value PanelProduct::bytesAt(const Pass &pass, int64_t k, int64_t panelRow) {
  int64_t lane = layout.format.bits == 4 ? panelRow % format::panelHalf : panelRow;
  return b.loadAt(b.vectorOf(b.getI32Type(), width),
                  b.offset(pass.weights, k / layout.stepDepth() * layout.stepBytes() + lane * 4));
}

Value PanelProduct::halvesAt(Value start, int64_t panelRow) {
  Type half = b.getF16Type();
  return b.widen(b.loadAt(b.vectorOf(half, width), b.offset(start, panelRow * 2)), half);
}

bool PanelProduct::isSixteenfold(int64_t panelRow) const {
  return b.features.vnni && layout.format.bits == 4 && panelRow >= format::panelHalf;
}

/// The same register, as lanes of another type.
Value PanelProduct::as(Type element, Value vector) {
  return b.createOrFold<vector::BitCastOp>(
      b.vectorOf(element, width * 32 / element.getIntOrFloatBitWidth()), vector);
}

SmallVector<Value> PanelProduct::addFloatBlock(const Pass &pass, Values sums) {
  Type f32 = b.getF32Type();
  bool usesPairs = inputType.isBF16();
  auto weightsAt = [&](int64_t k, int64_t panelRow) -> Value {
    if (layout.format.type == format::ElementType::F16)
      return halvesAt(b.offset(pass.weights, k * layout.stepBytes()), panelRow);
    Value words = bytesAt(pass, k, panelRow);
    if (usesPairs || layout.format.type == format::ElementType::F32)
      return as(inputType, words);
    return as(f32, k % 2 == 0 ? b.shiftLeft(words, 16) : b.keepBits(words, 0xFFFF0000));
  };
  for (int64_t k = 0; k < pass.operands.blockDepth; k += usesPairs ? 2 : 1) {
    auto weights =
        llvm::map_to_vector(pass.panelRows, [&](int64_t row) { return weightsAt(k, row); });
    Value *sum = sums.begin();
    for (int64_t row = 0; row < rows; ++row) {
      Value x = as(inputType, inputAt(pass, row, inputBytes(k), f32));
      for (Value w : weights) {
        *sum = usesPairs
                   ? b.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", sum->getType(), {*sum, w, x})
                   : b.create<math::FmaOp>(w, x, *sum);
        ++sum;
      }
    }
  }
  return sums;
}

SmallVector<Value> PanelProduct::addIntegerBlock(const Pass &pass, Value scales, Values sums) {
  int64_t trailer = pass.operands.blockDepth;
  Values integers;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t panelRow : pass.panelRows)
      integers.push_back(inputAt(pass, row,
                                 trailer + (isSixteenfold(panelRow) ? sixteenfoldStartAt : startAt),
                                 b.getI32Type()));
  integers = b.features.vnni ? dotWithVnni(pass, integers) : dotWithWords(pass, integers);

  for (auto [index, sum] : llvm::enumerate(sums)) {
    auto [row, vector] = std::lldiv(static_cast<int64_t>(index), std::ssize(pass.panelRows));
    Value scale = inputAt(pass, row, trailer + scaleAt, b.getF32Type());
    if (scales)
      scale = b.mul(scale, halvesAt(scales, pass.panelRows[vector]));
    sum = b.create<math::FmaOp>(b.create<arith::SIToFPOp>(sum.getType(), integers[index]), scale,
                                sum);
  }
  return sums;
}

SmallVector<Value> PanelProduct::dotWithVnni(const Pass &pass, Values sums) {
  std::string name = "llvm.x86.avx512.vpdpbusd." + std::to_string(width * 32);
  for (int64_t k = 0; k < pass.operands.blockDepth; k += layout.stepDepth()) {
    auto weights = llvm::map_to_vector(pass.panelRows, [&](int64_t panelRow) {
      Value bytes = bytesAt(pass, k, panelRow);
      if (layout.format.bits == 8)
        return bytes;
      return b.keepBits(bytes, isSixteenfold(panelRow) ? 0xF0F0F0F0 : 0x0F0F0F0F);
    });
    Value *sum = sums.begin();
    for (int64_t row = 0; row < rows; ++row) {
      Value x = inputAt(pass, row, k, b.getI32Type());
      for (Value w : weights) {
        *sum = b.intrinsic(name, sum->getType(), {*sum, w, x});
        ++sum;
      }
    }
  }
  return sums;
}

/// pmaddubsw saturates at 16 bits. With weights of 4 bits, a byte being two of those, eight steps
/// stay below that: 8 * 2 * 15 * 127 = 30480.
SmallVector<Value> PanelProduct::dotWithWords(const Pass &pass, Values sums) {
  constexpr int64_t runDepth = 32;
  bool isWide = b.features.avx512;
  Type words = b.vectorOf(b.getI16Type(), 2 * width);
  size_t nibbles = layout.format.bits / 4;
  for (int64_t first = 0; first < pass.operands.blockDepth; first += runDepth) {
    Values partials(sums.size() * nibbles, b.constant(words, 0));
    for (int64_t k = first; k < first + runDepth; k += layout.stepDepth()) {
      Values weights;
      for (int64_t panelRow : pass.panelRows)
        for (size_t nibble = 0; nibble < nibbles; ++nibble) {
          bool isHigh = nibbles == 2 ? nibble == 1 : panelRow >= format::panelHalf;
          Value bits = b.shiftRight(bytesAt(pass, k, panelRow), isHigh ? 4 : 0);
          weights.push_back(as(inputType, b.keepBits(bits, 0x0F0F0F0F)));
        }
      Value *partial = partials.begin();
      for (int64_t row = 0; row < rows; ++row) {
        Value x = as(inputType, inputAt(pass, row, k, b.getI32Type()));
        for (Value w : weights) {
          *partial = b.add(*partial, b.intrinsic(isWide ? "llvm.x86.avx512.pmaddubs.w.512"
                                                        : "llvm.x86.avx2.pmadd.ub.sw",
                                                 words, {w, x}));
          ++partial;
        }
      }
    }
    for (auto [index, partial] : llvm::enumerate(partials)) {
      Value &sum = sums[index / nibbles];
      Value factor = b.constant(words, index % nibbles == 0 ? 1 : 16);
      sum = b.create<arith::AddIOp>(
          sum, b.intrinsic(isWide ? "llvm.x86.avx512.pmaddw.d.512" : "llvm.x86.avx2.pmadd.wd",
                           sum.getType(), {partial, factor}));
    }
  }
  return sums;
}

} // namespace diecast
