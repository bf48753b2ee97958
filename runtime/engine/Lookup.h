// Prompt lookup: finds the longest suffix of a growing text that has occurred before in it.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace diecast::runtime {

/// A suffix automaton (Blumer et al., 1985). Adding an id takes constant time on average, however
/// long the text and the match are.
class Lookup {
public:
  struct Match {
    /// 0 if the last id is new.
    int64_t length = 0;
    /// The index of the id that followed an earlier occurrence, mostly the latest.
    int64_t next = 0;
  };

  void add(int32_t id);
  /// How many ids have been added.
  size_t size() const { return states.empty() ? 0 : states[whole].length; }
  Match match() const { return found; }
  /// How `text`, the ids that were added, goes on if it repeats what followed the match. A match
  /// near the end stands for a cycle.
  std::vector<int32_t> continuation(std::span<const int32_t> text, size_t count) const;

private:
  /// The substrings that end at the same places.
  struct State {
    /// Of the longest.
    int32_t length = 0;
    /// The state of the longest suffix that ends at more places.
    int32_t link = -1;
    /// The index after one of the places.
    int32_t end = 0;
    int32_t firstEdge = -1;
  };
  /// A list of the ids that lead out of a state.
  struct Edge {
    int32_t id;
    int32_t next;
  };

  static uint64_t keyOf(int32_t state, int32_t id) {
    return static_cast<uint64_t>(state) << 32 | static_cast<uint32_t>(id);
  }
  void connect(int32_t state, int32_t id, int32_t target);
  int32_t split(int32_t state, int32_t id);

  std::vector<State> states;
  std::vector<Edge> edges;
  std::unordered_map<uint64_t, int32_t> targets;
  int32_t whole = 0;
  Match found;
};

} // namespace diecast::runtime
