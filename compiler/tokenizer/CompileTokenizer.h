// Compiles a Hugging Face tokenizer into the blob that runtime/tokenizer/Tokenizer.h loads.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

#include <cstdint>
#include <string>
#include <vector>

namespace diecast::tokenizer {

struct CompiledTokenizer {
  std::vector<uint8_t> blob;
  /// What tokenizer.json says. It depends neither on how the file was saved nor on the blob's
  /// layout, so a digest of it serves as a fingerprint.
  std::string identity;
  /// Likewise for what the other files change. Empty if they change nothing.
  std::string configIdentity;
  /// Likewise for the vocabulary and the merges alone, in which a draft model must agree.
  std::string modelIdentity;
  /// One more than the highest id.
  uint32_t tokenCount = 0;
  /// The `eos_token` of tokenizer_config.json or special_tokens_map.json, if they name one.
  std::vector<int32_t> eosIds;
  /// The ids that tokenizer.json alone has for those tokens. Together with `configIdentity` they
  /// determine `eosIds`.
  std::vector<int32_t> baseEosIds;
};

/// Whether `folder` holds a tokenizer of any kind. If it is a kind that cannot be compiled, such
/// as a lone tokenizer.model, compileTokenizer says how to convert it.
bool hasTokenizer(llvm::StringRef folder);

/// Reads `folder`/tokenizer.json and its companions. Refuses, by name, any step that it does not
/// implement.
llvm::Expected<CompiledTokenizer> compileTokenizer(llvm::StringRef folder);
/// The same for what a tokenizer.json would hold, with no companions. Messages name `origin`.
llvm::Expected<CompiledTokenizer> compileTokenizer(llvm::json::Object description,
                                                   const std::string &origin);

} // namespace diecast::tokenizer
