// What a single quantized integer stands for, as a lookup in a table needs it on any target.
#pragma once

#include "passes/support/ScalarBuilder.h"
#include "runtime/format/WeightFormat.h"

namespace diecast {

/// What is stored for the integer's group. Only what the format has is asked for.
struct GroupHeader {
  /// An f32.
  mlir::Value scale;
  /// These two give an i32, and the minimum is an f32.
  llvm::function_ref<mlir::Value()> scaleBits;
  llvm::function_ref<mlir::Value()> zeroPoint;
  llvm::function_ref<mlir::Value()> minimum;
};

/// `level` is an i32.
mlir::Value dequantizeLevel(ScalarBuilder &b, format::WeightFormat format, mlir::Value level,
                            const GroupHeader &header);

/// From the bits of an f16, in an i32, to an f32.
mlir::Value widenF16Bits(ScalarBuilder &b, mlir::Value bits);

} // namespace diecast
