// Works out what the MODEL of a command line names.
#pragma once

#include "compiler/hub/Hub.h"

#include <memory>
#include <optional>

namespace diecast {

class ModelReader;

struct ModelSource {
  /// A config.json, a file of primitives, an ONNX model, or a GGUF file.
  std::string description;
  /// Makes the reader of its format.
  std::unique_ptr<ModelReader> (*makeReader)(const ModelSource &) = nullptr;
  /// Where the weights and the tokenizer are looked for.
  std::string folder;
  /// Short, for people.
  std::string name;
  /// If set, the weights are yet to be fetched.
  std::optional<hub::Snapshot> snapshot;
};

/// A path that exists wins over a hub name.
llvm::Expected<ModelSource> locateModel(llvm::StringRef model, llvm::StringRef revision);

/// A hub model as it was last fetched, if it was. This asks the hub nothing.
std::optional<ModelSource> locateDownloadedModel(llvm::StringRef model, llvm::StringRef revision);

/// The folder of the adapter that --adapter names, which is fetched if it is of the hub.
llvm::Expected<std::string> locateAdapter(llvm::StringRef adapter);
/// The same without asking the hub. Empty if it is not at hand.
std::string findAdapterAtHand(llvm::StringRef adapter);

} // namespace diecast
