// Fuzzes the parser and the interpreter of chat templates. An input is a JSON object of arguments,
// a zero byte and a template.
#include "compiler/chat/CompileChat.h"
#include "compiler/tokenizer/CompileTokenizer.h"
#include "runtime/chat/Chat.h"
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/JSON.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  static const tokenizer::CompiledTokenizer vocabulary = [] {
    writeScratchFile("tokenizer.json", R"({"model": {"vocab": {"a": 0}, "merges": []},
                                           "decoder": {"type": "Fuse"}})");
    return llvm::cantFail(tokenizer::compileTokenizer(scratchFolder()));
  }();
  auto [arguments, source] = input.split('\0');
  auto blob = llvm::expectedToOptional(chat::compileTemplate(source));
  if (!blob)
    return;
  auto loaded = chat::Chat::load(*blob, *tokenizer::Tokenizer::load(vocabulary.blob));
  const chat::Message messages[] = {
      {"system", "Be brief."}, {"user", " Héllo\n"}, {"assistant", "<think>a</think>b"}};
  auto prompt = loaded->render(messages, {.argumentsJson = arguments, .maxSteps = 50'000});
  require(!prompt ||
              (llvm::json::isUTF8(prompt->text) && prompt->quoted.size() == prompt->text.size()),
          "a prompt is UTF-8, with a mark for each byte");
}
