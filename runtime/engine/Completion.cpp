// This runs on the host a step behind the device, which may draw a token past a stop string.
#include "runtime/engine/Completion.h"

namespace diecast::runtime {

Result<Completion> Completion::start(Engine &engine, Order order) {
  auto sequence =
      engine.submit(std::move(order.prompt), std::move(order.sampling), std::move(order.origin));
  DIECAST_TRY(sequence);
  return Completion(engine, *sequence, std::move(order.decoder), std::move(order.stops));
}

void Completion::take(int32_t id) {
  shown += filter.push(decoder->push(id));
  if (std::string_view spelling = decoder->skippedSpelling(id);
      !spelling.empty() && filter.awaits(spelling)) {
    // The bytes that the decoder holds back come before the special token.
    shown += filter.push(decoder->finish());
    shown += filter.pushHidden(spelling);
  }
}

void Completion::update() {
  if (done)
    return;
  for (; taken < followed->newIds().size() && !filter.stopped(); ++taken)
    if (decoder)
      take(followed->newIds()[taken]);
  if (filter.stopped())
    engine->cancel(*followed);
  done = followed->finish.has_value();
  if (done && decoder) {
    shown += filter.push(decoder->finish());
    shown += filter.finish();
    if (followed->stopId) {
      stopToken = decoder->push(*followed->stopId);
      stopToken += decoder->finish();
    }
  }
}

} // namespace diecast::runtime
