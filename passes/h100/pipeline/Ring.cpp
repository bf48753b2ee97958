// Finds a stream's rings, and gives each warp of its kernel a role.

#include "passes/h100/pipeline/Ring.h"

using namespace mlir;

namespace diecast {
namespace {

SmallVector<Operation *> usersInOrder(Value operand) {
  Block *body = operand.getParentBlock();
  auto users = llvm::map_to_vector(
      operand.getUsers(), [&](Operation *user) { return body->findAncestorOpInBlock(*user); });
  llvm::sort(users, [](Operation *x, Operation *y) { return x->isBeforeInBlock(y); });
  return users;
}

LogicalResult findRings(tile::StreamOp stream, SmallVectorImpl<Ring> &rings) {
  for (auto [fetched, argument] : llvm::zip(stream.getFetched(), stream.getOperandArguments())) {
    SmallVector<Operation *> users = usersInOrder(argument);
    Operation *firstUser = users.empty() ? nullptr : users.front();
    // An operand that is loaded into registers is counted as used by the product of those.
    bool isLoaded =
        !llvm::all_of(argument.getUsers(), llvm::IsaPred<tile::MmaOp, tile::ClearRowsOp>);
    if (isLoaded && users.size() == 1 && firstUser->getNumResults() != 0)
      users = usersInOrder(firstUser->getResult(0));
    // A page is unpacked while its keys are multiplied.
    Operation *lastUser = users.empty() ? nullptr : users.back();
    if (isa_and_present<tile::UnpackPageOp>(lastUser))
      users.pop_back();
    auto product = users.empty() ? nullptr : dyn_cast<tile::MmaOp>(users.back());
    auto wait = product && product->hasOneUse() ? dyn_cast<tile::MmaWaitOp>(*product->user_begin())
                                                : nullptr;
    if (!wait || wait->getBlock() != product->getBlock() || wait->isBeforeInBlock(lastUser))
      return stream.emitOpError("must use each operand last in a tile.mma that it waits for");
    auto *ring = llvm::find_if(rings, [&](Ring &known) { return known.product == product; });
    if (ring == rings.end())
      ring = &rings.emplace_back(Ring{product, wait, firstUser, {}, {}, {}});
    if (firstUser->isBeforeInBlock(ring->firstUser))
      ring->firstUser = firstUser;
    // Unpacking a page ends in a proxy fence of its own.
    ring->isLoaded |=
        isLoaded && llvm::none_of(argument.getUsers(), llvm::IsaPred<tile::UnpackPageOp>);
    ring->operands.push_back({fetched.getDefiningOp<tile::FetchOp>(), argument, {}});
  }
  return success();
}

/// Whether the producer can repeat the loop.
bool isPlainLoop(scf::ForOp tiles) {
  return matchPattern(tiles.getLowerBound(), m_Zero()) && matchPattern(tiles.getStep(), m_One()) &&
         tiles.getNumResults() == 0;
}

/// Tiles may differ in their number of iterations, so their loop carries the position.
void carryPosition(RingBuilder &b) {
  IRRewriter rewriter(b.getContext());
  b.setInsertionPoint(b.tiles);
  auto next = [&](OpBuilder &end, Location loc, ArrayRef<BlockArgument> position) {
    return SmallVector<Value>{
        end.create<arith::AddIOp>(loc, position[0], b.stream.getIterations())};
  };
  b.tiles =
      cast<scf::ForOp>(b.tiles
                           .replaceWithAdditionalYields(
                               rewriter, b.i32(0), /*replaceInitOperandUsesInLoop=*/false, next)
                           ->getOperation());
}

void allocateRings(RingBuilder &b, int64_t workers) {
  // In a cluster of 2 x 2, a block shares nothing with the one diagonal to it.
  int64_t senders = b.cluster == 4 ? 3 : b.cluster;
  for (Ring &ring : b.rings) {
    for (RingOperand &operand : ring.operands)
      operand.slots = b.create<tile::SlotsOp>(
          tile::SlotsType::get(b.getContext(), b.stages, operand.fetch.getType()));
    ring.full = b.create<tile::BarriersOp>(b.stages, 1);
    ring.empty = b.create<tile::BarriersOp>(b.stages, workers * senders);
  }
  b.stream->getParentOfType<tile::KernelOp>().walk([&](tile::ReduceScatterOp scatter) {
    scatter.getBarrierMutable().assign(b.create<tile::BarriersOp>(1, 1));
  });
  b.create<tile::PublishBarriersOp>();
}

/// One warpgroup of workers can have all the registers it wants beside a single producer warp.
/// More need the producer to be a whole warpgroup, as only that can give registers up.
void tradeRegisters(RingBuilder &b, tile::KernelOp kernel, scf::IfOp roles) {
  int64_t groups = kernel.getWarpsAttr().getInt() / tile::warpgroupWarps;
  if (groups == 1)
    return kernel.setProducerWarps(1);
  kernel.setProducerWarps(tile::warpgroupWarps);
  constexpr int64_t registerFile = 65536;
  int64_t atLaunch = registerFile / ((groups + 1) * tile::warpgroupWarps * tile::warpSize) / 8 * 8;
  int64_t producer = groups == 2 ? 40 : 32;
  b.create<tile::SetRegistersOp>(producer, /*grow=*/false);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(roles.thenBlock());
  b.create<tile::SetRegistersOp>((atLaunch * (groups + 1) - producer) / groups / 8 * 8, true);
}

} // namespace

RingBuilder::RingBuilder(tile::StreamOp stream)
    : ScalarBuilder(stream.getLoc(), stream.getContext()), stream(stream),
      tiles(dyn_cast<scf::ForOp>(stream->getParentOp())), stages(stream.getStagesAttr().getInt()),
      cluster(static_cast<int64_t>(stream->getParentOfType<tile::KernelOp>().getCluster())) {}

void RingBuilder::enterIf(Value condition) {
  setInsertionPoint(create<scf::IfOp>(condition, /*withElseRegion=*/false).thenYield());
}

void RingBuilder::when(Value condition, function_ref<void()> body) {
  InsertionGuard guard(*this);
  enterIf(condition);
  body();
}

SmallVector<Value> RingBuilder::loop(Operand first, Value end, ValueRange initial,
                                     function_ref<SmallVector<Value>(Value, ValueRange)> body) {
  Value start = constant(getI32Type(), first);
  auto op = create<scf::ForOp>(start, end, i32(1), initial, [](auto &&...) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  create<scf::YieldOp>(body(op.getInductionVar(), op.getRegionIterArgs()));
  return op.getResults();
}

void RingBuilder::repeat(Value count, function_ref<void(Value)> body) {
  loop(0, count, {}, [&](Value index, ValueRange) {
    body(index);
    return SmallVector<Value>();
  });
}

Value RingBuilder::firstPosition() { return tiles ? tiles.getRegionIterArg(0) : i32(0); }

void RingBuilder::mapSlots(const Ring &ring, Value position, IRMapping &mapping) {
  for (const RingOperand &operand : ring.operands)
    mapping.map(operand.argument,
                create<tile::SlotOp>(operand.argument.getType(), operand.slots, stageOf(position)));
}

void RingBuilder::acquire(const Ring &ring, Value position, IRMapping &mapping) {
  Value stage = stageOf(position);
  create<tile::BarrierWaitOp>(ring.full, stage, parityOf(position));
  mapSlots(ring, position, mapping);
}

void RingBuilder::release(const Ring &ring, Value position) {
  create<tile::BarrierArriveOp>(ring.empty, stageOf(position));
}

LogicalResult pipelineThroughRings(tile::StreamOp stream) {
  RingBuilder b(stream);
  if (failed(findRings(stream, b.rings)))
    return failure();
  if (b.tiles && !isPlainLoop(b.tiles))
    return stream.emitOpError("must lie in a plain loop from 0");
  if (b.tiles)
    carryPosition(b);

  auto kernel = stream->getParentOfType<tile::KernelOp>();
  int64_t workers = kernel.getWarpsAttr().getInt();
  Block &body = kernel.getBody().front();
  Operation *firstWork = &body.front();
  b.setInsertionPoint(firstWork);
  allocateRings(b, workers);
  Value warp = b.create<tile::WarpIndexOp>();
  auto roles = b.create<scf::IfOp>(b.less(warp, workers), /*withElseRegion=*/true);
  roles.thenBlock()->getOperations().splice(roles.thenBlock()->begin(), body.getOperations(),
                                            firstWork->getIterator(), body.end());

  b.setInsertionPoint(roles.elseYield());
  tradeRegisters(b, kernel, roles);
  b.enterIf(b.equal(warp, workers));
  b.enterIf(b.create<tile::ElectOp>());
  if (failed(emitProducer(b)))
    return failure();

  b.setInsertionPoint(stream);
  FailureOr<SmallVector<Value>> results =
      stream.getStaggered() ? emitStaggeredWorkers(b) : emitWorkers(b);
  if (failed(results))
    return failure();
  stream.replaceAllUsesWith(*results);
  stream.erase();
  return success();
}

} // namespace diecast
