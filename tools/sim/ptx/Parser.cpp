// A recursive-descent parser for PTX text.
#include "tools/sim/ptx/Parser.h"

#include "tools/sim/Fault.h"

#include <algorithm>
#include <bit>
#include <cctype>

namespace diecast::sim {

std::optional<Type> parseType(std::string_view name) {
  bool packed = name.ends_with("x2");
  if (packed)
    name.remove_suffix(2);
  static const std::unordered_map<std::string_view, Type> types{{"b8", {Type::Bits, 8}},
                                                                {"b16", {Type::Bits, 16}},
                                                                {"b32", b32},
                                                                {"b64", b64},
                                                                {"u8", {Type::Unsigned, 8}},
                                                                {"u16", {Type::Unsigned, 16}},
                                                                {"u32", {Type::Unsigned, 32}},
                                                                {"u64", {Type::Unsigned, 64}},
                                                                {"s8", {Type::Signed, 8}},
                                                                {"s16", {Type::Signed, 16}},
                                                                {"s32", {Type::Signed, 32}},
                                                                {"s64", {Type::Signed, 64}},
                                                                {"f16", f16},
                                                                {"f32", f32},
                                                                {"f64", f64},
                                                                {"bf16", bf16},
                                                                {"tf32", {Type::TFloat, 32}},
                                                                {"e4m3", {Type::E4M3, 8}},
                                                                {"e5m2", {Type::E5M2, 8}},
                                                                {"pred", pred}};
  auto found = types.find(name);
  if (found == types.end() || (packed && found->second.bits > 16))
    return std::nullopt;
  return Type{found->second.kind, found->second.bits, packed};
}

namespace ptx {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isWordCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

/// Splits the text into words, strings and single punctuation marks. The last token is empty.
class Lexer {
public:
  explicit Lexer(std::string_view text) : text(text) { next(); }

  std::string_view next() {
    std::string_view previous = token;
    skipBlanks();
    size_t start = position;
    if (position < text.size() && isWordCharacter(text[position]))
      scanWord();
    else if (at("\""))
      position = std::min(text.find('"', position + 1), text.size() - 1) + 1;
    else if (position < text.size())
      ++position;
    token = text.substr(start, position - start);
    return previous;
  }

  bool accept(std::string_view wanted) {
    if (token != wanted)
      return false;
    next();
    return true;
  }

  void expect(std::string_view wanted) {
    if (!accept(wanted))
      fail(concat("`", wanted, "`"));
  }

  [[noreturn]] void fail(std::string_view expected) const {
    throw Fault{FaultKind::Unsupported,
                concat("PTX line ", line, ": expected ", expected, " but found ",
                       token.empty() ? "the end" : concat("`", token.substr(0, 60), "`"))};
  }

  std::string_view token;
  uint32_t line = 1;

private:
  bool at(std::string_view prefix) const { return text.substr(position).starts_with(prefix); }

  void skipBlanks() {
    while (position < text.size()) {
      size_t end = position + 1;
      if (at("//"))
        end = std::min(text.find('\n', position), text.size());
      else if (at("/*"))
        end = std::min(text.find("*/", position + 2), text.size() - 2) + 2;
      else if (!std::isspace(static_cast<unsigned char>(text[position])))
        return;
      line += std::count(text.begin() + position, text.begin() + end, '\n');
      position = end;
    }
  }

  void scanWord() {
    // Directives may be written with no space between them, as in `.reg.b32`.
    bool isDirective = text[position] == '.';
    bool isDecimal = isDigit(text[position]) && !at("0x") && !at("0f") && !at("0d");
    for (++position; position < text.size(); ++position) {
      char c = text[position];
      bool isExponentSign = isDecimal && (c == '-' || c == '+') && (text[position - 1] | 32) == 'e';
      if (at("::"))
        ++position;
      else if ((!isWordCharacter(c) && !isExponentSign) || (isDirective && c == '.'))
        return;
    }
  }

  std::string_view text;
  size_t position = 0;
};

class Parser : Lexer {
public:
  using Lexer::Lexer;

  Module parseModule() {
    Module module;
    while (!token.empty()) {
      if (accept(".version") || accept(".target"))
        do
          next();
        while (accept(","));
      else if (accept(".address_size"))
        expect("64");
      else if (accept(".visible") || accept(".extern") || accept(".weak") || skipAnnotation())
        continue;
      else if (accept(".section") || accept(".func"))
        skipDefinition(); // A function is refused where it is called.
      else if (accept(".entry"))
        module.entries.push_back(parseEntry());
      else if (!parseVariables(module.variables))
        fail("a kernel or a variable");
    }
    return module;
  }

private:
  bool skipAnnotation() {
    if (accept(".pragma")) {
      skipDefinition();
      return true;
    }
    if (token != ".loc" && token != ".file")
      return false;
    for (uint32_t start = line; line == start && !token.empty();)
      next();
    return true;
  }

  /// Skips to the end of a semicolon or of a body in braces.
  void skipDefinition() {
    for (int depth = 0;;) {
      if (token.empty())
        fail("`}` or `;`");
      std::string_view skipped = next();
      depth += (skipped == "{") - (skipped == "}");
      if (depth == 0 && (skipped == "}" || skipped == ";"))
        return;
    }
  }

  std::string_view parseName() {
    if (token.empty() || !isWordCharacter(token[0]) || isDigit(token[0]) || token[0] == '.')
      fail("a name");
    return next();
  }

  uint64_t parseDigits(std::string_view digits, int base) {
    uint64_t value = 0;
    auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
    if (error != std::errc() || end != digits.end())
      fail("a number");
    next();
    return value;
  }

  uint64_t parseUnsigned() {
    std::string_view digits = token;
    if (digits.ends_with('U'))
      digits.remove_suffix(1);
    if (digits.size() < 2 || digits[0] != '0')
      return parseDigits(digits, 10);
    if (isDigit(digits[1]))
      return parseDigits(digits, 8);
    return parseDigits(digits.substr(2), (digits[1] | 32) == 'b' ? 2 : 16);
  }

  uint64_t parseSize() {
    uint64_t size = parseUnsigned();
    if (size > 1 << 30)
      fail("a size of at most 2^30 before this");
    return size;
  }

  Value parseLiteral() {
    bool negative = accept("-");
    Value value;
    int prefix = token.size() > 2 && token[0] == '0' ? token[1] | 32 : 0;
    if (prefix == 'f' || prefix == 'd') {
      value.kind = prefix == 'f' ? Value::Single : Value::Double;
      value.bits = parseDigits(token.substr(2), 16);
    } else if (prefix != 'x' && token.find_first_of(".eE") != std::string_view::npos) {
      double number = 0;
      if (std::from_chars(token.begin(), token.end(), number).ptr != token.end())
        fail("a number");
      next();
      value.kind = Value::Double;
      value.bits = std::bit_cast<uint64_t>(number);
    } else {
      value.bits = parseUnsigned();
    }
    if (negative && value.kind == Value::Integer)
      value.bits = -value.bits;
    else if (negative)
      value.bits ^= uint64_t{1} << (value.kind == Value::Single ? 31 : 63);
    return value;
  }

  Value parseValue() {
    Value value;
    if (token == "-" || (!token.empty() && isDigit(token[0]))) {
      value = parseLiteral();
    } else {
      value.kind = Value::Name;
      value.negated = accept("!");
      value.name = parseName();
    }
    while (accept("+") || token == "-")
      value.bits += parseLiteral().bits;
    return value;
  }

  void parseList(std::vector<Value> &values, std::string_view end = "}") {
    do
      values.push_back(parseValue());
    while (accept(","));
    expect(end);
  }

  Argument parseArgument() {
    Argument argument;
    if (accept("{")) {
      argument.kind = Argument::Vector;
      parseList(argument.values);
    } else if (accept("[")) {
      argument = {Argument::Address, {parseValue()}};
      if (accept(",")) {
        expect("{");
        parseList(argument.values);
      }
      expect("]");
    } else {
      argument.values.push_back(parseValue());
      if (accept("|")) {
        argument.kind = Argument::Pair;
        argument.values.push_back(parseValue());
      }
    }
    return argument;
  }

  Type parseTypeDirective() {
    std::optional<Type> type = token.starts_with('.') ? parseType(token.substr(1)) : std::nullopt;
    if (!type)
      fail("a scalar type");
    next();
    return *type;
  }

  Variable parseVariable(Space space) {
    Variable variable;
    variable.space = space;
    uint64_t alignment = accept(".align") ? parseSize() : 1;
    Type type = parseTypeDirective();
    variable.alignment = std::max<uint64_t>(alignment, type.bytes());
    if (accept(".ptr")) { // What follows describes the target of the pointer.
      for (std::string_view target : {".global", ".shared", ".const", ".local"})
        accept(target);
      if (accept(".align"))
        parseSize();
    }
    variable.name = parseName();
    variable.bytes = type.bytes();
    while (accept("[")) {
      variable.bytes *= token == "]" ? 0 : parseSize();
      if (variable.bytes > uint64_t{1} << 32)
        fail("an array of at most 4 GiB");
      expect("]");
    }
    if (accept("="))
      parseInitializer(variable, type);
    return variable;
  }

  void parseInitializer(Variable &variable, Type type) {
    bool isList = accept("{");
    do {
      Value value = parseLiteral();
      if (type == f32 && value.kind == Value::Double)
        value.bits = std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(value.bits)));
      for (unsigned byte = 0; byte < type.bytes(); ++byte)
        variable.initializer.push_back(value.bits >> (8 * byte));
    } while (isList && accept(","));
    if (isList)
      expect("}");
    variable.bytes = std::max<uint64_t>(variable.bytes, variable.initializer.size());
  }

  bool parseVariables(std::vector<Variable> &variables) {
    if (accept(".shared"))
      variables.push_back(parseVariable(Space::Shared));
    else if (accept(".local"))
      variables.push_back(parseVariable(Space::Local));
    else if (accept(".global") || accept(".const"))
      variables.push_back(parseVariable(Space::Global));
    else
      return false;
    expect(";");
    return true;
  }

  void parseRegisters(Scope &scope) {
    Type type = parseTypeDirective();
    do {
      RegisterDeclaration &declaration = scope.registers[parseName()] = {type};
      if (accept("<")) {
        declaration.count = parseSize();
        expect(">");
      }
    } while (accept(","));
    expect(";");
  }

  void parseStatement(Entry &entry, uint32_t scope) {
    Statement statement;
    statement.line = line;
    statement.scope = scope;
    if (accept("@"))
      statement.guard = parseValue();
    statement.opcode = parseName();
    if (accept(":")) {
      if (accept(".branchtargets"))
        parseList(entry.scopes[scope].branchTargets[statement.opcode], ";");
      else
        entry.scopes[scope].labels[statement.opcode] = entry.statements.size();
      return;
    }
    if (statement.opcode.starts_with("call")) {
      skipDefinition(); // The decoder refuses it by name.
    } else if (!accept(";")) {
      do
        statement.arguments.push_back(parseArgument());
      while (accept(","));
      expect(";");
    }
    entry.statements.push_back(std::move(statement));
  }

  void parseBody(Entry &entry) {
    entry.scopes.emplace_back();
    for (uint32_t scope = 0;;) {
      if (accept("{")) {
        entry.scopes.emplace_back().parent = scope;
        scope = entry.scopes.size() - 1;
      } else if (accept("}")) {
        if (scope == 0)
          return;
        scope = entry.scopes[scope].parent;
      } else if (accept(".reg")) {
        parseRegisters(entry.scopes[scope]);
      } else if (token == ".param") {
        throw Fault{FaultKind::Unsupported,
                    concat("PTX line ", line, ": the instruction `call` is not supported")};
      } else if (!accept(";") && !skipAnnotation() &&
                 !parseVariables(entry.scopes[scope].variables)) {
        parseStatement(entry, scope);
      }
    }
  }

  Entry parseEntry() {
    Entry entry;
    entry.name = parseName();
    if (accept("(") && !accept(")")) {
      do {
        expect(".param");
        entry.parameters.push_back(parseVariable(Space::Parameter));
      } while (accept(","));
      expect(")");
    }
    while (token.starts_with('.')) {
      if (skipAnnotation())
        continue;
      std::vector<uint32_t> &values = entry.directives[next()];
      if (!token.empty() && isDigit(token[0]))
        do
          values.push_back(parseSize());
        while (accept(","));
    }
    expect("{");
    parseBody(entry);
    return entry;
  }
};

} // namespace

Module parse(std::string_view text) { return Parser(text).parseModule(); }

} // namespace ptx
} // namespace diecast::sim
