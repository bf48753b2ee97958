// Lowers the op that takes a page of an e4m3 KV cache from shared memory.
//
// A thread widens pieces of one position's value, so it needs one scale. Eight neighbouring lanes
// take the same piece of eight rows, which the swizzle spreads over all banks.

#include "passes/h100/nvvm/Lowering.h"
#include "passes/h100/nvvm/Pairs.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace diecast {
namespace {

class PageReader {
public:
  PageReader(ThreadBuilder &b, tile::UnpackPageOp op)
      : b(b), op(op), type(op.getValues().getType()), thread(ptx::threadIndex(b)) {
    // Beside the sums of a wide head, there are no registers to keep the addresses in.
    if (type.getColumns() > 128)
      thread = threadIndexInPlace(b, op);
  }

  /// Those of the thread's columns of the scores.
  ptx::Values keyScales() {
    ThreadView view(b, op.getKeyScales().getType(), thread);
    ptx::Values words;
    for (int64_t c = 0; c < view.threadColumns; c += view.layout.getVector())
      words.append(ptx::loadSharedWords(b, scaleAddress(view.column(b, c), /*side=*/0),
                                        view.layout.getVector()));
    return ptx::unpackWords(b, words, b.getF32Type());
  }

  void widenValues(Value values) {
    Value row = b.rem(thread, type.getRows());
    // A NaN's bits widen to a finite number, so a scale of 0 hides whatever a row holds. A value
    // that really is no number has an infinite scale.
    Value scale = b.select(b.less(row, b.lowered(op.getWritten())),
                           ptx::loadShared(b, scaleAddress(row, /*side=*/1), b.getF32Type()), 0);
    Type element = type.getElementType();
    Value factor = twice(b, b.mul(scale, widenedE4M3Divisor(element)), element);

    int64_t pieces = type.getColumns() / pieceBytes / (b.kernel.workerThreads() / type.getRows());
    Value first = b.mul(b.div(thread, type.getRows()), pieces);
    Value firstStored = b.add(first, op.getLayout().vectorBytes() / pieceBytes);
    SmallVector<ptx::Values> stored;
    for (int64_t piece = 0; piece < pieces; ++piece)
      stored.push_back(ptx::loadSharedWords(
          b, pieceAddress(b.lowered(op.getPage()), row, b.add(firstStored, piece)), 4));
    // Other warps' products may still be reading the values of the page before.
    b.kernel.syncWorkers(b);
    for (auto [piece, words] : llvm::enumerate(stored))
      for (int half : {0, 1}) {
        auto pairs = llvm::map_to_vector(words, [&](Value word) -> Value {
          return b.create<LLVM::BitcastOp>(b.getI32Type(),
                                           b.mul(widenE4M3(b, word, half, element), factor));
        });
        Value widened = b.linear(b.add(first, piece), 2, half);
        ptx::storeShared(b, pieceAddress(values, row, widened), pairs);
      }
  }

private:
  static constexpr int64_t pieceBytes = format::E4M3Page::pieceBytes;
  static constexpr int64_t linePieces = 8;

  /// A row's pieces run on from one swizzle span to the next.
  Value pieceAddress(Value tile, Value row, Value piece) {
    Value line = b.linear(b.div(piece, linePieces), type.getRows(), row);
    Value swizzled = b.rem(b.flipBits(piece, row), linePieces);
    return b.add(tile, b.mul(b.linear(line, linePieces, swizzled), pieceBytes));
  }

  /// `side` is 0 for a key, and 1 for a value.
  Value scaleAddress(Value position, int64_t side) {
    constexpr int64_t lineScales = format::E4M3Page::lineScales;
    Value line = b.linear(b.div(position, lineScales), 2, side);
    Value byte = b.mul(b.rem(position, lineScales), sizeof(float));
    return b.add(pieceAddress(b.lowered(op.getScales()), line, b.div(byte, pieceBytes)),
                 b.rem(byte, pieceBytes));
  }

  ThreadBuilder &b;
  tile::UnpackPageOp op;
  tile::SharedType type;
  Value thread;
};

} // namespace

void addPageLowerings(Lowerings &lowerings) {
  lowerings.add<tile::UnpackPageOp>([](auto &b, auto op, auto) {
    Value values = b.kernel.sharedAddress(b, op);
    PageReader reader(b, op);
    reader.widenValues(values);
    ptx::Values keyScales = reader.keyScales();
    // This orders the stores before the tensor cores' reads, and the loads before TMA's next
    // writes.
    ptx::fenceAsyncProxy(b);
    b.kernel.syncWorkers(b);
    return SmallVector<ptx::Values>{{values}, keyScales};
  });
}

} // namespace diecast
