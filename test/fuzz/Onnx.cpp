// Fuzzes the ONNX reader, its checks of the graph, and its translation.
#include "compiler/onnx/Import.h"
#include "dialects/llm/Ops.h"
#include "test/fuzz/Fuzzing.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"

void diecast::fuzzing::fuzz(llvm::StringRef input) {
  // Any two or four of these bytes are a small number.
  static const std::string data = writeScratchFile("data", std::string(1 << 18, '\x3c'));
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<llm::LLMDialect, mlir::func::FuncDialect>();
  auto imported =
      llvm::expectedToOptional(onnx::importModel(context, data + ".onnx", input, {.context = 16}));
  require(!imported || mlir::succeeded(mlir::verify(*imported->model.module)),
          "an imported module is valid");
}
