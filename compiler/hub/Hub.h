// Turns the name of a model on the Hugging Face hub into a folder in the standard hub cache.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace diecast::hub {

/// Whether `text` has the form of a hub name: "owner/model" or "model".
bool isModelName(llvm::StringRef text);

/// One commit of one model.
struct Snapshot {
  std::string name;
  std::string commit = {};
  /// Laid out like the repository; holds the files fetched so far.
  std::string folder = {};
  /// The hub is not to be asked: it failed to name the commit, or HF_HUB_OFFLINE is set.
  bool offline = false;
};

/// Fetches config.json and whichever files of ModelFiles.h exist, but no
/// weights, so that the caller can refuse a model before the long download. `revision` is a
/// branch, a tag or a commit; empty means "main". Notes and progress go to stderr.
llvm::Expected<Snapshot> fetchConfiguration(llvm::StringRef name, llvm::StringRef revision);

/// The commit that the revision named when it was last fetched, from the cache alone.
std::optional<Snapshot> findCached(llvm::StringRef name, llvm::StringRef revision);

/// Fetches a LoRA adapter with its weights, and any tokenizer that it has.
llvm::Expected<Snapshot> fetchAdapter(llvm::StringRef name);

/// Fetches the GGUF file of the type `quant`, or all its parts. Returns the path of the first.
llvm::Expected<std::string> fetchGguf(llvm::StringRef name, llvm::StringRef quant,
                                      llvm::StringRef revision);
/// The same from the cache alone.
std::optional<std::string> findCachedGguf(llvm::StringRef name, llvm::StringRef quant,
                                          llvm::StringRef revision);

/// Adds model.safetensors, or the index and the shards that it lists, to the snapshot's folder.
llvm::Error fetchWeights(const Snapshot &snapshot);

/// Asks the hub whether `fetchWeights` would find any, and downloads nothing. Offline, it succeeds.
llvm::Error confirmWeights(const Snapshot &snapshot);

} // namespace diecast::hub
