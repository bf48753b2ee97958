// The children of a node are neighbours in one ordered map.
#include "runtime/engine/PrefixTree.h"

#include <algorithm>

namespace diecast::runtime {

static PrefixTree::Key keyUnder(const PrefixTree::Node *parent, PrefixTree::Ids ids) {
  return {parent ? parent->serial : 0, {ids.begin(), ids.end()}};
}

PrefixTree::Node *PrefixTree::find(const Node *parent, Ids ids) {
  auto found = nodes.find(keyUnder(parent, ids));
  return found == nodes.end() ? nullptr : &found->second;
}

std::pair<PrefixTree::Node *, size_t> PrefixTree::closest(const Node *parent, Ids ids) {
  std::pair<Node *, size_t> best;
  auto consider = [&](auto entry) {
    size_t shared = std::ranges::mismatch(ids, entry->first.second).in1 - ids.begin();
    if (entry->second.parent == parent && shared > best.second)
      best = {&entry->second, shared};
  };
  auto after = nodes.lower_bound(keyUnder(parent, ids));
  if (after != nodes.begin())
    consider(std::prev(after));
  if (after != nodes.end())
    consider(after);
  return best;
}

PrefixTree::Node *PrefixTree::hold(Node *parent, Ids ids) {
  auto [entry, isNew] = nodes.try_emplace(keyUnder(parent, ids));
  Node &node = entry->second;
  if (isNew) {
    node = {.pages = std::vector<int32_t>(poolCount, -1),
            .serial = ++lastSerial,
            .parent = parent,
            .key = &entry->first};
    if (parent)
      ++parent->children;
  }
  ++node.holds;
  return &node;
}

void PrefixTree::release(Node *node) {
  if (node)
    --node->holds;
  while (node && node->holds == 0 && node->children == 0) {
    Node *parent = node->parent;
    nodes.erase(nodes.find(*node->key));
    node = parent;
    if (node)
      --node->children;
  }
}

} // namespace diecast::runtime
