// Spells the progress of a query as its API does: in one object, or as server-sent events.
#pragma once

#include "runtime/chat/ReplySyntax.h"
#include "runtime/engine/Service.h"
#include "runtime/server/Http.h"
#include "runtime/server/Query.h"

namespace diecast::server {

/// What a reply knows before its first token.
struct ReplyContext {
  Query query;
  /// The ids of each of the query's.
  std::vector<std::vector<int32_t>> prompts;
  /// Null if the text has no markup.
  std::shared_ptr<const chat::ReplySyntax> syntax;
  /// It must outlive the reply.
  const tokenizer::Tokenizer &tokenizer;
  std::string model;
};

/// It is written in small parts, since its text can take many times the memory of the progress.
class Reply : protected ReplyContext {
public:
  explicit Reply(ReplyContext context) : ReplyContext(std::move(context)) {
    for (const std::vector<int32_t> &prompt : prompts)
      usage.promptTokens += prompt.size();
  }
  virtual ~Reply() = default;

  const Usage &tokensSoFar() const { return usage; }
  bool echoes() const { return query.echoes; }
  /// `progress` is all there is of each choice.
  virtual void writeWhole(std::span<const runtime::Progress> progress, const TextSink &sink) = 0;
  virtual void writeEvents(const runtime::RequestHandle::Update &update, const TextSink &sink) = 0;
  /// The last event of a stream that has failed.
  virtual void writeFailure(const HttpResponse &refusal, const TextSink &sink) = 0;

protected:
  /// `isFirst` for the first progress of a prompt's first choice.
  void count(const runtime::Progress &progress, bool isFirst) {
    usage.newTokens += progress.ids.size() + (progress.ending == runtime::Ending::Eos);
    usage.cachedTokens += isFirst ? progress.cachedTokens : 0;
  }

  Usage usage;
};

/// For /v1/completions and /v1/chat/completions.
std::unique_ptr<Reply> makeChoicesReply(ReplyContext context);
std::unique_ptr<Reply> makeResponsesReply(ReplyContext context);
std::unique_ptr<Reply> makeMessagesReply(ReplyContext context);

} // namespace diecast::server
