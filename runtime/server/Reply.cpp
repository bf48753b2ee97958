// Choices are numbered prompt by prompt, as their orders are.
#include "runtime/server/Reply.h"

#include "runtime/support/Text.h"
#include "runtime/tokenizer/Unicode.h"

#include <ctime>
#include <random>

namespace diecast::server {

using runtime::Ending;
using runtime::jsonArray;
using runtime::jsonObject;
using runtime::JsonText;
using runtime::Logprobs;
using runtime::Progress;
using runtime::Record;

std::string spellError(int status, std::string_view message, std::string_view parameter,
                       std::string_view code) {
  auto orNull = [](const char *name, std::string_view text) {
    return text.empty() ? runtime::Field{name, JsonText{}}
                        : runtime::Field{name, std::string(text)};
  };
  Record error = {{"message", std::string(message)},
                  {"type", std::string(status >= 500 ? "server_error" : "invalid_request_error")},
                  orNull("param", parameter),
                  orNull("code", code)};
  return jsonObject({{"error", jsonObject(error)}}).text;
}

std::string asEvent(std::string_view data) { return concat("data: ", data, "\n\n"); }

/// A token that is not whole characters is shown by its bytes, so that no two look the same.
static std::string nameToken(const std::string &bytes) {
  if (tokenizer::validPrefixSize(bytes) == bytes.size())
    return bytes;
  std::string name = "bytes:";
  for (unsigned char byte : bytes)
    name += {'\\', 'x', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return name;
}

/// JSON has no infinity, and this is what OpenAI sends for it.
static double finiteLogprob(float logprob) { return std::max(double{logprob}, -9999.0); }

static size_t countCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

Reply::Reply(Query query, std::vector<std::vector<int32_t>> prompts,
             const tokenizer::Tokenizer &tokenizer, std::string model)
    : query(std::move(query)), prompts(std::move(prompts)), tokenizer(tokenizer),
      model(std::move(model)), created(std::time(nullptr)),
      choices(this->prompts.size() * this->query.choices) {
  std::random_device random;
  char digits[25];
  std::snprintf(digits, sizeof(digits), "%08x%08x%08x", random(), random(), random());
  id = concat(this->query.endpoint == Endpoint::Chat ? "chatcmpl-" : "cmpl-", digits);
}

std::string Reply::whole(std::span<const Progress> progress) {
  std::vector<Record> spelled;
  for (const Progress &one : progress)
    spelled.push_back(spellChoice(one));
  return envelope(spelled, /*hasUsage=*/true);
}

std::string Reply::events(const runtime::Ticket::News &news) {
  std::string text;
  for (const Progress &progress : news.progress)
    text += asEvent(envelope({spellChoice(progress)}, /*hasUsage=*/false));
  if (news.isLast && query.streamsUsage)
    text += asEvent(envelope({}, /*hasUsage=*/true));
  return news.isLast ? text + asEvent("[DONE]") : text;
}

Record Reply::spellChoice(const Progress &progress) {
  bool isFirst = !std::exchange(choices[progress.index].hasBegun, true);
  newTokens += progress.ids.size() + (progress.ending == Ending::Eos);
  if (isFirst && progress.index % query.choices == 0)
    cachedTokens += progress.cachedTokens;

  Record choice = {{"index", progress.index}};
  bool hasLogprobs = query.settings.logprobs.has_value();
  if (query.endpoint == Endpoint::Chat) {
    Record message = {{"content", progress.text}};
    if (isFirst)
      message.insert(message.begin(), {"role", std::string("assistant")});
    choice.push_back({query.streams ? "delta" : "message", jsonObject(message)});
    choice.push_back({"logprobs", hasLogprobs ? chatLogprobs(progress) : JsonText{}});
  } else {
    choice.push_back({"text", (isFirst ? echoOf(progress.index) : "") + progress.text});
    choice.push_back({"logprobs", hasLogprobs ? textLogprobs(progress, isFirst) : JsonText{}});
  }
  choice.push_back({"finish_reason", JsonText{}});
  if (progress.ending)
    choice.back().value = std::string(progress.ending == Ending::Length ? "length" : "stop");
  return choice;
}

std::string Reply::echoOf(size_t choice) const {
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

JsonText Reply::chatLogprobs(const Progress &progress) const {
  auto describe = [&](int32_t token, float logprob) {
    std::string bytes = tokenizer.bytesOf(token);
    return Record{{"token", nameToken(bytes)},
                  {"logprob", finiteLogprob(logprob)},
                  {"bytes", jsonArray(std::vector<uint8_t>(bytes.begin(), bytes.end()))}};
  };
  std::vector<Record> content;
  for (const Logprobs &logprobs : std::span(progress.logprobs).first(progress.ids.size())) {
    std::vector<Record> top;
    top.reserve(logprobs.top.size());
    for (auto [token, logprob] : logprobs.top)
      top.push_back(describe(token, logprob));
    content.push_back(describe(logprobs.id, logprobs.drawn));
    content.back().push_back({"top_logprobs", jsonArray(top)});
  }
  return jsonObject({{"content", jsonArray(content)}});
}

/// A stopping EOS is listed, since clients that score a prompt drop the last entry unseen.
JsonText Reply::textLogprobs(const Progress &progress, bool isFirst) {
  Choice &choice = choices[progress.index];
  std::span prompt = prompts[progress.index / query.choices];
  std::vector<runtime::Value> tokens, own, tops, offsets;
  auto addToken = [&](int32_t token) {
    tokens.emplace_back(nameToken(tokenizer.bytesOf(token)));
    offsets.emplace_back(choice.characters);
    choice.characters += countCharacters(choice.decoder->push(token));
  };
  auto add = [&](const Logprobs &logprobs) {
    addToken(logprobs.id);
    own.emplace_back(finiteLogprob(logprobs.drawn));
    Record top;
    auto offer = [&](int32_t token, float logprob) {
      std::string name = nameToken(tokenizer.bytesOf(token));
      if (std::ranges::count(top, name, &runtime::Field::name) == 0)
        top.push_back({name, finiteLogprob(logprob)});
    };
    for (auto [token, logprob] : logprobs.top)
      offer(token, logprob);
    offer(logprobs.id, logprobs.drawn);
    tops.emplace_back(jsonObject(top));
  };

  if (isFirst)
    choice.decoder.emplace(tokenizer, prompt.first(query.echoes ? 0 : prompt.size()));
  if (isFirst && query.echoes) {
    addToken(prompt.front());
    own.emplace_back();
    tops.emplace_back();
    std::ranges::for_each(progress.promptLogprobs, add);
    choice.characters = countCharacters(echoOf(progress.index));
  }
  std::ranges::for_each(progress.logprobs, add);
  return jsonObject({{"tokens", jsonArray(tokens)},
                     {"token_logprobs", jsonArray(own)},
                     {"top_logprobs", jsonArray(tops)},
                     {"text_offset", jsonArray(offsets)}});
}

std::string Reply::envelope(const std::vector<Record> &spelled, bool hasUsage) const {
  std::string object = query.endpoint != Endpoint::Chat ? "text_completion"
                       : query.streams                  ? "chat.completion.chunk"
                                                        : "chat.completion";
  Record record = {{"id", id},
                   {"object", object},
                   {"created", created},
                   {"model", model},
                   {"choices", jsonArray(spelled)}};
  if (hasUsage) {
    size_t promptTokens = 0;
    for (const std::vector<int32_t> &prompt : prompts)
      promptTokens += prompt.size();
    Record usage = {{"prompt_tokens", promptTokens},
                    {"completion_tokens", newTokens},
                    {"total_tokens", promptTokens + newTokens},
                    {"prompt_tokens_details", jsonObject({{"cached_tokens", cachedTokens}})}};
    record.push_back({"usage", jsonObject(usage)});
  } else if (query.streamsUsage) {
    record.push_back({"usage", JsonText{}});
  }
  return jsonObject(record).text;
}

} // namespace diecast::server
