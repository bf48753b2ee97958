// Fuzzes the readers of a server's request and of a line of --prompts. An input is their JSON.
#include "runtime/commands/PromptLine.h"
#include "runtime/server/Query.h"
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/JSON.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  std::string_view body = input.split('\0').first;
  std::ignore = runtime::readPromptLine(body, {});
  for (server::Endpoint endpoint : {server::Endpoint::Completions, server::Endpoint::Chat}) {
    std::string faultyKey;
    auto query = server::readQuery(endpoint, body, faultyKey);
    if (!query)
      continue;
    require(!query->prompts.empty() && query->choices > 0, "a query asks for something");
    const auto *messages = std::get_if<runtime::Messages>(&query->prompts.front());
    require(!messages || llvm::expectedToOptional(llvm::json::parse(messages->json)),
            "the messages are still JSON");
  }
}
