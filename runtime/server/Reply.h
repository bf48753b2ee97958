// Spells the progress of a query as OpenAI does: in one object, or as server-sent events.
#pragma once

#include "runtime/commands/Record.h"
#include "runtime/engine/Service.h"
#include "runtime/server/Query.h"

namespace diecast::server {

/// `parameter` and `code` are null where they are empty.
std::string spellError(int status, std::string_view message, std::string_view parameter = {},
                       std::string_view code = {});
std::string asEvent(std::string_view data);

class Reply {
public:
  /// `prompts` has the ids of each of the query's. The tokenizer must outlive the reply.
  Reply(Query query, std::vector<std::vector<int32_t>> prompts,
        const tokenizer::Tokenizer &tokenizer, std::string model);

  /// `progress` is all there is of each choice.
  std::string whole(std::span<const runtime::Progress> progress);
  std::string events(const runtime::Ticket::News &news);

private:
  struct Choice {
    bool hasBegun = false;
    /// Follows the tokens that have log-probabilities, for their offsets in the text.
    std::optional<tokenizer::StreamDecoder> decoder;
    size_t characters = 0;
  };

  runtime::Record spellChoice(const runtime::Progress &progress);
  std::string echoOf(size_t choice) const;
  runtime::JsonText chatLogprobs(const runtime::Progress &progress) const;
  runtime::JsonText textLogprobs(const runtime::Progress &progress, bool isFirst);
  std::string envelope(const std::vector<runtime::Record> &choices, bool hasUsage) const;

  Query query;
  std::vector<std::vector<int32_t>> prompts;
  const tokenizer::Tokenizer &tokenizer;
  std::string model;
  std::string id;
  int64_t created;
  std::vector<Choice> choices;
  size_t cachedTokens = 0;
  size_t newTokens = 0;
};

} // namespace diecast::server
