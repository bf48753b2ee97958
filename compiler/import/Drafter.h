// Puts a draft model or head into the module of the model that it drafts for, as @draft.
#pragma once

#include "compiler/import/EagleConfig.h"
#include "compiler/import/Import.h"

namespace diecast {

/// In the module and in the weights file, this stands before the names of a drafter's tensors.
constexpr llvm::StringLiteral drafterPrefix = "diecast.draft.";

void addDraftModel(ImportedModel &model, ImportedModel drafter);

/// Names the tensors of the function that `importDecoder` has made of an MTP layer as a drafter's.
/// `checkpoint` is null when the weights are to be random.
void adoptMtpLayer(ImportedModel &model, Checkpoint *checkpoint);

/// Makes the tensors of the module's drafter, which `own` holds, known to the model's checkpoint.
void shareDraftersTensors(mlir::ModuleOp module, const Checkpoint &own, Checkpoint &ofModel);

/// `checkpoint` is the head's, and null when the weights are to be random. A head that was made for
/// another model is refused under its `name`.
llvm::Error addEagleHead(ImportedModel &model, EagleConfig config, Checkpoint *checkpoint,
                         llvm::StringRef name);

} // namespace diecast
