// Each lane of a register sums for one row of the panel. A slice loads the panel's weights once and
// multiplies them by a broadcast of each input row, so nothing is ever summed across lanes.

#include "passes/cpu/Product.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr int64_t cacheLineBytes = 64;

// What follows a block of int8 input. Weights are stored plus a zero point, which a sum that starts
// at -zeroPoint * sum(input) takes out again. For panels with zero points of their own, the starts
// are yet to be multiplied by those. Offsets that are no integers are applied in f32, and the
// starts are then the f32 that they are to be multiplied by.
constexpr int64_t scaleAt = 0;
constexpr int64_t startAt = 4;
constexpr int64_t sixteenfoldStartAt = 8;
constexpr int64_t trailerBytes = 12;

/// The instructions take unsigned weights, so a codebook's values are multiplied plus this.
int64_t zeroPointOf(format::PanelLayout layout) {
  std::span<const int8_t> codebook = layout.format.codebook();
  return codebook.empty() ? layout.zeroPoint() : -std::ranges::min(codebook);
}

int64_t largestLevel(format::PanelLayout layout) {
  std::span<const int8_t> codebook = layout.format.codebook();
  return zeroPointOf(layout) +
         (codebook.empty() ? layout.zeroPoint() - 1 : std::ranges::max(codebook));
}

/// How many slices pmaddubsw can sum in 16 bits, such as 8 of int4: 8 * 2 * 15 * 127 = 30480.
int64_t slicesInShortSum(format::PanelLayout layout) {
  return llvm::bit_floor<uint64_t>(INT16_MAX / (largestLevel(layout) * 2 * INT8_MAX));
}

bool hasFloatOffsets(format::WeightFormat format) {
  return format.hasMinima() || format.offsets == format::Offsets::InScales;
}

} // namespace

PanelProduct::PanelProduct(TaskBuilder &b, format::WeightFormat format, int64_t rows)
    : b(b), layout(format, 1), rows(rows), width(b.features.avx512 ? 16 : 8),
      runDepth(std::min<int64_t>(layout.blockDepth(), 32)), inputType(b.getF32Type()) {
  if (layout.isQuantized())
    inputType = b.getIntegerType(slicesInShortSum(layout) == 0 && !b.features.vnni ? 16 : 8);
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
  total = b.sumOfLanes(total);
  Value start;
  if (hasFloatOffsets(layout.format))
    start = b.mul(b.mul(b.toFloat(total), scale),
                  layout.format.hasMinima() ? 1 : -1.0 / (1 << layout.format.fractionBits()));
  else
    start = b.mul(total, layout.format.hasZeroPoints() ? -1 : -zeroPointOf(layout));
  Value trailer = b.offset(address, elementBytes(vectors.size() * laneCount));
  b.storeAt(scale, b.offset(trailer, scaleAt));
  b.storeAt(start, b.offset(trailer, startAt));
  b.storeAt(b.mul(start, 16), b.offset(trailer, sixteenfoldStartAt));
  return lost;
}

void PanelProduct::multiply(const Operands &operands) {
  // Strips that share bytes, or else a cache line, are neighbours here.
  SmallVector<Strip> strips;
  for (size_t panel = 0; panel < operands.panels.size(); ++panel)
    for (int64_t index = 0; index < format::panelRows / width; ++index)
      strips.push_back({panel, layout.hasNibbles()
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
  int64_t blockBytes =
      layout.sliceOffset(operands.blockDepth) + (layout.hasGroups() ? layout.headerBytes() : 0);
  auto passAt = [&](Value block, Value inputBlock, bool isFirstReading) {
    block = b.create<arith::ExtSIOp>(b.getI64Type(), block);
    Value position = b.mul(block, blockBytes), superblock;
    if (layout.format.hasSuperblocks) {
      Value index = b.div(block, layout.blocksInSuperblock());
      position = b.linear(b.add(index, 1), layout.superblockHeaderBytes(), position);
      superblock = b.mul(index, layout.superblockBytes());
    }
    return Pass{
        operands,  strips,     prefetches && isFirstReading,
        position,  superblock, b.offset(operands.input, inputBlock, operands.inputBlockBytes),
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
      sum = b.mul(sum, halvesAt(operands.panels[strip.panel].start, strip));
    if (double unit = infoOf(layout.format.quantType).codebookUnit; unit != 1)
      sum = b.mul(sum, unit);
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

Value PanelProduct::sliceOf(const Pass &pass, Strip strip, int64_t offset, bool isFirstLoad) {
  bool isF16 = !layout.isQuantized() && layout.format.type == format::ElementType::F16;
  Type lanes = b.vectorOf(isF16 ? Type(b.getF16Type()) : b.getI32Type(), width);
  int64_t lane = layout.hasNibbles() ? strip.firstRow % format::panelHalf : strip.firstRow;
  Value address = b.offset(b.offset(pass.operands.panels[strip.panel].start, pass.position),
                           offset + lane * (isF16 ? 2 : 4));
  // No register is free to keep a slice from its first elements to its others.
  return isFirstLoad ? b.loadAt(lanes, address) : b.reloadAt(lanes, address);
}

Value PanelProduct::halvesAt(Value header, Strip strip) {
  Type half = b.getF16Type();
  return b.widen(b.loadAt(b.vectorOf(half, width), b.offset(header, strip.firstRow * 2)), half);
}

Value PanelProduct::headerField(const Pass &pass, Strip strip, int64_t field) {
  Value panel = pass.operands.panels[strip.panel].start;
  Value own = b.offset(b.offset(panel, pass.position), field * layout.scaleBytes());
  if (!layout.format.hasSuperblocks)
    return halvesAt(own, strip);
  Value bytes = b.loadAt(b.vectorOf(b.getI8Type(), width), b.offset(own, strip.firstRow));
  Value shared = b.offset(b.offset(panel, pass.superblock), field * format::panelScaleBytes);
  Value factors = b.create<arith::SIToFPOp>(b.vectorOf(b.getF32Type(), width), bytes);
  return b.mul(halvesAt(shared, strip), factors);
}

Value PanelProduct::floatOffsetsOf(const Pass &pass, Strip strip, Value scales) {
  if (layout.format.hasMinima())
    return headerField(pass, strip, 1);
  Value header = b.offset(pass.operands.panels[strip.panel].start, pass.position);
  Value words = b.create<arith::ExtUIOp>(
      b.vectorOf(b.getI32Type(), width),
      b.loadAt(b.vectorOf(b.getI16Type(), width), b.offset(header, strip.firstRow * 2)));
  Value zeroPoints =
      b.create<arith::SIToFPOp>(scales.getType(), b.keepBits(words, format::zeroPointInScaleMask));
  return b.mul(scales, zeroPoints);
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

Value PanelProduct::levelsOf(const Pass &pass, Strip strip, Value bytes, int64_t k) {
  if (!layout.hasNibbles())
    return bytes;
  if (isSixteenfold(strip))
    return b.keepBits(bytes, 0xF0F0F0F0);
  Value nibbles =
      b.keepBits(b.shiftRight(bytes, strip.firstRow < format::panelHalf ? 0 : 4), 0x0F0F0F0F);
  if (int64_t highBits = layout.format.highBits()) {
    Value high = sliceOf(pass, strip, layout.highBitsOffset(k), /*isFirstLoad=*/rows == 1);
    high = b.moveBits(high, layout.highBitsShift(strip.firstRow, k), 4);
    return b.either(nibbles, b.keepBits(high, ((1 << highBits) - 1) * 0x10101010));
  }
  std::span<const int8_t> codebook = layout.format.codebook();
  if (codebook.empty())
    return nibbles;
  SmallVector<int8_t> table;
  for (int64_t index = 0; index < 4 * width; ++index)
    table.push_back(static_cast<int8_t>(zeroPointOf(layout) + codebook[index % codebook.size()]));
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
  int64_t offset = layout.sliceOffset(k);
  bool isFirstLoad = k % layout.sliceDepth() == 0;
  if (isFirstLoad)
    prefetch(pass, offset, layout.sliceOffset(k + layout.sliceDepth()) - offset);
  Values weights(pass.strips.size());
  Value *sum = sums.begin();
  for (int64_t row = 0; row < rows; ++row) {
    Value x = inputAt(pass, row, elementBytes(k),
                      layout.isQuantized() ? Type(b.getI32Type()) : b.getF32Type());
    for (auto [w, strip] : llvm::zip(weights, pass.strips)) {
      // As late as can be, so that a single row needs one register for all its weights.
      if (!w) {
        w = sliceOf(pass, strip, offset, isFirstLoad);
        w = unpack(layout.isQuantized() ? levelsOf(pass, strip, w, k) : w);
      }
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
    auto widen = [&](Value stored) -> Value {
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
  bool offsetsLater = hasFloatOffsets(layout.format);
  auto startOf = [&](int64_t row, Strip strip, Type type) {
    return inputAt(pass, row, trailer + (isSixteenfold(strip) ? sixteenfoldStartAt : startAt),
                   type);
  };
  Values integers;
  for (int64_t row = 0; row < rows; ++row)
    for (Strip strip : pass.strips)
      integers.push_back(offsetsLater ? b.constant(b.vectorOf(b.getI32Type(), width), 0)
                                      : startOf(row, strip, b.getI32Type()));
  if (layout.format.hasZeroPoints())
    for (auto [index, start] : llvm::enumerate(integers))
      start = b.create<arith::MulIOp>(start,
                                      zeroPointsOf(pass, pass.strips[index % pass.strips.size()]));
  if (layout.hasGroups())
    prefetch(pass, -layout.superblockHeaderBytes(),
             layout.superblockHeaderBytes() + layout.headerBytes());
  integers =
      b.loop(pass.operands.blockDepth / runDepth, integers, [&](Value index, ValueRange soFar) {
        Pass run = pass;
        Value skipped = b.mul(b.createOrFold<arith::ExtSIOp>(b.getI64Type(), index),
                              layout.sliceOffset(runDepth));
        run.position = b.add(b.add(pass.position, skipped), layout.headerBytes());
        run.input = b.offset(pass.input, index, elementBytes(runDepth));
        if (b.features.vnni)
          return dotWithVnni(run, soFar);
        return inputType.isInteger(8) ? dotBytes(run, soFar) : dotWords(run, soFar);
      });

  for (auto [column, strip] : llvm::enumerate(pass.strips)) {
    Value scales = layout.hasGroups() ? headerField(pass, strip, 0) : Value();
    Value offsets = offsetsLater ? floatOffsetsOf(pass, strip, scales) : Value();
    for (int64_t row = 0; row < rows; ++row) {
      size_t index = row * pass.strips.size() + column;
      Value &sum = sums[index];
      if (offsets)
        sum = b.create<math::FmaOp>(offsets, startOf(row, strip, b.getF32Type()), sum);
      Value scale = inputAt(pass, row, trailer + scaleAt, b.getF32Type());
      sum = b.create<math::FmaOp>(b.create<arith::SIToFPOp>(sum.getType(), integers[index]),
                                  scales ? b.mul(scale, scales) : scale, sum);
    }
  }
  return sums;
}

SmallVector<Value> PanelProduct::dotWithVnni(const Pass &pass, Values sums) {
  std::string name = "llvm.x86.avx512.vpdpbusd." + std::to_string(width * 32);
  for (int64_t k = 0; k < runDepth; k += layout.sliceDepth())
    accumulate(pass, sums, k, std::identity(), [&](Value sum, Value w, Value x) {
      return b.intrinsic(name, sum.getType(), {sum, w, x});
    });
  return sums;
}

SmallVector<Value> PanelProduct::dotBytes(const Pass &pass, Values sums) {
  const char *name =
      b.features.avx512 ? "llvm.x86.avx512.pmaddubs.w.512" : "llvm.x86.avx2.pmadd.ub.sw";
  auto unpack = [&](Value levels) { return as(inputType, levels); };
  Type words = b.vectorOf(b.getI16Type(), 2 * width);
  int64_t safeDepth = std::min(runDepth, slicesInShortSum(layout) * layout.sliceDepth());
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
    auto unpack = [&](Value bytes) {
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
