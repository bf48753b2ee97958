// An ONNX file as plain structures, with its tensors left where they are stored.
#pragma once

#include "compiler/import/StoredTensor.h"
#include "compiler/onnx/Refusal.h"

namespace diecast::onnx {

/// Those of ONNX's numbered types that Diecast can read. A tensor may have any other, unread.
enum class DataType : int32_t {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  U4 = 21,
  I4 = 22,
};

/// 0 for a type that is not listed.
int64_t bitsOf(DataType type);
bool isFloat(DataType type);

using Shape = llvm::SmallVector<int64_t, 4>;
constexpr size_t mostAxes = 8;

/// Refuses a shape that is negative or beyond the limits.
int64_t countElements(llvm::ArrayRef<int64_t> shape);
std::string spellShape(llvm::ArrayRef<int64_t> shape);

struct Constant {
  DataType type;
  /// Its name is unique in the model, and plain ASCII.
  StoredTensor stored;
};

struct Graph;

struct Attribute {
  std::string name;
  /// Integers too, of which only the bounds of slices are too large to be exact.
  std::vector<double> numbers;
  std::string text;
  std::shared_ptr<const Constant> tensor;
  std::shared_ptr<Graph> graph;
};

struct Node {
  /// With its domain in front, unless that is the standard one.
  std::string op;
  std::string name;
  /// An optional one that is left out is empty.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  /// Of the standard domain.
  int64_t opset = 0;
  /// Counts the nodes and tensors of the file.
  int64_t ordinal = 0;

  /// Such as "node '/mlp/Add' (Add)".
  std::string describe() const;
  /// A name for weights that are computed from an output.
  std::string label(size_t output = 0) const;
  const Attribute *find(llvm::StringRef attribute) const;
  double number(llvm::StringRef attribute, double usual) const;
  int64_t integer(llvm::StringRef attribute, int64_t usual) const;

  /// Runs `work`, and blames this node for a refusal that names no other.
  auto blame(auto &&work) const {
    try {
      return work();
    } catch (Refusal &refusal) {
      if (refusal.node.empty())
        refusal.node = describe();
      throw;
    }
  }
};

/// Saturates far enough from the ends of int64_t that a sum of two cannot overflow.
int64_t toInteger(double number);

struct Input {
  std::string name;
  DataType type;
  /// -1 stands for a size that is not fixed. Empty if the file gives no shape.
  Shape shape;
};

struct Graph {
  /// Those that an output needs, each after the ones that it reads.
  std::vector<Node> nodes;
  std::map<std::string, Constant> initializers;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
};

/// Establishes the order of `nodes`, in subgraphs too, and gives the names that the graph takes
/// from outside. The standard asks for that order, but common tools do not keep it.
std::vector<std::string> sortNodes(Graph &graph);

} // namespace diecast::onnx
