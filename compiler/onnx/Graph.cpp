// Questions about nodes and types, and the order of a graph's nodes.
#include "compiler/onnx/Graph.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>
#include <queue>

namespace diecast::onnx {

int64_t bitsOf(DataType type) {
  using enum DataType;
  switch (type) {
  case U4:
  case I4:
    return 4;
  case U8:
  case I8:
  case Bool:
    return 8;
  case U16:
  case I16:
  case F16:
  case BF16:
    return 16;
  case U32:
  case I32:
  case F32:
    return 32;
  case U64:
  case I64:
  case F64:
    return 64;
  }
  return 0;
}

bool isFloat(DataType type) {
  return llvm::is_contained({DataType::F16, DataType::BF16, DataType::F32, DataType::F64}, type);
}

int64_t countElements(llvm::ArrayRef<int64_t> shape) {
  constexpr int64_t mostElements = int64_t{1} << 53;
  if (shape.size() > mostAxes)
    refuse("has a tensor of {0} axes, and the limit is {1}", shape.size(), mostAxes);
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0 || size > mostElements / count)
      refuse("has a tensor of the impossible shape {0}", spellShape(shape));
    count *= std::max<int64_t>(size, 1);
  }
  return llvm::is_contained(shape, 0) ? 0 : count;
}

std::string spellShape(llvm::ArrayRef<int64_t> shape) {
  return llvm::formatv("[{0}]", llvm::iterator_range(shape));
}

int64_t toInteger(double number) {
  return std::isnan(number) ? 0 : static_cast<int64_t>(std::clamp(number, -0x1p61, 0x1p61));
}

std::string Node::describe() const {
  bool isNamed = !name.empty() || outputs.empty();
  return llvm::formatv("{0} '{1:200}' ({2:100})", isNamed ? "node" : "the node that makes",
                       isNamed ? name : outputs.front(), op);
}

std::string Node::label(size_t output) const {
  return llvm::formatv("node {0} output {1}", ordinal, output);
}

const Attribute *Node::find(llvm::StringRef attribute) const {
  auto found = llvm::find_if(attributes, [&](auto &each) { return each.name == attribute; });
  return found == attributes.end() ? nullptr : &*found;
}

double Node::number(llvm::StringRef attribute, double usual) const {
  const Attribute *found = find(attribute);
  if (found && found->numbers.size() != 1)
    refuse("needs one number as its attribute {0}", attribute);
  return found ? found->numbers.front() : usual;
}

int64_t Node::integer(llvm::StringRef attribute, int64_t usual) const {
  return toInteger(number(attribute, static_cast<double>(usual)));
}

std::vector<std::string> sortNodes(Graph &graph) {
  llvm::StringMap<size_t> makers;
  for (auto [index, node] : llvm::enumerate(graph.nodes))
    for (const std::string &output : node.outputs)
      if (!output.empty() && !makers.try_emplace(output, index).second)
        refuse("{0} makes '{1:200}' a second time", node.describe(), output);

  struct Links {
    bool isNeeded = false;
    size_t waitsFor = 0;
    std::vector<size_t> readers;
  };
  std::vector<Links> links(graph.nodes.size());
  std::vector<size_t> needed;
  std::vector<std::string> captured;
  auto need = [&](const std::string &name, std::optional<size_t> reader) {
    auto maker = makers.find(name);
    if (maker == makers.end()) {
      if (!name.empty() && !graph.initializers.contains(name))
        captured.push_back(name);
      return;
    }
    if (!std::exchange(links[maker->second].isNeeded, true))
      needed.push_back(maker->second);
    if (reader) {
      links[maker->second].readers.push_back(*reader);
      ++links[*reader].waitsFor;
    }
  };
  for (const std::string &output : graph.outputs)
    need(output, std::nullopt);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t next = 0; next < needed.size(); ++next) {
    size_t index = needed[next];
    for (const std::string &input : graph.nodes[index].inputs)
      need(input, index);
    for (const Attribute &attribute : graph.nodes[index].attributes)
      if (attribute.graph)
        for (const std::string &name : sortNodes(*attribute.graph))
          need(name, index);
    if (links[index].waitsFor == 0)
      ready.push(index);
  }

  std::vector<Node> sorted;
  while (!ready.empty()) {
    size_t index = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[index]));
    for (size_t reader : links[index].readers)
      if (--links[reader].waitsFor == 0)
        ready.push(reader);
  }
  for (auto [node, link] : llvm::zip_equal(graph.nodes, links))
    if (link.waitsFor != 0)
      refuse("{0} depends on a cycle of nodes", node.describe());
  graph.nodes = std::move(sorted);
  return captured;
}

} // namespace diecast::onnx
