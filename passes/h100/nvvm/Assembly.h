// Builds inline PTX. Whatever touches memory or has to keep its place is marked as having side
// effects, so LLVM emits these instructions in the order they were built in.
#pragma once

#include "passes/h100/nvvm/Ptx.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace diecast::ptx {

inline char constraintOf(mlir::Type type) {
  if (type.isF32())
    return 'f';
  if (llvm::isa<mlir::LLVM::LLVMPointerType>(type) || type.isInteger(64))
    return 'l';
  if (type.isInteger(1))
    return 'b';
  return type.isInteger(16) ? 'h' : 'r';
}

/// Numbers the operands of one piece of assembly. Outputs must be declared before inputs.
class Assembly {
public:
  explicit Assembly(ScalarBuilder &b) : b(b) {}

  std::string output(mlir::Type type) {
    outputs.push_back(type);
    return "$" + std::to_string(outputs.size() - 1);
  }

  llvm::SmallVector<std::string> outputsOf(mlir::Type type, int64_t count) {
    return llvm::map_to_vector(llvm::seq(count), [&](int64_t) { return output(type); });
  }

  /// Declares outputs that start with these values. They must be the only outputs.
  llvm::SmallVector<std::string> update(ValueRange values) {
    llvm::append_range(inputs, values);
    tiedCount = values.size();
    return llvm::map_to_vector(values, [&](Value value) { return output(value.getType()); });
  }

  std::string input(Value value) {
    inputs.push_back(value);
    return "$" + std::to_string(outputs.size() + inputs.size() - 1);
  }

  llvm::SmallVector<std::string> inputsOf(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) { return input(value); });
  }

  std::string guard(Value condition) { return condition ? "@" + input(condition) + " " : ""; }

  Values emit(const std::string &text, bool hasSideEffects = true) {
    llvm::SmallVector<std::string> constraints;
    for (mlir::Type type : outputs)
      constraints.push_back({'=', constraintOf(type)});
    for (auto [index, value] : llvm::enumerate(inputs))
      constraints.push_back(index < tiedCount ? std::to_string(index)
                                              : std::string(1, constraintOf(value.getType())));
    mlir::Type type = outputs.empty() ? mlir::Type() : outputs.front();
    if (outputs.size() > 1)
      type = mlir::LLVM::LLVMStructType::getLiteral(b.getContext(), outputs);
    auto op = b.create<mlir::LLVM::InlineAsmOp>(type, inputs, text, llvm::join(constraints, ","),
                                                hasSideEffects, /*is_align_stack=*/false,
                                                mlir::LLVM::tailcallkind::TailCallKind::None,
                                                mlir::LLVM::AsmDialectAttr(), mlir::ArrayAttr());
    if (outputs.size() <= 1)
      return op->getResults();
    return llvm::map_to_vector(llvm::seq<int64_t>(std::ssize(outputs)),
                               [&](int64_t index) -> Value {
                                 return b.create<mlir::LLVM::ExtractValueOp>(op.getRes(), index);
                               });
  }

private:
  ScalarBuilder &b;
  llvm::SmallVector<mlir::Type> outputs;
  Values inputs;
  size_t tiedCount = 0;
};

inline std::string braced(llvm::ArrayRef<std::string> registers) {
  return "{" + llvm::join(registers, ", ") + "}";
}

/// An instruction with inputs alone, which `text` names as $0, $1 and so on.
inline void instruction(ScalarBuilder &b, const llvm::Twine &text, ValueRange operands = {},
                        Value condition = {}) {
  Assembly code(b);
  code.inputsOf(operands);
  code.emit(code.guard(condition) + text.str());
}

} // namespace diecast::ptx
