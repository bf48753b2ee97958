// One function for each section of tokenizer.json. Each writes its arrays, fills its fields of the
// header, and records problems in its node. They run in the order given here.
#pragma once

#include "compiler/tokenizer/BlobWriter.h"
#include "compiler/tokenizer/Node.h"

#include "llvm/ADT/DenseMap.h"

namespace diecast::tokenizer {

constexpr uint32_t maxTokenCount = 1 << 24;
constexpr uint32_t maxUnusedIds = 1 << 16;
constexpr size_t maxTokenBytes = 4096;

struct Draft {
  BlobWriter writer;
  Header header;
  /// By the spelling that the file uses.
  llvm::DenseMap<llvm::StringRef, int32_t> tokenIds;
};

void compileSteps(const Node &normalizer, const Node &preTokenizer, Draft &draft);
void compileModel(const Node &model, Draft &draft);
void compileAddedTokens(const Node &addedTokens, Draft &draft);
void compilePostProcessor(const Node &postProcessor, Draft &draft);
void compileDecoder(const Node &decoder, Draft &draft);
/// For a file whose sections all compiled.
std::string spellIdentity(const llvm::json::Object &root);

/// A merge is saved as ["left", "right"] or as "left right".
std::optional<std::pair<llvm::StringRef, llvm::StringRef>>
readMerge(const llvm::json::Value &value);
bool isVersionLine(const llvm::json::Value &merge);

} // namespace diecast::tokenizer
