// A parsed chat template, and its bytes in the payload. One build writes and reads them, so they
// have no version.
#pragma once

#include "runtime/chat/ReplyFormat.h"
#include "runtime/chat/Value.h"

#include <optional>
#include <span>

namespace diecast::chat {

/// Each comment lists the node's children. A "name" is its value.
enum class Syntax : uint8_t {
  Constant,
  Variable,
  ListOf,
  TupleOf,
  /// Key, value, key, value...
  DictOf,
  /// Subject; and a name.
  Attribute,
  /// Subject, key.
  Item,
  /// Subject, start, stop, step.
  Slice,
  /// Callee, arguments.
  Call,
  /// These two: subject, arguments; and a name.
  Filter,
  Test,
  /// An argument or a parameter with its value, or an operand with its comparison; and a name.
  Named,
  /// These two are *x and **x. As an argument: the value. As a parameter, which takes the arguments
  /// that are left over: a name.
  UnpackedList,
  UnpackedDict,
  Not,
  Minus,
  Plus,
  And,
  Or,
  /// Condition, value, other value.
  Choice,
  /// Left, right; and the operator as a name.
  Arithmetic,
  /// The first operand, and the others as Named.
  Comparison,
  /// The text that a Block writes, in a scope of its own.
  Capture,
  /// An expression or a statement that fails when it is reached. Its name says what it is.
  Unsupported,

  Block,
  /// Value.
  Output,
  /// Condition, Block, condition, Block... and a last Block for else.
  If,
  /// Target, items, condition, Block, Block for else.
  For,
  Break,
  Continue,
  /// Target, value. A target is a Variable, an Attribute of one, or a TupleOf targets.
  Set,
  /// Block, parameters; and a name.
  Macro,
};

struct Node {
  Syntax syntax = Syntax::Block;
  uint32_t line = 0;
  Value value = {};
  std::vector<Node> children = {};

  const Node &operator[](size_t index) const { return children[index]; }
  std::span<const Node> rest() const { return std::span(children).subspan(1); }
  std::string name() const { return toUtf8(value.text()); }
};

struct Program {
  /// bos_token and its like.
  Dict specialTokens = {};
  Node defaultTemplate = {};
  /// For conversations with tools, if the model has a template called tool_use.
  std::optional<Node> toolTemplate = {};
  UnicodeTables tables = {};
  ReplyFormat replyFormat = {};
};

std::vector<uint8_t> encodeProgram(const Program &program);
Program decodeProgram(std::span<const uint8_t> bytes);

} // namespace diecast::chat
