// `score --text`: perplexity over disjoint windows, and the distance from another artifact.
#include "runtime/commands/Peer.h"
#include "runtime/commands/Record.h"
#include "runtime/engine/Scoring.h"
#include "runtime/support/Text.h"

#include <cmath>
#include <fcntl.h>
#include <unistd.h>

namespace diecast::runtime {
namespace {

constexpr uint64_t largestTextBytes = uint64_t{64} << 20;

Result<std::vector<int32_t>> readTextIds(Session &session, const std::string &path) {
  auto tokenizer = session.tokenizer();
  DIECAST_TRY(tokenizer);
  auto file = path == "-" ? Result<File>(File::standardInput()) : File::open(path, O_RDONLY);
  DIECAST_TRY(file);
  auto content = file->readAll(largestTextBytes);
  DIECAST_TRY(content);
  std::string_view text = *content;
  if (constexpr std::string_view byteOrderMark = "\xef\xbb\xbf"; text.starts_with(byteOrderMark))
    text.remove_prefix(byteOrderMark.size());
  auto ids = (*tokenizer)->encode(text);
  if (!ids)
    return fail(file->name(), ": ", ids.error().message);
  if (ids->size() < 2)
    return fail(file->name(),
                " has fewer than two tokens, so there is nothing to predict; give a longer text");
  return ids;
}

/// Sums over the predicted tokens.
struct ScoreTotals {
  uint64_t count = 0;
  double loss = 0;
  double peerLoss = 0;
  double divergence = 0;
  uint64_t agreements = 0;

  Status add(int32_t next, std::span<const float> logits, Peer *peer) {
    Distribution own = summarizeLogits(logits);
    ++count;
    loss += own.logTotal - logits[next];
    if (peer) {
      auto peerLogits = peer->nextLogits();
      DIECAST_TRY(peerLogits);
      Distribution other = summarizeLogits(*peerLogits);
      peerLoss += other.logTotal - (*peerLogits)[next];
      divergence += klDivergence(*peerLogits, other, logits, own);
      agreements += other.best == own.best ? 1 : 0;
    }
    if (!std::isfinite(loss + peerLoss))
      return fail("a logit is infinite; check the checkpoint, and if it is f16 compile with "
                  "--dtype bf16");
    return ok();
  }

  double mean(double sum) const { return sum / static_cast<double>(count); }
};

} // namespace

Status runPerplexity(Session &session) {
  const Arguments &arguments = session.arguments;
  auto ids = readTextIds(session, *arguments.textPath);
  DIECAST_TRY(ids);

  int64_t window = session.manifest.context;
  std::unique_ptr<Peer> peer;
  if (arguments.againstPath) {
    auto started = Peer::start(*arguments.againstPath, session);
    DIECAST_TRY(started);
    peer = std::move(*started);
    if (peer->context() < window)
      note(concat("windows of ", peer->context(), " tokens, the context of ",
                  *arguments.againstPath));
    window = std::min(window, peer->context());
  }
  if (window < 2)
    return fail("a context of one token predicts nothing; compile with a larger --context");
  auto engine = session.engine();
  DIECAST_TRY(engine);

  ScoreTotals totals;
  int64_t windowCount = 0;
  for (std::span<const int32_t> rest = *ids; rest.size() >= 2; ++windowCount) {
    std::span<const int32_t> tokens = rest.first(std::min<size_t>(window, rest.size()));
    rest = rest.subspan(tokens.size());
    DIECAST_TRY(checkIds(session.manifest, tokens));
    // Nothing is predicted from the last token of a window.
    std::span<const int32_t> inputs = tokens.first(tokens.size() - 1);
    if (peer)
      DIECAST_TRY(peer->request(inputs));
    size_t position = 0;
    DIECAST_TRY((*engine)->score(inputs, inputs.size(), [&](std::span<const float> logits) {
      return totals.add(tokens[++position], logits, peer.get());
    }));
    if (rest.size() >= 2 && isatty(STDERR_FILENO))
      note(concat(ids->size() - rest.size(), " of ", ids->size(), " tokens, perplexity so far ",
                  std::exp(totals.mean(totals.loss))));
  }

  Record record = {{"perplexity", std::exp(totals.mean(totals.loss))},
                   {"tokens", ids->size()},
                   {"scored_tokens", totals.count},
                   {"window", window},
                   {"windows", windowCount}};
  if (peer)
    record.insert(record.end(), {{"against_perplexity", std::exp(totals.mean(totals.peerLoss))},
                                 {"kl_divergence", totals.mean(totals.divergence)},
                                 {"top1_agreement", totals.mean(totals.agreements)}});
  return print(arguments.json ? toJson(record) : toTable(record));
}

} // namespace diecast::runtime
