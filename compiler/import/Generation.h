// How a model asks to be sampled and stopped.
#pragma once

#include "runtime/format/Manifest.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace diecast {

class Settings;

struct GenerationConfig {
  /// From both files.
  std::vector<int64_t> eosIds;
  format::SamplingDefaults sampling;
};

/// Reads `folder`/generation_config.json or, as transformers does when there is none, the same
/// keys in `config`. A setting that would change the output is honoured or refused by name, unless
/// it is among `ignoredKeys`.
llvm::Expected<GenerationConfig> readGenerationConfig(const Settings &config,
                                                      llvm::StringRef folder,
                                                      llvm::ArrayRef<std::string> ignoredKeys);

/// The same for the keys of such a file alone.
llvm::Expected<GenerationConfig> readGenerationKeys(const Settings &settings,
                                                    llvm::ArrayRef<std::string> ignoredKeys);

/// The keys that may be ignored.
std::vector<std::string> generationKeys();

} // namespace diecast
