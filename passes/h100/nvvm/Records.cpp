// Lowers the ops that take a record of quantized weights from shared memory into registers.
//
// Two neighbours of a row lie 16 bits apart in a word. So a shift and a mask put both into the
// fractions of a pair of 16-bit floats, and each later instruction works on that pair.

#include "runtime/format/Records.h"

#include "passes/h100/nvvm/Lowering.h"
#include "passes/h100/nvvm/Pairs.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace diecast {
namespace {

/// One thread's part of its warpgroup's record.
class RecordReader {
public:
  RecordReader(ThreadBuilder &b, Value records, format::RecordLayout layout)
      : b(b), layout(layout), start(b.lowered(records)),
        element(cast<tile::SharedType>(records.getType()).getElementType()),
        thread(b.rem(ptx::threadIndex(b), format::recordThreads)) {
    if (b.kernel.workerThreads() > format::recordThreads)
      start = b.linear(b.div(ptx::threadIndex(b), format::recordThreads),
                       tile::boxStride(layout.recordLines()) * format::recordLineBytes, start);
  }

  /// Those of the thread's first row, and then those of its second.
  ptx::Values words() {
    constexpr int64_t linePieces = format::recordLineBytes / format::recordPieceBytes;
    ptx::Values all;
    for (int64_t piece = 0; piece < 2 * layout.rowWords() / 4; ++piece) {
      Value address = addressOf(b.add(b.div(thread, linePieces), layout.headerLines()),
                                b.rem(thread, linePieces));
      all.append(ptx::loadSharedWords(
          b, b.add(address, piece * format::recordThreads * format::recordPieceBytes), 4));
    }
    return all;
  }

  /// The thread's word of a line of the header, which has a half for each of its rows.
  Value header(int64_t line) {
    Value word = b.div(thread, 4);
    Value address = b.linear(b.rem(word, 4), 4, addressOf(b.i32(line), b.div(word, 4)));
    return ptx::loadSharedWords(b, address, 1).front();
  }

  Value scale(Value headerWord, int64_t row) {
    Value bits = b.create<arith::TruncIOp>(b.getI16Type(), b.shiftRight(headerWord, 16 * row));
    return b.convert(b.bitcast(bits, b.getF16Type()), b.getF32Type());
  }

  /// Each element's value, in the order of the tile's registers.
  ptx::Values dequantize() {
    ptx::Values stored = words(), high = highWords();
    int64_t rowPairs = layout.rowWords() * layout.wordPairs();
    int64_t groupPairs = rowPairs / layout.groupCount();
    ptx::Values registers(4 * rowPairs);
    for (int64_t group = 0; group < layout.groupCount(); ++group) {
      Value scales = header(group);
      Value offsets = layout.headerLines() > layout.groupCount()
                          ? header(layout.groupCount() + group)
                          : Value();
      for (int64_t row = 0; row < 2; ++row) {
        Group own = groupOf(scales, offsets, row);
        for (int64_t pair = group * groupPairs; pair < (group + 1) * groupPairs; ++pair) {
          Value word = stored[row * layout.rowWords() + pair / layout.wordPairs()];
          int64_t shift = pair % layout.wordPairs() * layout.lowBits();
          Value values = layout.format.isFp8() ? widenE4M3(b, word, shift / 8, element)
                         : layout.format.isE2M1()
                             ? widenE2M1(word, shift)
                             : integers(word, shift, highBitsOf(high, row, pair), own.zeroPoint);
          values = own.middle ? b.create<math::FmaOp>(values, own.factor, own.middle)
                              : b.mul(values, own.factor);
          for (int half : {0, 1})
            registers[(row * rowPairs + pair) * 2 + half] =
                b.create<LLVM::ExtractElementOp>(values, b.i32(half));
        }
      }
    }
    return registers;
  }

private:
  /// An element is (level - zeroPoint) * factor + middle. The first is an f32, and the others are
  /// pairs. Only a format with minima has a `middle`.
  struct Group {
    Value zeroPoint;
    Value factor;
    Value middle;
  };

  Group groupOf(Value scales, Value offsets, int64_t row) {
    Value own = scale(scales, row);
    Group group{b.f32(static_cast<double>(layout.zeroPoint())),
                twice(b, b.mul(own, floatFactor()), element), Value()};
    auto number = [&](Value word, int64_t mask) {
      return b.toFloat(b.keepBits(b.shiftRight(word, 16 * row), mask));
    };
    if (layout.format.hasZeroPoints())
      group.zeroPoint = number(offsets, 0xFFFF);
    else if (layout.format.offsets == format::Offsets::InScales)
      group.zeroPoint = b.mul(number(scales, format::zeroPointInScaleMask),
                              1.0 / (1 << layout.format.fractionBits()));
    else if (layout.format.hasMinima())
      group.middle =
          twice(b, b.create<math::FmaOp>(own, group.zeroPoint, scale(offsets, row)), element);
    return group;
  }

  /// The high bits of the thread's first row, and then those of its second.
  ptx::Values highWords() {
    int64_t count = 2 * layout.format.highBits();
    if (count == 0)
      return {};
    Value byte = b.mul(thread, 4 * count);
    Value address =
        addressOf(b.add(b.div(byte, format::recordLineBytes), layout.firstHighLine()),
                  b.div(b.rem(byte, format::recordLineBytes), format::recordPieceBytes));
    return ptx::loadSharedWords(b, b.add(address, b.rem(byte, format::recordPieceBytes)), count);
  }

  /// Those of a pair, where `integers` wants them. Null if there are none.
  Value highBitsOf(const ptx::Values &high, int64_t row, int64_t pair) {
    int64_t count = layout.format.highBits(), place = 4 + layout.format.fractionBits();
    if (count == 0)
      return {};
    Value moved = b.moveBits(high[row * count + pair * count / 16], pair * count % 16, place);
    return b.keepBits(moved, inBothHalves(((1 << count) - 1) << place));
  }

  /// TMA's swizzle reorders the 16-byte pieces of a line.
  Value addressOf(Value line, Value piece) {
    Value swizzled = b.flipBits(piece, b.rem(line, 8));
    return b.linear(swizzled, format::recordPieceBytes,
                    b.linear(line, format::recordLineBytes, start));
  }

  /// What the scale is multiplied by.
  double floatFactor() const {
    return layout.format.isFp8() ? widenedE4M3Divisor(element) / format::e4m3ScaleDivisor : 1;
  }

  /// The e2m1 that lies `shift` bits up in each half. Its exponent becomes the lowest bits of the
  /// wider one, and a factor makes up for the other bias.
  Value widenE2M1(Value word, int64_t shift) {
    int64_t lowest = element.isBF16() ? 6 : 9;
    Value moved = b.moveBits(word, shift, lowest);
    Value sign = b.keepBits(b.shiftLeft(word, 12 - shift), inBothHalves(0x8000));
    Value bits = b.create<arith::OrIOp>(sign, b.keepBits(moved, inBothHalves(7 << lowest)));
    return b.mul(asPair(b, bits, element),
                 twice(b, b.f32(element.isBF16() ? 0x1p126 : 0x1p14), element));
  }

  /// Exactly `level - zeroPoint`, for the levels that lie `shift` bits up in each half. From `base`
  /// up, a float's last place is that of the zero point.
  Value integers(Value word, int64_t shift, Value highBits, Value zeroPoint) {
    int64_t fraction = layout.format.fractionBits();
    int64_t baseBits = element.isBF16() ? 0x4300 - (fraction << 7) : 0x6400 - (fraction << 10);
    double base = (element.isBF16() ? 128 : 1024) >> fraction;
    word = b.moveBits(word, shift, fraction);
    auto aboveBase = [&](int64_t mask) {
      Value bits = ptx::maskAndSet(b, word, inBothHalves(mask << fraction), inBothHalves(baseBits));
      return asPair(b, highBits ? b.either(bits, highBits) : bits, element);
    };
    if (layout.format.bits() < 8 || !element.isBF16())
      return b.sub(aboveBase((1 << layout.lowBits()) - 1),
                   twice(b, b.add(zeroPoint, base), element));
    // A bf16 has room for seven bits. The eighth doubles the base, and is added apart.
    return b.add(b.sub(aboveBase(0x7F), twice(b, b.f32(2 * base), element)),
                 b.sub(aboveBase(0x80), twice(b, zeroPoint, element)));
  }

  ThreadBuilder &b;
  format::RecordLayout layout;
  Value start;
  Type element;
  Value thread;
};

} // namespace

void addRecordLowerings(Lowerings &lowerings) {
  lowerings.add<tile::DequantizeOp>([](auto &b, auto op, auto) {
    return RecordReader(b, op.getRecords(), op.getLayout()).dequantize();
  });
  lowerings.add<tile::SplitRecordOp>([](auto &b, auto op, auto) {
    RecordReader reader(b, op.getRecords(), op.getLayout());
    ptx::Values words = ptx::unpackWords(b, reader.words(), getElementTypeOrSelf(op.getWords()));
    Value header = reader.header(0);
    auto scaleOf = [&](int64_t row) {
      return b.mul(reader.scale(header, row), 1 / format::e4m3ScaleDivisor);
    };
    return SmallVector<ptx::Values>{words, {scaleOf(0), scaleOf(1)}};
  });
  lowerings.add<tile::PackE4M3Op>([](auto &b, auto op, auto) {
    return ptx::packE4M3(b, b.lowered(op.getFirst()), b.lowered(op.getSecond()));
  });
}

} // namespace diecast
