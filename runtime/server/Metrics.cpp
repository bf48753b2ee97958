// docs/reference/server.md lists the metrics.
#include "runtime/server/Metrics.h"

#include "runtime/support/Text.h"

namespace diecast::server {

std::string spellMetrics(const runtime::ServiceCounts &counts,
                         const std::map<int, uint64_t> &responses) {
  std::string text;
  std::string name;
  auto begin = [&](std::string_view metric, std::string_view type, std::string_view help) {
    name = concat("diecast_", metric);
    text += concat("# HELP ", name, " ", help, "\n# TYPE ", name, " ", type, "\n");
  };
  auto add = [&](std::string_view suffix, auto value) {
    text += concat(name, suffix, " ", std::to_string(value), "\n");
  };
  auto addHistogram = [&](const runtime::Histogram &histogram) {
    uint64_t total = 0;
    const uint64_t *count = histogram.counts;
    for (double bound : runtime::Histogram::bounds)
      add(concat("_bucket{le=\"", bound, "\"}"), total += *count++);
    add("_bucket{le=\"+Inf\"}", total += *count);
    add("_sum", histogram.sum);
    add("_count", total);
  };

  begin("sequences_running", "gauge", "Sequences that hold a slot.");
  add("", counts.running);
  begin("sequences_waiting", "gauge", "Sequences in the queue.");
  add("", counts.unfinished - counts.running);
  begin("kv_cache_usage_ratio", "gauge", "The share of the KV cache that sequences use.");
  add("", counts.cacheUsage);
  begin("preemptions_total", "counter", "Times that a sequence was set aside.");
  add("", counts.preemptions);
  begin("sequences_finished_total", "counter", "Sequences that have ended.");
  const uint64_t *ended = counts.endings;
  for (const char *reason : {"eos", "stop_string", "length", "cancelled"})
    add(concat("{reason=\"", reason, "\"}"), *ended++);
  begin("prompt_tokens_total", "counter", "Tokens of prompts.");
  add("", counts.promptTokens);
  begin("cached_tokens_total", "counter", "Tokens of prompts that needed no prefill.");
  add("", counts.cachedTokens);
  begin("generated_tokens_total", "counter", "New tokens.");
  add("", counts.newTokens);
  begin("drafted_tokens_total", "counter", "Drafts that speculation has verified.");
  add("", counts.draftedTokens);
  begin("accepted_tokens_total", "counter", "Drafts that were accepted.");
  add("", counts.acceptedTokens);
  begin("queue_time_seconds", "histogram", "From joining the queue to getting a slot.");
  addHistogram(counts.admission);
  begin("time_between_tokens_seconds", "histogram", "From one token of a sequence to its next.");
  addHistogram(counts.betweenTokens);
  begin("time_to_first_token_seconds", "histogram", "From joining the queue to the first token.");
  addHistogram(counts.firstToken);
  begin("time_to_last_token_seconds", "histogram", "From joining the queue to the end.");
  addHistogram(counts.lastToken);
  begin("http_responses_total", "counter", "Responses that have begun.");
  for (auto [status, count] : responses)
    add(concat("{status=\"", status, "\"}"), count);
  return text;
}

} // namespace diecast::server
