// Fuzzes what reads and rewrites a constraint. An input is a `structured_outputs` or a
// `response_format`.
#include "runtime/grammar/Translation.h"
#include "runtime/grammar/WorkLimit.h"
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/JSON.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  std::string_view text = input.split('\0').first;
  for (auto read : {grammar::readStructuredOutputs(text), grammar::readResponseFormat(text)}) {
    if (!read || !*read)
      continue;
    grammar::WorkLimit limit("translating", 1, 256 << 20);
    auto tag = grammar::caught([&] { return grammar::translate(**read); });
    require(!tag || llvm::expectedToOptional(llvm::json::parse(*tag)), "the tag is JSON");
  }
}
