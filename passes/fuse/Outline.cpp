// Rewrites every tensor op as a map or a fused matmul of its own, and inlines the views.

#include "passes/Passes.h"
#include "passes/fuse/Inlining.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_OUTLINE
#include "passes/Passes.h.inc"

namespace {

/// Gives the element at `at` of each op's result.
struct ElementRules {
  ScalarBuilder &b;
  ValueRange at;

  Value read(Value tensor, ValueRange indices) {
    // Only floats are stored, so comparisons and the like are computed where they are used.
    Operation *op = tensor.getDefiningOp();
    if (isElementwise(op) && !getElementTypeOrSelf(tensor).isF32())
      return elementwise(op, indices);
    return b.create<llm::ElementOp>(tensor, indices);
  }

  Value readInRow(Value tensor, Value last) {
    SmallVector<Value> indices(at);
    indices.back() = last;
    return read(tensor, indices);
  }

  Value elementwise(Operation *op, ValueRange indices) {
    return applyTo(b, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                     return b.convert(read(operand, indices), getElementTypeOrSelf(operand));
                   }));
  }

  Value fold(llm::ReduceKind kind, Value tensor, function_ref<Value(Value)> term) {
    auto op = b.create<llm::FoldOp>(kind, llm::shapeOf(tensor).back());
    fillRegion(b, op.getBody(), 1, [&](ValueRange i) { return term(readInRow(tensor, i[0])); });
    return op;
  }

  Value position() {
    return b.create<arith::SIToFPOp>(b.getF32Type(), b.create<llm::PositionOp>(at[0]));
  }

  Value operator()(llm::SplatOp op) { return b.create<arith::ConstantOp>(op.getValueAttr()); }

  Value operator()(llm::PositionsOp) { return position(); }

  Value operator()(llm::GatherOp op) {
    return read(op.getTable(), {read(op.getIds(), at[0]), at[1]});
  }

  Value operator()(llm::GatherColumnsOp op) {
    Value column = b.max(read(op.getOrder(), at[1]), 0);
    return readInRow(op.getInput(), b.toInteger(b.min(column, op.getType().getDimSize(1) - 1)));
  }

  Value operator()(llm::CombineOp op) {
    Value sum = b.f32(0);
    for (int64_t index = 0; index < llm::routesPerToken(op.getInput()); ++index) {
      SmallVector<Value> choice{at[0], b.i32(index)};
      Value element = read(op.getInput(), {read(op.getPlaces(), choice), at[1]});
      sum = b.create<math::FmaOp>(read(op.getShares(), choice), element, sum);
    }
    return sum;
  }

  Value operator()(llm::DelayOp op) {
    return b.create<llm::DelayedElementOp>(op.getCache(), at[0], at[1], at[2], op.getDistance());
  }

  Value operator()(llm::ReshapeOp op) {
    return read(op.getInput(),
                reshapeIndices(b, at, op.getType().getShape(), llm::shapeOf(op.getInput())));
  }

  Value operator()(llm::TransposeOp op) {
    SmallVector<Value> indices(at.size());
    for (auto [index, axis] : llvm::zip(at, op.getPermutation()))
      indices[axis] = index;
    return read(op.getInput(), indices);
  }

  Value operator()(llm::BroadcastOp op) {
    ArrayRef<int64_t> from = llm::shapeOf(op.getInput());
    SmallVector<Value> indices(at.take_back(from.size()));
    for (auto [index, size, stretched] :
         llvm::zip(indices, from, op.getType().getShape().take_back(from.size())))
      if (size != stretched)
        index = b.i32(0);
    return read(op.getInput(), indices);
  }

  Value operator()(llm::SliceOp op) {
    return readInRow(op.getInput(), b.add(at.back(), op.getOffset()));
  }

  Value operator()(llm::RepeatOp op) {
    SmallVector<Value> indices(at);
    indices[0] = b.div(at[0], op.getType().getDimSize(0) / llm::shapeOf(op.getInput())[0]);
    return read(op.getInput(), indices);
  }

  Value operator()(llm::ConcatOp op) {
    int64_t split = llm::shapeOf(op.getLhs()).back();
    Value lhs = readInRow(op.getLhs(), b.min(at.back(), split - 1));
    Value rhs = readInRow(op.getRhs(), b.max(b.sub(at.back(), split), 0));
    return b.select(b.less(at.back(), split), lhs, rhs);
  }

  Value operator()(llm::SelectOutputsOp op) {
    SmallVector<Value> indices(at);
    indices[0] = b.create<llm::OutputTokenOp>(at[0]);
    return read(op.getInput(), indices);
  }

  Value operator()(llm::ReduceOp op) {
    return fold(op.getKind(), op.getInput(), [](Value x) { return x; });
  }

  Value mean(Value tensor, function_ref<Value(Value)> term) {
    Value sum = fold(llm::ReduceKind::Sum, tensor, term);
    return b.mul(sum, 1.0 / static_cast<double>(llm::shapeOf(tensor).back()));
  }

  /// The RMS norm of `shift` of each element.
  Value norm(Value tensor, FloatAttr epsilon, function_ref<Value(Value)> shift) {
    Value meanSquare = mean(tensor, [&](Value x) {
      Value shifted = shift(x);
      return b.mul(shifted, shifted);
    });
    Value scale = b.create<math::RsqrtOp>(b.add(meanSquare, epsilon.getValueAsDouble()));
    return b.mul(shift(read(tensor, at)), scale);
  }

  Value operator()(llm::RMSNormOp op) {
    return norm(op.getInput(), op.getEpsilonAttr(), [](Value x) { return x; });
  }

  /// Two passes, since mean(x * x) - mean(x)^2 would cancel where the mean is large.
  Value operator()(llm::LayerNormOp op) {
    Value center = mean(op.getInput(), [](Value x) { return x; });
    return norm(op.getInput(), op.getEpsilonAttr(), [&](Value x) { return b.sub(x, center); });
  }

  Value operator()(llm::RopeOp op) {
    int64_t turnedCount = 2 * llm::shapeOf(op.getFrequencies())[0];
    if (turnedCount == op.getType().getDimSize(2))
      return turn(op, at[2]);
    Value turned = turn(op, b.rem(at[2], turnedCount));
    Value kept = read(op.getInput(), at);
    return b.select(b.less(at[2], turnedCount), turned, kept);
  }

  struct Partners {
    Value low;
    Value high;
    Value isHigh;
    Value pair;
  };

  Partners partnersOf(llm::RopeOp op, Value index) {
    if (!op.getInterleaved()) {
      auto pair = b.create<llm::PairOp>(index, llm::shapeOf(op.getFrequencies())[0]);
      return {pair.getLow(), pair.getHigh(), pair.getIsHigh(), pair.getLow()};
    }
    Value pair = b.div(index, 2);
    Value low = b.mul(pair, 2);
    return {low, b.add(low, 1), b.less(low, index), pair};
  }

  Value turn(llm::RopeOp op, Value index) {
    Partners partners = partnersOf(op, index);
    Value low = readInRow(op.getInput(), partners.low);
    Value high = readInRow(op.getInput(), partners.high);
    Value tokenPosition = position();
    Value angle = b.mul(tokenPosition, read(op.getFrequencies(), partners.pair));
    Value cosine = b.create<math::CosOp>(angle);
    Value sine = b.create<math::SinOp>(angle);
    Value newLow = b.create<math::FmaOp>(b.create<arith::NegFOp>(high), sine, b.mul(low, cosine));
    Value newHigh = b.create<math::FmaOp>(low, sine, b.mul(high, cosine));
    return b.select(partners.isHigh, newHigh, newLow);
  }
};

bool hasTokensFirst(Value tensor) {
  ArrayRef<int64_t> shape = llm::shapeOf(tensor);
  return shape.empty() || llvm::none_of(shape.drop_front(), ShapedType::isDynamic);
}

/// A reshape that keeps the rows is the same memory under another type.
bool isAlias(llm::ReshapeOp op) {
  ArrayRef<int64_t> from = llm::shapeOf(op.getInput());
  ArrayRef<int64_t> to = op.getType().getShape();
  return from.size() >= 2 && to.size() >= 2 && from[0] == to[0];
}

template <typename Matmul>
Value outlineMatmul(ScalarBuilder &b, Matmul op, Value groups = {}) {
  auto weight = op.getRhs().template getDefiningOp<llm::WeightOp>();
  if (!weight) {
    op.emitError("outside attention, a matmul's right operand must be a weight");
    return {};
  }
  auto fused = b.create<llm::FusedMatmulOp>(TypeRange(op.getType()), groups);
  fillWithRead(b, fused.getInput(), op.getLhs());
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&fused.getParts());
  auto part = b.create<llm::PartOp>(ValueRange(op.getRhs()), IntegerAttr(), Attribute());
  Value sum = b.enter(part.getEpilogue(), 2, 1).back();
  b.create<llm::YieldOp>(sum);
  return fused.getResult(0);
}

/// What replaces the result of `op`; null after an error.
Value outline(ScalarBuilder &b, Operation *op) {
  Type type = op->getResult(0).getType();
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](llm::MatmulOp matmul) { return outlineMatmul(b, matmul); })
      .Case(
          [&](llm::GroupedMatmulOp matmul) { return outlineMatmul(b, matmul, matmul.getGroups()); })
      .Case([&](llm::KVAppendOp append) {
        return buildCopy(b, type, append.getInput(),
                         llm::CacheAttr::get(b.getContext(), append.getCacheAttr().getInt()));
      })
      .Case([&](llm::SampleOp sample) {
        auto draw = llm::DrawAttr::get(b.getContext(), sample.getTokenCountAttr().getInt());
        Value logits = buildCopy(b, type, sample.getLogits(), draw);
        b.create<llm::CommitOp>(logits);
        return logits;
      })
      .Case<llm::SplatOp, llm::PositionsOp, llm::GatherOp, llm::GatherColumnsOp, llm::ReshapeOp,
            llm::TransposeOp, llm::BroadcastOp, llm::SliceOp, llm::RepeatOp, llm::ConcatOp,
            llm::SelectOutputsOp, llm::ReduceOp, llm::RMSNormOp, llm::LayerNormOp, llm::RopeOp,
            llm::CombineOp, llm::DelayOp>([&](auto known) {
        return buildMap(b, type, [&](ValueRange at) { return ElementRules{b, at}(known); });
      })
      .Default([&](Operation *) -> Value {
        if (isElementwise(op) && getElementTypeOrSelf(type).isF32())
          return buildMap(b, type,
                          [&](ValueRange at) { return ElementRules{b, at}.elementwise(op, at); });
        op->emitError() << "no kernel computes " << op->getName() << " of " << type;
        return {};
      });
}

bool staysAsItIs(Operation *op) {
  auto reshape = dyn_cast<llm::ReshapeOp>(op);
  return (reshape && isAlias(reshape)) ||
         isa<llm::WeightOp, arith::ConstantOp, llm::KernelOpInterface, func::ReturnOp>(op);
}

/// A delay takes one cached position for each token, and only attention can hold them all. So
/// whatever else does is attention that was not found.
LogicalResult checkOnlyAttentionSeesCaches(Operation &op) {
  auto isCache = [](Value operand) { return operand.getDefiningOp<llm::KVAppendOp>() != nullptr; };
  auto readsCache = [&](Operation *inner) {
    bool reads =
        !isa<llm::AttentionOp, llm::DelayOp>(inner) && llvm::any_of(inner->getOperands(), isCache);
    return reads ? WalkResult::interrupt() : WalkResult::advance();
  };
  if (!op.walk(readsCache).wasInterrupted() && llvm::all_of(op.getResults(), hasTokensFirst))
    return success();
  return op.emitError("cannot be compiled outside attention, which must have the form "
                      "softmax(mask(f(q k))) v for an elementwise f of the scores alone");
}

/// Refuses valid IR that the rules above would give a wrong meaning, or none.
LogicalResult checkSupported(Operation &op) {
  if (isa<llm::CommitOp, llm::ObserveOp, llm::BarrierOp, func::ReturnOp>(op))
    return success();
  if (op.getNumResults() == 0 ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return op.emitError() << "no kernel computes " << op.getName() << ", which gives no tensor";
  if (failed(checkOnlyAttentionSeesCaches(op)))
    return failure();
  RankedTensorType type = llm::typeOf(op.getResult(0));
  if (llvm::is_contained(type.getShape(), 0))
    return op.emitError() << type << " has no elements";
  if (isa<arith::ConstantOp>(op) && !(type.hasStaticShape() && type.getElementType().isF32()))
    return op.emitError() << "a constant must be a table of f32, not " << type;
  if (isa<llm::PositionsOp>(op) && type.hasStaticShape())
    return op.emitError("there is a position for each token, so the type must be tensor<?xf32>");
  if (isa<llm::ReduceOp, llm::RMSNormOp, llm::LayerNormOp>(op) &&
      ShapedType::isDynamic(llm::shapeOf(op.getOperand(0)).back()))
    return op.emitError("cannot reduce over tokens, since a step sees only its own");
  return success();
}

struct OutlinePass : impl::OutlineBase<OutlinePass> {
  void runOnOperation() override {
    Block &block = getOperation().front();
    eraseDeadOps(block);
    if (llvm::any_of(block, [](Operation &op) { return failed(checkSupported(op)); }))
      return signalPassFailure();

    // Users come first, so that the ops they compute in place are dead when their turn comes.
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (!isOpTriviallyDead(&op)) {
        if (staysAsItIs(&op))
          continue;
        ScalarBuilder b(op.getLoc(), &getContext());
        b.setInsertionPointAfter(&op);
        Value replacement = outline(b, &op);
        if (!replacement)
          return signalPassFailure();
        op.getResult(0).replaceAllUsesWith(replacement);
      }
      op.erase();
    }

    // Tensors without rows have no buffer, so they go the way of the views.
    visitBackwards(block, [](Operation *op) {
      if (auto map = dyn_cast<llm::MapOp>(op))
        inlineProducers(map.getBody(), [](llm::MapOp producer) {
          return isView(producer) || producer.getType().getRank() < 2 ? nullptr : leftToOthers;
        });
    });

    // With these first, fusion may move an op up without asking where its weights are named.
    Operation *first = &block.front();
    for (Operation &op : llvm::make_early_inc_range(llvm::drop_begin(block)))
      if (isa<llm::WeightOp, arith::ConstantOp>(op))
        op.moveBefore(first);
  }

  static void eraseDeadOps(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (isOpTriviallyDead(&op))
        op.erase();
  }
};

} // namespace
} // namespace diecast
