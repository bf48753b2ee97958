// Work is counted in pages, and cut between ranges of pages. passes/kernel/WorkItems.cpp sizes the
// buffers for the limits that are kept here.
#include "runtime/engine/WorkList.h"

#include "runtime/format/Retention.h"

#include <cstring>
#include <numeric>
#include <queue>

namespace diecast::runtime {
namespace {

constexpr int64_t divideUp(int64_t count, int64_t size) { return (count + size - 1) / size; }

/// Loading a tile's queries and storing its output take about as long as this many pages.
constexpr int64_t itemCost = 1;

format::Retention retentionFor(const format::WorkListShape &shape) {
  return {.window = shape.window, .alignment = shape.foldsRanges ? 1 : shape.rangePages};
}

int64_t rangesBetween(const format::WorkListShape &shape, int64_t firstPage, int64_t lastPage) {
  return lastPage / shape.rangePages - firstPage / shape.rangePages + 1;
}

int64_t leastShareOf(const format::WorkListShape &shape, int64_t ranges) {
  return std::max(shape.leastRanges, divideUp(ranges, shape.mostSplits));
}

class WorkPlanner {
public:
  WorkPlanner(const format::WorkListShape &shape, const Step &step)
      : shape(shape), retention(retentionFor(shape)) {
    int64_t firstToken = 0;
    for (const Segment &segment : step.segments) {
      addTiles(segment, firstToken, step.hasFixedSplits);
      firstToken += segment.count();
    }
  }

  /// A tile is cut only if it is more than a thread's share, and work stealing evens the rest out.
  /// The items keep their order, so that a thread's next tile reads what its last one did.
  void dealInOrder(int64_t threads) {
    constexpr int64_t sharesPerThread = 4;
    int64_t shares = threads == 1 ? 1 : std::min(sharesPerThread * threads, shape.workers);
    int64_t share = divideUp(totalCost(), shares * shape.rangePages);
    int64_t partials = 0;
    int64_t counters = 0;
    for (size_t index = 0; index < tiles.size(); ++index) {
      const Tile &tile = tiles[index];
      int64_t wanted = tile.item.queryCount * tile.ranges;
      bool isSplit =
          tile.ranges > share && partials + wanted <= shape.partials && counters < shape.workers;
      counters += isSplit;
      partials += isSplit ? wanted : 0;
      for (const Piece &piece : cutEvenly(index, isSplit ? share : tile.ranges))
        addPiece(piece);
    }
    int64_t total = totalCost() + (std::ssize(pieces) - std::ssize(tiles)) * itemCost;
    int64_t before = 0;
    for (Piece &piece : pieces) {
      piece.worker = before * shape.workers / total;
      before += costOf(piece);
    }
  }

  /// Longest first, each to the worker with the least (LPT). A tile that would take its worker well
  /// past the mean is cut there, which fills that worker.
  void dealByLoad() {
    int64_t mean = divideUp(totalCost(), shape.workers) + itemCost;
    int64_t leastRest = std::max(shape.leastRanges, mean / 16 / shape.rangePages);
    int64_t cutsLeft = shape.workers;
    std::vector<Piece> whole;
    whole.reserve(tiles.size());
    for (size_t index = 0; index < tiles.size(); ++index)
      whole.push_back({index, 0, tiles[index].ranges});
    dealLongestFirst(std::move(whole), [&](const Piece &rest, int64_t load) {
      int64_t room = std::max(divideUp(mean - load - itemCost, shape.rangePages),
                              leastShare(tiles[rest.tile]));
      bool cuts = rest.ranges >= room + leastRest && cutsLeft > 0;
      cutsLeft -= cuts;
      return cuts ? room : rest.ranges;
    });
  }

  /// Where a token's keys are cut then depends on its position alone, and a prompt's are not cut.
  void dealFixed() {
    std::vector<Piece> all;
    for (size_t index = 0; index < tiles.size(); ++index)
      for (const Piece &piece : cutEvenly(index, tiles[index].isGenerated ? leastShare(tiles[index])
                                                                          : tiles[index].ranges))
        all.push_back(piece);
    dealLongestFirst(std::move(all), [](const Piece &rest, int64_t) { return rest.ranges; });
  }

  std::vector<int32_t> encode();

private:
  struct Tile {
    /// With all of its pages.
    format::WorkItem item;
    int64_t ranges = 0;
    bool isGenerated = false;
    int64_t pieces = 0;
  };
  struct Piece {
    size_t tile = 0;
    /// Counted from the tile's first.
    int64_t firstRange = 0;
    int64_t ranges = 0;
    int64_t worker = 0;
  };

  void addTiles(const Segment &segment, int64_t firstToken, bool hasFixedSplits);
  format::WorkItem itemOf(const Piece &piece) const;

  int64_t costOf(const Piece &piece) const { return itemOf(piece).pageCount + itemCost; }
  int64_t totalCost() const {
    return std::accumulate(
        tiles.begin(), tiles.end(), int64_t{0},
        [](int64_t sum, const Tile &tile) { return sum + tile.item.pageCount + itemCost; });
  }

  int64_t leastShare(const Tile &tile) const { return leastShareOf(shape, tile.ranges); }

  std::vector<Piece> cutEvenly(size_t tile, int64_t share) const {
    std::vector<Piece> parts;
    for (int64_t first = 0; first < tiles[tile].ranges; first += share)
      parts.push_back({tile, first, std::min(share, tiles[tile].ranges - first)});
    return parts;
  }

  void addPiece(const Piece &piece) {
    ++tiles[piece.tile].pieces;
    pieces.push_back(piece);
  }

  /// `portion` says how many ranges of a piece a worker with this load takes.
  void dealLongestFirst(std::vector<Piece> all, const auto &portion) {
    std::ranges::stable_sort(all, std::greater(), &Piece::ranges);
    using Load = std::pair<int64_t, int64_t>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
    for (int64_t worker = 0; worker < shape.workers; ++worker)
      loads.emplace(0, worker);
    for (Piece rest : all)
      while (rest.ranges > 0) {
        auto [load, worker] = loads.top();
        loads.pop();
        int64_t ranges = portion(rest, load);
        addPiece({rest.tile, rest.firstRange, ranges, worker});
        loads.emplace(load + costOf(pieces.back()), worker);
        rest.firstRange += ranges;
        rest.ranges -= ranges;
      }
  }

  const format::WorkListShape &shape;
  format::Retention retention;
  std::vector<Tile> tiles;
  /// Those of one tile are in the order of their keys.
  std::vector<Piece> pieces;
};

/// With fixed splits, a generated token has its tiles to itself and its drafts.
void WorkPlanner::addTiles(const Segment &segment, int64_t firstToken, bool hasFixedSplits) {
  int64_t group = shape.groupSize;
  int64_t queries = segment.count() * group;
  int64_t sharing =
      hasFixedSplits
          ? std::clamp<int64_t>((segment.promptTokens - segment.position) * group, 0, queries)
          : queries;
  int64_t own = (1 + segment.drafts) * group;
  for (int32_t head = 0; head < shape.kvHeads; ++head)
    for (int64_t first = 0, end = 0; first < queries; first = end) {
      end =
          std::min(first + shape.tileQueries, first < sharing ? sharing : (first / own + 1) * own);
      int64_t firstPage = retention.firstPage(segment.position + first / group);
      int64_t lastPage = (segment.position + segment.slack + (end - 1) / group) / format::pageSize;
      tiles.push_back({.item = {.slot = segment.slot,
                                .firstToken = static_cast<int32_t>(firstToken),
                                .tokenCount = static_cast<int32_t>(segment.count()),
                                .firstQuery = static_cast<int32_t>(first),
                                .queryCount = static_cast<int32_t>(end - first),
                                .kvHead = head,
                                .firstPage = static_cast<int32_t>(firstPage),
                                .pageCount = static_cast<int32_t>(lastPage - firstPage + 1)},
                       .ranges = rangesBetween(shape, firstPage, lastPage),
                       .isGenerated = first >= sharing});
    }
}

format::WorkItem WorkPlanner::itemOf(const Piece &piece) const {
  format::WorkItem item = tiles[piece.tile].item;
  int64_t start = (item.firstPage / shape.rangePages + piece.firstRange) * shape.rangePages;
  int64_t end =
      std::min<int64_t>(start + piece.ranges * shape.rangePages, item.firstPage + item.pageCount);
  item.firstPage = std::max(item.firstPage, static_cast<int32_t>(start));
  item.pageCount = static_cast<int32_t>(end - item.firstPage);
  return item;
}

std::vector<int32_t> WorkPlanner::encode() {
  int32_t partials = 0;
  int32_t counters = 0;
  for (Tile &tile : tiles)
    if (tile.pieces > 1) {
      tile.item.splitCount = static_cast<int32_t>(shape.foldsRanges ? tile.ranges : tile.pieces);
      tile.item.firstPartial = partials;
      tile.item.counter = counters++;
      partials += tile.item.queryCount * tile.item.splitCount;
    }

  constexpr size_t itemWords = sizeof(format::WorkItem) / sizeof(int32_t);
  size_t header = shape.workers + 1;
  std::vector<int32_t> words(header + pieces.size() * itemWords);
  for (const Piece &piece : pieces)
    ++words[piece.worker + 1];
  std::partial_sum(words.begin(), words.begin() + header, words.begin());
  std::vector<int32_t> next(words.begin(), words.begin() + header);
  for (const Piece &piece : pieces) {
    format::WorkItem item = itemOf(piece);
    std::memcpy(&words[header + next[piece.worker]++ * itemWords], &item, sizeof(item));
    tiles[piece.tile].item.split += static_cast<int32_t>(shape.foldsRanges ? piece.ranges : 1);
  }
  return words;
}

} // namespace

std::vector<int32_t> planWork(const format::WorkListShape &shape, const Step &step,
                              int64_t threads) {
  WorkPlanner planner(shape, step);
  if (step.hasFixedSplits)
    planner.dealFixed();
  else if (threads != 0)
    planner.dealInOrder(threads);
  else
    planner.dealByLoad();
  return planner.encode();
}

std::vector<size_t> workListsOf(const format::Plan &plan, const format::Entry &entry) {
  std::vector<size_t> lists;
  for (const format::Launch &launch : entry.launches)
    for (const format::Argument &argument : launch.arguments)
      if (plan.buffers[argument.buffer].workList && std::ranges::count(lists, argument.buffer) == 0)
        lists.push_back(argument.buffer);
  return lists;
}

FixedSplits fixedSplitsOf(const format::WorkListShape &shape, int64_t position) {
  int64_t firstPage = retentionFor(shape).firstPage(position);
  int64_t ranges = rangesBetween(shape, firstPage, position / format::pageSize);
  return {firstPage, shape.mostSplits == 1 ? 0 : leastShareOf(shape, ranges)};
}

} // namespace diecast::runtime
