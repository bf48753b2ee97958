// Fuzzes the readers of a server's request and of a line of --prompts. An input is their JSON.
#include "runtime/commands/PromptLine.h"
#include "runtime/server/Query.h"
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/JSON.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  std::string_view body = input.split('\0').first;
  std::ignore = runtime::readPromptLine(body, {});
  for (size_t index = 0; index < std::size(server::endpointPaths); ++index) {
    std::string faultyKey;
    auto query = server::readQuery(static_cast<server::Endpoint>(index), body, faultyKey);
    if (!query)
      continue;
    require(!query->prompts.empty() && query->choices > 0, "a query asks for something");
    const auto *messages = std::get_if<runtime::Messages>(&query->prompts.front());
    require(!messages || llvm::expectedToOptional(llvm::json::parse(messages->json)),
            "the messages are still JSON");
  }
}
