// What the keys of a GGUF file say about a decoder.
#pragma once

#include "compiler/gguf/File.h"
#include "compiler/import/Config.h"

namespace diecast::gguf {

struct Architecture {
  std::string_view name;
  /// The model_type of its config.json.
  std::string_view family;
  /// Whether the converter has put the two rows that RoPE turns together side by side.
  bool interleavesRope = false;
};

struct Model {
  const Architecture *architecture = nullptr;
  /// Its `storage` has the names that `nameTensors` gives.
  DecoderConfig config;
};

/// Every key of the architecture is either in the result or refused by name.
llvm::Expected<Model> readModel(const File &file);

} // namespace diecast::gguf
