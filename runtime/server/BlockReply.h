// The Responses API and Anthropic's both give a reply as a list of blocks: reasoning, text and
// calls. In a stream, each block opens, grows and closes before the next.
#pragma once

#include "runtime/chat/ReplyParser.h"
#include "runtime/commands/Record.h"
#include "runtime/server/Reply.h"

namespace diecast::server {

class BlockReply : public Reply {
public:
  explicit BlockReply(ReplyContext context) : Reply(std::move(context)), parser(syntax) {}

  void writeWhole(std::span<const runtime::Progress> progress, const TextSink &sink) final;
  void writeEvents(const runtime::RequestHandle::Update &update, const TextSink &sink) final;

protected:
  using Kind = chat::ReplyPiece::Kind;

  struct Block {
    /// A call's arguments are its text.
    Kind kind;
    /// Random digits.
    std::string id;
    /// Of the tool.
    std::string name = {};
    std::string text = {};
    bool isCutShort = false;
  };

  /// The reply as far as it has come.
  virtual runtime::JsonText spellWhole() const = 0;
  // These send events. The block in question is the last.
  virtual void sendStart() = 0;
  virtual void sendBlockStart() = 0;
  virtual void sendDelta(const std::string &text) = 0;
  virtual void sendBlockEnd() = 0;
  virtual void sendEnd() = 0;

  /// The event's data has its type, and then the fields.
  static std::string spellEvent(const std::string &type, runtime::Record fields);
  void send(const std::string &type, runtime::Record fields) const {
    (*stream)(spellEvent(type, std::move(fields)));
  }

  chat::ReplyParser parser;
  std::vector<Block> blocks;
  std::optional<runtime::Ending> ending;
  std::string stopText;
  /// With the markers around it.
  size_t reasoningTokens = 0;

private:
  void take(const runtime::Progress &progress);
  void takePiece(const chat::ReplyPiece &piece);
  void countReasoning(std::span<const int32_t> ids);

  /// Null unless events are being written.
  const TextSink *stream = nullptr;
  bool hasBegun = false;
  /// The last bytes of the tokens that have been counted, until the reasoning has closed.
  std::optional<std::string> reasoningTail = "";
};

} // namespace diecast::server
