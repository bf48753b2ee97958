// Translates a graph into a module of llm primitives.
#pragma once

#include "compiler/import/Import.h"
#include "compiler/onnx/Reader.h"

namespace diecast::onnx {

struct Request {
  /// The most positions for which the translation has to be right.
  int64_t context;
  mlir::Type matrixType;
  /// If not, a merged decoder's branch for the first call is taken.
  bool usesCache = true;
};

struct Translated {
  ImportedModel model;
  Checkpoint checkpoint;
  /// The numbers that the code has from tensors of the file.
  std::string bakedNumbers;
  /// Whether the graph rounds activations to integers, and the module does not.
  bool dropsRounding;
};

Translated translate(mlir::MLIRContext &context, const Model &model, const Request &request);

} // namespace diecast::onnx
