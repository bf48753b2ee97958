// Each product of a stream's body has a ring of stages for the operands that it reads. A `full`
// barrier for each stage tells the workers that TMA has filled it, and an `empty` barrier tells the
// producer that every worker warp is done with it. Step i uses stage i % stages, and waits for the
// phase of parity i / stages % 2.

#include "passes/h100/pipeline/Ring.h"

#include "passes/h100/pipeline/Early.h"

using namespace mlir;

namespace diecast {
namespace {

struct RingOperand {
  tile::FetchOp fetch;
  BlockArgument argument;
  Value slots;

  bool isAlwaysSettled() { return matchPattern(fetch.getSettled(), m_One()); }
};

struct Ring {
  tile::MmaOp product;
  tile::MmaWaitOp wait;
  SmallVector<RingOperand, 2> operands;
  Value full;
  Value empty;

  bool hasHeadStart() {
    return llvm::any_of(operands, [](RingOperand &operand) { return operand.isAlwaysSettled(); });
  }
};

class RingPipeliner {
public:
  explicit RingPipeliner(tile::StreamOp stream)
      : stream(stream), kernel(cast<tile::KernelOp>(stream->getParentOp())),
        stages(stream.getStagesAttr().getInt()), workers(kernel.getWarpsAttr().getInt()),
        b(stream.getLoc(), stream.getContext()) {}

  LogicalResult run() {
    if (failed(findRings()))
      return failure();
    Block &body = kernel.getBody().front();
    Operation *firstWork = &body.front();
    b.setInsertionPoint(firstWork);
    allocateRings();
    Value warp = b.create<tile::WarpIndexOp>();
    auto roles = b.create<scf::IfOp>(b.less(warp, workers), /*withElseRegion=*/true);
    roles.thenBlock()->getOperations().splice(roles.thenBlock()->begin(), body.getOperations(),
                                              firstWork->getIterator(), body.end());

    b.setInsertionPoint(roles.elseYield());
    tradeRegisters(roles);
    enterIf(b.equal(warp, workers));
    enterIf(b.create<tile::ElectOp>());
    if (failed(emitProducer()))
      return failure();
    emitWorkers();
    return success();
  }

private:
  /// Continues inside a new `if`.
  void enterIf(Value condition) {
    b.setInsertionPoint(b.create<scf::IfOp>(condition, /*withElseRegion=*/false).thenYield());
  }

  void when(Value condition, function_ref<void()> body) {
    OpBuilder::InsertionGuard guard(b);
    enterIf(condition);
    body();
  }

  Value stageOf(Value step) { return b.rem(step, stages); }
  Value parityOf(Value step) { return b.rem(b.div(step, stages), 2); }

  SmallVector<Operation *> usersInOrder(Value operand) {
    Block &body = stream.getBody().front();
    auto users = llvm::map_to_vector(
        operand.getUsers(), [&](Operation *user) { return body.findAncestorOpInBlock(*user); });
    llvm::sort(users, [](Operation *x, Operation *y) { return x->isBeforeInBlock(y); });
    return users;
  }

  LogicalResult findRings() {
    for (auto [fetched, argument] : llvm::zip(stream.getFetched(), stream.getOperandArguments())) {
      SmallVector<Operation *> users = usersInOrder(argument);
      // A record is read into registers, and is counted as used by the product of those.
      if (users.size() == 1 && isa<tile::DequantizeOp, tile::SplitRecordOp>(users.front()))
        users = usersInOrder(users.front()->getResult(0));
      auto product = users.empty() ? nullptr : dyn_cast<tile::MmaOp>(users.back());
      auto wait = product && product->hasOneUse()
                      ? dyn_cast<tile::MmaWaitOp>(*product->user_begin())
                      : nullptr;
      if (!wait || wait->getBlock() != product->getBlock())
        return stream.emitOpError("must use each operand last in a tile.mma that it waits for");
      auto *ring = llvm::find_if(rings, [&](Ring &known) { return known.product == product; });
      if (ring == rings.end())
        ring = &rings.emplace_back(Ring{product, wait, {}, {}, {}});
      ring->operands.push_back({fetched.getDefiningOp<tile::FetchOp>(), argument, {}});
    }
    return success();
  }

  void allocateRings() {
    for (Ring &ring : rings) {
      for (RingOperand &operand : ring.operands)
        operand.slots = b.create<tile::SlotsOp>(
            tile::SlotsType::get(b.getContext(), stages, operand.fetch.getType()));
      ring.full = b.create<tile::BarriersOp>(stages, 1);
      ring.empty = b.create<tile::BarriersOp>(stages, workers);
    }
    b.create<tile::PublishBarriersOp>();
  }

  /// One warpgroup of workers can have all the registers it wants beside a single producer warp.
  /// More need the producer to be a whole warpgroup, as only that can give registers up.
  void tradeRegisters(scf::IfOp roles) {
    if (workers == tile::warpgroupWarps)
      return kernel.setProducerWarps(1);
    kernel.setProducerWarps(tile::warpgroupWarps);
    constexpr int64_t registerFile = 65536;
    int64_t groups = workers / tile::warpgroupWarps;
    int64_t atLaunch =
        registerFile / ((groups + 1) * tile::warpgroupWarps * tile::warpSize) / 8 * 8;
    int64_t producer = groups == 2 ? 40 : 32;
    b.create<tile::SetRegistersOp>(producer, /*grow=*/false);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(roles.thenBlock());
    b.create<tile::SetRegistersOp>((atLaunch * (groups + 1) - producer) / groups / 8 * 8, true);
  }

  /// A loop whose body sees the fetch region's scalars for its step.
  void forEachFetch(Value steps, const IRMapping &captured,
                    function_ref<void(Value step, IRMapping &)> body) {
    Value zero = b.i32(0);
    auto loop = b.create<scf::ForOp>(zero, steps, b.i32(1));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(loop.getBody()->getTerminator());
    IRMapping mapping = captured;
    mapping.map(stream.getFetch().getArgument(0), loop.getInductionVar());
    b.inlineBlock(stream.getFetch().front(), mapping,
                  [](Operation &op) { return isa<tile::FetchOp>(op); });
    body(loop.getInductionVar(), mapping);
  }

  void copy(Ring &ring, RingOperand &operand, Value stage, IRMapping &mapping) {
    auto mapped = [&](Value value) { return mapping.lookupOrDefault(value); };
    tile::FetchOp fetch = operand.fetch;
    when(b.negate(mapped(fetch.getSettled())), [&] { b.create<tile::AwaitInputsOp>(); });
    Value slot = b.create<tile::SlotOp>(fetch.getType(), operand.slots, stage);
    b.create<tile::CopyOp>(mapped(fetch.getMap()), llvm::map_to_vector(fetch.getRows(), mapped),
                           mapped(fetch.getColumn()), slot, ring.full, stage);
  }

  /// Claims a stage, and copies the operands that never wait for an earlier kernel.
  void beginStage(Ring &ring, Value step, IRMapping &mapping) {
    // On a fresh barrier, a wait for the phase before the first returns at once.
    Value stage = stageOf(step);
    b.create<tile::BarrierWaitOp>(ring.empty, stage, parityOf(b.add(step, stages)));
    int64_t bytes = 0;
    for (RingOperand &operand : ring.operands)
      bytes += operand.fetch.getCopiedBytes();
    b.create<tile::BarrierExpectOp>(ring.full, stage, bytes);
    for (RingOperand &operand : ring.operands)
      if (operand.isAlwaysSettled())
        copy(ring, operand, stage, mapping);
  }

  /// Weights get a head start: they fill the whole ring before the first wait for inputs.
  LogicalResult emitProducer() {
    IRMapping captured;
    if (failed(recomputeFetchInputs(b, stream, captured)))
      return failure();
    Value steps = captured.lookupOrDefault(stream.getSteps());
    for (Ring &ring : rings)
      if (ring.hasHeadStart())
        forEachFetch(b.min(steps, stages), captured,
                     [&](Value step, IRMapping &mapping) { beginStage(ring, step, mapping); });
    forEachFetch(steps, captured, [&](Value step, IRMapping &mapping) {
      for (Ring &ring : rings) {
        when(ring.hasHeadStart() ? b.greater(step, stages - 1) : b.i1(true),
             [&] { beginStage(ring, step, mapping); });
        for (RingOperand &operand : ring.operands)
          if (!operand.isAlwaysSettled())
            copy(ring, operand, stageOf(step), mapping);
      }
    });
    return success();
  }

  /// Whether the body only adds one product of shared tiles to a carried accumulator, so that each
  /// product can be started before the last has ended.
  bool onlyAccumulates() {
    Ring &ring = rings.front();
    return stages > 1 && stream.getBody().front().getOperations().size() == 3 &&
           stream.getNumResults() == 1 && isa<tile::SharedType>(ring.product.getA().getType()) &&
           ring.product.getSums() == stream.getCarriedArguments()[0] &&
           stream.getYielded()[0] == ring.wait.getResult();
  }

  void acquire(Ring &ring, Value step) {
    Operation *firstUser = ring.product;
    for (RingOperand &operand : ring.operands)
      if (Operation *user = usersInOrder(operand.argument).front();
          user->isBeforeInBlock(firstUser))
        firstUser = user;
    b.setInsertionPoint(firstUser);
    Value stage = stageOf(step);
    b.create<tile::BarrierWaitOp>(ring.full, stage, parityOf(step));
    for (RingOperand &operand : ring.operands)
      operand.argument.replaceAllUsesWith(
          b.create<tile::SlotOp>(operand.fetch.getType(), operand.slots, stage));
  }

  void emitWorkers() {
    bool overlaps = onlyAccumulates();
    b.setInsertionPoint(stream);
    SmallVector<Value> initial(stream.getInitial());
    if (overlaps)
      initial[0] = b.create<tile::MmaBeginOp>(rings[0].product.getType(), initial[0]);
    Value zero = b.i32(0);
    auto loop = b.create<scf::ForOp>(zero, stream.getSteps(), b.i32(1), initial, [](auto &&...) {});
    SmallVector<Value> results(loop.getResults());
    if (overlaps)
      results[0] = b.create<tile::MmaWaitOp>(stream.getResult(0).getType(), results[0]);

    Value step = loop.getInductionVar();
    for (Ring &ring : rings) {
      acquire(ring, step);
      b.setInsertionPointAfter(ring.wait);
      if (!overlaps) {
        b.create<tile::BarrierArriveOp>(ring.empty, stageOf(step));
        continue;
      }
      // With this step's product under way, the one before is done and its stage is free.
      ring.wait.replaceAllUsesWith(b.create<tile::MmaThrottleOp>(ring.product).getResult());
      ring.wait.erase();
      when(b.greater(step, 0),
           [&] { b.create<tile::BarrierArriveOp>(ring.empty, stageOf(b.sub(step, 1))); });
    }

    Block &body = stream.getBody().front();
    body.getArgument(0).replaceAllUsesWith(step);
    for (auto [carried, argument] :
         llvm::zip(stream.getCarriedArguments(), loop.getRegionIterArgs()))
      carried.replaceAllUsesWith(argument);
    b.setInsertionPointToEnd(loop.getBody());
    Operation *yield = b.create<scf::YieldOp>(stream.getYielded());
    loop.getBody()->getOperations().splice(yield->getIterator(), body.getOperations(), body.begin(),
                                           std::prev(body.end()));
    stream.replaceAllUsesWith(results);
    stream.erase();
  }

  tile::StreamOp stream;
  tile::KernelOp kernel;
  int64_t stages;
  int64_t workers;
  ScalarBuilder b;
  SmallVector<Ring, 2> rings;
};

} // namespace

LogicalResult pipelineThroughRings(tile::StreamOp stream) { return RingPipeliner(stream).run(); }

} // namespace diecast
