// Builds graphs node by node, with tensor maps as by-value kernel parameters.
#include "runtime/device/CudaGraph.h"

#include "runtime/support/Text.h"

#include <memory>
#include <vector>

namespace diecast::runtime {

static CUtensorMapDataType mapDataType(format::ElementType type) {
  switch (type) {
  case format::ElementType::BF16:
    return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  case format::ElementType::F16:
    return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  case format::ElementType::F32:
    return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  }
  __builtin_unreachable();
}

Status GraphBuilder::encodeMap(const format::Argument &argument, CUtensorMap &encoded) const {
  const format::TensorMap &map = *argument.map;
  const Placement &placement = placements[argument.buffer];
  uint64_t rows = map.rows * placement.pages;

  // The driver lists dimensions from the innermost, and takes no stride for that one.
  const cuuint64_t sizes[] = {map.columns, rows};
  const cuuint64_t strides[] = {map.rowBytes};
  const cuuint32_t box[] = {map.boxColumns, map.boxRows};
  const cuuint32_t steps[] = {1, 1};
  DIECAST_TRY(driver.check(
      driver.cuTensorMapEncodeTiled(&encoded, mapDataType(map.type), 2,
                                    reinterpret_cast<void *>(placement.address + argument.offset),
                                    sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                    CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      concat("encode a tensor map over ", plan.buffers[argument.buffer].name)));

  // Drivers up to 13.1 can set a bit that is only valid for tensors of 128 KiB or more. CUTLASS and
  // Triton clear it under this same condition.
  uint64_t extent = (rows - 1) * map.rowBytes + map.columns * format::byteWidth(map.type);
  if (driver.version <= 13010 && extent < uint64_t{128} * 1024)
    encoded.opaque[1] &= ~(uint64_t{1} << 21);
  return ok();
}

Result<CUgraphNode> GraphBuilder::addNode(CUgraph graph, const format::Launch &launch) const {
  const format::Kernel &kernel = plan.kernels[launch.kernel];
  std::string action = concat("prepare the kernel ", kernel.name);

  CUDA_KERNEL_NODE_PARAMS_v2 node{};
  DIECAST_TRY(
      driver.check(driver.cuModuleGetFunction(&node.func, module, kernel.name.c_str()), action));
  DIECAST_TRY(driver.check(
      driver.cuFuncSetAttribute(node.func, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                static_cast<int>(kernel.sharedBytes)),
      action));

  // Each parameter gets the room and alignment of a map; an address uses its first word. The
  // driver copies the values when it adds the node.
  std::vector<CUtensorMap> values(launch.arguments.size());
  std::vector<void *> parameters;
  for (const format::Argument &argument : launch.arguments) {
    CUtensorMap &value = values[parameters.size()];
    if (argument.map)
      DIECAST_TRY(encodeMap(argument, value));
    else
      value.opaque[0] = placements[argument.buffer].address + argument.offset;
    parameters.push_back(&value);
  }

  node.gridDimX = launch.grid[0];
  node.gridDimY = launch.grid[1];
  node.gridDimZ = launch.grid[2];
  node.blockDimX = kernel.threads;
  node.blockDimY = 1;
  node.blockDimZ = 1;
  node.sharedMemBytes = kernel.sharedBytes;
  node.kernelParams = parameters.data();
  CUgraphNode added = nullptr;
  DIECAST_TRY(
      driver.check(driver.cuGraphAddKernelNode_v2(&added, graph, nullptr, 0, &node), action));
  return added;
}

Result<CUgraphExec> GraphBuilder::build(const format::Entry &entry) const {
  CUgraph graph = nullptr;
  DIECAST_TRY(driver.check(driver.cuGraphCreate(&graph, 0), "create a graph"));
  std::unique_ptr<CUgraph_st, decltype(driver.cuGraphDestroy)> owner(graph, driver.cuGraphDestroy);

  // Left at zero, an edge waits for the whole of its first kernel.
  CUgraphEdgeData edge{};
  if (dependentLaunch) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }

  CUgraphNode previous = nullptr;
  for (const format::Launch &launch : entry.launches) {
    auto node = addNode(graph, launch);
    DIECAST_TRY(node);
    if (previous)
      DIECAST_TRY(driver.check(driver.cuGraphAddDependencies_v2(graph, &previous, &*node, &edge, 1),
                               "join two kernels of a graph"));
    previous = *node;
  }

  CUgraphExec executable = nullptr;
  DIECAST_TRY(driver.check(driver.cuGraphInstantiateWithFlags(&executable, graph, 0),
                           "instantiate a graph"));
  return executable;
}

} // namespace diecast::runtime
