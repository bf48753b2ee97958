// Turns an entry of the plan into a CUDA graph.
#pragma once

#include "runtime/device/CudaDriver.h"
#include "runtime/device/Device.h"

namespace diecast::runtime {

struct GraphBuilder {
  const CudaDriver &driver;
  CUmodule module;
  const format::Plan &plan;
  std::span<const Placement> placements;
  /// Whether a kernel may start beside the one before it.
  bool dependentLaunch;

  /// A chain of kernel nodes. The caller destroys it. If there are `timestamps`, the first is
  /// recorded at the start and one more after each kernel, and no kernels overlap.
  Result<CUgraphExec> build(const format::Entry &entry, std::span<const CUevent> timestamps) const;

private:
  Result<CUgraphNode> addNode(CUgraph graph, const format::Launch &launch) const;
  Status encodeMap(const format::Argument &argument, CUtensorMap &encoded) const;
};

} // namespace diecast::runtime
