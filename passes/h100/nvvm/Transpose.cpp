// Lowers the ops that transpose an accumulator of features by tokens through shared memory.
//
// There each token has a row of f32. A warp stores eight features of every other token at once, and
// a quarter of a warp loads sixteen features of two neighbouring tokens. The swizzle spreads both
// over all banks, by flipping these bits of the feature:
//
//   token % 8    0   1   2   3   4   5   6   7
//   flipped      0  16   8  24  16   0  24   8

#include "passes/h100/nvvm/Lowering.h"

using namespace mlir;

namespace diecast {
namespace {

/// The tokens of one repeat of either layout.
constexpr int64_t groupTokens = 8;

/// One thread's addresses in groups of eight tokens.
class Transposition {
public:
  template <typename Op>
  Transposition(ThreadBuilder &b, Op op)
      : b(b), thread(threadIndexInPlace(b, op)), from(b, op.getInput().getType(), thread),
        to(b, op.getType(), thread), start(b.kernel.sharedAddress(b, op)),
        paired(b.lowered(op.getPaired())) {}

  int64_t groupBytes() const { return groupTokens * from.rows * 4; }
  int64_t groupCount() const { return from.columns / groupTokens; }

  /// Visits the thread's four sums in one of the accumulator's groups, each with its token and its
  /// address in the first group in memory.
  void forEachSum(ValueRange sums, int64_t group,
                  function_ref<void(Value sum, Value token, Value address)> visit) {
    for (int64_t c : {0, 1})
      for (int64_t r : {0, 1})
        visit(sums[from.registerAt(r, 2 * group + c)], from.column(b, 2 * group + c),
              addressOf(from.column(b, c), featureOf(r)));
  }

  /// One of the thread's rows of the result, from this group in memory.
  ptx::Values loadRow(Value group) {
    Value token = b.rem(to.firstRow, groupTokens);
    ptx::Values row;
    for (int64_t c = 0; c < to.threadColumns; c += to.layout.getVector()) {
      // The swizzle repeats after 32 features, so two addresses serve all loads.
      Value address = addressOf(token, b.add(to.firstColumn, to.columnOffset(c) % 32));
      address = b.add(b.linear(group, groupBytes(), address), to.columnOffset(c) / 32 * 128);
      row.append(ptx::unpackWords(b, ptx::loadSharedWords(b, address, to.layout.getVector()),
                                  b.getF32Type()));
    }
    return row;
  }

  ThreadBuilder &b;
  Value thread;
  ThreadView from;
  ThreadView to;
  Value start;

private:
  /// Partners alternate in runs of 8 rows in the accumulator, and of 16 columns in the result.
  Value featureOf(int64_t r) {
    Value first = from.firstRow;
    Value amongPartners = b.linear(b.rem(b.div(first, 16), 2), 8, b.rem(first, 8));
    return b.select(paired, b.add(b.linear(b.div(first, 32), 32, amongPartners), 16 * r),
                    from.row(b, r));
  }

  Value addressOf(Value token, Value feature) {
    Value flipped = b.rem(b.linear(b.div(token, 2), 8, b.mul(token, 16)), 32);
    return b.linear(b.linear(token, from.rows, b.flipBits(feature, flipped)), 4, start);
  }

  Value paired;
};

/// Each round moves one group to each warp, so the sums leave their registers as the result's fill.
ptx::Values lowerTranspose(ThreadBuilder &b, tile::TransposeOp op,
                           Lowerings::Operands<tile::TransposeOp> operands) {
  Transposition move(b, op);
  int64_t rounds = move.to.threadRows;
  // A warp that has no tokens reads those of another.
  Value own = b.min(b.div(move.thread, tile::warpSize), (move.groupCount() - 1) / rounds);
  ptx::Values result;
  for (int64_t round = 0; round < rounds; ++round) {
    if (round > 0 || op->getParentOfType<LoopLikeOpInterface>())
      b.kernel.syncWorkers(b);
    for (int64_t group = round; group < move.groupCount(); group += rounds)
      move.forEachSum(operands.getInput(), group, [&](Value sum, Value, Value address) {
        ptx::storeShared(b, b.add(address, group / rounds * move.groupBytes()), sum);
      });
    b.kernel.syncWorkers(b);
    result.append(move.loadRow(own));
  }
  return result;
}

/// Each block sends its sums straight to the block that owns their token. They are counted on that
/// block's mbarrier, so nothing waits for a fence. A block that is sent nothing may exit at once.
ptx::Values lowerReduceScatter(ThreadBuilder &b, tile::ReduceScatterOp op,
                               Lowerings::Operands<tile::ReduceScatterOp> operands) {
  Transposition move(b, op);
  int64_t splits = b.kernel.splitCount();
  int64_t ownGroups = move.to.rows / groupTokens;
  Value rank = ptx::clusterRank(b);
  Value live = b.lowered(op.getLive());
  Value barrier = b.lowered(op.getBarrier());
  Value ownTokens = b.min(b.max(b.sub(live, b.mul(rank, move.to.rows)), 0), move.to.rows);
  ptx::mbarrierExpect(b, barrier, b.mul(ownTokens, splits * move.from.rows * 4),
                      b.equal(move.thread, 0));

  Value offset = b.mul(rank, ownGroups * move.groupBytes());
  for (int64_t group = 0; group < move.groupCount(); ++group) {
    Value owner = b.i32(group / ownGroups);
    move.forEachSum(operands.getInput(), group, [&](Value sum, Value token, Value address) {
      Value remote = ptx::addressIn(b, owner, b.add(address, offset));
      ptx::storeAsync(b, b.add(remote, group % ownGroups * move.groupBytes()), sum,
                      ptx::addressIn(b, owner, barrier), b.less(token, live));
    });
  }
  ptx::mbarrierWait(b, barrier, b.i32(0), ptx::Scope::Cluster);

  ptx::Values result;
  for (int64_t r = 0; r < move.to.threadRows; ++r) {
    Value group = b.min(b.div(move.to.row(b, r), groupTokens), ownGroups - 1);
    ptx::Values row = move.loadRow(group);
    for (int64_t split = 1; split < splits; ++split) {
      ptx::Values terms = move.loadRow(b.add(group, split * ownGroups));
      for (auto [sum, term] : llvm::zip(row, terms))
        sum = b.add(sum, term);
    }
    result.append(row);
  }
  return result;
}

} // namespace

void addTransposeLowerings(Lowerings &lowerings) {
  lowerings.add<tile::TransposeOp>(lowerTranspose);
  lowerings.add<tile::ReduceScatterOp>(lowerReduceScatter);
}

} // namespace diecast
