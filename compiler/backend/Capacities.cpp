// A step runs in the smallest entry that holds it. Kernels skip the tiles past its last token, so
// the capacities need only be as close as the best tiles differ; each costs time to compile.

#include "compiler/backend/Capacities.h"

#include <set>

namespace diecast {

Capacities chooseCapacities(const BackendOptions &options) {
  using Sizes = llvm::SmallVector<int64_t>;
  int64_t batch = options.batch;
  // An x86 kernel loops over the tokens there are, so one entry serves all prompts. It has room for
  // a chunk beside a token of each other sequence.
  Sizes decoding = options.cpu ? Sizes{1, 2, 4, 8, 32, 128} : Sizes{1, 8, 32, 64, 128, 256, 512};
  Sizes prefilling =
      options.cpu ? Sizes{511 + batch} : Sizes{32, 64, 128, 160, 256, 384, 512, 1024, 2048};
  Sizes scoring = options.cpu ? Sizes() : Sizes{32, 128, 512};

  int64_t budget = std::min(prefilling.back(), options.context * batch);
  int64_t longestPrompt = options.cpu ? budget : std::min(budget, options.context);
  std::set<int64_t> steps = {batch, longestPrompt, budget};
  std::set<int64_t> scores = {longestPrompt, budget};
  for (int64_t tokens : decoding)
    if (tokens < batch)
      steps.insert(tokens);
  for (int64_t tokens : prefilling)
    if (tokens < std::max(longestPrompt, batch))
      steps.insert(tokens);
  for (int64_t tokens : scoring)
    if (tokens < longestPrompt)
      scores.insert(tokens);
  return {{steps.begin(), steps.end()}, {scores.begin(), scores.end()}};
}

} // namespace diecast
