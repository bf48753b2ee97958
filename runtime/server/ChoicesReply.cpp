// A reply as OpenAI's completions and chat completions spell it. Choices are numbered prompt by
// prompt, as their orders are.
#include "runtime/chat/Json.h"
#include "runtime/commands/Tools.h"
#include "runtime/server/Reply.h"
#include "runtime/server/Tokens.h"
#include "runtime/support/Text.h"

#include <ctime>
#include <nlohmann/json.hpp>

namespace diecast::server {

using runtime::Ending;
using runtime::jsonArray;
using runtime::jsonObject;
using runtime::JsonText;
using runtime::Logprobs;
using runtime::Progress;
using runtime::Record;

static std::string asEvent(std::string_view data) { return concat("data: ", data, "\n\n"); }

/// JSON has no infinity, and this is what OpenAI sends for it.
static double finiteLogprob(float logprob) { return std::max(double{logprob}, -9999.0); }

static size_t countCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

static std::string spellScalar(const nlohmann::json &value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// The inside of a JSON string, in slices of whole characters.
static void writeEscaped(std::string_view text, const TextSink &sink) {
  constexpr size_t sliceBytes = 4096;
  while (!text.empty()) {
    size_t size = std::min(text.size(), sliceBytes);
    while (size < text.size() && (text[size] & 0xc0) == 0x80)
      ++size;
    sink(chat::escapeJson(text.substr(0, size)));
    text.remove_prefix(size);
  }
}

namespace {

class ChoicesReply final : public Reply {
public:
  explicit ChoicesReply(ReplyContext context);

  void writeWhole(std::span<const Progress> progress, const TextSink &sink) override;
  void writeEvents(const runtime::RequestHandle::Update &update, const TextSink &sink) override;
  void writeFailure(const HttpResponse &refusal, const TextSink &sink) override {
    sink(asEvent(refusal.body));
  }

private:
  struct Choice {
    bool hasBegun = false;
    /// In a chat.
    std::optional<chat::ReplyParser> parser;
    /// Follows the tokens that have log-probabilities, for their offsets in the text.
    std::optional<tokenizer::StreamDecoder> decoder;
    size_t characters = 0;
  };

  void writeChoice(const Progress &progress, const TextSink &sink);
  void writeMessage(const Progress &progress, bool isFirst, const TextSink &sink);
  std::string echoOf(size_t choice) const;
  void writeChatLogprobs(const Progress &progress, const TextSink &sink) const;
  JsonText spellAlternatives(const Logprobs &logprobs) const;
  void writeTextLogprobs(const Progress &progress, bool isFirst, const TextSink &sink);
  void writeEnvelope(std::span<const Progress> progress, bool hasUsage, const TextSink &sink);

  /// What each object starts with, up to its choices.
  std::string opening;
  std::vector<Choice> choices;
};

} // namespace

std::unique_ptr<Reply> makeChoicesReply(ReplyContext context) {
  return std::make_unique<ChoicesReply>(std::move(context));
}

ChoicesReply::ChoicesReply(ReplyContext context)
    : Reply(std::move(context)), choices(prompts.size() * query.choices) {
  bool isChat = query.endpoint == Endpoint::Chat;
  const char *object = !isChat         ? "text_completion"
                       : query.streams ? "chat.completion.chunk"
                                       : "chat.completion";
  opening = concat(R"({"id": ")", runtime::randomId(isChat ? "chatcmpl-" : "cmpl-"),
                   R"(", "object": ")", object, R"(", "created": )", std::time(nullptr),
                   R"(, "model": )", spellScalar(model), R"(, "choices": )");
}

void ChoicesReply::writeWhole(std::span<const Progress> progress, const TextSink &sink) {
  writeEnvelope(progress, /*hasUsage=*/true, sink);
}

void ChoicesReply::writeEvents(const runtime::RequestHandle::Update &update, const TextSink &sink) {
  auto writeEvent = [&](std::span<const Progress> progress, bool hasUsage) {
    sink("data: ");
    writeEnvelope(progress, hasUsage, sink);
    sink("\n\n");
  };
  for (const Progress &progress : update.progress)
    writeEvent({&progress, 1}, query.streamsUsageAlways);
  if (update.isLast && query.streamsUsage)
    writeEvent({}, /*hasUsage=*/true);
  if (update.isLast)
    sink(asEvent("[DONE]"));
}

void ChoicesReply::writeChoice(const Progress &progress, const TextSink &sink) {
  bool isFirst = !std::exchange(choices[progress.index].hasBegun, true);
  count(progress, isFirst && progress.index % query.choices == 0);

  bool isChat = query.endpoint == Endpoint::Chat;
  sink(concat(R"({"index": )", progress.index));
  if (isChat) {
    sink(query.streams ? R"(, "delta": {)" : R"(, "message": {)");
    writeMessage(progress, isFirst, sink);
  } else {
    sink(R"(, "text": ")");
    writeEscaped(isFirst ? echoOf(progress.index) : "", sink);
    writeEscaped(progress.text, sink);
  }
  sink(isChat ? R"(}, "logprobs": )" : R"(", "logprobs": )");
  if (!query.settings.logprobs)
    sink("null");
  else if (isChat)
    writeChatLogprobs(progress, sink);
  else
    writeTextLogprobs(progress, isFirst, sink);
  sink(R"(, "finish_reason": )");
  bool hasCalls = isChat && choices[progress.index].parser->hasWholeCalls();
  sink(!progress.ending                    ? "null}"
       : progress.ending == Ending::Length ? R"("length"})"
       : hasCalls                          ? R"("tool_calls"})"
                                           : R"("stop"})");
}

/// The members of a message, or of what a chunk adds to one.
void ChoicesReply::writeMessage(const Progress &progress, bool isFirst, const TextSink &sink) {
  std::optional<chat::ReplyParser> &parser = choices[progress.index].parser;
  if (isFirst) {
    parser.emplace(syntax);
    sink(R"("role": "assistant", )");
  }
  chat::ReplyMessage message(parser->push(progress.text, progress.ending.has_value()));
  auto writeText = [&](std::string_view key, std::string_view text) {
    sink(concat('"', key, R"(": ")"));
    writeEscaped(text, sink);
    sink("\"");
  };
  if (message.content.empty() && !message.calls.empty())
    sink(R"("content": null)");
  else
    writeText("content", message.content);
  if (!message.reasoning.empty()) {
    sink(", ");
    writeText("reasoning_content", message.reasoning);
  }
  if (message.calls.empty())
    return;
  std::optional<size_t> firstIndex;
  if (query.streams)
    firstIndex = parser->callCount() - message.calls.size();
  sink(R"(, "tool_calls": )" + runtime::spellCalls(message.calls, firstIndex).text);
}

std::string ChoicesReply::echoOf(size_t choice) const {
  if (!query.echoes)
    return "";
  size_t prompt = choice / query.choices;
  if (const auto *text = std::get_if<std::string>(&query.prompts[prompt]))
    return *text;
  // A character that the prompt leaves unfinished belongs to the completion.
  tokenizer::StreamDecoder decoder(tokenizer);
  std::string text;
  for (int32_t token : prompts[prompt])
    text += decoder.push(token);
  std::string rest = decoder.finish();
  while (rest.ends_with("\uFFFD"))
    rest.resize(rest.size() - 3);
  return text + rest;
}

void ChoicesReply::writeChatLogprobs(const Progress &progress, const TextSink &sink) const {
  auto describe = [&](int32_t token, float logprob) {
    std::string bytes = tokenizer.bytesOf(token);
    return Record{{"token", nameToken(bytes)},
                  {"logprob", finiteLogprob(logprob)},
                  {"bytes", jsonArray(std::vector<uint8_t>(bytes.begin(), bytes.end()))}};
  };
  sink(R"({"content": )");
  writeArray(progress.ids.size(), sink, [&](size_t index) {
    const Logprobs &logprobs = progress.logprobs[index];
    std::vector<Record> top;
    top.reserve(logprobs.top.size());
    for (auto [token, logprob] : logprobs.top)
      top.push_back(describe(token, logprob));
    Record entry = describe(logprobs.id, logprobs.drawn);
    entry.push_back({"top_logprobs", jsonArray(top)});
    sink(jsonObject(entry).text);
  });
  sink("}");
}

JsonText ChoicesReply::spellAlternatives(const Logprobs &logprobs) const {
  Record top;
  auto offer = [&](int32_t token, float logprob) {
    std::string name = nameToken(tokenizer.bytesOf(token));
    if (std::ranges::count(top, name, &runtime::Field::name) == 0)
      top.push_back({name, finiteLogprob(logprob)});
  };
  for (auto [token, logprob] : logprobs.top)
    offer(token, logprob);
  offer(logprobs.id, logprobs.drawn);
  return jsonObject(top);
}

/// A stopping EOS is listed, since clients that score a prompt drop the last entry unseen.
void ChoicesReply::writeTextLogprobs(const Progress &progress, bool isFirst, const TextSink &sink) {
  Choice &choice = choices[progress.index];
  std::span prompt = prompts[progress.index / query.choices];
  if (isFirst)
    choice.decoder.emplace(tokenizer, prompt.first(query.echoes ? 0 : prompt.size()));
  size_t echoed = isFirst && query.echoes ? 1 + progress.promptLogprobs.size() : 0;
  size_t count = echoed + progress.logprobs.size();
  // Null for the first token of the prompt, which nothing predicts.
  auto entryAt = [&](size_t index) {
    return index >= echoed ? &progress.logprobs[index - echoed]
           : index == 0    ? nullptr
                           : &progress.promptLogprobs[index - 1];
  };
  auto tokenAt = [&](size_t index) { return entryAt(index) ? entryAt(index)->id : prompt.front(); };

  sink(R"({"tokens": )");
  writeArray(count, sink, [&](size_t index) {
    sink(spellScalar(nameToken(tokenizer.bytesOf(tokenAt(index)))));
  });
  sink(R"(, "token_logprobs": )");
  writeArray(count, sink, [&](size_t index) {
    sink(entryAt(index) ? spellScalar(finiteLogprob(entryAt(index)->drawn)) : "null");
  });
  sink(R"(, "top_logprobs": )");
  writeArray(count, sink, [&](size_t index) {
    sink(entryAt(index) ? spellAlternatives(*entryAt(index)).text : "null");
  });
  sink(R"(, "text_offset": )");
  writeArray(count, sink, [&](size_t index) {
    sink(concat(choice.characters));
    choice.characters += countCharacters(choice.decoder->push(tokenAt(index)));
    if (index + 1 == echoed)
      choice.characters = countCharacters(echoOf(progress.index));
  });
  sink("}");
}

void ChoicesReply::writeEnvelope(std::span<const Progress> progress, bool hasUsage,
                                 const TextSink &sink) {
  sink(opening);
  writeArray(progress.size(), sink, [&](size_t index) { writeChoice(progress[index], sink); });
  if (hasUsage) {
    auto [promptTokens, cachedTokens, newTokens] = usage;
    Record counts = {{"prompt_tokens", promptTokens},
                     {"completion_tokens", newTokens},
                     {"total_tokens", promptTokens + newTokens},
                     {"prompt_tokens_details", jsonObject({{"cached_tokens", cachedTokens}})}};
    sink(R"(, "usage": )" + jsonObject(counts).text);
  } else if (query.streamsUsage) {
    sink(R"(, "usage": null)");
  }
  sink("}");
}

} // namespace diecast::server
