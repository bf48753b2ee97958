// The tools that a request offers the model.
#pragma once

#include <string>
#include <vector>

namespace diecast::chat {

struct Tool {
  std::string name;
  /// The JSON Schema of an object.
  std::string parameters;
  /// Whether a keyword that cannot be enforced is refused.
  bool isStrict = false;
};

struct Tools {
  /// What the model is shown: a JSON list as OpenAI's chat API has it. Empty if there are none.
  std::string json = {};
  /// Those of them that it may call.
  std::vector<Tool> callable = {};
  bool requiresCall = false;
  bool allowsParallelCalls = true;
};

} // namespace diecast::chat
