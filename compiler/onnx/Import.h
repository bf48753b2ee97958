// Imports an ONNX decoder as llm primitives. docs/reference/onnx.md says which graphs it takes.
#pragma once

#include "compiler/import/Import.h"

namespace diecast::onnx {

struct ImportOptions {
  /// A graph is translated for sequences of up to this many positions.
  int64_t context = 0;
  /// Whether a graph that cannot take so many is translated for as many as it can.
  bool mayShorten = false;
  /// Without one, the matrices keep their own, and f32 becomes bf16.
  std::optional<format::ElementType> type = std::nullopt;
};

struct Imported {
  ImportedModel model;
  /// The module's weights, as views of the model's files.
  Checkpoint checkpoint;
  int64_t context = 0;
};

/// Reads no matrix of weights. The context must have the llm and func dialects loaded.
llvm::Expected<Imported> importModel(mlir::MLIRContext &context, llvm::StringRef path,
                                     const ImportOptions &options);
/// As if `bytes` were the content of `path`.
llvm::Expected<Imported> importModel(mlir::MLIRContext &context, llvm::StringRef path,
                                     llvm::StringRef bytes, const ImportOptions &options);

/// The model's file and those of its external data, or none if it cannot be read.
std::vector<std::string> listModelFiles(llvm::StringRef path);

} // namespace diecast::onnx
