// Reads a panel's weights and headers into registers, in the form that the instructions take.

#include "passes/cpu/Product.h"

using namespace mlir;

namespace diecast {

/// A burst of prefetches would stall the loads behind it, so each slice asks for its own share.
void PanelProduct::prefetch(const Pass &pass, int64_t offset, int64_t bytes) {
  for (Strip strip : pass.strips) {
    if (!pass.prefetches || strip.firstRow != 0)
      continue;
    ArrayRef<Value> streams = pass.operands.panels[strip.panel].ahead;
    int64_t count = std::ssize(streams);
    for (Value stream : streams)
      for (int64_t line = 0; line < bytes; line += count * cacheLineBytes)
        b.prefetch(
            b.offset(b.offset(stream, b.div(pass.position, count)), (offset + line) / count));
  }
}

void PanelProduct::prefetchHeader(const Pass &pass) {
  if (layout.hasGroups())
    prefetch(pass, -layout.superblockHeaderBytes(),
             layout.superblockHeaderBytes() + layout.headerBytes());
}

void PanelProduct::prefetchSlice(const Pass &pass, int64_t k) {
  if (k % layout.sliceDepth() == 0)
    prefetch(pass, layout.sliceOffset(k),
             layout.sliceOffset(k + layout.sliceDepth()) - layout.sliceOffset(k));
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

Value PanelProduct::storedScales(const Pass &pass, Strip strip, int64_t field) {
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
    return storedScales(pass, strip, 1);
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

Value PanelProduct::header(const Pass &pass, Strip strip, HeaderField field, Value scales) {
  bool exists = field == HeaderField::Scales    ? layout.hasGroups()
                : field == HeaderField::Offsets ? hasFloatOffsets()
                                                : layout.format.hasZeroPoints();
  if (!exists)
    return {};
  if (pass.unpacked) {
    Type element = field == HeaderField::ZeroPoints ? Type(b.getI32Type()) : b.getF32Type();
    return b.reloadAt(b.vectorOf(element, width),
                      unpackedAt(pass.unpacked, static_cast<int64_t>(field), strip));
  }
  if (field == HeaderField::ZeroPoints)
    return zeroPointsOf(pass, strip);
  return field == HeaderField::Scales ? storedScales(pass, strip, 0)
                                      : floatOffsetsOf(pass, strip, scales);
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
    Value high = sliceOf(pass, strip, layout.highBitsOffset(k),
                         /*isFirstLoad=*/tileRows == 1 || rows < tileRows);
    high = b.moveBits(high, layout.highBitsShift(strip.firstRow, k), 4);
    return b.either(nibbles, b.keepBits(high, ((1 << highBits) - 1) * 0x10101010));
  }
  std::span<const int8_t> codebook = layout.format.codebook();
  if (codebook.empty())
    return nibbles;
  SmallVector<int8_t> table;
  for (int64_t index = 0; index < 4 * width; ++index)
    table.push_back(static_cast<int8_t>(zeroPoint() + codebook[index % codebook.size()]));
  VectorType type = b.vectorOf(b.getI8Type(), 4 * width);
  Value levels =
      b.intrinsic(b.features.avx512 ? "llvm.x86.avx512.pshuf.b.512" : "llvm.x86.avx2.pshuf.b", type,
                  {b.create<arith::ConstantOp>(DenseElementsAttr::get(type, ArrayRef(table))),
                   as(b.getI8Type(), nibbles)});
  return as(b.getI32Type(), levels);
}

Value PanelProduct::weightsAt(const Pass &pass, Strip strip, int64_t k) {
  if (pass.unpacked)
    return b.reloadAt(b.vectorOf(b.getI32Type(), width),
                      unpackedAt(pass.unpacked, headerFieldCount + k / instructionDepth(), strip));
  bool isFirst = k % layout.sliceDepth() == 0;
  Value stored = sliceOf(pass, strip, layout.sliceOffset(k), isFirst);
  if (inputType.isInteger(8))
    return levelsOf(pass, strip, stored, k);
  // Whole bytes would saturate pmaddubsw, so they are widened to words: the even, then the odd.
  if (inputType.isInteger(16)) {
    Value words = as(inputType, levelsOf(pass, strip, stored, k));
    return as(b.getI32Type(), isFirst ? b.keepBits(words, 0xFF) : b.shiftRight(words, 8));
  }
  if (layout.format.type == format::ElementType::F16)
    return b.widen(stored, b.getF16Type());
  if (inputType.isBF16() || layout.format.type == format::ElementType::F32)
    return as(inputType, stored);
  return as(inputType, isFirst ? b.shiftLeft(stored, 16) : b.keepBits(stored, pass.highHalves));
}

} // namespace diecast
