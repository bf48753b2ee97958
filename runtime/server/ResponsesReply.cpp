// A reply as OpenAI's Responses API spells it. A block is an item, with one part unless it is a
// call.
#include "runtime/commands/Tools.h"
#include "runtime/server/BlockReply.h"

#include <ctime>

namespace diecast::server {
namespace {

using namespace std::string_literals;
using runtime::jsonArray;
using runtime::jsonObject;
using runtime::JsonText;
using runtime::Record;

class ResponsesReply final : public BlockReply {
public:
  using BlockReply::BlockReply;

  void writeFailure(const HttpResponse &refusal, const TextSink &sink) override {
    failure = jsonObject({{"code", "server_error"s}, {"message", refusal.reason}});
    sink(spellEvent("response.failed", numbered({{"response", spellWhole()}})));
  }

private:
  static std::string idOf(const Block &block) {
    return (block.kind == Kind::Reasoning ? "rs_"
            : block.kind == Kind::Content ? "msg_"
                                          : "fc_") +
           block.id;
  }

  static Record describePart(const Block &block) {
    if (block.kind == Kind::Reasoning)
      return {{"type", "reasoning_text"s}, {"text", block.text}};
    return {{"type", "output_text"s}, {"text", block.text}, {"annotations", JsonText{"[]"}}};
  }

  static Record describeItem(const Block &block, bool isDone) {
    Record item = {{"id", idOf(block)},
                   {"status", !isDone            ? "in_progress"s
                              : block.isCutShort ? "incomplete"s
                                                 : "completed"s}};
    if (block.kind == Kind::Call) {
      item.insert(item.end(), {{"type", "function_call"s},
                               {"call_id", "call_" + block.id},
                               {"name", block.name},
                               {"arguments", block.text}});
      return item;
    }
    if (block.kind == Kind::Reasoning)
      item.insert(item.end(), {{"type", "reasoning"s}, {"summary", JsonText{"[]"}}});
    else
      item.insert(item.end(), {{"type", "message"s}, {"role", "assistant"s}});
    item.push_back(
        {"content", jsonArray(std::vector<Record>(isDone ? 1 : 0, describePart(block)))});
    return item;
  }

  std::string status() const {
    if (failure || !ending)
      return failure ? "failed" : "in_progress";
    return ending == runtime::Ending::Length ? "incomplete" : "completed";
  }

  JsonText spellUsage() const {
    return jsonObject(
        {{"input_tokens", usage.promptTokens},
         {"input_tokens_details",
          jsonObject({{"cached_tokens", usage.cachedTokens}, {"cache_write_tokens", uint64_t{0}}})},
         {"output_tokens", usage.newTokens},
         {"output_tokens_details", jsonObject({{"reasoning_tokens", reasoningTokens}})},
         {"total_tokens", usage.promptTokens + usage.newTokens}});
  }

  JsonText spellWhole() const override {
    std::vector<Record> output;
    output.reserve(blocks.size());
    for (const Block &block : blocks)
      output.push_back(describeItem(block, /*isDone=*/true));
    Record response = {{"id", id},
                       {"object", "response"s},
                       {"created_at", created},
                       {"status", status()},
                       {"error", failure.value_or(JsonText{})},
                       {"incomplete_details", status() == "incomplete"
                                                  ? jsonObject({{"reason", "max_output_tokens"s}})
                                                  : JsonText{}},
                       {"model", model},
                       {"output", jsonArray(output)},
                       {"store", false},
                       {"usage", ending ? spellUsage() : JsonText{}}};
    response.insert(response.end(), query.repeated.begin(), query.repeated.end());
    return jsonObject(response);
  }

  Record numbered(Record fields) {
    fields.push_back({"sequence_number", events++});
    return fields;
  }

  void sendStart() override {
    for (const char *type : {"response.created", "response.in_progress"})
      send(type, numbered({{"response", spellWhole()}}));
  }

  void sendItem(const std::string &type, bool isDone) {
    send(type, numbered({{"output_index", blocks.size() - 1},
                         {"item", jsonObject(describeItem(blocks.back(), isDone))}}));
  }

  void sendWithinItem(const std::string &type, Record fields) {
    fields.insert(fields.end(),
                  {{"item_id", idOf(blocks.back())}, {"output_index", blocks.size() - 1}});
    if (blocks.back().kind != Kind::Call)
      fields.push_back({"content_index", uint64_t{0}});
    send(type, numbered(std::move(fields)));
  }

  void sendPart(const std::string &type) {
    if (blocks.back().kind != Kind::Call)
      sendWithinItem(type, {{"part", jsonObject(describePart(blocks.back()))}});
  }

  /// `stage` is "delta" or "done".
  void sendText(const std::string &stage, runtime::Field text) {
    const Block &block = blocks.back();
    if (block.kind == Kind::Reasoning)
      sendWithinItem("response.reasoning_text." + stage, {std::move(text)});
    else if (block.kind == Kind::Content)
      sendWithinItem("response.output_text." + stage,
                     {std::move(text), {"logprobs", JsonText{"[]"}}});
    else
      sendWithinItem("response.function_call_arguments." + stage, {std::move(text)});
  }

  void sendBlockStart() override {
    sendItem("response.output_item.added", /*isDone=*/false);
    sendPart("response.content_part.added");
  }

  void sendDelta(const std::string &text) override { sendText("delta", {"delta", text}); }

  void sendBlockEnd() override {
    const Block &block = blocks.back();
    sendText("done", {block.kind == Kind::Call ? "arguments" : "text", block.text});
    sendPart("response.content_part.done");
    sendItem("response.output_item.done", /*isDone=*/true);
  }

  void sendEnd() override { send("response." + status(), numbered({{"response", spellWhole()}})); }

  std::string id = runtime::randomId("resp_");
  int64_t created = std::time(nullptr);
  uint64_t events = 0;
  std::optional<JsonText> failure;
};

} // namespace

std::unique_ptr<Reply> makeResponsesReply(ReplyContext context) {
  return std::make_unique<ResponsesReply>(std::move(context));
}

} // namespace diecast::server
