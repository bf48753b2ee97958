// Driver calls for streams, events, launches and graphs.
#include "tools/sim/driver/Driver.h"

#include <algorithm>
#include <cstring>
#include <limits>

using namespace diecast::sim;

namespace {

/// A launch with a copy of its arguments.
Launch makeLaunch(Driver &driver, CUfunction function, Dim3 grid, Dim3 block, uint32_t sharedBytes,
                  void **arguments, void **extra) {
  const std::shared_ptr<Kernel> &kernel = driver.functions[function];
  require(kernel->card == currentCard(), CUDA_ERROR_INVALID_HANDLE);
  Launch launch{kernel, grid, block, sharedBytes, std::vector<uint8_t>(kernel->parameterBytes)};
  launch.explicitCluster = kernel->requiredCluster;
  if (arguments) {
    require(!extra);
    for (const Kernel::Parameter &parameter : kernel->parameters)
      std::memcpy(launch.parameters.data() + parameter.offset, *arguments++, parameter.bytes);
    return launch;
  }
  const uint8_t *buffer = nullptr;
  size_t bytes = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = static_cast<const uint8_t *>(extra[1]);
    else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      bytes = *static_cast<size_t *>(extra[1]);
  }
  require(bytes >= kernel->parameterBytes && (buffer || bytes == 0));
  std::copy_n(buffer, kernel->parameterBytes, launch.parameters.begin());
  return launch;
}

void applyAttribute(Launch &launch, CUlaunchAttributeID id, const CUlaunchAttributeValue &value) {
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    launch.explicitCluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
  else if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
    launch.cooperative = value.cooperative;
  else if (id != CU_LAUNCH_ATTRIBUTE_IGNORE && id != CU_LAUNCH_ATTRIBUTE_PRIORITY &&
           id != CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE) // These are hints.
    refuseCall(concat("that sets launch attribute ", static_cast<int>(id)));
}

Graph::Node &findNode(Driver &driver, const Graph &graph, CUgraphNode handle) {
  Graph::Node &node = *driver.nodes[handle];
  require(node.graph == &graph);
  return node;
}

/// Lists the nodes so that each follows those it depends on. A programmatic edge lets two kernels
/// overlap if it is the later one's only edge and they are neighbours; otherwise it is a full edge.
std::vector<Work> flatten(const Graph &graph) {
  std::unordered_map<const Graph::Node *, std::vector<const Graph::Node *>> dependents;
  std::unordered_map<const Graph::Node *, size_t> unmet;
  std::vector<const Graph::Node *> ready;
  for (const Graph::Node &node : graph.nodes) {
    for (auto [from, programmatic] : node.edges)
      dependents[from].push_back(&node);
    if ((unmet[&node] = node.edges.size()) == 0)
      ready.push_back(&node);
  }
  // Taking the newest first runs unconnected nodes out of order, which exposes a missing edge.
  std::vector<Work> order;
  for (const Graph::Node *previous = nullptr; !ready.empty();) {
    const Graph::Node *node = ready.back();
    ready.pop_back();
    auto launch = std::make_shared<Launch>(node->launch);
    launch->programmatic = node->edges.size() == 1 && node->edges[0] == std::pair{previous, true};
    order.push_back({launch});
    for (const Graph::Node *dependent : dependents[node])
      if (--unmet[dependent] == 0)
        ready.push_back(dependent);
    previous = node;
  }
  require(order.size() == graph.nodes.size()); // Otherwise there is a cycle.
  return order;
}

bool isProgrammatic(const CUgraphEdgeData &edge) {
  require(edge.to_port == 0);
  if (edge.from_port == CU_GRAPH_KERNEL_NODE_PORT_DEFAULT)
    return false;
  if (edge.from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC)
    refuseCall("cuGraphAddDependencies_v2 from the launch-order port");
  require(edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
  return true;
}

void addEdge(Graph::Node &from, Graph::Node &to, bool programmatic) {
  require(std::ranges::none_of(to.edges, [&](auto edge) { return edge.first == &from; }));
  to.edges.emplace_back(&from, programmatic);
}

} // namespace

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return call([&](Driver &driver) {
    *stream =
        driver.streams.add(driver.createStream(currentCard(), !(flags & CU_STREAM_NON_BLOCKING)));
  });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return call([&](Driver &) { // Both are 0 on a device that has no priorities.
    for (int *priority : {least, greatest})
      if (priority)
        *priority = 0;
  });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
  return call([&](Driver &driver) {
    const std::shared_ptr<Stream> &found = driver.stream(stream);
    *flags = found->blocking || found == driver.stream(nullptr) ? CU_STREAM_DEFAULT
                                                                : CU_STREAM_NON_BLOCKING;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return call([&](Driver &driver) {
    driver.stream(stream);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call([&](Driver &driver) { driver.streams.remove(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call([&](Driver &driver) { driver.wait(driver.endOf(driver.stream(stream))); });
}

CUresult cuStreamQuery(CUstream stream) {
  return call([&](Driver &driver) { driver.query(driver.endOf(driver.stream(stream))); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return call([&](Driver &driver) {
    driver.enqueue(driver.stream(stream), {.awaited = driver.events[event]->marker});
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return call([&](Driver &driver) {
    *event = driver.events.add(
        std::make_shared<Event>(Event{{}, !(flags & CU_EVENT_DISABLE_TIMING), currentCard()}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&](Driver &driver) { driver.events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call([&](Driver &driver) {
    require(driver.events[event]->card == driver.stream(stream)->card, CUDA_ERROR_INVALID_HANDLE);
    driver.events[event]->marker = driver.endOf(driver.stream(stream));
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call([&](Driver &driver) { driver.wait(driver.events[event]->marker); });
}

CUresult cuEventQuery(CUevent event) {
  return call([&](Driver &driver) { driver.query(driver.events[event]->marker); });
}

/// The simulator has no clock. Any number would be taken for a GPU's time, so the answer is NaN.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return call([&](Driver &driver) {
    const Event &first = *driver.events[start], &second = *driver.events[end];
    require(first.keepsTime && first.marker.stream && second.keepsTime && second.marker.stream,
            CUDA_ERROR_INVALID_HANDLE);
    driver.query(first.marker);
    driver.query(second.marker);
    *milliseconds = std::numeric_limits<float>::quiet_NaN();
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  return call([&](Driver &driver) {
    require(function);
    driver.enqueue(driver.stream(stream), {.action = [=] { function(data); }});
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
  return call([&](Driver &driver) {
    auto launch = std::make_shared<Launch>(
        makeLaunch(driver, function, {config->gridDimX, config->gridDimY, config->gridDimZ},
                   {config->blockDimX, config->blockDimY, config->blockDimZ},
                   config->sharedMemBytes, arguments, extra));
    for (const auto &[id, padding, value] : std::span(config->attrs, config->numAttrs)) {
      if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        launch->programmatic = value.programmaticStreamSerializationAllowed;
      else
        applyAttribute(*launch, id, value);
    }
    validate(*launch, driver.options.smCount);
    driver.enqueue(driver.stream(config->hStream), {launch});
  });
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function,
                                      const CUlaunchConfig *config) {
  return call([&](Driver &driver) {
    Launch launch;
    launch.kernel = driver.functions[function];
    launch.explicitCluster = launch.kernel->requiredCluster;
    for (const auto &[id, padding, value] : std::span(config->attrs, config->numAttrs))
      if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        applyAttribute(launch, id, value);
    uint64_t threads = volume({config->blockDimX, config->blockDimY, config->blockDimZ});
    require(threads > 0 && threads <= limits::threadsPerBlock && launch.explicitCluster &&
            launch.clusterBlocks() > 0);
    *count = occupancy(*launch.kernel, threads, config->sharedMemBytes) * driver.options.smCount /
             launch.clusterBlocks();
  });
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gridX, unsigned gridY,
                                   unsigned gridZ, unsigned blockX, unsigned blockY,
                                   unsigned blockZ, unsigned sharedBytes, CUstream stream,
                                   void **arguments) {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  attribute.value.cooperative = 1;
  CUlaunchConfig config{gridX,  gridY,       gridZ,  blockX,     blockY,
                        blockZ, sharedBytes, stream, &attribute, 1};
  return cuLaunchKernelEx(&config, function, arguments, nullptr);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                        CUstream stream, void **arguments, void **extra) {
  CUlaunchConfig config{gridX,  gridY,       gridZ,  blockX,  blockY,
                        blockZ, sharedBytes, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, arguments, extra);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) {
  return call([&](Driver &driver) { *graph = driver.graphs.add(std::make_shared<Graph>()); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&](Driver &driver) {
    for (CUgraphNode node : driver.graphs[graph]->handles)
      driver.nodes.remove(node);
    driver.graphs.remove(graph);
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *params) {
  return call([&](Driver &driver) {
    Graph &graph = *driver.graphs[handle];
    Graph::Node added{makeLaunch(driver, params->func,
                                 {params->gridDimX, params->gridDimY, params->gridDimZ},
                                 {params->blockDimX, params->blockDimY, params->blockDimZ},
                                 params->sharedMemBytes, params->kernelParams, params->extra),
                      &graph,
                      {}};
    for (CUgraphNode dependency : std::span(dependencies, count))
      addEdge(findNode(driver, graph, dependency), added, false);
    graph.nodes.push_back(std::move(added));
    *node =
        graph.handles.emplace_back(driver.nodes.add({driver.graphs[handle], &graph.nodes.back()}));
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue *value) {
  return call([&](Driver &driver) { applyAttribute(driver.nodes[node]->launch, id, *value); });
}

CUresult cuGraphAddDependencies_v2(CUgraph handle, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edges, size_t count) {
  return call([&](Driver &driver) {
    Graph &graph = *driver.graphs[handle];
    for (size_t index = 0; index < count; ++index)
      addEdge(findNode(driver, graph, from[index]), findNode(driver, graph, to[index]),
              edges && isProgrammatic(edges[index]));
  });
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count) {
  return cuGraphAddDependencies_v2(graph, from, to, nullptr, count);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  return call([&](Driver &driver) {
    if (flags)
      refuseCall("cuGraphInstantiateWithFlags with flags");
    for (const Graph::Node &node : driver.graphs[graph]->nodes)
      validate(node.launch, driver.options.smCount);
    *executable =
        driver.executables.add(std::make_shared<std::vector<Work>>(flatten(*driver.graphs[graph])));
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call([&](Driver &driver) { driver.executables.remove(executable); });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream) {
  return call([&](Driver &driver) { driver.executables[executable]; });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call([&](Driver &driver) {
    for (const Work &work : *driver.executables[executable])
      driver.enqueue(driver.stream(stream), work);
    if (driver.options.reports)
      record(entry::graphLaunch);
  });
}
