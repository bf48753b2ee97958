// The token prefixes whose keys and values may still be in a page. Ids are compared in full, so no
// two prefixes can be mistaken for each other.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace diecast::runtime {

class PrefixTree {
public:
  struct Node;
  using Ids = std::span<const int32_t>;
  /// The serial number of the parent, and the ids of one page, which need not be full.
  using Key = std::pair<uint64_t, std::vector<int32_t>>;

  /// A node is kept alive by the sequences and pages that hold it, and by its child nodes.
  struct Node {
    /// For each pool, the page, or -1 if that has been taken for something else.
    std::vector<int32_t> pages;
    int64_t children = 0;

    int64_t holds = 0;
    uint64_t serial = 0;
    Node *parent = nullptr;
    const Key *key = nullptr;
  };

  explicit PrefixTree(size_t poolCount) : poolCount(poolCount) {}

  // A node with a null parent is the root of a scope, whose ids spell that scope's name.
  Node *find(const Node *parent, Ids ids);
  /// The child that has the most leading ids in common with `ids`, and their number.
  std::pair<Node *, size_t> closest(const Node *parent, Ids ids);
  /// Finds or adds the child, and holds it.
  Node *hold(Node *parent, Ids ids);
  void release(Node *node);

  size_t size() const { return nodes.size(); }

private:
  size_t poolCount;
  std::map<Key, Node> nodes;
  uint64_t lastSerial = 0;
};

} // namespace diecast::runtime
