// The passes, in pipeline order. Each has a lit file of its own name under test/passes.
// passes/pipelines puts them together for each target.

include "mlir/Pass/PassBase.td"

def Normalize : Pass<"llm-normalize", "::mlir::func::FuncOp"> {
  let summary = "Gives each computation one spelling, so that a matcher needs to know only that";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
}

def Recompose : Pass<"llm-recompose", "::mlir::func::FuncOp"> {
  let summary = "Finds norms, RoPE and attention among the primitives";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
}

def Quantize : Pass<"llm-quantize", "::mlir::func::FuncOp"> {
  let summary = "Marks the matrices of matmuls to be stored as integers or e4m3";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
  let options = [
    Option<"quant", "quant", "std::string", "\"none\"", "int4, int8 or fp8; none changes nothing">,
    Option<"group", "group", "int64_t", "32", "elements that share a scale; 0 for a whole row">,
    Option<"mixed", "mixed", "bool", "false",
           "with int4: give groups zero points, and the matrices that need them more bits">,
  ];
}

def Observe : Pass<"llm-observe", "::mlir::func::FuncOp"> {
  let summary = "Shows the input of each matmul to the host, for calibration";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
}

def Shard : Pass<"llm-shard", "::mlir::func::FuncOp"> {
  let summary = "Rewrites the model as the share of one of several GPUs (tensor parallelism)";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
  let options = [Option<"gpus", "gpus", "int64_t", "1", "1, 2, 4 or 8">];
}

def Specialize : Pass<"llm-specialize", "::mlir::ModuleOp"> {
  let summary = "Turns @forward, and any @draft, into an entry point for each capacity of step";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
  let options = [
    Option<"context", "context", "int64_t", "4096", "positions in a sequence">,
    Option<"tokenCount", "token-count", "int64_t", "0", "ids that name a token; 0 for all">,
    Option<"batch", "batch", "int64_t", "1", "the most sequences in a step">,
    ListOption<"steps", "steps", "int64_t", "rising capacities, in tokens, of entries that draw">,
    ListOption<"scores", "scores", "int64_t", "the same for entries that score">,
    Option<"drafts", "drafts", "int64_t", "0", "the most drafts of a sequence in a step">,
    ListOption<"verifying", "verifying", "int64_t", "the capacities of entries that verify">,
    ListOption<"proposing", "proposing", "int64_t", "the same for the entries of @draft">,
  ];
}

def ExpandCollectives : Pass<"llm-expand-collectives", "::mlir::func::FuncOp"> {
  let summary = "Turns each collective into exchanges and maps, in the way that suits the entry";
  let dependentDialects = ["::diecast::llm::LLMDialect"];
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

def Narrow : Pass<"llm-narrow", "::mlir::func::FuncOp"> {
  let summary = "Stores caches in the type that the function's `llm.cache_type` states";
}

// These are the H100's, but for plan-memory. The first runs before llm-narrow.

def FusePrologueH100 : Pass<"h100-fuse-prologue", "::mlir::func::FuncOp"> {
  let summary = "Inlines a norm into a matmul of one token, and per-head work into attention";
}

def FoldNorms : Pass<"h100-fold-norms", "::mlir::func::FuncOp"> {
  let summary = "Folds an RMSNorm into the kernel before it and the GEMM after it";
}

def NarrowOperands : Pass<"h100-narrow-operands", "::mlir::func::FuncOp"> {
  let summary = "Stores tensors that only feed the tensor cores in 16 bits";
}

def FuseTails : Pass<"h100-fuse-tails", "::mlir::func::FuncOp"> {
  let summary = "In a step of one token, leaves small ops to the last block of the matmul before them";
  let description = [{ It marks each such op with the attribute `tail`. }];
}

def Schedule : Pass<"llm-schedule", "::mlir::ModuleOp"> {
  let summary = "Chooses each kernel's tiles, stages, splits and clusters, and estimates its time";
  let description = [{
    A schedule that the module's `plan.schedules` names is kept if it fits. Afterwards that
    attribute holds the schedules in use, and each function has its `plan.sum_order`. A schedule
    that `plan.spilling` lists is replaced by a leaner one.
  }];
  let dependentDialects = ["::diecast::plan::PlanDialect"];
  let options = [
    Option<"context", "context", "int64_t", "4096", "positions in a sequence">,
    Option<"smCount", "sms", "int64_t", "132", "SMs to tune for">,
    Option<"candidate", "candidate", "int64_t", "0", "take this candidate where there is one">,
  ];
}

def ConvertToTile : Pass<"convert-llm-to-tile", "::mlir::ModuleOp"> {
  let summary = "Emits one kernel for each distinct op, and a plan entry for each function";
  let dependentDialects = ["::diecast::plan::PlanDialect"];
  let options = [
    Option<"context", "context", "int64_t", "4096", "positions in a sequence">,
    Option<"smCount", "sms", "int64_t", "132", "the blocks of attention's persistent grid">,
  ];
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

// These are for x86.

def FusePrologueCpu : Pass<"cpu-fuse-prologue", "::mlir::func::FuncOp"> {
  let summary = "Inlines any map into the one matmul or attention that reads it";
}

def ScheduleCpu : Pass<"llm-schedule-cpu", "::mlir::ModuleOp"> {
  let summary = "Records the instruction set, and chooses register tiles and tasks";
  let description = [{ A schedule that the module's `plan.schedules` already names is kept. }];
  let dependentDialects = ["::diecast::plan::PlanDialect"];
  let options = [
    Option<"avx512", "avx512", "bool", "false", "use AVX-512">,
    Option<"vnni", "vnni", "bool", "false", "use VNNI">,
    Option<"bf16", "bf16", "bool", "false", "use AVX512-BF16">,
    Option<"candidate", "candidate", "int64_t", "0", "take this candidate where there is one">,
  ];
}

def ConvertToVector : Pass<"convert-llm-to-vector", "::mlir::ModuleOp"> {
  let summary = "Emits scf and vector kernels for each distinct op, and a plan entry for each step";
  let options = [Option<"context", "context", "int64_t", "4096", "positions in a sequence">];
}

def ConvertVectorToLLVM : Pass<"convert-kernels-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lowers x86 kernels, with no maths library";
}
