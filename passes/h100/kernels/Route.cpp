// The kernel that routes a step's tokens. A warp chooses the experts of one token, and takes a
// number from a counter of each. The last block to finish then knows where each expert's rows
// start.
//
// The order of an expert's rows thus follows the order of the blocks. That changes no result, since
// a row's sums do not depend on its place in a tile.
#include "passes/kernel/Route.h"
#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/schedule/Shapes.h"
#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

/// A spread value is a tile with a row for each of the block's tokens.
class WarpLanes final : public TokenLanes {
public:
  WarpLanes(KernelBuilder &kernel, tile::LayoutAttr layout, Value firstToken, Value tokens)
      : TokenLanes(kernel, tile::warpSize), kernel(kernel), firstToken(firstToken),
        domain(kernel.tileType(layout.getRows(), width, layout), kernel.sub(tokens, firstToken)) {}

  Values spread(ValueRange inputs, Body body) override {
    return kernel.mapToAll(domain, inputs, [&](KernelBuilder::Element at) {
      return body(kernel.add(firstToken, at.row), at.column, at.inputs);
    });
  }

  Value combine(tile::ReduceKind kind, Value lanes) override { return kernel.reduce(kind, lanes); }

private:
  KernelBuilder &kernel;
  Value firstToken;
  KernelBuilder::Domain domain;
};

class RouteEmitter {
public:
  RouteEmitter(KernelBuilder &b, llm::RouteOp op)
      : op(op), b(b), warps(b.warps()), experts(op.getExpertCount()), choices(op.getChoiceCount()),
        byWarp(tile::LayoutAttr::get(op.getContext(), 1, 1, tile::warpSize, warps, 1)),
        counts(b.buffers.counters("routes", experts, 1, b.getI32Type())),
        chosen(b.buffers.indices(tokenCapacity(op.getTokens()), 2)),
        starts(b.buffers.indices(experts)) {}

  void emit(Value block, int64_t blocks) {
    choose(block);
    if (blocks == 1) {
      b.create<tile::SyncOp>();
      sort();
    } else {
      Value arrivals = b.parameter(b.buffers.counters("route_blocks", 1, 1, b.getI32Type()));
      b.when(b.create<tile::LastArrivalOp>(arrivals, b.i32(0), b.i32(blocks)), [&] { sort(); });
    }
  }

private:
  using Element = KernelBuilder::Element;

  /// Leaves, for each route, its expert and its number among that expert's routes.
  void choose(Value block) {
    WarpLanes lanes(b, byWarp, b.mul(block, warps), tokenCount(b, op.getShares()));
    lanes.spread(chooseExperts(lanes, op), [&](Value token, Value lane, ValueRange x) {
      Value isChoice = b.less(lane, choices);
      Value expert = b.toInteger(x[0]);
      Value number = b.create<tile::IncrementOp>(b.parameter(counts), expert, isChoice);
      Value route = b.linear(token, choices, lane);
      b.store(expert, chosen, route, 0, isChoice);
      b.store(number, chosen, route, 1, isChoice);
      return KernelBuilder::Values();
    });
  }

  void sort() {
    writeGroups();
    b.create<tile::SyncOp>();
    auto flat = tile::LayoutAttr::get(b.getContext(), 1, 1, tile::warpSize, 1, warps);
    b.forEach(b.tileType(1, experts, flat), {},
              [&](Element at) { b.store(b.i32(0), counts, at.column, 0); });
    // A thread's loads of up to 16 routes are in flight together.
    int64_t width = std::min<int64_t>(
        llvm::alignTo(tokenCapacity(op.getTokens()), flat.getColumns()), 16 * flat.getColumns());
    Value routes = tokenCount(b, op.getTokens());
    b.repeat(b.ceilDiv(routes, width), [&](Value round) {
      Value first = b.mul(round, width);
      b.forEach({b.tileType(1, width, flat), {}, b.sub(routes, first)}, {},
                [&](Element at) { placeRoute(b.add(first, at.column)); });
    });
  }

  /// A warp sums the counts before an expert, for several experts at a time.
  void writeGroups() {
    int64_t rows = std::min<int64_t>(llvm::alignTo(experts, warps), 8 * warps);
    b.repeat(llvm::divideCeilSigned(experts, rows), [&](Value round) {
      Value first = b.mul(round, rows);
      Value left = b.sub(b.i32(experts), first);
      KernelBuilder::Values before =
          b.mapToAll({b.tileType(rows, tile::warpSize, byWarp), left}, {}, [&](Element at) {
            Value routes = b.i32(0);
            Value used = b.i32(0);
            for (int64_t start = 0; start < experts; start += tile::warpSize) {
              Value other = b.add(at.column, start);
              Value count = b.load(counts, other, 0, b.less(other, experts));
              count = b.select(b.less(other, b.add(first, at.row)), count, 0);
              routes = b.add(routes, count);
              used = b.add(used, b.min(count, 1));
            }
            return KernelBuilder::Values{b.toFloat(routes), b.toFloat(used)};
          });
      for (Value &terms : before)
        terms = b.reduce(tile::ReduceKind::Sum, terms);
      b.forEach({before[0].getType(), left}, before, [&](Element at) {
        Value expert = b.add(first, at.row);
        Value firstRow = b.toInteger(at.inputs[0]);
        Value count = b.load(counts, expert, 0);
        b.store(firstRow, starts, expert, 0);
        Value group = placeOfGroup(b, op, expert, count, b.toInteger(at.inputs[1]));
        for (auto [column, field] : llvm::enumerate(std::array{expert, firstRow, count}))
          b.store(field, b.buffers.of(op.getGroups()), group, column);
      });
    });
  }

  void placeRoute(Value route) {
    Value expert = b.load(chosen, route, 0);
    Value row = b.add(b.load(starts, expert, 0), b.load(chosen, route, 1));
    Value token = b.div(route, choices);
    b.store(row, b.buffers.of(op.getPlaces()), token, b.rem(route, choices));
    b.store(token, b.buffers.of(op.getTokens()), row, 0);
    if (!op.getExperts().use_empty())
      b.store(expert, b.buffers.of(op.getExperts()), row, 0);
  }

  llm::RouteOp op;
  KernelBuilder &b;
  int64_t warps;
  int64_t experts;
  int64_t choices;
  tile::LayoutAttr byWarp;
  Value counts;
  Value chosen;
  /// The first row of each expert.
  Value starts;
};

} // namespace

KernelCall emitRoute(llm::RouteOp op, Buffers &buffers) {
  KernelBuilder b(op, buffers, "route_" + Twine(op.getExpertCount()), routeTileTokens);
  int64_t blocks = llvm::divideCeilSigned(tokenCapacity(op.getShares()), routeTileTokens);
  RouteEmitter(b, op).emit(b.blockIndex(0), blocks);
  return b.finish(blocks);
}

void computeRouteAlone(KernelBuilder &b, llm::RouteOp op) { RouteEmitter(b, op).emit(b.i32(0), 1); }

} // namespace diecast
