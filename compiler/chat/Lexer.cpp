// Cuts a template into tokens, and applies its white-space control.
#include "compiler/chat/Lexer.h"

#include "runtime/tokenizer/Unicode.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast::chat {
namespace {

using llvm::StringRef;

StringRef dropLeadingSpace(StringRef text) {
  while (!text.empty() && isSpace(tokenizer::firstCharacter(text).value))
    text = text.drop_front(tokenizer::firstCharacter(text).size);
  return text;
}

StringRef dropTrailingSpace(StringRef text) {
  while (!text.empty() && isSpace(tokenizer::lastCharacter(text).value))
    text = text.drop_back(tokenizer::lastCharacter(text).size);
  return text;
}

/// Takes the - or + that may follow the opening of a tag.
char takeSign(StringRef &text) {
  if (text.consume_front("-"))
    return '-';
  return text.consume_front("+") ? '+' : '\0';
}

/// Takes the end of a block or a comment, and the space that it strips.
bool takeClosing(StringRef &text, const std::string &closing) {
  if (text.consume_front("+" + closing))
    return true;
  if (text.consume_front("-" + closing)) {
    text = dropLeadingSpace(text);
    return true;
  }
  if (!text.consume_front(closing))
    return false;
  text.consume_front("\n");
  return true;
}

class Lexer {
public:
  explicit Lexer(StringRef source) : source(source), rest(source) { rest.consume_back("\n"); }

  std::vector<Token> run() {
    while (!rest.empty()) {
      size_t start = rest.find('{');
      while (start != StringRef::npos && rest.substr(start + 1, 1).find_first_of("{%#") != 0)
        start = rest.find('{', start + 1);
      if (start == StringRef::npos) {
        addData(rest);
        break;
      }
      char opening = rest[start + 1];
      takeDataAndOpening(start);
      if (opening == '#')
        skipComment();
      else if (opening == '{' || !lexRawBlock())
        lexTag(opening);
    }
    tokens.push_back({Token::Type::End, line()});
    return std::move(tokens);
  }

private:
  uint32_t line() {
    lineNumber += StringRef(counted, rest.begin() - counted).count('\n');
    counted = rest.begin();
    return lineNumber;
  }

  void addData(StringRef text) {
    if (!text.empty())
      tokens.push_back({Token::Type::Data, line(), "", toText(text)});
  }

  void takeDataAndOpening(size_t start) {
    StringRef data = rest.take_front(start), after = rest.drop_front(start + 2);
    char sign = takeSign(after);
    size_t lineStart = data.rfind('\n') + 1;
    bool startsLine = lineStart > 0 || data.begin() == source.begin() || data.begin()[-1] == '\n';
    if (sign == '-')
      data = dropTrailingSpace(data);
    else if (sign != '+' && rest[start + 1] != '{' && startsLine &&
             dropLeadingSpace(data.drop_front(lineStart)).empty())
      data = data.take_front(lineStart);
    addData(data);
    rest = after;
  }

  void skipComment() {
    size_t end = rest.find("#}");
    if (end == StringRef::npos)
      refuseAt(line(), "the comment never ends");
    rest = rest.drop_front(end - (end > 0 && StringRef("+-").contains(rest[end - 1])));
    takeClosing(rest, "#}");
  }

  bool lexRawBlock() {
    StringRef text = dropLeadingSpace(rest);
    if (!text.consume_front("raw"))
      return false;
    text = dropLeadingSpace(text);
    if (text.consume_front("-%}"))
      text = dropLeadingSpace(text);
    else if (!text.consume_front("%}"))
      return false;
    rest = text;
    for (size_t end = rest.find("{%"); end != StringRef::npos; end = rest.find("{%", end + 1)) {
      text = rest.drop_front(end + 2);
      takeSign(text);
      text = dropLeadingSpace(text);
      if (!text.consume_front("endraw"))
        continue;
      if (text = dropLeadingSpace(text); takeClosing(text, "%}")) {
        takeDataAndOpening(end);
        rest = text;
        return true;
      }
    }
    refuseAt(line(), "raw has no endraw");
  }

  void lexTag(char opening) {
    uint32_t firstLine = line();
    std::string closing = opening == '{' ? "}}" : "%}";
    tokens.push_back({Token::Type::Symbol, firstLine, {'{', opening}});
    for (int openBrackets = 0;;) {
      rest = dropLeadingSpace(rest);
      if (rest.empty())
        refuseAt(firstLine, "the tag lacks its " + closing);
      uint32_t here = line();
      if (openBrackets <= 0 && (opening == '{' ? takeEndOfOutput() : takeClosing(rest, closing)))
        return tokens.push_back({Token::Type::Symbol, here, closing});
      openBrackets += StringRef("([{").contains(rest[0]) - StringRef(")]}").contains(rest[0]);
      tokens.push_back(lexToken(here));
    }
  }

  bool takeEndOfOutput() {
    if (!rest.consume_front("-}}"))
      return rest.consume_front("}}");
    rest = dropLeadingSpace(rest);
    return true;
  }

  std::string take(size_t size) {
    return std::exchange(rest, rest.drop_front(size)).take_front(size).str();
  }

  Token lexToken(uint32_t here) {
    if (llvm::isDigit(rest[0]))
      return {Token::Type::Literal, here, "a number", lexNumber()};
    if (rest[0] == '\'' || rest[0] == '"')
      return {Token::Type::Literal, here, "a string", lexString()};
    if (size_t size = rest.take_while(isNameCharacter).size())
      return {Token::Type::Name, here, take(size)};
    if (llvm::is_contained({"//", "**", "==", "!=", ">=", "<="}, rest.take_front(2)))
      return {Token::Type::Symbol, here, take(2)};
    if (!StringRef("+-/*%~[](){}><=.:|,").contains(rest[0]))
      refuseAt(here, "the character '" + take(tokenizer::firstCharacter(rest).size) +
                         "' has no meaning here");
    return {Token::Type::Symbol, here, take(1)};
  }

  static bool isNameCharacter(char character) {
    return llvm::isAlnum(character) || character == '_';
  }

  /// The end of the digits at `start`, which may have single underscores between them.
  size_t skipDigits(size_t start) const {
    auto isDigitAt = [&](size_t index) {
      return index < rest.size() && llvm::isDigit(rest[index]);
    };
    size_t end = start;
    while (isDigitAt(end) || (end > start && isDigitAt(end + 1) && rest[end] == '_'))
      ++end;
    return end;
  }

  Value lexNumber() {
    size_t integerEnd = skipDigits(0), end = integerEnd;
    // After a dot it is an index, as in items.0.1.
    if (rest.begin()[-1] != '.') {
      if (rest.substr(end).starts_with(".") && skipDigits(end + 1) > end + 1)
        end = skipDigits(end + 1);
      size_t digits = end + 1 + (rest.substr(end + 1, 1).find_first_of("+-") == 0);
      if (rest.substr(end).starts_with_insensitive("e") && skipDigits(digits) > digits)
        end = skipDigits(digits);
    }
    std::string spelling = take(end);
    std::erase(spelling, '_');
    if (end > integerEnd)
      return std::strtod(spelling.c_str(), nullptr);
    int64_t integer = 0;
    if (StringRef(spelling).getAsInteger(10, integer) ||
        (spelling[0] == '0' && (integer != 0 || rest.take_front().find_first_of("bBxX") == 0)))
      refuseAt(line(), "an integer must be decimal, without a leading zero, and fit in 64 bits");
    return integer;
  }

  Value lexString() {
    uint32_t firstLine = line();
    char quote = take(1)[0];
    Text text;
    while (!rest.empty() && rest[0] != quote) {
      if (rest.consume_front("\\") && !rest.empty())
        lexEscape(text);
      else if (!rest.empty())
        append(text, take(tokenizer::firstCharacter(rest).size));
    }
    if (!rest.consume_front(StringRef(&quote, 1)))
      refuseAt(firstLine, "the string never ends");
    return text;
  }

  /// Python's escapes. Before any other character, a backslash stands for itself.
  void lexEscape(Text &text) {
    char letter = rest[0];
    uint32_t character = 0;
    if (size_t which = StringRef("\\'\"abfnrtv").find(letter); which != StringRef::npos) {
      take(1);
      append(text, static_cast<char32_t>("\\'\"\a\b\f\n\r\t\v"[which]));
    } else if (size_t which = StringRef("xuU").find(letter); which != StringRef::npos) {
      StringRef digits = rest.substr(1, 2 << which);
      if (digits.size() != 2U << which || digits.getAsInteger(16, character) ||
          character > 0x10ffff || (character >= 0xd800 && character < 0xe000))
        refuseAt(line(), "the escape \\" + take(1) + " spells no character");
      take(digits.size() + 1);
      append(text, character);
    } else if (StringRef digits = rest.take_front(3).take_while(
                   [](char digit) { return digit >= '0' && digit <= '7'; });
               !digits.getAsInteger(8, character)) {
      take(digits.size());
      append(text, character);
    } else if (letter == 'N' || !llvm::isASCII(letter)) {
      refuseAt(line(), "Diecast does not support the escape \\" +
                           take(tokenizer::firstCharacter(rest).size));
    } else if (!rest.consume_front("\n")) {
      append(text, "\\");
    }
  }

  StringRef source;
  StringRef rest;
  std::vector<Token> tokens;
  const char *counted = source.begin();
  uint32_t lineNumber = 1;
};

} // namespace

void refuseAt(uint32_t line, const std::string &reason) { throw Fault{reason, line}; }

std::vector<Token> lexTemplate(std::string_view source) { return Lexer(source).run(); }

} // namespace diecast::chat
