// One function for each section of tokenizer.json. Each writes its arrays, fills its fields of the
// header, and records problems in its node. They run in the order given here.
#pragma once

#include "compiler/tokenizer/BlobWriter.h"
#include "compiler/tokenizer/Node.h"

#include "llvm/ADT/DenseMap.h"

#include <map>

namespace diecast::tokenizer {

constexpr uint32_t maxTokenCount = 1 << 24;
constexpr uint32_t maxUnusedIds = 1 << 16;
constexpr size_t maxTokenBytes = 4096;

struct Draft {
  BlobWriter writer;
  Header header;
  /// The model's tokens, by the spelling that the file uses.
  llvm::DenseMap<llvm::StringRef, int32_t> tokenIds;
};

struct AddedEntry {
  std::string content;
  bool special = false;
  bool normalized = false;
  bool singleWord = false;
  bool stripsLeft = false;
  bool stripsRight = false;

  bool operator==(const AddedEntry &) const = default;
};
/// By id.
using AddedEntries = std::map<int32_t, AddedEntry>;

void compileSteps(const Node &normalizer, const Node &preTokenizer, Draft &draft);
void compileModel(const Node &model, Draft &draft);
void compileAddedTokens(const AddedEntries &entries, const Node &list, Draft &draft);
void compilePostProcessor(const Node &postProcessor, Draft &draft);
void compileDecoder(const Node &decoder, Draft &draft);
/// For a file whose sections all compiled.
std::string spellModelIdentity(const llvm::json::Object &root);
/// The same for its other sections.
std::string spellSteps(const llvm::json::Object &root);
/// `settings` are the sections and flags that the config replaces. Empty if there are none, and
/// the config leaves the added tokens as they were.
std::string spellConfigIdentity(const llvm::json::Object &settings, const AddedEntries &before,
                                const AddedEntries &after);

/// The steps of a section, with Sequences opened. Those hold their steps under `listKey`.
std::vector<Node> flatten(const Node &section, llvm::StringRef listKey);

/// `node` is an object with a content and flags, or a string, which makes a special token.
AddedEntry readAddedEntry(const Node &node, bool isSpecial = false);
/// Like the library, this numbers the new tokens in order, whatever ids their file gives them. A
/// token that is listed again takes the later flags, but stays special.
AddedEntries numberAddedTokens(llvm::ArrayRef<AddedEntry> list, const Draft &draft);

/// A merge is saved as ["left", "right"] or as "left right".
std::optional<std::pair<llvm::StringRef, llvm::StringRef>>
readMerge(const llvm::json::Value &value);
bool isVersionLine(const llvm::json::Value &merge);

} // namespace diecast::tokenizer
