// With 16 registers, a tile has four rows, and unpacking its weights takes a fifth of the
// instructions in int4 and a third in int6. A tall tile shares that work among many rows, whose
// sums wait in memory. Each sum still takes the same operations in the same order.

#include "passes/cpu/Product.h"

using namespace mlir;

namespace diecast {

Value PanelProduct::unpackedAt(Value unpacked, int64_t row, Strip strip) {
  return b.offset(unpacked, (row * format::panelRows + strip.firstRow) * sizeof(int32_t));
}

void PanelProduct::unpackBlock(const Pass &pass, Value unpacked) {
  prefetchHeader(pass);
  for (Strip strip : pass.strips) {
    Value scales = header(pass, strip, HeaderField::Scales);
    for (auto field : {HeaderField::Scales, HeaderField::Offsets, HeaderField::ZeroPoints})
      if (Value vector = header(pass, strip, field, scales))
        b.storeAt(vector, unpackedAt(unpacked, static_cast<int64_t>(field), strip));
  }
  b.repeat(pass.operands.blockDepth / runDepth, [&](Value index) {
    Pass run = runOf(pass, index);
    Value target = b.offset(unpacked, index, format::panelRows * elementBytes(runDepth));
    for (int64_t k = 0; k < runDepth; k += instructionDepth()) {
      prefetchSlice(run, k);
      for (Strip strip : pass.strips)
        b.storeAt(weightsAt(run, strip, k),
                  unpackedAt(target, headerFieldCount + k / instructionDepth(), strip));
    }
  });
}

void PanelProduct::runTallPass(const Operands &operands, ArrayRef<Strip> strips) {
  assert(!operands.addsToSums && operands.liveRows);
  Type floats = b.vectorOf(b.getF32Type(), width);
  Value groups = b.ceilDiv(operands.liveRows, rows);
  auto sumsOf = [&](Value group) {
    return b.offset(operands.sums, group, rows * operands.sumRowBytes);
  };
  auto forEachSum = [&](function_ref<void(Strip, Value address)> visit) {
    b.repeat(groups, [&](Value group) {
      for (size_t index = 0; index < rows * strips.size(); ++index)
        visit(strips[index % strips.size()], sumAddress(operands, strips, sumsOf(group), index));
    });
  };

  forEachSum([&](Strip, Value address) { b.storeAt(b.constant(floats, 0), address); });
  Value unpacked = b.stackMemory(format::panelRows * (headerFieldCount * int64_t{sizeof(int32_t)} +
                                                      elementBytes(operands.blockDepth)));
  overBlocks(operands, strips, /*prefetches=*/true, {}, [&](const Pass &block, ValueRange) {
    unpackBlock(block, unpacked);
    b.repeat(groups, [&](Value group) {
      Pass pass = block;
      pass.prefetches = false;
      pass.unpacked = unpacked;
      pass.input = b.offset(block.input, group, rows * operands.inputRowBytes);
      if (block.rowOffsets)
        pass.rowOffsets = b.offset(block.rowOffsets, group, rows * int64_t{sizeof(int64_t)});
      auto addressOf = [&](size_t index) {
        return sumAddress(operands, strips, sumsOf(group), index);
      };
      addIntegers(
          pass, dotIntegerBlock(pass),
          [&](size_t index) { return b.loadAt(floats, addressOf(index)); },
          [&](size_t index, Value sum) { b.storeAt(sum, addressOf(index)); });
    });
    return Values();
  });
  forEachSum([&](Strip strip, Value address) {
    b.storeAt(finishSum(operands, strip, b.loadAt(floats, address)), address);
  });
}

} // namespace diecast
