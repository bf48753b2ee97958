// A reply as Anthropic's Messages API spells it.
#include "runtime/commands/Tools.h"
#include "runtime/server/BlockReply.h"
#include "runtime/server/Refusal.h"
#include "runtime/support/Text.h"

namespace diecast::server {
namespace {

using namespace std::string_literals;
using runtime::jsonObject;
using runtime::JsonText;
using runtime::Record;

class MessagesReply final : public BlockReply {
public:
  using BlockReply::BlockReply;

  void writeFailure(const HttpResponse &refusal, const TextSink &sink) override {
    sink(concat("event: error\ndata: ", inAnthropicForm(refusal).body, "\n\n"));
  }

private:
  /// Clients send the signature of thinking back unread, so the block's id will do.
  static Record describe(const Block &block) {
    if (block.kind == Kind::Reasoning)
      return {{"type", "thinking"s}, {"thinking", block.text}, {"signature", block.id}};
    if (block.kind == Kind::Content)
      return {{"type", "text"s}, {"text", block.text}};
    return {{"type", "tool_use"s},
            {"id", "toolu_" + block.id},
            {"name", block.name},
            {"input", JsonText{block.text.empty() || block.isCutShort ? "{}" : block.text}}};
  }

  Record describeStop() const {
    bool isAtString = ending == runtime::Ending::StopString;
    runtime::Value reason = JsonText{}, sequence = JsonText{};
    if (ending)
      reason = ending == runtime::Ending::Length ? "max_tokens"s
               : isAtString                      ? "stop_sequence"s
               : parser.hasWholeCalls()          ? "tool_use"s
                                                 : "end_turn"s;
    if (isAtString)
      sequence = stopText;
    return {{"stop_reason", reason}, {"stop_sequence", sequence}};
  }

  /// Here the input does not include what was cached.
  JsonText spellUsage() const {
    return jsonObject({{"input_tokens", usage.promptTokens - usage.cachedTokens},
                       {"cache_creation_input_tokens", uint64_t{0}},
                       {"cache_read_input_tokens", usage.cachedTokens},
                       {"output_tokens", usage.newTokens}});
  }

  JsonText spellWhole() const override {
    std::vector<Record> content;
    std::ranges::transform(blocks, std::back_inserter(content), describe);
    Record message = {{"id", id},
                      {"type", "message"s},
                      {"role", "assistant"s},
                      {"model", model},
                      {"content", runtime::jsonArray(content)},
                      {"usage", spellUsage()}};
    std::ranges::move(describeStop(), std::back_inserter(message));
    return jsonObject(message);
  }

  void sendStart() override { send("message_start", {{"message", spellWhole()}}); }

  void sendBlockStart() override {
    send("content_block_start",
         {{"index", blocks.size() - 1}, {"content_block", jsonObject(describe(blocks.back()))}});
  }

  void sendBlockDelta(const std::string &type, const std::string &key, const std::string &text) {
    send("content_block_delta",
         {{"index", blocks.size() - 1}, {"delta", jsonObject({{"type", type}, {key, text}})}});
  }

  void sendDelta(const std::string &text) override {
    if (blocks.back().kind == Kind::Reasoning)
      sendBlockDelta("thinking_delta", "thinking", text);
    else if (blocks.back().kind == Kind::Content)
      sendBlockDelta("text_delta", "text", text);
    else
      sendBlockDelta("input_json_delta", "partial_json", text);
  }

  void sendBlockEnd() override {
    if (blocks.back().kind == Kind::Reasoning)
      sendBlockDelta("signature_delta", "signature", blocks.back().id);
    send("content_block_stop", {{"index", blocks.size() - 1}});
  }

  void sendEnd() override {
    send("message_delta", {{"delta", jsonObject(describeStop())}, {"usage", spellUsage()}});
    send("message_stop", {});
  }

  std::string id = runtime::randomId("msg_");
};

} // namespace

std::unique_ptr<Reply> makeMessagesReply(ReplyContext context) {
  return std::make_unique<MessagesReply>(std::move(context));
}

} // namespace diecast::server
