// Each lane of a register sums for one row of the panel. A slice loads the panel's weights once and
// multiplies them by a broadcast of each input row, so nothing is ever summed across lanes.

#include "passes/cpu/Product.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr int64_t cacheLineBytes = 64;
/// Integer products are unrolled this far, which every group is a multiple of.
constexpr int64_t runDepth = 32;

// What follows a block of int8 input. Weights are stored plus a zero point, which a sum that starts
// at -zeroPoint * sum(input) takes out again. For panels with zero points of their own, the starts
// are yet to be multiplied by those.
constexpr int64_t scaleAt = 0;
constexpr int64_t startAt = 4;
constexpr int64_t sixteenfoldStartAt = 8;
constexpr int64_t trailerBytes = 12;

/// Twice an e2m1 is an integer from -12 to 12. It is multiplied as that, plus this zero point.
constexpr int64_t e2m1ZeroPoint = 12;

} // namespace

PanelProduct::PanelProduct(TaskBuilder &b, format::WeightFormat format, int64_t rows)
    : b(b), layout(format, 1), rows(rows), width(b.features.avx512 ? 16 : 8),
      inputType(b.getF32Type()) {
  if (layout.isQuantized())
    inputType = b.getIntegerType(format.bits() == 8 && !b.features.vnni ? 16 : 8);
  else if (format.type == format::ElementType::BF16 && b.features.bf16)
    inputType = b.getBF16Type();
}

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
  int64_t zeroPoint = layout.format.hasZeroPoints ? 1
                      : layout.format.isE2M1()    ? e2m1ZeroPoint
                                                  : layout.zeroPoint();
  Value start = b.create<arith::MulIOp>(b.sumOfLanes(total), b.i32(-zeroPoint));
  Value trailer = b.offset(address, elementBytes(vectors.size() * laneCount));
  b.storeAt(scale, b.offset(trailer, scaleAt));
  b.storeAt(start, b.offset(trailer, startAt));
  b.storeAt(b.shiftLeft(start, 4), b.offset(trailer, sixteenfoldStartAt));
  return lost;
}

void PanelProduct::multiply(const Operands &operands) {
  // Strips that share bytes, or else a cache line, are neighbours here.
  SmallVector<Strip> strips;
  for (size_t panel = 0; panel < operands.panels.size(); ++panel)
    for (int64_t index = 0; index < format::panelRows / width; ++index)
      strips.push_back({panel, layout.format.bits() == 4
                                   ? index / 2 * width + index % 2 * format::panelHalf
                                   : index * width});
  int64_t sumRegisters = b.features.avx512 ? 24 : 8;
  if (rows * std::ssize(strips) <= sumRegisters)
    return runPass(operands, strips, true);
  for (size_t first = 0; first < strips.size(); first += 2)
    runPass(operands, ArrayRef(strips).slice(first, 2), strips[first].firstRow == 0);
}

void PanelProduct::runPass(const Operands &operands, ArrayRef<Strip> strips, bool prefetches) {
  Type floats = b.vectorOf(b.getF32Type(), width);
  auto sumAddress = [&](size_t index) {
    auto [panel, firstRow] = strips[index % strips.size()];
    return b.offset(operands.sums, index / strips.size() * operands.sumRowBytes +
                                       (panel * format::panelRows + firstRow) * sizeof(float));
  };
  Values initial;
  for (size_t index = 0; index < rows * strips.size(); ++index)
    initial.push_back(operands.addsToSums ? b.loadAt(floats, sumAddress(index))
                                          : b.constant(floats, 0));

  // Knowing this mask, LLVM would blend with zero instead, which takes the multipliers' ports.
  Value highHalves;
  if (inputType.isF32() && layout.format.type == format::ElementType::BF16)
    highHalves = b.splat(b.opaque(0xFFFF0000), width);
  int64_t blockBytes = operands.blockDepth / layout.sliceDepth() * layout.sliceBytes() +
                       (layout.hasGroups() ? layout.headerBytes() : 0);
  auto passAt = [&](Value block, Value inputBlock, bool isFirstReading) {
    return Pass{operands,
                strips,
                prefetches && isFirstReading,
                b.mul(b.create<arith::ExtSIOp>(b.getI64Type(), block), blockBytes),
                b.offset(operands.input, inputBlock, operands.inputBlockBytes),
                highHalves};
  };
  Values sums = b.loop(operands.blocks, initial, [&](Value block, ValueRange carried) {
    Pass pass = passAt(block, block, /*isFirstReading=*/true);
    if (operands.inputAhead && prefetches)
      for (int64_t line = 0; line < operands.inputBlockBytes; line += cacheLineBytes)
        b.prefetch(b.offset(pass.input, operands.inputAhead + line));
    return layout.isQuantized() ? addIntegerBlock(pass, carried) : addFloatBlock(pass, carried);
  });
  if (operands.corrections)
    sums = b.loop(operands.correctionCount, sums, [&](Value index, ValueRange carried) {
      Value block =
          b.loadAt(b.getI32Type(), b.offset(operands.corrections, index, sizeof(int32_t)));
      return addIntegerBlock(passAt(block, b.add(block, operands.blocks), /*isFirstReading=*/false),
                             carried);
    });

  for (auto [index, sum] : llvm::enumerate(sums)) {
    Strip strip = strips[index % strips.size()];
    if (layout.isQuantized() && !layout.hasGroups())
      sum = b.mul(sum, scalesOf(operands, strip, b.constant(b.getI64Type(), 0)));
    if (layout.format.isE2M1())
      sum = b.mul(sum, 0.5);
    b.storeAt(isSixteenfold(strip) ? b.mul(sum, 1.0 / 16) : sum, sumAddress(index));
  }
}

Value PanelProduct::inputAt(const Pass &pass, int64_t row, int64_t bytes, Type type) {
  ValueRange offsets = pass.operands.rowOffsets;
  Value start = offsets.empty() ? pass.input : b.offset(pass.input, offsets[row]);
  return b.splat(b.loadAt(type, b.offset(start, row * pass.operands.inputRowBytes + bytes)), width);
}

/// A burst of prefetches would stall the loads behind it, so each slice asks for its own share.
void PanelProduct::prefetch(const Pass &pass, int64_t offset, int64_t bytes) {
  for (Strip strip : pass.strips)
    if (Value ahead = pass.operands.panels[strip.panel].ahead;
        ahead && pass.prefetches && strip.firstRow == 0)
      for (int64_t line = 0; line < bytes; line += cacheLineBytes)
        b.prefetch(b.offset(b.offset(ahead, pass.position), offset + line));
}

Value PanelProduct::sliceOf(const Pass &pass, Strip strip, int64_t k) {
  bool isF16 = !layout.isQuantized() && layout.format.type == format::ElementType::F16;
  Type lanes = b.vectorOf(isF16 ? Type(b.getF16Type()) : b.getI32Type(), width);
  int64_t lane = layout.format.bits() == 4 ? strip.firstRow % format::panelHalf : strip.firstRow;
  Value address = b.offset(b.offset(pass.operands.panels[strip.panel].start, pass.position),
                           k / layout.sliceDepth() * layout.sliceBytes() + lane * (isF16 ? 2 : 4));
  // No register is free to keep a slice from its first elements to its others.
  return k % layout.sliceDepth() == 0 ? b.loadAt(lanes, address) : b.reloadAt(lanes, address);
}

Value PanelProduct::scalesOf(const Operands &operands, Strip strip, Value position) {
  Type half = b.getF16Type();
  Value scales = b.offset(operands.panels[strip.panel].start, position);
  return b.widen(b.loadAt(b.vectorOf(half, width), b.offset(scales, strip.firstRow * 2)), half);
}

Value PanelProduct::zeroPointsOf(const Pass &pass, Strip strip) {
  Value panel = pass.operands.panels[strip.panel].start;
  Value header = layout.hasGroups() ? b.offset(panel, pass.position) : panel;
  Value bytes = b.loadAt(b.vectorOf(b.getI8Type(), width),
                         b.offset(header, format::panelScaleBytes + strip.firstRow));
  return b.create<arith::ExtUIOp>(b.vectorOf(b.getI32Type(), width), bytes);
}

bool PanelProduct::isSixteenfold(Strip strip) const {
  return b.features.vnni && layout.format.quantType == format::QuantType::Int4 &&
         strip.firstRow >= format::panelHalf;
}

Value PanelProduct::nibblesOf(Value bytes, Strip strip) {
  Value nibbles =
      b.keepBits(b.shiftRight(bytes, strip.firstRow < format::panelHalf ? 0 : 4), 0x0F0F0F0F);
  if (!layout.format.isE2M1())
    return nibbles;
  constexpr std::array doubled = {0, 1, 2, 3, 4, 6, 8, 12};
  SmallVector<int8_t> table;
  for (int64_t index = 0; index < 4 * width; ++index)
    table.push_back(static_cast<int8_t>(e2m1ZeroPoint + (index & 8 ? -1 : 1) * doubled[index % 8]));
  VectorType type = b.vectorOf(b.getI8Type(), 4 * width);
  Value levels =
      b.intrinsic(b.features.avx512 ? "llvm.x86.avx512.pshuf.b.512" : "llvm.x86.avx2.pshuf.b", type,
                  {b.create<arith::ConstantOp>(DenseElementsAttr::get(type, ArrayRef(table))),
                   as(b.getI8Type(), nibbles)});
  return as(b.getI32Type(), levels);
}

/// The same register, as lanes of another type.
Value PanelProduct::as(Type element, Value vector) {
  return b.createOrFold<vector::BitCastOp>(
      b.vectorOf(element, width * 32 / element.getIntOrFloatBitWidth()), vector);
}

/// Multiplies words, and sums the two of each lane.
Value PanelProduct::addPairs(Value left, Value right) {
  return b.intrinsic(b.features.avx512 ? "llvm.x86.avx512.pmaddw.d.512" : "llvm.x86.avx2.pmadd.wd",
                     b.vectorOf(b.getI32Type(), width),
                     {as(b.getI16Type(), left), as(b.getI16Type(), right)});
}

void PanelProduct::accumulate(const Pass &pass, Values &sums, int64_t k, Unpack unpack, Next next) {
  if (k % layout.sliceDepth() == 0)
    prefetch(pass, k / layout.sliceDepth() * layout.sliceBytes(), layout.sliceBytes());
  Values weights(pass.strips.size());
  Value *sum = sums.begin();
  for (int64_t row = 0; row < rows; ++row) {
    Value x = inputAt(pass, row, elementBytes(k),
                      layout.isQuantized() ? Type(b.getI32Type()) : b.getF32Type());
    for (auto [w, strip] : llvm::zip(weights, pass.strips)) {
      // As late as can be, so that a single row needs one register for all its weights.
      if (!w)
        w = unpack(sliceOf(pass, strip, k), strip);
      *sum = next(*sum, w, x);
      ++sum;
    }
  }
}

SmallVector<Value> PanelProduct::addFloatBlock(const Pass &pass, Values sums) {
  auto next = [&](Value sum, Value w, Value x) -> Value {
    if (!inputType.isBF16())
      return b.create<math::FmaOp>(w, x, sum);
    return b.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", sum.getType(),
                       {sum, w, as(inputType, x)});
  };
  for (int64_t k = 0; k < pass.operands.blockDepth; k += inputType.isBF16() ? 2 : 1) {
    auto widen = [&](Value stored, Strip) -> Value {
      if (layout.format.type == format::ElementType::F16)
        return b.widen(stored, b.getF16Type());
      if (inputType.isBF16() || layout.format.type == format::ElementType::F32)
        return as(inputType, stored);
      return as(inputType,
                k % 2 == 0 ? b.shiftLeft(stored, 16) : b.keepBits(stored, pass.highHalves));
    };
    accumulate(pass, sums, k, widen, next);
  }
  return sums;
}

SmallVector<Value> PanelProduct::addIntegerBlock(const Pass &pass, Values sums) {
  int64_t trailer = elementBytes(pass.operands.blockDepth);
  Values integers;
  for (int64_t row = 0; row < rows; ++row)
    for (Strip strip : pass.strips)
      integers.push_back(inputAt(pass, row,
                                 trailer + (isSixteenfold(strip) ? sixteenfoldStartAt : startAt),
                                 b.getI32Type()));
  if (layout.format.hasZeroPoints)
    for (auto [index, start] : llvm::enumerate(integers))
      start = b.create<arith::MulIOp>(start,
                                      zeroPointsOf(pass, pass.strips[index % pass.strips.size()]));
  if (layout.hasGroups())
    prefetch(pass, 0, layout.headerBytes());
  integers =
      b.loop(pass.operands.blockDepth / runDepth, integers, [&](Value index, ValueRange soFar) {
        Pass run = pass;
        Value skipped = b.mul(b.createOrFold<arith::ExtSIOp>(b.getI64Type(), index),
                              runDepth / layout.sliceDepth() * layout.sliceBytes());
        run.position = b.add(b.add(pass.position, skipped), layout.headerBytes());
        run.input = b.offset(pass.input, index, elementBytes(runDepth));
        if (b.features.vnni)
          return dotWithVnni(run, soFar);
        return layout.format.bits() == 4 ? dotNibbles(run, soFar) : dotWords(run, soFar);
      });

  for (auto [index, sum] : llvm::enumerate(sums)) {
    auto [row, strip] = std::lldiv(static_cast<int64_t>(index), std::ssize(pass.strips));
    Value scale = inputAt(pass, row, trailer + scaleAt, b.getF32Type());
    if (layout.hasGroups())
      scale = b.mul(scale, scalesOf(pass.operands, pass.strips[strip], pass.position));
    sum = b.create<math::FmaOp>(b.create<arith::SIToFPOp>(sum.getType(), integers[index]), scale,
                                sum);
  }
  return sums;
}

SmallVector<Value> PanelProduct::dotWithVnni(const Pass &pass, Values sums) {
  std::string name = "llvm.x86.avx512.vpdpbusd." + std::to_string(width * 32);
  auto unpack = [&](Value bytes, Strip strip) {
    if (layout.format.bits() == 8)
      return bytes;
    return isSixteenfold(strip) ? b.keepBits(bytes, 0xF0F0F0F0) : nibblesOf(bytes, strip);
  };
  for (int64_t k = 0; k < runDepth; k += layout.sliceDepth())
    accumulate(pass, sums, k, unpack, [&](Value sum, Value w, Value x) {
      return b.intrinsic(name, sum.getType(), {sum, w, x});
    });
  return sums;
}

/// pmaddubsw saturates at 16 bits, and a run stays below that: 8 * 2 * 15 * 127 = 30480. The
/// levels of e2m1 reach 24, and so go in half runs.
SmallVector<Value> PanelProduct::dotNibbles(const Pass &pass, Values sums) {
  const char *name =
      b.features.avx512 ? "llvm.x86.avx512.pmaddubs.w.512" : "llvm.x86.avx2.pmadd.ub.sw";
  auto unpack = [&](Value bytes, Strip strip) { return as(inputType, nibblesOf(bytes, strip)); };
  Type words = b.vectorOf(b.getI16Type(), 2 * width);
  int64_t safeDepth = layout.format.isE2M1() ? runDepth / 2 : runDepth;
  for (int64_t first = 0; first < runDepth; first += safeDepth) {
    Values partials(sums.size(), b.constant(words, 0));
    for (int64_t k = first; k < first + safeDepth; k += layout.sliceDepth())
      accumulate(pass, partials, k, unpack, [&](Value partial, Value w, Value x) {
        return b.add(partial, b.intrinsic(name, words, {w, as(inputType, x)}));
      });
    for (auto [sum, partial] : llvm::zip(sums, partials))
      sum = b.create<arith::AddIOp>(sum, addPairs(partial, b.constant(words, 1)));
  }
  return sums;
}

/// Whole bytes would saturate pmaddubsw, so they are widened to words: the even ones, then the odd.
SmallVector<Value> PanelProduct::dotWords(const Pass &pass, Values sums) {
  for (int64_t k = 0; k < runDepth; k += 2) {
    auto unpack = [&](Value bytes, Strip) {
      Value words = as(inputType, bytes);
      return k % 4 == 0 ? b.keepBits(words, 0xFF) : b.shiftRight(words, 8);
    };
    accumulate(pass, sums, k, unpack, [&](Value sum, Value w, Value x) -> Value {
      return b.create<arith::AddIOp>(sum, addPairs(w, x));
    });
  }
  return sums;
}

} // namespace diecast
