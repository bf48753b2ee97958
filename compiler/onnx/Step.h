// What the rules that translate nodes see and share.
#pragma once

#include "compiler/onnx/Emitter.h"

#include <set>

namespace diecast::onnx {

/// Neither, for an input that is left out or an output that no rule gives.
using Value = std::variant<std::monostate, const Formula *, Data>;

/// The state of one translation of a graph.
struct Translation {
  Evaluator &evaluator;
  Prober &prober;
  Emitter &emitter;
  mlir::Value ids;

  /// Each cache that has been joined to new keys or values, with the result.
  struct Join {
    const Input *past;
    const Node *node;
    Data present;
  };
  std::vector<Join> joins = {};
  /// Numbers that went from tensors of the file into the code.
  std::set<std::vector<double>> bakedNumbers = {};
  std::map<const Formula *, Data> lifted = {};
  /// Cosines and sines, by the formulas of the two and whether partners are neighbours.
  std::map<std::tuple<const Formula *, const Formula *, bool>, std::pair<Tensor, Tensor>>
      rotations = {};
  bool dropsRounding = false;

  // The vocabulary is the fewest rows that an id is looked up in, and the others are the first met.
  int64_t vocabularySize = INT64_MAX;
  int64_t hiddenSize = 0;
  int64_t layerCount = 0;
  int64_t headCount = 0;
  int64_t kvHeadCount = 0;
  int64_t headSize = 0;
};

/// One node that is being translated.
struct Step {
  Translation &state;
  const Node &node;
  llvm::SmallVector<Value, 3> inputs;
  /// How many slices the first input is cut into, if nothing else reads it.
  int64_t sliceCount = 0;
  /// If the node is a product that is added to another, a formula that is a factor of that one.
  const Formula *partnerFactor = nullptr;
  llvm::SmallVector<Value, 1> outputs = llvm::SmallVector<Value, 1>(node.outputs.size());

  Emitter &emitter() const { return state.emitter; }
  bool has(size_t index) const;
  /// Null if the input is no formula.
  const Formula *findFormula(size_t index) const;
  const Formula *formula(size_t index) const;
  /// The input must be a tensor of the file.
  const Constant &constant(size_t index) const;
  /// Lifts a formula.
  Data data(size_t index) const;
  /// The source of the input, if that is data of this kind. It lifts nothing.
  template <typename Kind>
  const Kind *find(size_t index) const {
    const Data *found = index < inputs.size() ? std::get_if<Data>(&inputs[index]) : nullptr;
    return found ? found->as<Kind>() : nullptr;
  }

  /// The node as the evaluator would see it, with zeros of the right shape for the first input.
  IndexCall callAt(Probe probe, size_t output = 0) const;
  /// Does nothing if the node leaves that output out.
  void give(Value value, size_t output = 0);
};

/// Makes a formula something that the compiled model has: a number, weights, or a function of the
/// position.
Data lift(Translation &state, const Formula *formula);
/// The rows of a table that the positions, or the token ids, name.
Data lookUp(Translation &state, const Data &table, const Value &indices);

using DataRule = std::function<void(Step &)>;
using DataRules = std::map<llvm::StringRef, DataRule>;

/// Empty if the operator has none.
const DataRule &findDataRule(llvm::StringRef op);

void addLayoutRules(DataRules &rules);
void addArithmeticRules(DataRules &rules);
void addAttentionRules(DataRules &rules);
void addExpertRules(DataRules &rules);
void addQuantizedRules(DataRules &rules);

/// A matrix that is quantized in blocks along its rows.
struct Blocks {
  int64_t bits;
  /// 0 for a whole row.
  int64_t group;
  int64_t rows;
  int64_t depth;
  /// Whether a row is stored as whole blocks.
  bool isPadded = false;
  /// Inputs of the node.
  size_t scales = 2;
  size_t zeroPoints = 3;
};
Data blocksOf(Step &step, const Constant &levels, const Blocks &blocks);

/// An RMS norm along the last axis, of what is first centred if `centres`.
Data normalizeRows(Emitter &emitter, const Data &input, bool centres, float epsilon,
                   const Data &gain);
/// Whether the operator keeps a part of its first input.
bool isSlicing(llvm::StringRef op);
/// The Mul of a matmul with dynamically quantized input, if the step is that.
bool translateRescaling(Step &step);

} // namespace diecast::onnx
