// Fuzzes the tokenizer's compiler and runtime. An input is a tokenizer.json, a zero byte and a
// text.
#include "runtime/tokenizer/Tokenizer.h"
#include "compiler/tokenizer/CompileTokenizer.h"
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/JSON.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  auto [description, text] = input.split('\0');
  writeScratchFile("tokenizer.json", description);
  auto compiled = llvm::expectedToOptional(tokenizer::compileTokenizer(scratchFolder()));
  if (!compiled)
    return;
  auto loaded = tokenizer::Tokenizer::load(compiled->blob);
  require(static_cast<bool>(loaded), "a compiled tokenizer loads");

  std::string quoted;
  for (char byte : text)
    quoted += static_cast<char>(byte & 1);
  for (tokenizer::EncodeOptions options :
       {tokenizer::EncodeOptions(), {.parseSpecialTokens = false}, {.quoted = quoted}}) {
    auto ids = loaded->encode(text, options);
    if (!ids)
      continue;
    for (uint32_t id : *ids)
      require(id < loaded->tokenCount(), "an id is in the vocabulary");
    require(llvm::json::isUTF8(loaded->decode(*ids)), "decoded text is UTF-8");
  }

  tokenizer::StreamDecoder decoder(*loaded, {}, {.skipSpecialTokens = false});
  for (char id : text)
    require(llvm::json::isUTF8(decoder.push(id % static_cast<int>(loaded->tokenCount() + 1))),
            "a chunk is UTF-8");
  require(llvm::json::isUTF8(decoder.finish()), "the last chunk is UTF-8");
}
