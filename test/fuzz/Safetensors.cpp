// Fuzzes the reader of a checkpoint: whatever it accepts can be read to the end.
#include "compiler/import/Safetensors.h"
#include "compiler/import/TensorReader.h"
#include "test/fuzz/Fuzzing.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  std::string file = asSafetensors(input);
  auto tensors =
      llvm::expectedToOptional(readSafetensorsHeader(writeScratchFile("model.safetensors", file)));
  if (!tensors)
    return;
  for (const auto &[name, tensor] : *tensors) {
    require(tensor.bytes <= file.size() && tensor.offset <= file.size() - tensor.bytes,
            "a tensor lies inside its file");
    if (!tensor.type)
      continue;
    require(tensor.elementCount() * format::byteWidth(*tensor.type) == tensor.bytes,
            "a tensor has the bytes of its shape");
    std::vector<char> bytes(tensor.bytes);
    require(!llvm::errorToBool(TensorReader().read(tensor, 0, bytes)), "a tensor can be read");
    require(file.compare(tensor.offset, tensor.bytes, bytes.data(), bytes.size()) == 0,
            "a tensor holds the file's bytes");
    if (auto transposed = tensor.permute({1, 0}))
      require(!llvm::errorToBool(TensorReader().read(*transposed, 0, bytes)),
              "a transposed tensor can be read");
  }
}
