// The syntax of a PTX module. Names point into the text, which must outlive the tree.
#pragma once

#include "tools/sim/ptx/Types.h"

#include <unordered_map>
#include <vector>

namespace diecast::sim::ptx {

/// A literal, or a name with an optional `!` before it and `+offset` after it.
struct Value {
  enum Kind : uint8_t { Name, Integer, Single, Double };
  Kind kind = Integer;
  bool negated = false;
  std::string_view name;
  /// The bits of a literal, or the offset from a name.
  uint64_t bits = 0;
};

/// One value, a pair `a|b`, a vector `{a, b}`, or an address `[a]` or `[map, {x, y}]`.
struct Argument {
  enum Kind : uint8_t { Scalar, Pair, Vector, Address };
  Kind kind = Scalar;
  std::vector<Value> values;
};

struct Statement {
  uint32_t line = 0;
  uint32_t scope = 0;
  std::optional<Value> guard;
  /// With its modifiers, as in `ld.global.u32`.
  std::string_view opcode;
  std::vector<Argument> arguments;
};

struct Variable {
  std::string_view name;
  Space space = Space::Global;
  /// 0 for the unsized array that names dynamic shared memory.
  uint64_t bytes = 0;
  uint64_t alignment = 1;
  std::vector<uint8_t> initializer;
};

struct RegisterDeclaration {
  Type type;
  /// The N of `%r<N>`, or 0 for a single register.
  uint64_t count = 0;
};

/// What one pair of braces declares. Scope 0 is the kernel's body.
struct Scope {
  uint32_t parent = 0;
  std::unordered_map<std::string_view, RegisterDeclaration> registers;
  /// The index of the statement that follows each label.
  std::unordered_map<std::string_view, uint32_t> labels;
  std::unordered_map<std::string_view, std::vector<Value>> branchTargets;
  std::vector<Variable> variables;
};

struct Entry {
  std::string_view name;
  std::vector<Variable> parameters;
  /// Such as `.maxntid 128, 1, 1`.
  std::unordered_map<std::string_view, std::vector<uint32_t>> directives;
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

struct Module {
  std::vector<Variable> variables;
  std::vector<Entry> entries;
};

/// Throws a Fault that names the line if the text is not PTX that the simulator knows.
Module parse(std::string_view text);

} // namespace diecast::sim::ptx
