// A tensor that the compiler itself computes: a shape, a mask, positions or a folded constant.
#pragma once

#include "compiler/onnx/Graph.h"

#include <functional>

namespace diecast::onnx {

/// An array is a rule for its elements, so a mask of a million rows costs only the rows that are
/// looked at. Elements of every type are doubles.
class Array {
public:
  /// From the index in row-major order.
  using Rule = std::function<double(int64_t)>;

  /// `cost` counts the steps that one element takes.
  Array(DataType type, Shape shape, int64_t cost, Rule rule);
  Array(DataType type, Shape shape, std::vector<double> values);
  static Array filled(DataType type, Shape shape, double value);
  /// Reads the file as elements are asked for.
  static Array of(const Constant &constant);

  double operator[](int64_t index) const { return (*rule)(index); }
  DataType type() const { return elementType; }
  const Shape &shape() const { return sizes; }
  int64_t rank() const { return std::ssize(sizes); }
  int64_t count() const { return elementCount; }
  int64_t cost() const { return steps; }
  Shape strides() const;

  Array reshape(Shape to) const;
  /// The element at (i, j, ...) is this one's at `offset + i * by[0] + j * by[1] + ...`.
  Array strided(const Shape &to, int64_t offset, const Shape &by) const;
  Array broadcast(const Shape &to) const;

private:
  DataType elementType;
  Shape sizes;
  int64_t elementCount;
  int64_t steps;
  std::shared_ptr<const Rule> rule;
};

/// As a cast to `type` would.
double roundTo(DataType type, double number);
Shape broadcastShapes(llvm::ArrayRef<int64_t> left, llvm::ArrayRef<int64_t> right);
/// A negative axis counts from the end.
int64_t resolveAxis(int64_t axis, int64_t rank);

} // namespace diecast::onnx
