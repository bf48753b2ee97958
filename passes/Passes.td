// The passes, in pipeline order. Each has a lit file of its own name under test/passes.

include "mlir/Pass/PassBase.td"

def Normalize : Pass<"llm-normalize", "::mlir::func::FuncOp"> {
  let summary = "Gives each computation one spelling, so that a matcher needs to know only that";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
}

def Recompose : Pass<"llm-recompose", "::mlir::func::FuncOp"> {
  let summary = "Finds norms, RoPE and attention among the primitives";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
}

def Specialize : Pass<"llm-specialize", "::mlir::ModuleOp"> {
  let summary = "Turns @forward into a decode step, and a prefill and a score step for each bucket";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
  let options = [
    Option<"context", "context", "int64_t", "4096", "positions in a sequence">,
    Option<"tokenCount", "token-count", "int64_t", "0", "ids that name a token; 0 for all">,
    ListOption<"eosIds", "eos", "int64_t", "ids that end a sequence">,
  ];
}

def Outline : Pass<"llm-outline", "::mlir::func::FuncOp"> {
  let summary = "Makes each op a kernel of its own, and each change of layout index arithmetic";
  let description = [{ The model compiles from here on. The four fusions only make it faster. }];
  let dependentDialects = ["::diecast::llm::LLMDialect"];
}

def FuseElementwise : Pass<"llm-fuse-elementwise", "::mlir::func::FuncOp"> {
  let summary = "Inlines a map into the one map that reads it";
}

def FuseEpilogue : Pass<"llm-fuse-epilogue", "::mlir::func::FuncOp"> {
  let summary = "Makes the one map that reads a matmul, or a gate's two, their epilogue";
}

def FuseSiblings : Pass<"llm-fuse-siblings", "::mlir::func::FuncOp"> {
  let summary = "Joins matmuls of one input into one op with several parts";
}

def FusePrologue : Pass<"llm-fuse-prologue", "::mlir::func::FuncOp"> {
  let summary = "Inlines a norm into a matmul of one token, and per-head work into attention";
}

def Narrow : Pass<"llm-narrow", "::mlir::func::FuncOp"> {
  let summary = "Stores caches, and tensors that only feed the tensor cores, in the weights' type";
}

def Schedule : Pass<"llm-schedule", "::mlir::func::FuncOp"> {
  let summary = "Chooses each kernel's tiles, stages and splits";
  let dependentDialects = ["::diecast::tile::TileDialect"];
  let options = [
    Option<"context", "context", "int64_t", "4096", "positions in a sequence">,
    Option<"smCount", "sms", "int64_t", "132", "SMs to tune for">,
  ];
}

def ConvertToTile : Pass<"convert-llm-to-tile", "::mlir::ModuleOp"> {
  let summary = "Emits one kernel for each distinct op, and a plan entry for each function";
  let dependentDialects = ["::diecast::plan::PlanDialect"];
  let options = [Option<"context", "context", "int64_t", "4096", "positions in a sequence">];
}

def PlanMemory : Pass<"plan-memory", "::diecast::plan::EntryOp"> {
  let summary = "Gives temporaries offsets in the arena, shared where their lifetimes allow";
}

def Pipeline : Pass<"tile-pipeline", "::diecast::tile::KernelOp"> {
  let summary = "Fetches each stream's operands ahead, and places the wait for the previous kernel";
}

def ConvertToNVVM : Pass<"convert-tile-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Rewrites a block's program as that of one thread";
}

def ConvertToLLVM : Pass<"convert-scalars-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lowers the remaining arithmetic and control flow, with no maths library";
}
