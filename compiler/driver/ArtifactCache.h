// The artifacts that `diecast run` has compiled, in a folder that many processes may use at once.
//
//   NAME-REQUEST-INPUTS/model, model.weights    the artifact
//   NAME-REQUEST-INPUTS/use.lock                shared by its users; exclusive to delete it
//   NAME-REQUEST-INPUTS/build.lock              held while it is compiled
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <string>

namespace diecast {

struct CacheKey {
  /// Stands for the model and the options.
  std::string request;
  /// Stands for the state of the model's files and of the compiler.
  std::string inputs;
  /// False for an executable that makes its own.
  bool hasWeights = true;
};

class ArtifactCache {
public:
  /// In the user's cache directory.
  static llvm::Expected<ArtifactCache> open();

  bool has(const CacheKey &key) const;

  /// The path of the executable. If it is missing, one process calls `compile` to write that path,
  /// and the others wait. It is kept from deletion until this process ends, even past an exec.
  llvm::Expected<std::string>
  obtain(const CacheKey &key, llvm::function_ref<llvm::Error(const std::string &)> compile) const;

private:
  explicit ArtifactCache(std::string folder) : folder(std::move(folder)) {}

  std::string entryOf(const CacheKey &key) const;
  /// Deletes earlier artifacts of the same request, and then those that were used longest ago.
  void prune(const CacheKey &key) const;

  std::string folder;
};

} // namespace diecast
