// How a model asks to be sampled and stopped.
#pragma once

#include "runtime/format/Manifest.h"

#include "llvm/Support/Error.h"

namespace diecast {

class Settings;

struct GenerationConfig {
  /// From both files.
  std::vector<int64_t> eosIds;
  format::SamplingDefaults sampling;
};

/// Reads `folder`/generation_config.json or, as transformers does when there is none, the same
/// keys in `config`.
llvm::Expected<GenerationConfig> readGenerationConfig(const Settings &config,
                                                      llvm::StringRef folder);

} // namespace diecast
