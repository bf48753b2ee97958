// Turns an entry of the plan into a CUDA graph.
#pragma once

#include "runtime/device/CudaDevice.h"
#include "runtime/device/CudaDriver.h"

namespace diecast::runtime {

struct GraphBuilder {
  const CudaDriver &driver;
  CUmodule module;
  const format::Plan &plan;
  std::span<const Placement> placements;
  const CudaOptions &options;

  /// A chain of kernel nodes. The caller destroys it. If there are `timestamps`, the first is
  /// recorded at the start and one more after each kernel, and no kernels overlap.
  Result<CUgraphExec> build(const format::Entry &entry, std::span<const CUevent> timestamps) const;

private:
  Result<CUgraphNode> addNode(CUgraph graph, const format::Launch &launch) const;
  Status encodeMap(const format::Argument &argument, CUtensorMap &encoded) const;
};

} // namespace diecast::runtime
