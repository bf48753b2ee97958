// Writes llm primitives in the notation of an array library.
#pragma once

#include "dialects/llm/Ops.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace diecast {

/// A value, with the builder that appends whatever is computed from it. The right operand of an
/// arithmetic operator is broadcast to the shape of the left one.
class Tensor {
public:
  using Shape = llvm::SmallVector<int64_t, 3>;
  /// The size of an axis of tokens or of cached positions.
  static constexpr int64_t tokens = mlir::ShapedType::kDynamic;

  Tensor(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder(&builder), ir(value) {}

  mlir::Value value() const { return ir; }
  Shape shape() const { return Shape(llm::shapeOf(ir)); }
  int64_t lastSize() const { return shape().back(); }

  Tensor filledWith(float number) const {
    return make<llm::SplatOp>(shape(), builder->getF32FloatAttr(number));
  }
  Tensor atLeast(float number) const { return apply<mlir::arith::MaximumFOp>(filledWith(number)); }
  Tensor atMost(float number) const { return apply<mlir::arith::MinimumFOp>(filledWith(number)); }

  template <typename Op>
  Tensor apply() const {
    return make<Op>(shape(), ir);
  }
  template <typename Op>
  Tensor apply(Tensor right) const {
    return make<Op>(shape(), ir, right.broadcast(shape()).ir);
  }

  Tensor operator-() const { return apply<mlir::arith::NegFOp>(); }
  Tensor operator+(Tensor right) const { return apply<mlir::arith::AddFOp>(right); }
  Tensor operator-(Tensor right) const { return apply<mlir::arith::SubFOp>(right); }
  Tensor operator*(Tensor right) const { return apply<mlir::arith::MulFOp>(right); }
  Tensor operator/(Tensor right) const { return apply<mlir::arith::DivFOp>(right); }
  Tensor operator+(float right) const { return *this + filledWith(right); }
  Tensor operator*(float right) const { return *this * filledWith(right); }
  Tensor operator/(float right) const { return *this / filledWith(right); }

  Tensor broadcast(const Shape &to) const {
    return to == shape() ? *this : make<llm::BroadcastOp>(to, ir);
  }
  Tensor reshape(const Shape &to) const { return make<llm::ReshapeOp>(to, ir); }
  Tensor transpose(llvm::ArrayRef<int64_t> axes) const {
    Shape to;
    for (int64_t axis : axes)
      to.push_back(shape()[axis]);
    return make<llm::TransposeOp>(to, ir, axes);
  }
  Tensor repeat(int64_t times) const {
    Shape to = shape();
    to.front() *= times;
    return times == 1 ? *this : make<llm::RepeatOp>(to, ir);
  }
  Tensor appendToCache(int64_t cache) const { return make<llm::KVAppendOp>(shape(), ir, cache); }
  /// A `window` of 0 is none.
  Tensor mask(int64_t window) const {
    return make<llm::MaskOp>(shape(), ir,
                             window ? builder->getI64IntegerAttr(window) : mlir::IntegerAttr());
  }
  Tensor gather(mlir::Value ids) const {
    return Tensor(*builder, ids).make<llm::GatherOp>({tokens, lastSize()}, ir, ids);
  }
  Tensor delay(int64_t distance) const { return make<llm::DelayOp>(shape(), ir, distance); }

  Tensor groupedMatmul(Tensor stack, llm::RouteOp route) const {
    return make<llm::GroupedMatmulOp>({tokens, stack.shape()[1]}, ir, stack.ir, route.getGroups());
  }
  Tensor combine(llm::RouteOp route) const {
    return Tensor(*builder, route.getShares())
        .make<llm::CombineOp>(shape(), ir, route.getShares(), route.getPlaces());
  }

  // These work along the last axis.
  Tensor reduce(llm::ReduceKind kind) const { return make<llm::ReduceOp>(endingIn(1), ir, kind); }
  /// With sinks, this is [heads, tokens, positions], and each head has one more score.
  Tensor softmax(const Tensor *sinks = nullptr) const {
    Tensor largest = reduce(llm::ReduceKind::Max);
    Tensor powers = (*this - largest).apply<mlir::math::ExpOp>();
    Tensor sum = powers.reduce(llm::ReduceKind::Sum);
    if (!sinks)
      return powers / sum;
    Tensor scores = sinks->reshape({sinks->lastSize(), 1, 1}).broadcast(sum.shape());
    return powers / (sum + (scores - largest).apply<mlir::math::ExpOp>());
  }
  Tensor slice(int64_t offset, int64_t size) const {
    return make<llm::SliceOp>(endingIn(size), ir, offset);
  }
  Tensor concat(Tensor right) const {
    return make<llm::ConcatOp>(endingIn(lastSize() + right.lastSize()), ir, right.ir);
  }
  Tensor matmul(Tensor right) const {
    return make<llm::MatmulOp>(endingIn(right.shape().rbegin()[1]), ir, right.ir);
  }

private:
  /// The result has a row for each route if this tensor has.
  template <typename Op, typename... Arguments>
  Tensor make(const Shape &to, Arguments... arguments) const {
    mlir::Type type = mlir::RankedTensorType::get(
        to, builder->getF32Type(),
        llm::holdsRoutes(ir) ? llm::typeOf(ir).getEncoding() : mlir::Attribute());
    return {*builder, builder->create<Op>(type, arguments...)};
  }

  Shape endingIn(int64_t size) const {
    Shape to = shape();
    to.back() = size;
    return to;
  }

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value ir;
};

} // namespace diecast
