// Splits a reply into reasoning, content and tool calls as it streams. How the text is cut into
// chunks changes only how the pieces are cut.
#pragma once

#include "runtime/chat/ArgumentReader.h"
#include "runtime/chat/ReplySyntax.h"

namespace diecast::chat {

struct ReplyPiece {
  enum class Kind : uint8_t {
    Reasoning,
    Content,
    /// A call begins, and the text is the tool's name.
    Call,
    /// More of the last call's JSON.
    Arguments,
  };

  Kind kind;
  /// Never empty.
  std::string text;
};

class ReplyParser {
public:
  /// Without a syntax, all text is content.
  explicit ReplyParser(std::shared_ptr<const ReplySyntax> syntax);

  /// The pieces that this text settles. With `isLast`, also all that was held back.
  std::vector<ReplyPiece> push(std::string_view text, bool isLast);

  size_t callCount() const { return calls; }
  /// Whether there is a call, and the text did not end inside one.
  bool hasWholeCalls() const { return calls != 0 && !arguments; }

private:
  enum class Place : uint8_t {
    BeforeReasoning,
    Reasoning,
    BeforeAnswer,
    Content,
    AtTrigger,
    Arguments,
    AfterCall,
  };

  // These return false when they need more text.
  bool step(Scanner &scanner);
  bool openReasoning(Scanner &scanner);
  bool readReasoning(Scanner &scanner);
  bool openAnswer(Scanner &scanner);
  bool readContent(Scanner &scanner);
  bool readTrigger(Scanner &scanner);
  bool readArguments(Scanner &scanner);
  bool closeCall(Scanner &scanner);

  /// Starts a call if the text begins with one of `leads`, a tool's name and what follows a name.
  Fit openCall(Scanner &scanner, const Spellings &leads);
  /// Emits text up to one of `ends`, and tells whether that is next. Blanks before it are dropped.
  bool readText(Scanner &scanner, ReplyPiece::Kind kind, std::span<const std::string> ends);
  void emit(ReplyPiece::Kind kind, std::string_view text);
  bool moveTo(Place next);

  std::shared_ptr<const ReplySyntax> syntax;
  Place place = Place::BeforeAnswer;
  /// What may be the start of markup.
  std::string pending;
  /// Blanks that are text only if more text follows.
  std::string blanks;
  /// Whether the last thing read was markup, after which blanks are dropped.
  bool followsMarkup = false;
  size_t calls = 0;
  std::unique_ptr<ArgumentReader> arguments;
  std::vector<ReplyPiece> pieces;
};

/// Pieces, joined by their kind.
struct ReplyMessage {
  struct Call {
    /// Empty if these arguments continue a call that began before the pieces.
    std::string name;
    std::string arguments = {};
  };

  explicit ReplyMessage(std::vector<ReplyPiece> pieces);

  std::string reasoning, content;
  std::vector<Call> calls;
};

} // namespace diecast::chat
