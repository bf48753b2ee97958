// A state machine over the places of a ReplyFormat. It reads each byte a bounded number of times.
#include "runtime/chat/ReplyParser.h"

#include <algorithm>
#include <utility>

namespace diecast::chat {

using PieceKind = ReplyPiece::Kind;

ReplyParser::ReplyParser(std::shared_ptr<const ReplySyntax> given) : syntax(std::move(given)) {
  if (syntax && syntax->mayReason())
    place = syntax->start == ReplySyntax::Start::InReasoning ? Place::Reasoning
                                                             : Place::BeforeReasoning;
}

std::vector<ReplyPiece> ReplyParser::push(std::string_view text, bool isLast) {
  if (!syntax) {
    emit(PieceKind::Content, text);
    return std::exchange(pieces, {});
  }
  pending += text;
  Scanner scanner{pending, isLast};
  while (step(scanner)) {
  }
  pending.erase(0, pending.size() - scanner.rest.size());
  if (isLast && place == Place::Content)
    emit(PieceKind::Content, blanks);
  return std::exchange(pieces, {});
}

void ReplyParser::emit(PieceKind kind, std::string_view text) {
  if (text.empty())
    return;
  if (pieces.empty() || pieces.back().kind != kind || kind == PieceKind::Call)
    pieces.push_back({kind, ""});
  pieces.back().text += text;
}

/// Takes note that markup has been read.
bool ReplyParser::moveTo(Place next) {
  place = next;
  blanks.clear();
  followsMarkup = true;
  return true;
}

bool ReplyParser::step(Scanner &scanner) {
  switch (place) {
  case Place::BeforeReasoning:
    return openReasoning(scanner);
  case Place::Reasoning:
    return readReasoning(scanner);
  case Place::BeforeAnswer:
    return openAnswer(scanner);
  case Place::Content:
    return readContent(scanner);
  case Place::AtTrigger:
    return readTrigger(scanner);
  case Place::Arguments:
    return readArguments(scanner);
  default:
    return closeCall(scanner);
  }
}

bool ReplyParser::readText(Scanner &scanner, PieceKind kind, std::span<const std::string> ends) {
  std::vector<std::string_view> stops(ends.begin(), ends.end());
  if (syntax->skipsSpecialTokens && (kind == PieceKind::Reasoning || !syntax->isAnswerConstrained))
    for (const SpecialToken &token : syntax->markers)
      stops.emplace_back(token.spelling);
  while (true) {
    auto [text, marker] = scanner.takeUntil(stops);
    if (followsMarkup)
      text = trimStart(text);
    if (std::string_view words = ends.empty() ? text : trimEnd(text); !words.empty()) {
      emit(kind, std::exchange(blanks, "").append(words));
      text.remove_prefix(words.size());
      followsMarkup = false;
    }
    blanks += text;
    if (marker.empty() || std::ranges::count(ends, marker) != 0)
      return !marker.empty();
    scanner.take(marker.size());
  }
}

bool ReplyParser::openReasoning(Scanner &scanner) {
  blanks += scanner.takeBlanks();
  Fit fit = scanner.takeMarker(syntax->format->reasoningOpen);
  if (fit == Fit::None)
    place = Place::BeforeAnswer;
  return fit == Fit::Whole ? moveTo(Place::Reasoning) : fit == Fit::None;
}

bool ReplyParser::readReasoning(Scanner &scanner) {
  const std::string &close = syntax->format->reasoningClose;
  if (!readText(scanner, PieceKind::Reasoning, {&close, 1}))
    return false;
  scanner.take(close.size());
  return moveTo(Place::BeforeAnswer);
}

bool ReplyParser::openAnswer(Scanner &scanner) {
  const ReplyFormat &format = *syntax->format;
  if (std::string_view taken = scanner.takeBlanks(); !followsMarkup)
    blanks += taken;
  Fit call = syntax->tools.empty() ? Fit::None : openCall(scanner, format.calls.open);
  if (call == Fit::Whole || (call == Fit::Partial && !scanner.isFinal))
    return call == Fit::Whole;
  Fit answer = format.answerOpen.empty() ? Fit::None : scanner.takeMarker(format.answerOpen);
  if (answer == Fit::Partial || (scanner.rest.empty() && !scanner.isFinal && answer == Fit::None))
    return false;
  if (answer == Fit::Whole)
    blanks.clear();
  followsMarkup = false;
  place = Place::Content;
  return true;
}

bool ReplyParser::readContent(Scanner &scanner) {
  bool mayCall = !syntax->tools.empty() && !syntax->isAnswerConstrained;
  if (!readText(scanner, PieceKind::Content,
                mayCall ? std::span(syntax->format->calls.triggers)
                        : std::span<const std::string>()))
    return false;
  place = Place::AtTrigger;
  return true;
}

/// A call that is cut off before its arguments is dropped. A trigger that starts no call is text.
bool ReplyParser::readTrigger(Scanner &scanner) {
  const CallFormat &format = syntax->format->calls;
  if (Fit fit = openCall(scanner, format.open); fit != Fit::None)
    return fit == Fit::Whole;
  auto trigger = std::ranges::find_if(
      format.triggers, [&](std::string_view one) { return scanner.rest.starts_with(one); });
  emit(PieceKind::Content, std::exchange(blanks, "").append(scanner.take(trigger->size())));
  followsMarkup = false;
  place = Place::Content;
  return true;
}

/// One name may be the start of another, so the longest whole fit counts.
Fit ReplyParser::openCall(Scanner &scanner, const Spellings &leads) {
  const CallFormat &format = syntax->format->calls;
  bool isPartial = false;
  auto fitsAt = [&](size_t offset, std::string_view spelling) {
    Fit fit = fitOf(scanner.rest.substr(offset), spelling);
    isPartial |= fit == Fit::Partial;
    return fit == Fit::Whole;
  };
  const ReplySyntax::Callable *called = nullptr;
  size_t longest = 0;
  for (const std::string &lead : leads) {
    if (!fitsAt(0, lead))
      continue;
    for (const ReplySyntax::Callable &tool : syntax->tools) {
      if (!fitsAt(lead.size(), tool.name))
        continue;
      for (size_t named = lead.size() + tool.name.size();
           const std::string &after : format.afterName)
        if (fitsAt(named, after) && named + after.size() > longest) {
          called = &tool;
          longest = named + after.size();
        }
    }
  }
  if (!called || (isPartial && !scanner.isFinal))
    return isPartial ? Fit::Partial : Fit::None;
  scanner.take(longest);
  emit(PieceKind::Call, called->name);
  ++calls;
  arguments = ArgumentReader::create(format.arguments, called->parameters);
  moveTo(Place::Arguments);
  return Fit::Whole;
}

bool ReplyParser::readArguments(Scanner &scanner) {
  std::string json;
  bool hasEnded = arguments->read(scanner, json);
  emit(PieceKind::Arguments, json);
  if (!hasEnded)
    return false;
  arguments.reset();
  return moveTo(Place::AfterCall);
}

bool ReplyParser::closeCall(Scanner &scanner) {
  const CallFormat &format = syntax->format->calls;
  if (Fit fit = openCall(scanner, format.between); fit != Fit::None)
    return fit == Fit::Whole;
  size_t longest = 0;
  for (const std::string &close : format.close) {
    Fit fit = fitOf(scanner.rest, close);
    if (fit == Fit::Partial)
      return false;
    longest = std::max(longest, fit == Fit::Whole ? close.size() : 0);
  }
  scanner.take(longest);
  return moveTo(Place::Content);
}

ReplyMessage::ReplyMessage(std::vector<ReplyPiece> pieces) {
  for (ReplyPiece &piece : pieces) {
    if (piece.kind == PieceKind::Call)
      calls.push_back({std::move(piece.text)});
    else if (piece.kind == PieceKind::Arguments)
      (calls.empty() ? calls.emplace_back() : calls.back()).arguments += piece.text;
    else
      (piece.kind == PieceKind::Reasoning ? reasoning : content) += piece.text;
  }
}

} // namespace diecast::chat
