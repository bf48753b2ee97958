// A builder in which arithmetic, on scalars or vectors, reads like arithmetic.
#pragma once

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <variant>

namespace diecast {

/// The first operand decides between integer and float. Integers are indices: they never overflow,
/// compare as signed, and are divided only when they are not negative.
class ScalarBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;

  /// A value, or a number that takes the other operand's type.
  struct Operand {
    Operand(Value value) : content(value) {}
    Operand(std::integral auto number) : content(static_cast<int64_t>(number)) {}
    Operand(double number) : content(number) {}
    std::variant<Value, int64_t, double> content;
  };

  Value constant(mlir::Type type, Operand operand);
  Value i1(bool value) { return constant(getI1Type(), value); }
  Value i32(int64_t value) { return constant(getI32Type(), value); }
  Value f32(double value) { return constant(getF32Type(), value); }

  Value add(Value lhs, Operand rhs);
  Value sub(Value lhs, Operand rhs);
  Value mul(Value lhs, Operand rhs);
  Value div(Value lhs, Operand rhs);
  Value rem(Value lhs, Operand rhs);
  Value ceilDiv(Value lhs, Operand rhs) { return div(sub(add(lhs, rhs), 1), rhs); }
  /// `major * size + minor`
  Value linear(Value major, Operand size, Operand minor) { return add(mul(major, size), minor); }
  /// For floats, a NaN loses to any number.
  Value min(Value lhs, Operand rhs);
  Value max(Value lhs, Operand rhs);

  Value shiftLeft(Value value, Operand bits);
  /// Shifts zeros in.
  Value shiftRight(Value value, Operand bits);
  /// Shifts so that bit `from` becomes bit `to`.
  Value moveBits(Value value, int64_t from, int64_t to) {
    return from < to ? shiftLeft(value, to - from) : shiftRight(value, from - to);
  }
  Value keepBits(Value value, Operand mask);
  Value flipBits(Value value, Operand mask);

  Value equal(Value lhs, Operand rhs);
  Value less(Value lhs, Operand rhs);
  Value greater(Value lhs, Operand rhs) { return less(constant(lhs.getType(), rhs), lhs); }
  /// A null condition counts as true.
  Value both(Value lhs, Value rhs);
  Value either(Value lhs, Value rhs) { return createOrFold<mlir::arith::OrIOp>(lhs, rhs); }
  Value negate(Value condition);
  Value select(Value condition, Value chosen, Operand otherwise);

  /// Rounds or widens a float.
  Value convert(Value value, mlir::Type type);
  Value bitcast(Value value, mlir::Type type);
  /// Between scalars of i32 and f32.
  Value toFloat(Value value) { return createOrFold<mlir::arith::SIToFPOp>(getF32Type(), value); }
  Value toInteger(Value value) { return createOrFold<mlir::arith::FPToSIOp>(getI32Type(), value); }

  /// Copies a block without its terminator, and returns what that yields. `replace` may map an
  /// op's results itself, and then returns true.
  llvm::SmallVector<Value> inlineBlock(mlir::Block &block, mlir::IRMapping &mapping,
                                       llvm::function_ref<bool(mlir::Operation &)> replace = {});
  llvm::SmallVector<Value> inlineBlock(mlir::Block &block, mlir::ValueRange arguments);

  /// Adds a block to `region` and continues in it.
  mlir::Block::BlockArgListType enter(mlir::Region &region, mlir::TypeRange argumentTypes);
  /// The same, for `indexCount` i32 and then `valueCount` f32 arguments.
  mlir::Block::BlockArgListType enter(mlir::Region &region, size_t indexCount,
                                      size_t valueCount = 0);

private:
  template <typename IntegerOp, typename FloatOp, typename... Flags>
  Value binary(Value lhs, Operand rhs, Flags... flags);
};

} // namespace diecast
