// This runs on the host a step behind the device, which may draw a token past a stop string.
#include "runtime/engine/Completion.h"

namespace diecast::runtime {

Result<Completion> Completion::start(Engine &engine, Order order) {
  auto sequence =
      engine.submit(std::move(order.prompt), std::move(order.sampling), std::move(order.origin));
  DIECAST_TRY(sequence);
  return Completion(engine, *sequence, std::move(order.decoder), std::move(order.stops));
}

void Completion::update() {
  if (done)
    return;
  for (; taken < followed->newIds().size() && !filter.stopped(); ++taken)
    if (decoder)
      shown += filter.push(decoder->push(followed->newIds()[taken]));
  if (filter.stopped())
    engine->cancel(*followed);
  done = followed->finish.has_value();
  if (done && decoder) {
    shown += filter.push(decoder->finish());
    shown += filter.finish();
  }
}

} // namespace diecast::runtime
