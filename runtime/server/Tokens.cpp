// /tokenize and /detokenize have vLLM's forms, which routers use.
#include "runtime/server/Tokens.h"

#include "runtime/chat/Json.h"
#include "runtime/support/Text.h"
#include "runtime/tokenizer/Unicode.h"

namespace diecast::server {

std::string nameToken(const std::string &bytes) {
  if (tokenizer::validPrefixSize(bytes) == bytes.size())
    return bytes;
  std::string name = "bytes:";
  for (unsigned char byte : bytes)
    name += {'\\', 'x', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return name;
}

Result<std::vector<int32_t>> tokensOf(runtime::Session &session, Query &query) {
  const tokenizer::Tokenizer &tokenizer = **session.tokenizer();
  runtime::Prompt prompt = std::move(query.prompts.front());
  if (const auto *text = std::get_if<std::string>(&prompt))
    return tokenizer.encode(*text, {.addSpecialTokens = query.addsSpecialTokens});
  auto request = runtime::encodePrompt(session, {std::move(prompt), {}}, SIZE_MAX);
  DIECAST_TRY(request);
  for (int32_t id : request->prompt)
    if (!tokenizer.hasToken(id))
      return fail("the tokenizer has no token with the id ", id);
  return std::move(request->prompt);
}

static void writeDetokenized(const tokenizer::Tokenizer &tokenizer, std::span<const int32_t> ids,
                             const TextSink &sink) {
  tokenizer::StreamDecoder decoder(tokenizer, {}, {.skipSpecialTokens = false});
  sink(R"({"prompt": ")");
  for (int32_t id : ids)
    sink(chat::escapeJson(decoder.push(id)));
  sink(chat::escapeJson(decoder.finish()) + "\"}");
}

void writeTokens(runtime::Session &session, const Query &query, std::span<const int32_t> ids,
                 const TextSink &sink) {
  const tokenizer::Tokenizer &tokenizer = **session.tokenizer();
  if (query.endpoint == Endpoint::CountTokens)
    return sink(concat(R"({"input_tokens": )", ids.size(), "}"));
  if (query.endpoint == Endpoint::Detokenize)
    return writeDetokenized(tokenizer, ids, sink);
  sink(concat(R"({"count": )", ids.size(), R"(, "max_model_len": )", session.manifest.context,
              R"(, "tokens": )"));
  writeArray(ids.size(), sink, [&](size_t index) { sink(concat(ids[index])); });
  sink(R"(, "token_strs": )");
  if (query.namesTokens)
    writeArray(ids.size(), sink, [&](size_t index) {
      sink(chat::quoteJson(nameToken(tokenizer.bytesOf(ids[index]))));
    });
  sink(query.namesTokens ? "}" : "null}");
}

} // namespace diecast::server
