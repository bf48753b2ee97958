// Greedy and temperature sampling as one race: the largest logit plus Gumbel noise wins.
//
// Whoever computes a logit enters it, with an integer maximum on a key that orders by score and
// then by lowest id. No order of blocks changes that, and no kernel reads the logits again.

#include "passes/kernel/Sampling.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

/// Blocks spread over this many keys, each on its own cache line, so that atomics rarely queue.
constexpr int64_t heatCount = 16;
constexpr int64_t allOnes = -1;

Value heatKeys(ProgramBuilder &b) {
  return b.buffers.counters("draw", heatCount, 16, b.getI64Type());
}

Value flipBits(ProgramBuilder &b, Value value, ProgramBuilder::Operand mask) {
  return b.create<arith::XOrIOp>(value, b.constant(value.getType(), mask));
}

/// The first word of Philox4x32-10 (Salmon et al., 2011) for the counter (token, draw, 0, 0).
Value randomBits(ProgramBuilder &b, Value token) {
  std::array<Value, 4> x = {token, b.state(StateField::Draws), b.i32(0), b.i32(0)};
  std::array<Value, 2> key = {b.state(StateField::SeedLow), b.state(StateField::SeedHigh)};
  for (int round = 0; round < 10; ++round) {
    auto first = b.create<arith::MulUIExtendedOp>(x[0], b.i32(0xD2511F53));
    auto second = b.create<arith::MulUIExtendedOp>(x[2], b.i32(0xCD9E8D57));
    x = {flipBits(b, flipBits(b, second.getHigh(), x[1]), key[0]), second.getLow(),
         flipBits(b, flipBits(b, first.getHigh(), x[3]), key[1]), first.getLow()};
    key = {b.create<arith::AddIOp>(key[0], b.i32(0x9E3779B9)),
           b.create<arith::AddIOp>(key[1], b.i32(0xBB67AE85))};
  }
  return x[0];
}

/// -log(-log(1 - u)). Winners come from small u, where floats are dense.
Value gumbelNoise(ProgramBuilder &b, Value token) {
  Value bits = b.create<arith::UIToFPOp>(b.getF32Type(), randomBits(b, token));
  Value uniform = b.min(b.mul(b.add(bits, 0.5), 0x1p-32), 1 - 0x1p-24);
  Value logRest = b.create<math::Log1pOp>(b.create<arith::NegFOp>(uniform));
  return b.create<arith::NegFOp>(b.create<math::LogOp>(b.create<arith::NegFOp>(logRest)));
}

/// Unsigned integers in the order of the floats, with NaN above all.
Value orderedBits(ProgramBuilder &b, Value score) {
  // Adding zero makes -0 equal to 0.
  Value bits = b.bitcast(b.add(score, 0.0), b.getI32Type());
  Value mask = b.select(b.less(bits, 0), b.i32(allOnes), 0x80000000);
  return b.select(b.equal(score, score), flipBits(b, bits, mask), allOnes);
}

struct Winner {
  Value token;
  Value isNotANumber;
};

Winner takeWinner(ProgramBuilder &b) {
  Value best = b.constant(b.getI64Type(), 0);
  Value zero = best;
  for (int64_t heat = 0; heat < heatCount; ++heat)
    best = b.create<arith::MaxUIOp>(best, b.load(heatKeys(b), heat, 0));
  for (int64_t heat = 0; heat < heatCount; ++heat)
    b.store(zero, heatKeys(b), heat, 0);
  Value high = b.shiftRight(best, 32);
  Value token = flipBits(b, b.create<arith::TruncIOp>(b.getI32Type(), best), allOnes);
  return {token, b.equal(high, 0xFFFFFFFF)};
}

} // namespace

void enterDraw(ProgramBuilder &b, llm::DrawAttr draw, Value token, Value logit) {
  // logit / T + noise, times min(T, 1): neither a tiny nor a huge temperature overflows.
  Value temperature = b.bitcast(b.state(StateField::Temperature), b.getF32Type());
  Value cooled = b.select(b.greater(temperature, 1), b.div(logit, temperature), logit);
  Value noise = b.select(b.greater(temperature, 0), gumbelNoise(b, token), 0);
  Value score = b.create<math::FmaOp>(noise, b.min(temperature, 1), cooled);

  Type i64 = b.getI64Type();
  Value high = b.create<arith::ExtUIOp>(i64, orderedBits(b, score));
  Value low = b.create<arith::ExtUIOp>(i64, flipBits(b, token, allOnes));
  Value key = b.create<arith::OrIOp>(b.shiftLeft(high, 32), low);
  Value heat = b.rem(b.workIndex(), heatCount);
  Value isNamed = b.less(token, draw.getTokenCount());
  b.create<tile::AtomicMaxOp>(key, b.parameter(heatKeys(b)), heat, b.i32(0), isNamed);
}

void commitDraw(ProgramBuilder &b, llm::CommitOp op) {
  Buffers &buffers = b.buffers;
  auto read = [&](StateField field) {
    return b.load(buffers.sequence(), 0, static_cast<int>(field));
  };
  Winner winner = takeWinner(b);
  Value count = read(StateField::Count);
  Value draw = read(StateField::Draws);
  Value draws = b.add(draw, 1);

  Value status = b.i32(static_cast<int>(format::StepStatus::Running));
  auto overrule = [&](Value condition, format::StepStatus reason) {
    status = b.select(condition, b.i32(static_cast<int>(reason)), status);
  };
  overrule(b.negate(b.less(draws, read(StateField::DrawLimit))), format::StepStatus::Limit);
  Value stopsAtEos = b.greater(read(StateField::StopAtEos), 0);
  for (int64_t id : op.getEosIds())
    overrule(b.both(stopsAtEos, b.equal(winner.token, id)), format::StepStatus::Eos);
  overrule(winner.isNotANumber, format::StepStatus::NotANumber);

  Value isLive = b.greater(count, 0);
  auto write = [&](StateField field, Value value) {
    b.store(value, buffers.sequence(), 0, static_cast<int>(field), isLive);
  };
  Value goesOn = b.equal(status, static_cast<int>(format::StepStatus::Running));
  write(StateField::Position, b.add(read(StateField::Position), count));
  write(StateField::Count, b.create<arith::ExtUIOp>(b.getI32Type(), goesOn));
  write(StateField::Draws, draws);
  b.store(winner.token, buffers.ids(), 0, 0, isLive);
  Value slot = b.rem(draw, format::resultRingSize);
  b.store(winner.token, buffers.results(), slot,
          offsetof(format::StepResult, token) / sizeof(int32_t), isLive);
  b.store(status, buffers.results(), slot, offsetof(format::StepResult, status) / sizeof(int32_t),
          isLive);
}

} // namespace diecast
