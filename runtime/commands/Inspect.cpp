// The commands that need neither device nor weights: info and tokenize.
#include "runtime/commands/Record.h"
#include "runtime/commands/Session.h"
#include "runtime/cpu/Processor.h"
#include "runtime/format/Footprint.h"
#include "runtime/support/Text.h"

#include <set>

namespace diecast::runtime {

static Field describeGroupSize(const format::Manifest &manifest) {
  Field field{"group_size", JsonText{}};
  if (manifest.matrices.groupSize != 0)
    field.value = manifest.matrices.groupSize;
  else if (manifest.matrices.isQuantized())
    field.value = std::string("channel");
  return field;
}

Record describeModel(const format::Payload &payload) {
  const format::Manifest &manifest = payload.manifest;
  const format::Plan &plan = payload.plan;

  uint64_t weightBytes = 0;
  std::set<std::string_view> tensors;
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind == format::BufferKind::Weight && tensors.insert(buffer.name).second)
      weightBytes += tensorBytes(wholeTensorOf(buffer));
  uint64_t cacheBytes = bytesPerSequence(manifest, plan) * manifest.batch;

  std::vector<uint32_t> buckets;
  size_t decodeLaunches = 0;
  for (const format::Entry &entry : plan.entries) {
    if (entry.scores || entry.drafts > 0)
      continue;
    if (entry.tokens > 1)
      buckets.push_back(entry.tokens);
    if (entry.tokens == manifest.batch)
      decodeLaunches = entry.launches.size();
  }

  Record record = {
      {"model", manifest.name}, {"source", manifest.source}, {"family", manifest.family}};
  for (const format::Figure &figure : manifest.figures)
    record.push_back({figure.name, figure.value});
  Record rest = {
      {"vocabulary", manifest.vocabularySize},
      {"context", manifest.context},
      {"batch", manifest.batch},
      {"dtype", std::string(format::nameOf(manifest.matrices.type))},
      {"kv_dtype",
       std::string(manifest.hasFp8Cache ? "fp8" : format::nameOf(manifest.matrices.type))},
      {"quantization", std::string(format::nameOf(manifest.matrices.quantType))},
      describeGroupSize(manifest),
      {"target", std::string(manifest.cpu ? "cpu" : "h100")},
      {"instruction_set", manifest.cpu ? describeInstructionSet(*manifest.cpu) : "sm_90a"},
      {"tokenizer", !payload.tokenizer.empty()},
      {"chat_template", !payload.chatTemplate.empty()},
      {"eos_ids", jsonArray(manifest.eosIds)},
      {"temperature", manifest.sampling.temperature},
      {"weight_bytes", weightBytes},
      {"weight_bytes_per_token", manifest.weightBytesPerToken},
      {"kv_cache_bytes", cacheBytes},
      {"device_memory_bytes", allocatedBytes(manifest, plan, manifest.batch)},
      {"kernels", plan.kernels.size()},
      {"launches_per_token", decodeLaunches},
      {"prefill_buckets", jsonArray(buckets)},
      {"diecast_version", std::string(DIECAST_VERSION)},
  };
  record.insert(record.end(), rest.begin(), rest.end());
  if (!manifest.cpu)
    record.insert(record.end(), {{"sms", manifest.smCount}, {"gpus", int64_t{plan.gpus}}});
  if (!manifest.drafter.empty())
    record.insert(record.end(), {{"draft", manifest.drafter}, {"draft_tokens", plan.mostDrafts()}});
  if (manifest.randomWeightsSeed)
    record.push_back({"random_weights_seed", *manifest.randomWeightsSeed});
  return record;
}

Status runInfo(Session &session) {
  Record record = describeModel(session.payload);
  return print(session.arguments.json ? toJson(record) : toTable(record));
}

Status runTokenize(Session &session) {
  auto tokenizer = session.tokenizer();
  DIECAST_TRY(tokenizer);
  auto ids = (*tokenizer)->encode(std::get<std::string>(session.arguments.prompts.front()));
  DIECAST_TRY(ids);
  return print(jsonArray(*ids).text + "\n");
}

} // namespace diecast::runtime
