// Most nodes of an export depend on no token, only on how many there are. Exporters spell them in
// countless ways, so they are never matched. They are run, at chosen lengths.
#pragma once

#include "compiler/onnx/Array.h"

namespace diecast::onnx {

/// One call of the graph, for one sequence with no padding.
struct Probe {
  /// The positions that are cached.
  int64_t past = 0;
  int64_t tokens = 1;

  int64_t total() const { return past + tokens; }
  auto operator<=>(const Probe &) const = default;
};

/// A value that the lengths alone determine: a constant, an output of a node, or a `source`.
struct Formula {
  const Constant *constant = nullptr;
  const Node *node = nullptr;
  /// Null where the node leaves one out.
  std::vector<const Formula *> inputs;
  size_t output = 0;
  std::function<Array(Probe)> source;

  /// For weights that are computed from it. No other formula has it.
  std::string name;
  /// If not, no length is among its inputs.
  bool mayVary = false;
  int depth = 0;
};

class Evaluator;

/// What a rule of IndexRules.h sees.
struct IndexCall {
  Evaluator &evaluator;
  const Node &node;
  llvm::SmallVector<std::optional<Array>, 3> inputs;
  size_t output = 0;

  bool has(size_t index) const { return index < inputs.size() && inputs[index]; }
  const Array &operator[](size_t index) const;
  double scalar(size_t index) const;
  Shape integers(size_t index) const;
  /// A list that older opsets have as an attribute and newer ones as an input.
  std::optional<Shape> list(llvm::StringRef attribute, size_t index) const;
};

/// Formulas that are spelled alike are one object, so all layers share the work on their mask.
class Evaluator {
public:
  const Formula *constant(const Constant &constant);
  const Formula *literal(const Array &array, const Constant *origin = nullptr);
  /// `key` tells sources apart.
  const Formula *source(const std::string &key, std::function<Array(Probe)> source);
  const Formula *apply(const Node &node, llvm::ArrayRef<const Formula *> inputs, size_t output);

  const Array &evaluate(const Formula *formula, Probe probe);
  /// `count` elements from `first` on.
  std::vector<double> read(const Array &array, int64_t first, int64_t count);
  std::vector<double> read(const Array &array) { return read(array, 0, array.count()); }
  /// Every loop over elements pays here first, which bounds the time of an import.
  void spend(int64_t count, int64_t cost);

private:
  const Formula *intern(const std::string &key, Formula formula);
  Array compute(const Formula &formula, Probe probe);

  std::map<std::string, Formula> formulas;
  std::map<std::pair<const Formula *, Probe>, Array> results;
  int64_t spent = 0;
};

} // namespace diecast::onnx
