// Top-k as k rounds of an argmax. The scores stay in registers, a few in each lane.
#include "passes/kernel/Route.h"

using namespace mlir;

namespace diecast {
namespace {

class ExpertChooser {
public:
  using Values = TokenLanes::Values;

  ExpertChooser(TokenLanes &lanes, llm::RouteOp op)
      : lanes(lanes), b(lanes.b), op(op),
        chunks(llvm::divideCeilSigned(op.getExpertCount(), lanes.width)) {}

  Value choose() {
    Values scores = lanes.spread({}, [&](Value token, Value lane, ValueRange) {
      return eachChunk(lane, [&](int64_t, Value expert) {
        return b.select(exists(expert), b.read(op.getScores(), token, expert), taken);
      });
    });
    Values start = lanes.spread(scores, [&](Value, Value lane, ValueRange x) {
      // A NaN becomes the worst score, so that the choices are distinct experts in any case.
      Values state = eachChunk(lane, [&](int64_t chunk, Value expert) {
        return b.select(exists(expert), b.max(x[chunk], std::numeric_limits<float>::lowest()),
                        taken);
      });
      state.append({b.f32(0), b.f32(taken)});
      return state;
    });
    Values end = b.loop(op.getChoiceCount(), start,
                        [&](Value round, ValueRange state) { return takeBest(round, state); });
    storeShares(scores, end[chunks + 1]);
    return end[chunks];
  }

private:
  static constexpr double taken = -std::numeric_limits<double>::infinity();

  Value exists(Value expert) { return b.less(expert, op.getExpertCount()); }

  Values eachChunk(Value lane, function_ref<Value(int64_t chunk, Value expert)> body) {
    return llvm::map_to_vector(llvm::seq(chunks), [&](int64_t chunk) {
      return body(chunk, b.add(lane, chunk * lanes.width));
    });
  }

  /// Combines a term for each chunk of each lane.
  Value overExperts(tile::ReduceKind kind, ValueRange inputs,
                    function_ref<Value(Value score, Value expert, Value last)> term) {
    Values partial = lanes.spread(inputs, [&](Value, Value lane, ValueRange x) {
      Values terms = eachChunk(
          lane, [&](int64_t chunk, Value expert) { return term(x[chunk], expert, x.back()); });
      for (Value next : llvm::drop_begin(terms))
        terms[0] = kind == tile::ReduceKind::Sum ? b.add(terms[0], next) : b.max(terms[0], next);
      return Values{terms[0]};
    });
    return lanes.combine(kind, partial[0]);
  }

  /// The state is the scores that are left, and then the experts and the scores that were chosen.
  Values takeBest(Value round, ValueRange state) {
    Values inputs(state);
    inputs.push_back(
        overExperts(tile::ReduceKind::Max, state, [](Value score, Value, Value) { return score; }));
    // Of equal scores the first wins, which is the greatest once the experts are negated.
    inputs.push_back(
        overExperts(tile::ReduceKind::Max, inputs, [&](Value score, Value expert, Value best) {
          return b.select(b.equal(score, best), b.toFloat(b.sub(b.i32(0), expert)), taken);
        }));
    return lanes.spread(inputs, [&](Value, Value lane, ValueRange x) {
      Value winner = b.create<arith::NegFOp>(x.back());
      Values next = eachChunk(lane, [&](int64_t chunk, Value expert) {
        return b.select(b.equal(b.toFloat(expert), winner), b.f32(taken), x[chunk]);
      });
      Value isTurn = b.equal(lane, round);
      next.append(
          {b.select(isTurn, winner, x[chunks]), b.select(isTurn, x[chunks + 2], x[chunks + 1])});
      return next;
    });
  }

  void storeShares(Values scores, Value chosen) {
    auto powerOf = [&](Value score, Value best) -> Value {
      return b.create<math::ExpOp>(b.sub(score, best));
    };
    Value best = lanes.combine(tile::ReduceKind::Max, chosen);
    scores.push_back(best);
    Value ofAll = overExperts(tile::ReduceKind::Sum, scores,
                              [&](Value score, Value, Value most) { return powerOf(score, most); });
    Value powers = lanes.spread(
        {chosen, best}, [&](Value, Value, ValueRange x) { return Values{powerOf(x[0], x[1])}; })[0];
    Value ofChosen = lanes.combine(tile::ReduceKind::Sum, powers);
    lanes.spread({powers, ofAll, ofChosen}, [&](Value token, Value lane, ValueRange x) {
      // A NaN among the scores must reach the logits, even if its expert was not chosen.
      Value total = op.getRenormalized() ? b.add(x[2], b.mul(x[1], 0)) : x[1];
      b.store(b.div(x[0], total), b.buffers.of(op.getShares()), token, lane,
              b.less(lane, op.getChoiceCount()));
      return Values();
    });
  }

  TokenLanes &lanes;
  ProgramBuilder &b;
  llm::RouteOp op;
  int64_t chunks;
};

} // namespace

Value chooseExperts(TokenLanes &lanes, llm::RouteOp op) {
  return ExpertChooser(lanes, op).choose();
}

/// Experts without a route fill the rows from the end.
Value placeOfGroup(ScalarBuilder &b, llm::RouteOp op, Value expert, Value count, Value used) {
  Value fromEnd = b.sub(b.i32(op.getExpertCount() - 1), b.sub(expert, used));
  return b.select(b.greater(count, 0), used, fromEnd);
}

} // namespace diecast
