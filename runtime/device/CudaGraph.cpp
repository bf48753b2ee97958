// Builds graphs node by node, with tensor maps as by-value kernel parameters.
#include "runtime/device/CudaGraph.h"

#include "runtime/support/Text.h"

#include <memory>
#include <utility>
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
  // The driver takes 2^32 rows, but a copy's coordinates are signed, and would read zeros.
  if (rows > uint64_t{1} << 31)
    return fail(plan.buffers[argument.buffer].name, " has ", rows,
                " rows, and a GPU's copies reach 2^31; lower --kv-memory, or compile with a "
                "smaller --context");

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
  if (options.carveOut)
    DIECAST_TRY(driver.check(
        driver.cuFuncSetAttribute(node.func, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                  *options.carveOut),
        action));

  // Each parameter gets the room of a map, and the alignment that CUDA 13 gives that type; an
  // address uses its first word. The driver copies the values when it adds the node.
  struct alignas(128) Parameter : CUtensorMap {};
  std::vector<Parameter> values(launch.arguments.size());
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

Result<CUgraphExec> GraphBuilder::build(const format::Entry &entry,
                                        std::span<const CUevent> timestamps) const {
  CUgraph graph = nullptr;
  DIECAST_TRY(driver.check(driver.cuGraphCreate(&graph, 0), "create a graph"));
  std::unique_ptr<CUgraph_st, decltype(driver.cuGraphDestroy)> owner(graph, driver.cuGraphDestroy);

  // Only an edge between two kernels may be programmatic. With no data, an edge waits for the whole
  // of its first node.
  bool overlaps = options.dependentLaunch && timestamps.empty();
  CUgraphEdgeData programmatic{};
  programmatic.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  programmatic.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  auto checkEdges = [&](CUresult result, std::string_view action) -> Status {
    Status status = driver.check(result, action);
    if (!status && overlaps && result != CUDA_ERROR_OUT_OF_MEMORY)
      return fail(status.error().message, "; try DIECAST_PDL=0");
    return status;
  };

  CUgraphNode last = nullptr;
  auto append = [&](CUgraphNode node) -> Status {
    CUgraphNode previous = std::exchange(last, node);
    if (!previous)
      return ok();
    return checkEdges(driver.cuGraphAddDependencies_v2(graph, &previous, &node,
                                                       overlaps ? &programmatic : nullptr, 1),
                      "join two nodes of a graph");
  };
  auto appendTimestamp = [&](size_t index) -> Status {
    if (timestamps.empty())
      return ok();
    CUgraphNode node = nullptr;
    DIECAST_TRY(
        driver.check(driver.cuGraphAddEventRecordNode(&node, graph, nullptr, 0, timestamps[index]),
                     "add an event to a graph"));
    return append(node);
  };

  DIECAST_TRY(appendTimestamp(0));
  for (size_t index = 0; index < entry.launches.size(); ++index) {
    auto node = addNode(graph, entry.launches[index]);
    DIECAST_TRY(node);
    DIECAST_TRY(append(*node));
    DIECAST_TRY(appendTimestamp(index + 1));
  }

  CUgraphExec executable = nullptr;
  DIECAST_TRY(
      checkEdges(driver.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph"));
  return executable;
}

} // namespace diecast::runtime
