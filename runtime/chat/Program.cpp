// Encodes and decodes a program, as a stream of LEB128 numbers.
#include "runtime/chat/Program.h"

#include <bit>

namespace diecast::chat {
namespace {

/// Passes each field of a ReplyFormat to the coder.
void codeReplyFormat(auto &coder, auto &format) {
  auto &[reasoningOpen, reasoningClose, answerOpen, calls, reasoningKey, isGeneric, writesCalls,
         showsCalls, takesToolRole, takesSystemRole, needsWholeTools, needsShortIds] = format;
  auto &[open, afterName, between, close, triggers, arguments] = calls;
  auto &[style, quote, keyOpen, keyClose, valueOpen, valueClose, padding] = arguments;
  auto code = [&](auto &...fields) { (coder.field(fields), ...); };
  code(reasoningOpen, reasoningClose, answerOpen, reasoningKey, isGeneric, writesCalls, showsCalls,
       takesToolRole, takesSystemRole, needsWholeTools, needsShortIds);
  code(open, afterName, between, close, triggers);
  code(style, quote, keyOpen, keyClose, valueOpen, valueClose, padding);
}

struct ProgramWriter {
  std::vector<uint8_t> bytes;

  void number(uint64_t value) {
    for (; value >= 0x80; value >>= 7)
      bytes.push_back(static_cast<uint8_t>(value | 0x80));
    bytes.push_back(static_cast<uint8_t>(value));
  }

  /// Only a scalar is ever a constant.
  void value(const Value &constant) {
    number(static_cast<uint64_t>(constant.kind()));
    if (constant.isInteger()) {
      number(constant.integer());
    } else if (constant.isNumber()) {
      number(std::bit_cast<uint64_t>(constant.real()));
    } else if (constant.isText()) {
      number(constant.length());
      for (char32_t character : constant.text())
        number(character);
    }
  }

  void node(const Node &tree) {
    number(static_cast<uint64_t>(tree.syntax));
    number(tree.line);
    value(tree.value);
    number(tree.children.size());
    for (const Node &child : tree.children)
      node(child);
  }

  /// Neighbours are close, so each is stored as its exclusive or with the one before.
  void table(const std::vector<uint32_t> &entries) {
    number(entries.size());
    for (uint32_t previous = 0; uint32_t entry : entries)
      number(entry ^ std::exchange(previous, entry));
  }

  void field(std::integral auto scalar) { number(static_cast<uint8_t>(scalar)); }
  void field(const std::ranges::range auto &items) {
    number(items.size());
    for (const auto &item : items)
      field(item);
  }
};

struct ProgramReader {
  const uint8_t *next;

  uint64_t number() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      value |= uint64_t{*next & 0x7fU} << shift;
      if (*next++ < 0x80)
        return value;
    }
  }

  Value value() {
    auto kind = static_cast<Kind>(number());
    if (kind == Kind::Bool)
      return number() != 0;
    if (kind == Kind::Integer)
      return static_cast<int64_t>(number());
    if (kind == Kind::Float)
      return std::bit_cast<double>(number());
    if (kind != Kind::String)
      return {kind, nullptr};
    Text text(number(), 0);
    for (char32_t &character : text)
      character = number();
    return text;
  }

  void node(Node &tree) {
    tree.syntax = static_cast<Syntax>(number());
    tree.line = number();
    tree.value = value();
    tree.children.resize(number());
    for (Node &child : tree.children)
      node(child);
  }

  void table(std::vector<uint32_t> &entries) {
    entries.resize(number());
    for (uint32_t previous = 0; uint32_t &entry : entries)
      entry = previous ^= number();
  }

  void field(std::integral auto &scalar) { scalar = number(); }
  void field(std::ranges::range auto &items) {
    items.resize(number());
    for (auto &item : items)
      field(item);
  }
};

} // namespace

std::vector<uint8_t> encodeProgram(const Program &program) {
  ProgramWriter writer;
  writer.number(program.specialTokens.entries().size());
  for (const auto &[name, spelling] : program.specialTokens.entries()) {
    writer.value(name);
    writer.value(spelling);
  }
  writer.node(program.defaultTemplate);
  writer.number(program.toolTemplate.has_value());
  if (program.toolTemplate)
    writer.node(*program.toolTemplate);
  for (const std::vector<uint32_t> &table : program.tables.tables)
    writer.table(table);
  codeReplyFormat(writer, program.replyFormat);
  return std::move(writer.bytes);
}

Program decodeProgram(std::span<const uint8_t> bytes) {
  ProgramReader reader{bytes.data()};
  Program program;
  for (size_t count = reader.number(); count > 0; --count) {
    Value name = reader.value();
    program.specialTokens.set(name, reader.value());
  }
  reader.node(program.defaultTemplate);
  if (reader.number() != 0)
    reader.node(program.toolTemplate.emplace(Node()));
  for (std::vector<uint32_t> &table : program.tables.tables)
    reader.table(table);
  codeReplyFormat(reader, program.replyFormat);
  return program;
}

} // namespace diecast::chat
