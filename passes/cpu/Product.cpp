// Each lane of a register sums for one row of the panel. A slice loads the panel's weights once and
// multiplies them by a broadcast of each input row, so nothing is ever summed across lanes.

#include "passes/cpu/Product.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace diecast {

PanelProduct::PanelProduct(TaskBuilder &b, format::WeightFormat format, int64_t tileRows)
    : b(b), layout(format, 1), tileRows(tileRows),
      rows(isTall(format, b.features, tileRows) ? 2 : tileRows), width(b.features.avx512 ? 16 : 8),
      runDepth(std::min<int64_t>(layout.blockDepth(), 32)), inputType(b.getF32Type()) {
  if (layout.isQuantized())
    inputType = b.getIntegerType(slicesInShortSum() == 0 && !b.features.vnni ? 16 : 8);
  else if (format.type == format::ElementType::BF16 && b.features.bf16)
    inputType = b.getBF16Type();
}

int64_t PanelProduct::zeroPoint() const {
  std::span<const int8_t> codebook = layout.format.codebook();
  return codebook.empty() ? layout.zeroPoint() : -std::ranges::min(codebook);
}

int64_t PanelProduct::slicesInShortSum() const {
  std::span<const int8_t> codebook = layout.format.codebook();
  int64_t largestLevel =
      zeroPoint() + (codebook.empty() ? layout.zeroPoint() - 1 : std::ranges::max(codebook));
  return llvm::bit_floor<uint64_t>(INT16_MAX / (largestLevel * 2 * INT8_MAX));
}

bool PanelProduct::hasFloatOffsets() const {
  return layout.format.hasMinima() || layout.format.offsets == format::Offsets::InScales;
}

void PanelProduct::multiply(const Operands &operands) {
  // Strips that share bytes, or else a cache line, are neighbours here.
  SmallVector<Strip> strips;
  for (size_t panel = 0; panel < operands.panels.size(); ++panel)
    for (int64_t index = 0; index < format::panelRows / width; ++index)
      strips.push_back({panel, layout.hasNibbles()
                                   ? index / 2 * width + index % 2 * format::panelHalf
                                   : index * width});
  if (rows < tileRows) {
    size_t inPanel = format::panelRows / width;
    for (size_t first = 0; first < strips.size(); first += inPanel)
      runTallPass(operands, ArrayRef(strips).slice(first, inPanel));
    return;
  }
  int64_t sumRegisters = b.features.avx512 ? 24 : 8;
  if (rows * std::ssize(strips) <= sumRegisters)
    return runPass(operands, strips, true);
  for (size_t first = 0; first < strips.size(); first += 2)
    runPass(operands, ArrayRef(strips).slice(first, 2), strips[first].firstRow == 0);
}

Value PanelProduct::sumAddress(const Operands &operands, ArrayRef<Strip> strips, Value first,
                               size_t index) {
  auto [panel, firstRow] = strips[index % strips.size()];
  return b.offset(first, index / strips.size() * operands.sumRowBytes +
                             (panel * format::panelRows + firstRow) * sizeof(float));
}

Value PanelProduct::finishSum(const Operands &operands, Strip strip, Value sum) {
  if (layout.isQuantized() && !layout.hasGroups())
    sum = b.mul(sum, halvesAt(operands.panels[strip.panel].start, strip));
  if (double unit = infoOf(layout.format.quantType).codebookUnit; unit != 1)
    sum = b.mul(sum, unit);
  return isSixteenfold(strip) ? b.mul(sum, 1.0 / 16) : sum;
}

void PanelProduct::runPass(const Operands &operands, ArrayRef<Strip> strips, bool prefetches) {
  Type floats = b.vectorOf(b.getF32Type(), width);
  auto addressOf = [&](size_t index) { return sumAddress(operands, strips, operands.sums, index); };
  Values initial;
  for (size_t index = 0; index < rows * strips.size(); ++index)
    initial.push_back(operands.addsToSums ? b.loadAt(floats, addressOf(index))
                                          : b.constant(floats, 0));
  Values sums =
      overBlocks(operands, strips, prefetches, initial, [&](const Pass &pass, Values soFar) {
        if (!layout.isQuantized())
          return addFloatBlock(pass, soFar);
        addIntegers(
            pass, dotIntegerBlock(pass), [&](size_t index) { return soFar[index]; },
            [&](size_t index, Value sum) { soFar[index] = sum; });
        return soFar;
      });
  for (auto [index, sum] : llvm::enumerate(sums))
    b.storeAt(finishSum(operands, strips[index % strips.size()], sum), addressOf(index));
}

SmallVector<Value> PanelProduct::overBlocks(const Operands &operands, ArrayRef<Strip> strips,
                                            bool prefetches, ValueRange initial,
                                            function_ref<Values(const Pass &, ValueRange)> add) {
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
    return Pass{operands,
                strips,
                prefetches && isFirstReading,
                position,
                superblock,
                b.offset(operands.input, inputBlock, operands.inputBlockBytes),
                highHalves,
                operands.rowOffsets};
  };
  Values sums = b.loop(operands.blocks, initial, [&](Value block, ValueRange carried) {
    Pass pass = passAt(block, block, /*isFirstReading=*/true);
    if (operands.inputAhead && prefetches)
      for (int64_t line = 0; line < operands.inputBlockBytes; line += cacheLineBytes)
        b.prefetch(b.offset(pass.input, operands.inputAhead + line));
    return add(pass, carried);
  });
  if (!operands.corrections)
    return sums;
  return b.loop(operands.correctionCount, sums, [&](Value index, ValueRange carried) {
    Value block = b.loadAt(b.getI32Type(), b.offset(operands.corrections, index, sizeof(int32_t)));
    return add(passAt(block, b.add(block, operands.blocks), /*isFirstReading=*/false), carried);
  });
}

Value PanelProduct::inputAt(const Pass &pass, int64_t row, int64_t bytes, Type type) {
  Value start = pass.input;
  if (pass.rowOffsets)
    start =
        b.offset(start, b.loadAt(b.getI64Type(), b.offset(pass.rowOffsets, row * sizeof(int64_t))));
  return b.splat(b.loadAt(type, b.offset(start, row * pass.operands.inputRowBytes + bytes)), width);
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

void PanelProduct::accumulate(const Pass &pass, Values &sums, int64_t k, Next next) {
  prefetchSlice(pass, k);
  Values weights(pass.strips.size());
  Value *sum = sums.begin();
  for (int64_t row = 0; row < rows; ++row) {
    Value x = inputAt(pass, row, elementBytes(k),
                      layout.isQuantized() ? Type(b.getI32Type()) : b.getF32Type());
    for (auto [w, strip] : llvm::zip(weights, pass.strips)) {
      // As late as can be, so that a single row needs one register for all its weights.
      if (!w)
        w = weightsAt(pass, strip, k);
      *sum = next(*sum, w, x);
      ++sum;
    }
  }
}

SmallVector<Value> PanelProduct::addFloatBlock(const Pass &pass, Values sums) {
  for (int64_t k = 0; k < pass.operands.blockDepth; k += instructionDepth())
    accumulate(pass, sums, k, [&](Value sum, Value w, Value x) -> Value {
      if (!inputType.isBF16())
        return b.create<math::FmaOp>(w, x, sum);
      return b.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", sum.getType(),
                         {sum, w, as(inputType, x)});
    });
  return sums;
}

PanelProduct::Pass PanelProduct::runOf(const Pass &block, Value index) {
  Pass run = block;
  Value skipped =
      b.mul(b.createOrFold<arith::ExtSIOp>(b.getI64Type(), index), layout.sliceOffset(runDepth));
  run.position = b.add(b.add(block.position, skipped), layout.headerBytes());
  run.input = b.offset(block.input, index, elementBytes(runDepth));
  if (block.unpacked)
    run.unpacked = b.offset(block.unpacked, index, format::panelRows * elementBytes(runDepth));
  return run;
}

Value PanelProduct::startOf(const Pass &pass, int64_t row, Strip strip, Type type) {
  int64_t trailer = elementBytes(pass.operands.blockDepth);
  return inputAt(pass, row, trailer + (isSixteenfold(strip) ? sixteenfoldStartAt : startAt), type);
}

SmallVector<Value> PanelProduct::dotIntegerBlock(const Pass &pass) {
  Values integers;
  for (int64_t row = 0; row < rows; ++row)
    for (Strip strip : pass.strips) {
      Value start = hasFloatOffsets() ? b.constant(b.vectorOf(b.getI32Type(), width), 0)
                                      : startOf(pass, row, strip, b.getI32Type());
      Value zeroPoints = header(pass, strip, HeaderField::ZeroPoints);
      integers.push_back(zeroPoints ? b.create<arith::MulIOp>(start, zeroPoints) : start);
    }
  prefetchHeader(pass);
  return b.loop(pass.operands.blockDepth / runDepth, integers, [&](Value index, ValueRange soFar) {
    Pass run = runOf(pass, index);
    if (b.features.vnni)
      return dotWithVnni(run, soFar);
    return inputType.isInteger(8) ? dotBytes(run, soFar) : dotWords(run, soFar);
  });
}

void PanelProduct::addIntegers(const Pass &pass, ValueRange integers,
                               function_ref<Value(size_t)> sumAt,
                               function_ref<void(size_t, Value)> keep) {
  for (auto [column, strip] : llvm::enumerate(pass.strips)) {
    Value scales = header(pass, strip, HeaderField::Scales);
    Value offsets = header(pass, strip, HeaderField::Offsets, scales);
    for (int64_t row = 0; row < rows; ++row) {
      size_t index = row * pass.strips.size() + column;
      Value sum = sumAt(index);
      if (offsets)
        sum = b.create<math::FmaOp>(offsets, startOf(pass, row, strip, b.getF32Type()), sum);
      Value scale =
          inputAt(pass, row, elementBytes(pass.operands.blockDepth) + scaleAt, b.getF32Type());
      keep(index, b.create<math::FmaOp>(b.create<arith::SIToFPOp>(sum.getType(), integers[index]),
                                        scales ? b.mul(scale, scales) : scale, sum));
    }
  }
}

SmallVector<Value> PanelProduct::dotWithVnni(const Pass &pass, Values sums) {
  std::string name = "llvm.x86.avx512.vpdpbusd." + std::to_string(width * 32);
  for (int64_t k = 0; k < runDepth; k += instructionDepth())
    accumulate(pass, sums, k, [&](Value sum, Value w, Value x) {
      return b.intrinsic(name, sum.getType(), {sum, w, x});
    });
  return sums;
}

SmallVector<Value> PanelProduct::dotBytes(const Pass &pass, Values sums) {
  const char *name =
      b.features.avx512 ? "llvm.x86.avx512.pmaddubs.w.512" : "llvm.x86.avx2.pmadd.ub.sw";
  Type words = b.vectorOf(b.getI16Type(), 2 * width);
  int64_t safeDepth = std::min(runDepth, slicesInShortSum() * layout.sliceDepth());
  for (int64_t first = 0; first < runDepth; first += safeDepth) {
    Values partials(sums.size(), b.constant(words, 0));
    for (int64_t k = first; k < first + safeDepth; k += instructionDepth())
      accumulate(pass, partials, k, [&](Value partial, Value w, Value x) {
        return b.add(partial, b.intrinsic(name, words, {as(inputType, w), as(inputType, x)}));
      });
    for (auto [sum, partial] : llvm::zip(sums, partials))
      sum = b.create<arith::AddIOp>(sum, addPairs(partial, b.constant(words, 1)));
  }
  return sums;
}

SmallVector<Value> PanelProduct::dotWords(const Pass &pass, Values sums) {
  for (int64_t k = 0; k < runDepth; k += instructionDepth())
    accumulate(pass, sums, k, [&](Value sum, Value w, Value x) -> Value {
      return b.create<arith::AddIOp>(sum, addPairs(w, x));
    });
  return sums;
}

} // namespace diecast
