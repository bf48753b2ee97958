// A query for one of these APIs has one prompt and one choice.
#include "runtime/server/BlockReply.h"

#include "runtime/commands/Tools.h"
#include "runtime/support/Text.h"

namespace diecast::server {

void BlockReply::writeWhole(std::span<const runtime::Progress> progress, const TextSink &sink) {
  take(progress.front());
  sink(spellWhole().text);
}

void BlockReply::writeEvents(const runtime::RequestHandle::Update &update, const TextSink &sink) {
  stream = &sink;
  for (const runtime::Progress &progress : update.progress)
    take(progress);
  stream = nullptr;
}

std::string BlockReply::spellEvent(const std::string &type, runtime::Record fields) {
  fields.insert(fields.begin(), {"type", type});
  return concat("event: ", type, "\ndata: ", runtime::jsonObject(fields).text, "\n\n");
}

void BlockReply::take(const runtime::Progress &progress) {
  bool isFirst = !std::exchange(hasBegun, true);
  count(progress, isFirst);
  if (stream && isFirst)
    sendStart();
  countReasoning(progress.ids);
  for (const chat::ReplyPiece &piece : parser.push(progress.text, progress.ending.has_value()))
    takePiece(piece);
  if (!progress.ending)
    return;

  if (blocks.empty() || blocks[0].kind != Kind::Reasoning)
    reasoningTokens = 0;
  ending = progress.ending;
  stopText = progress.stopText;
  if (!blocks.empty()) {
    Block &last = blocks.back();
    last.isCutShort =
        last.kind == Kind::Call ? !parser.hasWholeCalls() : ending == runtime::Ending::Length;
    if (stream)
      sendBlockEnd();
  }
  if (stream)
    sendEnd();
}

void BlockReply::takePiece(const chat::ReplyPiece &piece) {
  bool isCall = piece.kind == Kind::Call;
  if (isCall || blocks.empty() ||
      (piece.kind != Kind::Arguments && piece.kind != blocks.back().kind)) {
    if (stream && !blocks.empty())
      sendBlockEnd();
    blocks.push_back({piece.kind, runtime::randomId(""), isCall ? piece.text : ""});
    if (stream)
      sendBlockStart();
  }
  if (isCall)
    return;
  blocks.back().text += piece.text;
  if (stream)
    sendDelta(piece.text);
}

void BlockReply::countReasoning(std::span<const int32_t> ids) {
  if (!syntax || !syntax->mayReason())
    return;
  const std::string &close = syntax->format->reasoningClose;
  for (size_t index = 0; index < ids.size() && reasoningTail; ++index, ++reasoningTokens) {
    std::string &tail = *reasoningTail;
    tail.erase(0, tail.size() - std::min(tail.size(), close.size()));
    if ((tail += tokenizer.bytesOf(ids[index])).find(close) != std::string::npos)
      reasoningTail.reset();
  }
}

} // namespace diecast::server
