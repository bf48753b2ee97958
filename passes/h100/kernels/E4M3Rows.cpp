// A thread's vector of 8 words is one piece of 16 numbers, which it reads as two vectors.

#include "passes/h100/kernels/E4M3Rows.h"

using namespace mlir;

namespace diecast {

E4M3Rows::E4M3Rows(KernelBuilder &b, Region &region, int64_t headSize, KernelBuilder::Domain domain,
                   RowProgram::LeadingIndices leadingIndices)
    : b(b), type(domain.type) {
  constexpr int64_t vector = format::E4M3Page::pieceBytes / 2;
  RowProgram program(b, region, domain, std::move(leadingIndices));
  bool isPadded = 2 * type.getDimSize(1) > headSize;
  halves = b.mapToAll(domain, program.inputs(), [&](KernelBuilder::Element at) {
    return llvm::map_to_vector<6>(llvm::seq(2), [&](int half) {
      Value start = b.linear(b.div(at.column, vector), 2, half);
      // A vector that is all padding reads the last one that is not.
      Value read = isPadded ? b.min(start, headSize / vector - 1) : start;
      Value number = program.element(at, b.linear(read, vector, b.rem(at.column, vector)));
      return isPadded ? b.select(b.less(start, headSize / vector), number, 0) : number;
    });
  });
}

Value E4M3Rows::largest(Type column) {
  Value magnitudes = b.map(type, halves, [&](KernelBuilder::Element at) {
    // As integers, the magnitudes keep their order, and a NaN is above all.
    constexpr int64_t infinity = 0x7F800000;
    auto bitsOf = [&](Value number) {
      return b.keepBits(b.bitcast(number, b.getI32Type()), 0x7FFFFFFF);
    };
    Value first = bitsOf(at.inputs[0]);
    return b.bitcast(b.min(b.max(first, bitsOf(at.inputs[1])), infinity), b.getF32Type());
  });
  return b.create<tile::ReduceOp>(column, tile::ReduceKind::Max, magnitudes);
}

Value E4M3Rows::scaleFor(Value magnitude) {
  return b.mul(b.max(magnitude, 0x1p-100), 1 / largestE4M3);
}

/// An infinite scale turns an infinite number into a NaN, so that is not saturated.
Value E4M3Rows::pack(Value scales, Type word, function_ref<Value(Value)> term) {
  return b.map(type, {halves[0], halves[1], scales}, [&](KernelBuilder::Element at) {
    Value inverse = b.div(b.f32(1), at.inputs[2]);
    auto scaled = [&](Value number) {
      Value quotient = b.mul(number, inverse);
      return term ? term(quotient) : quotient;
    };
    Value first = scaled(at.inputs[0]);
    return b.bitcast(b.create<tile::PackE4M3Op>(first, scaled(at.inputs[1])), word);
  });
}

} // namespace diecast
