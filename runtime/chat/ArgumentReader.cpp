// The grammar makes the text valid. On any other text these readers still end, with what they
// found.
#include "runtime/chat/ArgumentReader.h"

#include "runtime/chat/Json.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace diecast::chat {
namespace {

/// Some templates print these words as Python does, and their models have learnt that.
std::string_view asJsonWord(std::string_view word) {
  return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
}

/// Copies an object, up to its closing brace.
class JsonArgumentReader final : public ArgumentReader {
public:
  bool read(Scanner &scanner, std::string &json) override {
    while (!scanner.rest.empty()) {
      char letter = scanner.take(1)[0];
      json += letter;
      if (std::exchange(isEscaped, false))
        continue;
      isEscaped = isInString && letter == '\\';
      isInString ^= letter == '"';
      if (!isInString && letter == '{')
        ++depth;
      if (!isInString && letter == '}' && --depth <= 0)
        return true;
    }
    return false;
  }

private:
  int64_t depth = 0;
  bool isInString = false, isEscaped = false;
};

/// For {key:<quote>raw text<quote>,other:[7,true]}.
class BareKeyReader final : public ArgumentReader {
public:
  explicit BareKeyReader(const std::string &quote) : quote(quote) {}

  bool read(Scanner &scanner, std::string &json) override {
    while (!scanner.rest.empty()) {
      if (isInString)
        json += escapeJson(scanner.takeUntil(quote).text);
      Fit fit = scanner.takeMarker(quote);
      if (fit == Fit::Whole) {
        json += '"';
        isInString = !isInString;
      } else if (fit == Fit::Partial || isInString) {
        return false;
      } else if (readLetter(scanner.take(1)[0], json)) {
        return true;
      }
    }
    return false;
  }

private:
  bool readLetter(char letter, std::string &json) {
    if (std::string_view("{}[],:").find(letter) == std::string_view::npos) {
      word += letter;
      return false;
    }
    if (std::string_view bare = trimEnd(trimStart(word)); letter == ':' && !bare.empty())
      json += quoteJson(bare);
    else
      json += asJsonWord(bare);
    word.clear();
    json += letter;
    json += letter == ',' || letter == ':' ? " " : "";
    depth += letter == '{';
    return letter == '}' && --depth <= 0;
  }

  const std::string &quote;
  /// A key, a number or a constant, up to here.
  std::string word;
  int64_t depth = 0;
  bool isInString = false;
};

/// For <parameter=KEY>VALUE</parameter> and its like. A string streams; any other value is held
/// until its end shows what it is.
class TaggedReader final : public ArgumentReader {
public:
  TaggedReader(const ArgumentSyntax &syntax, const ParameterTypes &parameters)
      : syntax(syntax), parameters(parameters), paddedClose(syntax.padding + syntax.valueClose) {}

  bool read(Scanner &scanner, std::string &json) override {
    while (place != Place::End && step(scanner, json)) {
    }
    return place == Place::End;
  }

private:
  enum class Place : uint8_t { BeforeKey, Key, BeforeValue, Padding, Value, End };

  /// False if it needs more text.
  bool step(Scanner &scanner, std::string &json) {
    switch (place) {
    case Place::BeforeKey:
      return openKey(scanner, json);
    case Place::Key:
      return readKey(scanner, json);
    case Place::BeforeValue:
      if (!syntax.valueOpen.empty())
        scanner.takeBlanks();
      return scanner.takeMarker(syntax.valueOpen) != Fit::Partial && moveTo(Place::Padding);
    case Place::Padding:
      return scanner.takeMarker(syntax.padding) != Fit::Partial && moveTo(Place::Value);
    default:
      return readValue(scanner, json);
    }
  }

  bool moveTo(Place next) {
    place = next;
    return true;
  }

  /// Only the text that follows them shows that the arguments have ended.
  bool openKey(Scanner &scanner, std::string &json) {
    scanner.takeBlanks();
    Fit fit = fitOf(scanner.rest, syntax.keyOpen);
    if (fit == Fit::Partial)
      return false;
    if (fit == Fit::None) {
      json += isFirst ? "{}" : "}";
      return moveTo(Place::End);
    }
    scanner.take(syntax.keyOpen.size());
    return moveTo(Place::Key);
  }

  bool readKey(Scanner &scanner, std::string &json) {
    auto [text, marker] = scanner.takeUntil(syntax.keyClose);
    held += text;
    if (marker.empty())
      return false;
    scanner.take(marker.size());
    auto found = parameters.find(held);
    allowed = found == parameters.end() ? types::any : found->second;
    json += std::exchange(isFirst, false) ? "{" : ", ";
    json += quoteJson(std::exchange(held, "")) + (streams() ? ": \"" : ": ");
    return moveTo(Place::BeforeValue);
  }

  bool readValue(Scanner &scanner, std::string &json) {
    const std::string_view ends[] = {paddedClose, syntax.valueClose};
    auto [text, marker] = scanner.takeUntil(ends);
    if (streams())
      json += escapeJson(text);
    else
      held += text;
    if (marker.empty())
      return false;
    scanner.take(marker.size());
    json += streams() ? "\"" : spellValue(std::exchange(held, ""));
    return moveTo(Place::BeforeKey);
  }

  bool streams() const { return allowed == types::anyString; }

  std::string spellValue(std::string_view text) const {
    std::string_view trimmed = trimEnd(trimStart(text));
    std::string_view json = asJsonWord(trimmed);
    char first = json.empty() ? '"' : json[0];
    TypeSet type = first == '"'                   ? 0
                   : first == '{'                 ? types::object
                   : first == '['                 ? types::array
                   : first == 'n'                 ? types::null
                   : first == 't' || first == 'f' ? types::boolean
                                                  : types::number;
    // The parser would take a zero byte for the end.
    if ((allowed & type) && json.find('\0') == std::string_view::npos &&
        nlohmann::json::accept(json))
      return std::string(json);
    return quoteJson(allowed & types::anyString ? text : trimmed);
  }

  const ArgumentSyntax &syntax;
  const ParameterTypes &parameters;
  std::string paddedClose;
  Place place = Place::BeforeKey;
  bool isFirst = true;
  TypeSet allowed = types::any;
  /// The key or the value, up to here.
  std::string held;
};

} // namespace

std::unique_ptr<ArgumentReader> ArgumentReader::create(const ArgumentSyntax &syntax,
                                                       const ParameterTypes &parameters) {
  if (syntax.isTagged())
    return std::make_unique<TaggedReader>(syntax, parameters);
  if (!syntax.quote.empty())
    return std::make_unique<BareKeyReader>(syntax.quote);
  return std::make_unique<JsonArgumentReader>();
}

} // namespace diecast::chat
