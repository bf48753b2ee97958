// Compiles a Hugging Face tokenizer into the blob that runtime/tokenizer/Tokenizer.h loads.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <vector>

namespace diecast::tokenizer {

struct CompiledTokenizer {
  /// Depends only on what the tokenizer does, not on how its files were saved, so a hash of it
  /// serves as a fingerprint.
  std::vector<uint8_t> blob;
  /// One more than the highest id.
  uint32_t tokenCount = 0;
  /// The `eos_token` of tokenizer_config.json or special_tokens_map.json, if they name one.
  std::vector<int32_t> eosIds;
};

/// Whether `folder` holds a tokenizer of any kind. If it is a kind that cannot be compiled, such
/// as a lone tokenizer.model, compileTokenizer says how to convert it.
bool hasTokenizer(llvm::StringRef folder);

/// Reads `folder`/tokenizer.json and its companions. Refuses, by name, any step that it does not
/// implement.
llvm::Expected<CompiledTokenizer> compileTokenizer(llvm::StringRef folder);

} // namespace diecast::tokenizer
