// Merges a LoRA adapter, as PEFT saves one, into the tensors of its base model.
#pragma once

#include "compiler/import/Checkpoint.h"

namespace diecast {

constexpr const char *adapterConfigFile = "adapter_config.json";
constexpr const char *adapterWeightsFile = "adapter_model.safetensors";

/// What the adapter's files do not say of the model.
struct AdaptedModel {
  /// The names of the two tables.
  std::string embedding;
  std::string head;
  bool isTied = false;
  /// Whether its other matrices are stored as [inputs, outputs].
  bool isTransposed = false;
};

/// Reads only headers. A merged tensor is computed in f32 when it is read.
llvm::Error mergeAdapter(llvm::StringRef folder, const AdaptedModel &model, Checkpoint &checkpoint);

} // namespace diecast
