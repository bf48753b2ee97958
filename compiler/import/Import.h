// Imports a model as llm primitives, and holds its weights against a checkpoint.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/import/Config.h"
#include "dialects/llm/Ops.h"
#include "runtime/format/Manifest.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringSet.h"

namespace diecast {

struct ImportedModel {
  mlir::OwningOpRef<mlir::ModuleOp> module;
  int64_t vocabularySize = 0;
  /// Its `type` is that of the matrices, and the rest is what most of the quantized weights have.
  format::WeightFormat matrices;
  /// Of all the matrices.
  std::set<format::QuantType> quantTypes;
  /// Whether the checkpoint was made for an fp8 KV cache.
  bool declaresFp8Cache = false;
  /// How many experts of a layer each token takes.
  int64_t chosenExperts = 0;
  /// The embeddings and the head.
  llvm::StringSet<> tables;
  /// The weights of which a token needs only one row.
  llvm::StringSet<> lookupTables;
  std::vector<format::Figure> figures;
  /// The residual stream before each layer, if the importer knows of layers.
  std::vector<mlir::Value> layerInputs;
  /// The mathematics that an executable bakes in, as text that later versions spell the same.
  std::string identity;
  /// For the user: where the module departs from the files, or from the options.
  std::vector<std::string> notes;
};

/// For a graph that does not say which weight is what. Of the matmuls whose results reach the
/// logits through no other, that with the most weights is the head. What the module states already
/// is kept.
void stateRoles(mlir::ModuleOp module);

/// What a checkpoint calls the weight or, if it is a stack, each of its matrices.
std::vector<std::string> storedNamesOf(llm::WeightOp weight);

/// Fills in what the weights of its module tell about a model.
void describeWeights(ImportedModel &model);

/// The type to store matrices in, as `importDecoder` chooses it.
mlir::Type chooseMatrixType(mlir::MLIRContext &context, std::optional<format::ElementType> wanted,
                            format::ElementType stored);

// In both, `checkpoint` is null when the weights are to be random. Otherwise it must hold every
// weight of the model, and no other.

struct DecoderOptions {
  /// Without one, the matrices keep their own, and f32 becomes bf16.
  std::optional<format::ElementType> type = {};
  /// Whether the checkpoint's layer for multi-token prediction becomes the drafter.
  bool draftsWithMtp = false;
};

llvm::Expected<ImportedModel> importDecoder(mlir::MLIRContext &context, const DecoderConfig &config,
                                            Checkpoint *checkpoint, DecoderOptions options);

/// Reads a file of primitives, spelled as the importer would.
llvm::Expected<ImportedModel> importMLIR(mlir::MLIRContext &context, llvm::StringRef path,
                                         Checkpoint *checkpoint);

} // namespace diecast
