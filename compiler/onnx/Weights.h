// Turns views of stored tensors into `llm.weight` ops, and into a checkpoint that has them.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/Tensor.h"
#include "compiler/onnx/Data.h"

namespace diecast::onnx {

class Weights {
public:
  Weights(mlir::ImplicitLocOpBuilder &builder, Checkpoint &checkpoint, mlir::Type matrixType)
      : builder(builder), checkpoint(checkpoint), matrixType(matrixType) {}

  /// `data` has two static axes. Floats are stored in the model's type, or in f32 if `isExact`.
  Tensor matrix(const Data &data, bool isExact = false);
  /// One such matrix for each expert, all of one shape and format.
  Tensor stack(llvm::ArrayRef<Data> matrices);
  /// The elements that `runs` visit, in f32.
  Tensor vector(const Stored &stored, int64_t offset, const Axis &runs);

private:
  struct Matrix {
    StoredTensor tensor;
    std::string name;
    mlir::RankedTensorType type;
  };

  Matrix describe(const Data &data, bool isExact) const;
  Tensor define(StoredTensor tensor, const std::string &name, mlir::RankedTensorType type);

  mlir::ImplicitLocOpBuilder &builder;
  Checkpoint &checkpoint;
  mlir::Type matrixType;
};

/// As `holdFloats`, for integers of one byte.
StoredTensor holdBytes(const std::string &name, llvm::ArrayRef<double> values);

} // namespace diecast::onnx
