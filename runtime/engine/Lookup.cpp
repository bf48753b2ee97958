// The link of the whole text's state is its longest suffix that ends at another place too.
#include "runtime/engine/Lookup.h"

#include <utility>

namespace diecast::runtime {

void Lookup::connect(int32_t state, int32_t id, int32_t target) {
  targets.emplace(keyOf(state, id), target);
  edges.push_back({id, std::exchange(states[state].firstEdge, static_cast<int32_t>(edges.size()))});
}

/// The state whose longest substring is that of `state` followed by `id`. If that substring shares
/// a state with longer ones, it gets a copy of it.
int32_t Lookup::split(int32_t state, int32_t id) {
  int32_t shared = targets.at(keyOf(state, id));
  if (states[shared].length == states[state].length + 1)
    return shared;
  auto copy = static_cast<int32_t>(states.size());
  states.push_back({states[state].length + 1, states[shared].link, states[shared].end});
  for (int32_t edge = states[shared].firstEdge; edge >= 0; edge = edges[edge].next)
    connect(copy, edges[edge].id, targets.at(keyOf(shared, edges[edge].id)));
  for (; state >= 0 && targets.at(keyOf(state, id)) == shared; state = states[state].link)
    targets[keyOf(state, id)] = copy;
  return states[shared].link = copy;
}

void Lookup::add(int32_t id) {
  if (states.empty())
    states.emplace_back();
  int32_t length = states[whole].length + 1;
  int32_t state = std::exchange(whole, static_cast<int32_t>(states.size()));
  states.push_back({length, 0, length});
  for (; state >= 0 && !targets.contains(keyOf(state, id)); state = states[state].link)
    connect(state, id, whole);
  int32_t link = state < 0 ? 0 : split(state, id);
  states[whole].link = link;
  found = {states[link].length, std::exchange(states[link].end, length)};
}

std::vector<int32_t> Lookup::continuation(std::span<const int32_t> text, size_t count) const {
  std::span<const int32_t> rest = text.subspan(found.next);
  std::vector<int32_t> ids(count);
  for (size_t index = 0; index < count; ++index)
    ids[index] = rest[index % rest.size()];
  return ids;
}

} // namespace diecast::runtime
