// What generate and chat share.
#include "runtime/commands/Answers.h"

#include "runtime/support/Text.h"

#include <cmath>
#include <utility>

namespace diecast::runtime {

void Answers::noteOnce(const std::string &text) {
  if (noted.insert(text).second)
    note(text);
}

Result<Completion> Answers::start(CheckedRequest request) {
  auto engine = session.engine();
  DIECAST_TRY(engine);
  const format::SamplingDefaults &defaults = session.manifest.sampling;
  if (std::string list = describeDefaults(request.settings, defaults); !list.empty())
    noteOnce("the model's defaults: " + list);
  bool hasSeed = request.settings.seed.has_value();
  auto order = orderFor(session, std::move(request));
  DIECAST_TRY(order);
  if (!hasSeed && order->sampling.temperature != 0)
    note(concat("seed ", order->sampling.seed));

  totals.start = totals.start.value_or(Clock::now());
  return Completion::start(**engine, std::move(*order));
}

void Answers::update(Completion &completion) {
  if (completion.isDone())
    return;
  size_t before = completion.ids().size();
  completion.update();
  if (completion.ids().size() > before) {
    totals.lastToken = Clock::now();
    if (totals.newTokens == 0)
      totals.firstToken = totals.lastToken;
    totals.newTokens += completion.ids().size() - before;
  }
  if (!completion.isDone())
    return;
  const Sequence &sequence = completion.sequence();
  totals.promptTokens += sequence.promptTokens;
  totals.cachedTokens += sequence.cachedTokens;
  totals.draftedTokens += sequence.draftedTokens;
  totals.acceptedTokens += sequence.acceptedTokens;
  if (completion.ranOut() && std::ssize(sequence.ids) == session.manifest.context)
    noteOnce(concat("stopped at the end of the context, ", session.manifest.context, " positions"));
}

Status Answers::noteTotals() {
  Totals last = std::exchange(totals, {});
  if (!last.start)
    return ok();
  auto device = session.device();
  DIECAST_TRY(device);
  std::string line = concat(last.promptTokens, " prompt tokens (", last.cachedTokens, " cached), ",
                            last.newTokens, " new");
  auto seconds = [](Clock::duration time) { return std::chrono::duration<double>(time).count(); };
  auto tenths = [](double number) { return std::round(number * 10) / 10; };
  if (last.newTokens > 0 && !(*device)->isSimulated()) {
    line += concat("; first token after ", tenths(1000 * seconds(last.firstToken - *last.start)),
                   " ms");
    if (last.newTokens > 1)
      line += concat(", then ",
                     tenths(static_cast<double>(last.newTokens - 1) /
                            seconds(last.lastToken - last.firstToken)),
                     " tokens/s");
  }
  if (last.draftedTokens > 0)
    line += concat("; ", last.acceptedTokens, " of ", last.draftedTokens, " drafts accepted");
  note(line);
  return ok();
}

} // namespace diecast::runtime
