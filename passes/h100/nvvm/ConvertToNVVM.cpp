// Turns each kernel into a function for one thread, in which a tile is that thread's registers.

#include "passes/Passes.h"
#include "passes/h100/nvvm/Lowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_CONVERTTONVVM
#include "passes/Passes.h.inc"

namespace {

constexpr unsigned globalSpace = 1;
constexpr unsigned sharedSpace = 3;
/// The swizzle works on address bits, so tiles start at whole periods of it.
constexpr int64_t tileAlignment = 1024;

int64_t tileBytesOf(Operation *op) {
  if (auto slots = dyn_cast<tile::SlotsOp>(op))
    return slots.getType().getCount() * slots.getType().getSlot().getBytes();
  if (isa<tile::TransposeOp, tile::ReduceScatterOp>(op)) {
    tile::Geometry sums(op->getOperand(0).getType());
    auto splits = static_cast<int64_t>(op->getParentOfType<tile::KernelOp>().getSplits());
    return tile::transpositionBytes(sums.rows, sums.columns,
                                    isa<tile::TransposeOp>(op) ? 1 : splits);
  }
  if (auto page = dyn_cast<tile::UnpackPageOp>(op))
    return page.getValues().getType().getBytes();
  auto share = dyn_cast<tile::ShareOp>(op);
  return share ? share.getType().getBytes() : 0;
}

int64_t otherBytesOf(Operation *op) {
  if (auto barriers = dyn_cast<tile::BarriersOp>(op))
    return barriers.getCountAttr().getInt() * 8;
  if (auto reduce = dyn_cast<tile::ReduceOp>(op); reduce && crossesWarps(reduce)) {
    tile::Geometry input(reduce.getInput().getType());
    return input.rows * input.layout.getWarpColumns() * 4;
  }
  return isa<tile::LastArrivalOp>(op) ? 4 : 0;
}

class ThreadTypes : public TypeConverter {
public:
  explicit ThreadTypes(MLIRContext *context) {
    auto registersOf = [](RankedTensorType type, SmallVectorImpl<Type> &types) {
      types.append(tile::Geometry(type).registerCount(), type.getElementType());
      return success();
    };
    addConversion([=](Type type) -> Type {
      if (isa<tile::SharedType, tile::SlotsType, tile::BarriersType>(type))
        return IntegerType::get(context, 32);
      if (isa<MemRefType, tile::TensorMapType>(type))
        return LLVM::LLVMPointerType::get(context, isa<MemRefType>(type) ? globalSpace : 0);
      return type;
    });
    addConversion(registersOf);
    addConversion([=](tile::PendingType type, SmallVectorImpl<Type> &types) {
      if (type.getTile().getElementTypeBitWidth() == 32)
        return registersOf(type.getTile(), types);
      types.append(tile::Geometry(type.getTile()).registerCount() / 2,
                   IntegerType::get(context, 32));
      return success();
    });
  }
};

void describeKernel(LLVM::LLVMFuncOp function, tile::KernelOp kernel,
                    const KernelContext &context) {
  Builder b(function);
  auto threads = static_cast<int32_t>(context.allThreads());
  function->setAttr("nvvm.kernel", b.getUnitAttr());
  function->setAttr("nvvm.reqntid", b.getDenseI32ArrayAttr({threads, 1, 1}));
  auto cluster = static_cast<int32_t>(context.clusterBlocks());
  if (auto splits = static_cast<int32_t>(context.splitCount()); cluster * splits > 1)
    function->setAttr("nvvm.cluster_dim", b.getDenseI32ArrayAttr({cluster, splits, 1}));
  // With these bounds ptxas gives the block the whole register file, which setmaxnreg deals out.
  // Without them, it may spill a few values to fit more blocks, which only a matmul needs.
  bool multiplies =
      kernel.getProducerWarps() != 0 ||
      kernel.walk([](tile::DotOp) { return WalkResult::interrupt(); }).wasInterrupted();
  auto residents = static_cast<int32_t>(kernel.getResidents());
  if (kernel.getProducerWarps() == tile::warpgroupWarps || !multiplies || residents > 1)
    function->setAttr("nvvm.minctasm", b.getI32IntegerAttr(residents));
  function->setAttr(plan::threadsKey, b.getI32IntegerAttr(threads));
  function->setAttr(plan::sharedBytesKey, b.getI64IntegerAttr(context.sharedBytes()));
  for (BlockArgument parameter : kernel.getBody().getArguments()) {
    if (!isa<tile::TensorMapType>(parameter.getType()))
      continue;
    unsigned index = parameter.getArgNumber();
    function.setArgAttr(index, "llvm.byval",
                        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128)));
    function.setArgAttr(index, "llvm.align", b.getI64IntegerAttr(128));
    function.setArgAttr(index, "nvvm.grid_constant", b.getUnitAttr());
  }
}

struct KernelToFunction : OpConversionPattern<tile::KernelOp> {
  KernelToFunction(const TypeConverter &types, LLVM::GlobalOp shared, KernelContext &context)
      : OpConversionPattern(types, shared.getContext()), shared(shared), context(context) {}

  LogicalResult matchAndRewrite(tile::KernelOp kernel, OpAdaptor,
                                ConversionPatternRewriter &rewriter) const override {
    SmallVector<Type> parameters;
    if (failed(getTypeConverter()->convertTypes(kernel.getBody().getArgumentTypes(), parameters)))
      return failure();
    Location loc = kernel.getLoc();
    auto function = rewriter.create<LLVM::LLVMFuncOp>(
        loc, kernel.getSymName(),
        LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(getContext()), parameters));
    describeKernel(function, kernel, context);
    rewriter.inlineRegionBefore(kernel.getBody(), function.getBody(), function.end());
    FailureOr<Block *> body = rewriter.convertRegionTypes(&function.getBody(), *getTypeConverter());
    if (failed(body))
      return failure();
    rewriter.setInsertionPointToStart(*body);
    context.sharedBase = rewriter.create<LLVM::PtrToIntOp>(
        loc, rewriter.getI32Type(), rewriter.create<LLVM::AddressOfOp>(loc, shared));
    rewriter.setInsertionPointToEnd(*body);
    rewriter.create<LLVM::ReturnOp>(loc, ValueRange());
    rewriter.eraseOp(kernel);
    return success();
  }

  LLVM::GlobalOp shared;
  KernelContext &context;
};

struct ConvertToNVVMPass : impl::ConvertToNVVMBase<ConvertToNVVMPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    ptx::registerDialects(registry);
  }

  LogicalResult convert(tile::KernelOp kernel, LLVM::GlobalOp shared) {
    auto lacksBarrier = [](tile::ReduceScatterOp op) -> WalkResult {
      return op.getBarrier() ? success()
                             : op.emitOpError("has no barrier; run tile-pipeline first");
    };
    if (kernel.walk(lacksBarrier).wasInterrupted())
      return failure();
    KernelContext context(kernel);
    if (context.sharedBytes() > tile::sharedBytesLimit)
      return kernel.emitOpError() << "needs " << context.sharedBytes()
                                  << " bytes of shared memory, and a block has "
                                  << tile::sharedBytesLimit;
    ThreadTypes types(&getContext());
    ConversionTarget target(getContext());
    target.addIllegalDialect<tile::TileDialect>();
    target.markUnknownOpDynamicallyLegal([&](Operation *op) { return types.isLegal(op); });

    RewritePatternSet patterns(&getContext());
    patterns.add<KernelToFunction>(types, shared, context);
    scf::populateSCFStructuralTypeConversionsAndLegality(types, patterns, target);
    Lowerings lowerings(patterns, types, context);
    addMapLowerings(lowerings);
    addCollectiveLowerings(lowerings);
    addRecordLowerings(lowerings);
    addTransposeLowerings(lowerings);
    addPageLowerings(lowerings);
    addPeerLowerings(lowerings);
    addStoreLowerings(lowerings);
    addAsyncLowerings(lowerings);
    // A choice among buffers or tensor maps is one among pointers.
    lowerings.add<arith::SelectOp>([](auto &b, auto op, auto) {
      return b.select(b.lowered(op.getCondition()), b.lowered(op.getTrueValue()),
                      b.lowered(op.getFalseValue()));
    });
    return applyFullConversion(kernel, target, std::move(patterns));
  }

  void runOnOperation() override {
    auto b = OpBuilder::atBlockBegin(getOperation().getBody());
    auto shared = b.create<LLVM::GlobalOp>(
        getOperation().getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0), /*isConstant=*/false,
        LLVM::Linkage::External, "shared_memory", Attribute(), tileAlignment, sharedSpace);
    for (auto kernel : llvm::make_early_inc_range(getOperation().getOps<tile::KernelOp>()))
      if (failed(convert(kernel, shared)))
        return signalPassFailure();
  }
};

} // namespace

KernelContext::KernelContext(tile::KernelOp kernel)
    : workers(kernel.getWarpsAttr().getInt() * tile::warpSize),
      threads(workers + static_cast<int64_t>(kernel.getProducerWarps()) * tile::warpSize),
      cluster(static_cast<int64_t>(kernel.getCluster())),
      splits(static_cast<int64_t>(kernel.getSplits())), crowded(kernel.getCrowded()) {
  // Tiles are whole multiples of their alignment, so putting them first wastes nothing.
  for (auto bytesOf : {tileBytesOf, otherBytesOf})
    kernel.walk([&](Operation *op) {
      if (int64_t bytes = bytesOf(op))
        offsets[op] = std::exchange(usedBytes, llvm::alignTo(usedBytes + bytes, 16));
    });
}

Value KernelContext::sharedAddress(ScalarBuilder &b, Operation *op) const {
  return b.add(sharedBase, offsets.at(op));
}

/// LLVM would lift the indices of a prologue, a mask or an epilogue out of the loop over tiles, and
/// they would then take registers all through the main loop. It lifts nothing that follows from a
/// pinned value. ptxas sees through a pin and lifts them too, but not through a shuffle.
Value threadIndexInPlace(ThreadBuilder &b, Operation *op) {
  Value thread = ptx::threadIndex(b);
  constexpr int64_t threadLimit = 1024;
  if (b.kernel.isCrowded())
    return b.rem(ptx::shuffleXor(b, thread, 0), threadLimit);
  bool hasProducer = b.kernel.allThreads() > b.kernel.workerThreads();
  if (!hasProducer || !op->getParentOfType<scf::ForOp>())
    return thread;
  return b.rem(ptx::pin(b, thread).front(), threadLimit);
}

void ThreadBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = create<scf::IfOp>(condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  body();
}

} // namespace diecast
