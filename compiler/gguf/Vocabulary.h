// The tokenizer of a GGUF file, spelled as the files that transformers would have.
#pragma once

#include "compiler/gguf/File.h"

namespace diecast::gguf {

bool hasVocabulary(const File &file);

/// As tokenizer.json.
llvm::Expected<llvm::json::Object> describeTokenizer(const File &file);
/// As tokenizer_config.json: the chat templates, and the special tokens that they read.
llvm::json::Object describeChat(const File &file);
/// As generation_config.json, with every token that ends a turn.
llvm::json::Object describeGeneration(const File &file);

} // namespace diecast::gguf
