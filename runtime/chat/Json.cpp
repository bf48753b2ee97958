// Values from and to JSON, the way Python's json module has them.
#include "runtime/chat/Json.h"

#include "runtime/chat/Operators.h"
#include "runtime/chat/Printing.h"
#include "runtime/support/Text.h"

#include <nlohmann/json.hpp>

namespace diecast::chat {
namespace {

/// Takes the parser's events, because its own values neither keep the order of keys nor bound
/// depth.
class JsonReader final : public nlohmann::json::json_sax_t {
public:
  explicit JsonReader(char32_t mark) : mark(mark) {}

  Value result() const { return open.front().front(); }

  bool null() override { return add(Value::none()); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    if (value > INT64_MAX)
      unsupported(concat("integers beyond 64 bits, such as ", value));
    return add(Value::count(value));
  }
  bool number_float(double value, const std::string &text) override {
    if (text.find_first_of(".eE") == std::string::npos)
      unsupported("integers beyond 64 bits, such as " + text.substr(0, 40));
    return add(value);
  }
  bool string(std::string &text) override { return add(toText(text, mark)); }
  bool key(std::string &text) override { return string(text); }
  bool binary(binary_t &) override { return false; }
  bool parse_error(size_t, const std::string &, const nlohmann::json::exception &) override {
    return false;
  }

  bool start_object(size_t size) override { return start_array(size); }
  bool start_array(size_t) override {
    if (open.size() > maxValueDepth)
      fault(concat("the JSON nests deeper than the limit of ", maxValueDepth, " levels"));
    open.emplace_back();
    return true;
  }
  bool end_array() override { return add(close()); }
  bool end_object() override {
    List members = close();
    Dict entries;
    for (size_t index = 0; index < members.size(); index += 2)
      entries.set(members[index], members[index + 1]);
    return add(std::move(entries));
  }

private:
  bool add(Value value) {
    spend(1);
    open.back().push_back(std::move(value));
    return true;
  }

  List close() {
    List members = std::move(open.back());
    open.pop_back();
    return members;
  }

  char32_t mark;
  /// The members so far of each list or object that has not ended.
  std::vector<List> open = std::vector<List>(1);
};

struct JsonWriter {
  const JsonStyle &style;
  Text out = {};

  void writeString(TextView text) {
    append(out, "\"");
    for (char32_t marked : text) {
      char32_t character = plain(marked);
      char escape[32] = {};
      if (size_t which = TextView(U"\"\\\b\f\n\r\t").find(character); which != nowhere)
        std::snprintf(escape, sizeof escape, "\\%c", "\"\\bfnrt"[which]);
      else if (character >= ' ' && (character <= '~' || !style.ensuresAscii))
        append(out, marked);
      else if (character <= 0xffff)
        std::snprintf(escape, sizeof escape, "\\u%04x", character);
      else
        std::snprintf(escape, sizeof escape, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10),
                      0xdc00 + (character & 0x3ff));
      append(out, escape, marked & quotedMark);
    }
    append(out, "\"");
  }

  void writeScalar(const Value &value) {
    if (value.isText())
      writeString(value.text());
    else if (value.is(Kind::None))
      append(out, "null");
    else if (value.is(Kind::Bool))
      append(out, value.isTrue() ? "true" : "false");
    else if (!value.isNumber())
      value.failToBe("something that JSON can hold");
    else if (std::isnan(value.real()))
      append(out, "NaN");
    else if (std::isinf(value.real()))
      append(out, value.real() < 0 ? "-Infinity" : "Infinity");
    else
      print(out, value);
  }

  void breakLine(int depth) {
    if (!style.indent)
      return;
    append(out, "\n");
    for (int level = 0; level < depth; ++level)
      append(out, *style.indent);
  }

  void write(const Value &value, int depth) {
    spend(1);
    bool isDict = value.is(Kind::Dict);
    if (!isDict && !value.is(Kind::List) && !value.is(Kind::Tuple))
      return writeScalar(value);
    List members = value.iterate();
    if (isDict && style.sortsKeys)
      std::ranges::stable_sort(members, isLess);
    append(out, isDict ? "{" : "[");
    for (const Value &member : members) {
      if (&member != members.data())
        append(out, style.itemSeparator);
      breakLine(depth + 1);
      if (isDict) {
        append(out, member.isText() ? "" : "\"");
        writeScalar(member);
        append(out, member.isText() ? "" : "\"");
        append(out, style.keySeparator);
      }
      write(isDict ? *value.dict().find(member) : member, depth + 1);
    }
    if (!members.empty())
      breakLine(depth);
    append(out, isDict ? "}" : "]");
  }
};

} // namespace

Value parseJson(std::string_view json, char32_t mark) {
  // The parser would take a zero byte for the end.
  if (json.find('\0') != std::string_view::npos)
    return {};
  JsonReader reader(mark);
  // Not json::sax_parse, which also carries the readers of five binary formats.
  auto input = nlohmann::detail::input_adapter(json.data(), json.data() + json.size());
  nlohmann::detail::parser<nlohmann::json, decltype(input)> parser(std::move(input)); // NOLINT
  return parser.sax_parse(&reader) ? reader.result() : Value();
}

Text toJson(const Value &value, const JsonStyle &style) {
  JsonWriter writer{style};
  writer.write(value, 0);
  return std::move(writer.out);
}

std::string escapeJson(std::string_view utf8) {
  std::string quoted = quoteJson(utf8);
  return quoted.substr(1, quoted.size() - 2);
}

std::string quoteJson(std::string_view utf8) {
  return nlohmann::json(utf8).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

} // namespace diecast::chat
