// Finds a model's chat template, and compiles it into the blob that runtime/chat/Chat.h loads.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

#include <cstdint>
#include <string>
#include <vector>

namespace diecast::chat {

struct CompiledChat {
  /// Empty, like `identity`, if the model has no template.
  std::vector<uint8_t> blob;
  /// Depends neither on how the files were saved nor on the blob's layout, so a digest of it serves
  /// as a fingerprint.
  std::string identity;
};

/// `folder` holds the tokenizer's files. Refuses, with its line, what every rendering fails on.
llvm::Expected<CompiledChat> compileChat(llvm::StringRef folder);
/// The same for what a tokenizer_config.json would hold. Messages name `origin`.
llvm::Expected<CompiledChat> compileChat(const llvm::json::Object &config,
                                         const std::string &origin);

/// The blob of one template, with no special tokens.
llvm::Expected<std::vector<uint8_t>> compileTemplate(llvm::StringRef source);

} // namespace diecast::chat
