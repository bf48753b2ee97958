// Builds a decoder out of llm primitives.
#pragma once

#include "compiler/import/Config.h"

#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// The checkpoint's names for the two tables, which are one name when they are tied.
struct TableNames {
  std::string embedding = "model.embed_tokens.weight";
  std::string head = "lm_head.weight";
};

/// The module holds one function, from ids to logits. Matrices get `matrixType`, vectors f32.
mlir::OwningOpRef<mlir::ModuleOp> buildDecoder(mlir::MLIRContext &context,
                                               const DecoderConfig &config,
                                               const TableNames &tables, mlir::Type matrixType);

} // namespace diecast
