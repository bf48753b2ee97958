// Builds a decoder out of llm primitives.
#pragma once

#include "compiler/import/EagleConfig.h"
#include "compiler/import/WeightViews.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace diecast {

/// The checkpoint's names for the two tables, which are one name when they are tied.
struct TableNames {
  std::string embedding;
  std::string head;
};

struct Decoder {
  /// Holds one function, from ids to logits.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  WeightViews views;
  std::vector<ExpertStack> stacks = {};
  /// The residual stream before each layer.
  std::vector<mlir::Value> layerInputs = {};
};

/// What the names of the tensors of a layer for multi-token prediction start with.
constexpr llvm::StringLiteral mtpPrefix = "mtp.";

/// Matrices get `matrixType`, vectors f32. If it `draftsWithMtp`, that layer is a second function.
Decoder buildDecoder(mlir::MLIRContext &context, const DecoderConfig &config,
                     const TableNames &tables, mlir::Type matrixType, bool draftsWithMtp);

/// An EAGLE-3 head's features of a position, from `hiddenStates` of the model.
mlir::Value buildFeatures(mlir::ImplicitLocOpBuilder &builder, const EagleConfig &config,
                          llvm::ArrayRef<mlir::Value> hiddenStates, mlir::Type matrixType);

/// The head's function: from the ids of the next tokens and the features, to its logits and its
/// own features for the next position. It looks the ids up in a copy of `table`, if that is an op.
mlir::OwningOpRef<mlir::ModuleOp> buildHead(mlir::MLIRContext &context, const EagleConfig &config,
                                            mlir::Operation *table, mlir::Type matrixType);

} // namespace diecast
