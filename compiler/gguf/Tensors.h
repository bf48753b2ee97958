// Gives the tensors of a GGUF file the names and the order that the decoder's builder takes.
#pragma once

#include "compiler/gguf/Config.h"
#include "compiler/import/Checkpoint.h"

namespace diecast::gguf {

/// It reads no tensor. One that it does not know keeps its name, and so is refused as unused.
llvm::Expected<Checkpoint> nameTensors(const File &file, const Model &model);

} // namespace diecast::gguf
