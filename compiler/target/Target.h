// A kind of device. It owns its pipeline, its fusion policy and its code emission, so that the
// driver never asks which one it has.
#pragma once

#include "compiler/artifact/Executable.h"
#include "compiler/backend/Backend.h"
#include "compiler/support/Stopwatch.h"

namespace diecast {

class Target {
public:
  virtual ~Target() = default;

  /// What messages call it, such as "H100".
  virtual llvm::StringRef title() const = 0;
  /// All that its kernels depend on, as tuning files name it: "h100/132" or "avx512+vnni".
  virtual std::string variant() const = 0;
  /// Fills in the fields that describe the device.
  virtual void describe(format::Manifest &manifest) const = 0;
  /// The memory of the usual device, unless the model runs in that of the host.
  virtual std::optional<uint64_t> deviceMemory() const = 0;
  /// The batch of a server that has memory to spare.
  virtual int64_t servingBatch() const = 0;
  virtual bool supports(format::QuantType type) const = 0;
  /// The format in which it keeps the numbers of a checkpoint's matrix.
  virtual format::WeightFormat adopt(format::WeightFormat stored) const { return stored; }
  virtual bool supportsFp8Cache() const { return false; }

  virtual Stages stages(const PipelineOptions &options) const = 0;
  llvm::Error lower(mlir::ModuleOp module, const BackendOptions &options) const {
    return runPasses(module, stages(options), options);
  }

  /// `language` is "llvm" or "ptx".
  virtual llvm::Expected<std::string> emitText(mlir::ModuleOp lowered,
                                               llvm::StringRef language) const = 0;
  /// `lowered` is what `lower` has made of `imported`. If the assembler rejects a schedule, the
  /// target makes it again.
  virtual llvm::Expected<MachineCode> emitCode(mlir::OwningOpRef<mlir::ModuleOp> &lowered,
                                               mlir::ModuleOp imported,
                                               const BackendOptions &options,
                                               Stopwatch &stopwatch) const = 0;

  struct Tuning {
    /// No kernel has more candidates than this.
    int64_t candidateCount;
    /// Whether the name of a schedule starts with its entry, as in "step512/gemm_2048x8192".
    bool namesEntries;
    /// Whether attention is tuned, so that timing needs the real context and a real prompt.
    bool tunesAttention;
  };
  virtual Tuning tuning() const = 0;
};

std::unique_ptr<Target> makeH100Target(int64_t smCount);
std::unique_ptr<Target> makeCpuTarget(format::CpuFeatures features);

} // namespace diecast
