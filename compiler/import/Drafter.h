// Puts a draft model or head into the module of the model that it drafts for, as @draft.
#pragma once

#include "compiler/import/EagleConfig.h"
#include "compiler/import/Import.h"

namespace diecast {

/// In the module and in the weights file, this stands before the names of a drafter's tensors.
constexpr llvm::StringLiteral drafterPrefix = "diecast.draft.";

void addDraftModel(ImportedModel &model, ImportedModel drafter);

/// `checkpoint` is the head's, and null when the weights are to be random. A head that was made for
/// another model is refused under its `name`.
llvm::Error addEagleHead(ImportedModel &model, EagleConfig config, Checkpoint *checkpoint,
                         llvm::StringRef name);

} // namespace diecast
