// The matmul of experts. A task takes some panels of one expert past that expert's rows, so the
// weights of an expert that no token has chosen are never read.
#include "passes/cpu/MatmulEmitter.h"
#include "passes/cpu/Schedules.h"
#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

/// The prepared input has a row for each route or, if a token's routes all have the same input, for
/// each token.
class GroupedMatmulEmitter : MatmulEmitter {
public:
  GroupedMatmulEmitter(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers)
      : MatmulEmitter(op, schedule, buffers), route(op.getGroups().getDefiningOp<llm::RouteOp>()),
        isByToken(llvm::all_of(op.getInput().getArgument(0).getUsers(), [&](Operation *user) {
          auto read = dyn_cast<llm::ElementOp>(user);
          return read && read.getTensor() == route.getTokens();
        })) {}

  KernelCall emitPrepare() {
    TaskBuilder b(op, buffers, "prepare_" + Twine(op.getDepth()));
    PanelProduct product(b, layout.format, rows);
    Value source = isByToken ? Value(route.getShares()) : route.getTokens();
    recordBytes = product.inputBytes(blockDepth);
    prepared = buffers.scratch(tokenCapacity(source), blocks * recordBytes, b.getI8Type());
    Value row = b.workIndex();
    b.when(b.less(row, tokenCount(b, source)), [&] {
      IRMapping known;
      if (isByToken)
        for (Operation *tokenOfRoute : op.getInput().getArgument(0).getUsers())
          known.map(tokenOfRoute->getResult(0), row);
      RegionRow input(b, op.getInput(), row, known);
      b.repeat(blocks, [&](Value block) {
        product.storeInput(blockOf(b, input, block),
                           b.address(prepared, row, b.mul(block, recordBytes)));
      });
    });
    return b.finishTasks(tokenCapacity(source));
  }

  KernelCall emitMultiply() {
    TaskBuilder b(op, buffers, tuningKey(op));
    int64_t tasks = 0;
    for (llm::PartOp part : op.getPartOps())
      tasks += tasksOf(part);
    Group group = loadGroup(b, op, b.div(b.workIndex(), tasks));
    TaskPanels task = panelsOf(b, b.rem(b.workIndex(), tasks), group.expert);
    b.repeat(b.ceilDiv(group.rowCount, rows), [&](Value tile) {
      Value first = b.linear(tile, rows, group.firstRow);
      Value count = b.min(b.sub(group.rowCount, b.mul(tile, rows)), rows);
      runTile(b, task, first, count,
              [&](Panels panels, Value sums) { multiply(b, rows, first, count, panels, sums); });
    });
    return b.finishTasks(groupCapacity(op) * tasks);
  }

  plan::WorkAttr estimate(format::CpuFeatures features) {
    int64_t panels = 0;
    for (llm::PartOp part : op.getPartOps())
      panels += panelCount(part);
    int64_t tokens = groupRowCapacity(op);
    double groups = expectedGroups(op.getExpertCount(), route.getChoiceCount(), tokens);
    return estimateMatmul(
        op.getContext(), std::lround(static_cast<double>(tokens * route.getChoiceCount()) / groups),
        std::lround(groups * static_cast<double>(panels)), layout, features);
  }

private:
  /// A tile computes all of its rows, and most experts of a small step have one or two. So the tile
  /// is halved while it still holds the `count` rows. A tall one stops at its last row by itself.
  void multiply(TaskBuilder &b, int64_t tileRows, Value first, Value count, Panels panels,
                Value sums) {
    auto inThisTile = [&] {
      Value offsets = b.stackMemory(tileRows * int64_t{sizeof(int64_t)});
      b.repeat(tileRows, [&](Value index) {
        Value row = b.add(first, b.min(b.sub(count, 1), index));
        if (isByToken)
          row = b.load(buffers.of(route.getTokens()), row, 0);
        b.storeAt(b.mul(b.create<arith::ExtSIOp>(b.getI64Type(), row), plan::rowBytes(prepared)),
                  b.offset(offsets, index, sizeof(int64_t)));
      });
      PanelProduct(b, layout.format, tileRows)
          .multiply({.panels = panels,
                     .input = b.address(prepared, 0, 0),
                     .inputRowBytes = 0,
                     .inputBlockBytes = recordBytes,
                     .blocks = b.i32(blocks),
                     .blockDepth = blockDepth,
                     .sums = sums,
                     .sumRowBytes = sumRowBytes,
                     .rowOffsets = offsets,
                     .liveRows = count});
    };
    if (tileRows == 1)
      return inThisTile();
    int64_t fewer = PanelProduct::isTall(layout.format, b.features, tileRows)
                        ? registerRows(layout.format, b.features)
                        : tileRows / 2;
    b.whenElse(b.greater(count, fewer), inThisTile,
               [&] { multiply(b, fewer, first, count, panels, sums); });
  }

  llm::RouteOp route;
  bool isByToken;
};

} // namespace

void launchGroupedMatmul(llm::FusedMatmulOp op, plan::TasksAttr schedule, Buffers &buffers,
                         EntryWriter &entry) {
  GroupedMatmulEmitter emitter(op, schedule, buffers);
  entry.launch(emitter.emitPrepare());
  entry.launch(emitter.emitMultiply(),
               emitter.estimate(cpuFeaturesOf(op->getParentOfType<ModuleOp>())));
}

} // namespace diecast
