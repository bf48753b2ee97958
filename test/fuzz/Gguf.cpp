// Fuzzes the reader of GGUF files: whatever it accepts has tensors that can be read to the end.
#include "compiler/gguf/Tensors.h"
#include "compiler/gguf/Vocabulary.h"
#include "compiler/import/BlockWeights.h"
#include "compiler/import/TensorReader.h"
#include "compiler/tokenizer/CompileTokenizer.h"
#include "test/fuzz/Fuzzing.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  // A seed is a header alone, so that mutations do not spend themselves on weights.
  std::string bytes = input.str() + std::string(1 << 16, '\x3C');
  auto file = llvm::expectedToOptional(gguf::readFile({writeScratchFile("model.gguf", bytes)}));
  if (!file)
    return;
  for (const auto &[name, stored] : file->tensors) {
    require(stored.bytes <= bytes.size() && stored.offset <= bytes.size() - stored.bytes,
            "a tensor lies inside its file");
    StoredTensor tensor = stored.quantization ? dequantizeBlocks(stored) : stored;
    std::vector<float> numbers(std::min<int64_t>(tensor.elementCount(), 300));
    require(!llvm::errorToBool(TensorReader().readFloats(
                tensor, tensor.elementCount() - std::ssize(numbers), numbers)),
            "a tensor can be read");
  }
  if (auto model = llvm::expectedToOptional(gguf::readModel(*file)))
    llvm::consumeError(gguf::nameTensors(*file, *model).takeError());
  gguf::describeChat(*file);
  gguf::describeGeneration(*file);
  if (auto description = llvm::expectedToOptional(gguf::describeTokenizer(*file)))
    llvm::consumeError(tokenizer::compileTokenizer(std::move(*description), "").takeError());
}
