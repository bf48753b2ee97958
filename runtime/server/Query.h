// Reads the body of a request to any endpoint, and checks all that needs no model.
#pragma once

#include "runtime/commands/Arguments.h"
#include "runtime/commands/Record.h"
#include "runtime/server/Endpoint.h"

namespace diecast::server {

struct Query {
  Endpoint endpoint = Endpoint::Completions;
  std::optional<std::string> model = {};
  /// At least one.
  std::vector<runtime::Prompt> prompts = {};
  runtime::GenerationSettings settings = {};
  /// For each prompt.
  size_t choices = 1;
  bool streams = false;
  bool streamsUsage = false;
  /// In every chunk.
  bool streamsUsageAlways = false;
  bool echoes = false;
  /// Whether the text ends with the stop that ended it.
  bool includesStop = false;
  int64_t priority = 0;
  /// The member to blame if the grammar cannot be compiled.
  std::string grammarKey = {};
  /// The members that a reply of the Responses API repeats.
  runtime::Record repeated = {};
  /// For /tokenize.
  bool addsSpecialTokens = true, namesTokens = false;
  /// The members that say whose request it is, such as "user", each with its value as JSON.
  std::map<std::string, std::string> labels = {};
};

/// After a failure, `faultyKey` is the member to blame, if there is one.
Result<Query> readQuery(Endpoint endpoint, std::string_view body, std::string &faultyKey);

} // namespace diecast::server
