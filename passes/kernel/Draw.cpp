// Gumbel-max sampling: the argmax of the logits plus Gumbel noise is a draw from their softmax.
//
// The thread that computes a logit also takes it into the argmax, with an integer atomic maximum on
// a key that orders by score and then by lowest id. The order of the blocks does not change the
// result, and unless the draw truncates, no kernel reads the logits again.

#include "passes/kernel/Draw.h"

#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

/// Blocks spread over this many keys, each on its own cache line, so that atomics rarely queue.
constexpr int64_t shardCount = 16;
constexpr int64_t allOnes = -1;
constexpr int64_t signBit = 0x80000000;

Value argmaxShards(ProgramBuilder &b, Value logits) {
  return b.buffers.counters("draw", tokenCapacity(logits) * shardCount, 16, b.getI64Type());
}

/// Unsigned integers in the order of the floats, with NaN above all.
Value orderedBits(ProgramBuilder &b, Value score) {
  // Adding zero makes -0 equal to 0.
  Value bits = b.bitcast(b.add(score, 0.0), b.getI32Type());
  Value mask = b.select(b.less(bits, 0), b.i32(allOnes), signBit);
  return b.select(b.equal(score, score), b.flipBits(bits, mask), allOnes);
}

/// A token's element of the History, as it will be if the drafts before this row are accepted.
Value historyOf(ProgramBuilder &b, Value row, Value slot, Value id, Value hasPenalties) {
  Value history = b.load(b.buffers.history(), slot, id, hasPenalties);
  for (int64_t index = 0; index < b.buffers.entry().getDrafts(); ++index) {
    Value counts = b.both(hasPenalties, b.greater(b.outputDepth(row), index));
    Value draft = b.draftAt(slot, b.add(b.state(StateField::Position, slot), 1 + index), counts);
    Value isDrafted = b.equal(id, b.select(counts, draft, -1));
    history = b.select(isDrafted, b.add(history, format::historyPerOutput), history);
  }
  return history;
}

Value applyBias(ProgramBuilder &b, Value row, Value token, Value logit) {
  Value slot = b.outputSlot(row);
  Value hasBiases = b.stateFlag(StateField::HasBiases, slot);
  Value bias = b.load(b.buffers.biases(), slot, b.idOfLogit(token), hasBiases);
  return b.select(hasBiases, b.add(logit, bias), logit);
}

/// In the order of transformers: the repetition penalty, and then OpenAI's two.
Value applyPenalties(ProgramBuilder &b, Value row, Value token, Value logit) {
  Value slot = b.outputSlot(row);
  Value hasPenalties = b.stateFlag(StateField::HasPenalties, slot);
  Value history = historyOf(b, row, slot, b.idOfLogit(token), hasPenalties);
  Value repetition = b.stateNumber(StateField::RepetitionPenalty, slot);
  Value shrunk = b.select(b.less(logit, 0), b.mul(logit, repetition), b.div(logit, repetition));
  Value outputs = b.toFloat(b.div(history, format::historyPerOutput));
  Value presence =
      b.select(b.greater(outputs, 0), b.stateNumber(StateField::PresencePenalty, slot), 0);
  Value frequency = b.mul(outputs, b.stateNumber(StateField::FrequencyPenalty, slot));
  Value penalized =
      b.select(b.greater(history, 0), b.sub(b.sub(shrunk, frequency), presence), logit);
  return b.select(hasPenalties, penalized, logit);
}

Value applyMask(ProgramBuilder &b, Value row, Value token, Value logit) {
  Value id = b.idOfLogit(token);
  Value hasMask = b.stateFlag(StateField::HasMask, b.outputSlot(row));
  Value word = b.load(b.buffers.masks(), row, b.div(id, 32), hasMask);
  // The token's bit becomes the sign.
  Value isAllowed = b.less(b.shiftLeft(word, b.sub(b.i32(31), b.rem(id, 32))), 0);
  return b.select(hasMask, b.select(isAllowed, logit, -infinity), logit);
}

} // namespace

Value adjustLogit(ProgramBuilder &b, Value row, Value token, Value logit) {
  logit = applyPenalties(b, row, token, applyBias(b, row, token, logit));
  // A drafter runs before the host has made the masks. What it proposes against one is not drawn.
  return b.buffers.entry().getProposes() ? logit : applyMask(b, row, token, logit);
}

Value needsAdjusting(ProgramBuilder &b, Value slot) {
  Value needed = b.i1(false);
  for (StateField flag : {StateField::HasBiases, StateField::HasPenalties, StateField::HasMask})
    needed = b.either(needed, b.stateFlag(flag, slot));
  return needed;
}

GumbelMax::GumbelMax(ProgramBuilder &b, Value row, Value slot)
    : temperature(b.stateNumber(StateField::Temperature, slot)), b(b),
      draws(b.add(b.state(StateField::Draws, slot), b.outputDepth(row))),
      seed{b.state(StateField::SeedLow, slot), b.state(StateField::SeedHigh, slot)} {}

/// The first word of Philox4x32-10 (Salmon et al., 2011) for the counter (id, draw, 0, 0).
Value GumbelMax::randomBits(Value token) const {
  std::array<Value, 4> x = {b.idOfLogit(token), draws, b.i32(0), b.i32(0)};
  std::array<Value, 2> key = seed;
  for (int round = 0; round < 10; ++round) {
    auto first = b.create<arith::MulUIExtendedOp>(x[0], b.i32(0xD2511F53));
    auto second = b.create<arith::MulUIExtendedOp>(x[2], b.i32(0xCD9E8D57));
    x = {b.flipBits(b.flipBits(second.getHigh(), x[1]), key[0]), second.getLow(),
         b.flipBits(b.flipBits(first.getHigh(), x[3]), key[1]), first.getLow()};
    key = {b.create<arith::AddIOp>(key[0], b.i32(0x9E3779B9)),
           b.create<arith::AddIOp>(key[1], b.i32(0xBB67AE85))};
  }
  return x[0];
}

/// -log(-log(1 - u)). The largest values come from small u, where floats are dense.
Value GumbelMax::gumbelNoise(Value token) const {
  Value bits = b.create<arith::UIToFPOp>(b.getF32Type(), randomBits(token));
  Value uniform = b.min(b.mul(b.add(bits, 0.5), 0x1p-32), 1 - 0x1p-24);
  Value logRest = b.create<math::Log1pOp>(b.create<arith::NegFOp>(uniform));
  return b.create<arith::NegFOp>(b.create<math::LogOp>(b.create<arith::NegFOp>(logRest)));
}

Value GumbelMax::score(Value logit, Value token, Value isNoisy) const {
  // logit / T + noise, times min(T, 1): neither a tiny nor a huge temperature overflows.
  Value cooled = b.select(b.greater(temperature, 1), b.div(logit, temperature), logit);
  Value noise = b.select(isNoisy, gumbelNoise(token), 0);
  return b.create<math::FmaOp>(noise, b.min(temperature, 1), cooled);
}

int64_t drawnAmong(Value logits) {
  return cast<llm::DrawAttr>(llm::destinationOf(logits)).getTokenCount();
}

Value adjustedLogits(ProgramBuilder &b, Value logits) {
  return b.buffers.sharedScratch("adjusted", tokenCapacity(logits), llm::featureCount(logits));
}

Value needsNoise(ProgramBuilder &b, Value slot) {
  // The top k get their noise when the argmax is taken again among them.
  Value isRandom = b.greater(b.stateNumber(StateField::Temperature, slot), 0);
  return b.both(isRandom, b.equal(b.state(StateField::TopK, slot), 0));
}

void addToArgmax(ProgramBuilder &b, Value logits, Value row, Value token, Value adjusted) {
  Value slot = b.outputSlot(row);
  b.store(adjusted, adjustedLogits(b, logits), row, token,
          b.stateFlag(StateField::Truncates, slot));

  GumbelMax gumbel(b, row, slot);
  Value isNoisy = b.drawsWithoutNoise ? b.i1(false) : needsNoise(b, slot);
  Type i64 = b.getI64Type();
  Value high =
      b.create<arith::ExtUIOp>(i64, orderedBits(b, gumbel.score(adjusted, token, isNoisy)));
  Value low = b.create<arith::ExtUIOp>(i64, b.flipBits(token, allOnes));
  Value key = b.create<arith::OrIOp>(b.shiftLeft(high, 32), low);
  Value shard = b.linear(row, shardCount, b.rem(b.workIndex(), shardCount));
  b.create<tile::AtomicMaxOp>(key, b.parameter(argmaxShards(b, logits)), shard, b.i32(0),
                              b.less(token, drawnAmong(logits)));
}

Candidate takeArgmax(Team &team, Value logits, Value row) {
  ProgramBuilder &b = team.b;
  Value keys = argmaxShards(b, logits);
  Team::Values shards = team.spread({}, [&](Value lane, ValueRange) -> Team::Values {
    Value shard = b.linear(row, shardCount, lane);
    Value exists = b.less(lane, shardCount);
    Value key = b.load(keys, shard, 0, exists);
    b.store(b.constant(b.getI64Type(), 0), keys, shard, 0, exists);

    Value bits = b.create<arith::TruncIOp>(b.getI32Type(), b.shiftRight(key, 32));
    Value mask = b.select(b.less(bits, 0), b.i32(signBit), allOnes);
    Value score = b.bitcast(b.flipBits(bits, mask), b.getF32Type());
    Value id = b.toFloat(b.flipBits(b.create<arith::TruncIOp>(b.getI32Type(), key), allOnes));
    Value isEmpty = b.equal(bits, 0);
    Value isNotANumber = b.equal(bits, allOnes);
    return {b.select(isEmpty, b.f32(-infinity), b.select(isNotANumber, b.f32(infinity), score)),
            b.select(isEmpty, b.f32(infinity), b.select(isNotANumber, b.f32(-1), id))};
  });
  return bestOfLanes(team, {shards[0], shards[1]});
}

} // namespace diecast
