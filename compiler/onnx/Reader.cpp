// Protobuf would copy every weight of a file to the heap. So the messages that can hold one are cut
// into their fields here, and Protobuf parses the rest of each.
#include "compiler/onnx/Reader.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

namespace diecast::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::GraphProto;
using ::onnx::ModelProto;
using ::onnx::NodeProto;
using ::onnx::TensorProto;
using ::onnx::ValueInfoProto;

constexpr uint64_t mostFileBytes = INT32_MAX;
constexpr uint64_t mostParsedBytes = 128 << 20;
/// Nodes, tensors, inputs and outputs.
constexpr int64_t mostItems = 1'000'000;
constexpr int mostAttributes = 32;
constexpr int mostNesting = 8;
constexpr int64_t oldestOpset = 11, newestOpset = 25;

[[noreturn]] void refuseDamaged() {
  refuse("it is not an ONNX model, or is cut short or damaged; export or download it again");
}

/// Of each number, as many of the low bytes as one element has.
template <typename Numbers>
std::string packNumbers(const Numbers &numbers, DataType type) {
  size_t width = std::min<size_t>((bitsOf(type) + 7) / 8, sizeof(typename Numbers::value_type));
  std::string bytes;
  for (auto number : numbers)
    bytes.append(reinterpret_cast<const char *>(&number), width);
  return bytes;
}

std::string packListedNumbers(const TensorProto &proto, DataType type) {
  return packNumbers(proto.float_data(), type) + packNumbers(proto.double_data(), type) +
         packNumbers(proto.int32_data(), type) + packNumbers(proto.int64_data(), type) +
         packNumbers(proto.uint64_data(), type);
}

class Reader {
public:
  Reader(InputFile opened, llvm::StringRef content)
      : file(std::make_shared<InputFile>(std::move(opened))), content(content) {}

  Model read() {
    std::optional<llvm::StringRef> graph;
    auto proto = parse<ModelProto>(content, [&](int field, llvm::StringRef bytes) {
      if (field == ModelProto::kGraphFieldNumber)
        graph = bytes;
      return field != ModelProto::kOpsetImportFieldNumber;
    });
    for (const auto &imported : proto.opset_import())
      if (isStandard(imported.domain()))
        opset = imported.version();
    if (!graph || opset == 0)
      refuseDamaged();
    if (opset < oldestOpset || opset > newestOpset)
      refuse("its opset is {0}; export it with one from {1} to {2}", opset, oldestOpset,
             newestOpset);
    Model model{readGraph(*graph, 0), {file->path()}};
    sortNodes(model.graph);
    for (const auto &[location, data] : dataFiles)
      model.paths.push_back(data->path());
    return model;
  }

private:
  static bool isStandard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

  /// Offers each string, list and message to `take`, and parses the fields that it leaves.
  template <typename Message>
  Message parse(llvm::StringRef bytes, llvm::function_ref<bool(int, llvm::StringRef)> take) {
    enum WireType : uint32_t { Varint = 0, Fixed64 = 1, Sized = 2, Fixed32 = 5 };
    google::protobuf::io::CodedInputStream stream(bytes.bytes_begin(), bytes.size());
    std::string rest;
    for (size_t start = 0; start < bytes.size(); start = stream.CurrentPosition()) {
      uint32_t tag = stream.ReadTag(), wire = tag % 8;
      uint64_t size = wire == Fixed64 ? 8 : 4;
      bool isValid =
          wire == Varint || wire == Sized ? stream.ReadVarint64(&size) : wire % 4 == Fixed64;
      size = wire == Varint ? 0 : size;
      size_t payload = stream.CurrentPosition();
      if (tag < 8 || !isValid || size > bytes.size() || !stream.Skip(size))
        refuseDamaged();
      if (wire == Sized && take(tag / 8, bytes.substr(payload, size)))
        continue;
      parsedBytes += payload + size - start;
      if (parsedBytes > mostParsedBytes)
        refuse("it holds more than {0} MiB besides raw weights; save it with external data",
               mostParsedBytes >> 20);
      rest += bytes.slice(start, payload + size);
    }
    Message message;
    if (!message.ParseFromString(rest))
      refuseDamaged();
    return message;
  }

  void countItem() {
    if (++items > mostItems)
      refuse("it has more than {0} nodes and tensors, which is the limit", mostItems);
  }

  Graph readGraph(llvm::StringRef bytes, int nesting) {
    if (nesting > mostNesting)
      refuse("its graphs nest more than {0} deep, which is the limit", mostNesting);
    Graph graph;
    parse<GraphProto>(bytes, [&](int field, llvm::StringRef item) {
      if (field == GraphProto::kNodeFieldNumber) {
        graph.nodes.push_back(readNode(item, nesting));
      } else if (field == GraphProto::kInitializerFieldNumber) {
        std::string name;
        Constant constant = readTensor(item, name);
        graph.initializers.insert_or_assign(name, std::move(constant));
      } else if (field == GraphProto::kInputFieldNumber) {
        graph.inputs.push_back(readInput(item));
      } else if (field == GraphProto::kOutputFieldNumber) {
        graph.outputs.push_back(readInput(item).name);
      } else if (field == GraphProto::kSparseInitializerFieldNumber) {
        refuse("it has sparse initializers; save them as dense ones");
      }
      return true;
    });
    // Older exporters list the weights among the inputs.
    std::erase_if(graph.inputs, [&](Input &in) { return graph.initializers.contains(in.name); });
    return graph;
  }

  Input readInput(llvm::StringRef bytes) {
    countItem();
    auto proto = parse<ValueInfoProto>(
        bytes, [](int field, llvm::StringRef) { return field > ValueInfoProto::kTypeFieldNumber; });
    const auto &tensor = proto.type().tensor_type();
    Input input{proto.name(), static_cast<DataType>(tensor.elem_type()), {}};
    for (const auto &size : tensor.shape().dim())
      input.shape.push_back(size.dim_value() > 0 ? size.dim_value() : -1);
    return input;
  }

  Node readNode(llvm::StringRef bytes, int nesting) {
    countItem();
    std::vector<llvm::StringRef> attributes;
    auto proto = parse<NodeProto>(bytes, [&](int field, llvm::StringRef item) {
      if (field == NodeProto::kAttributeFieldNumber)
        attributes.push_back(item);
      if (attributes.size() > mostAttributes)
        refuse("a node has more than {0} attributes, which is the limit", mostAttributes);
      return field == NodeProto::kAttributeFieldNumber ||
             field == NodeProto::kDocStringFieldNumber ||
             field == NodeProto::kMetadataPropsFieldNumber;
    });
    Node node{.op = isStandard(proto.domain()) ? proto.op_type()
                                               : proto.domain() + "." + proto.op_type(),
              .name = proto.name(),
              .inputs = {proto.input().begin(), proto.input().end()},
              .outputs = {proto.output().begin(), proto.output().end()},
              .attributes = {},
              .opset = opset,
              .ordinal = items};
    for (llvm::StringRef attribute : attributes)
      node.attributes.push_back(readAttribute(attribute, node, nesting));
    return node;
  }

  Attribute readAttribute(llvm::StringRef bytes, const Node &node, int nesting) {
    Attribute attribute;
    auto proto = parse<AttributeProto>(bytes, [&](int field, llvm::StringRef item) {
      std::string name = node.outputs.empty() ? "" : node.outputs.front();
      if (field == AttributeProto::kTFieldNumber)
        attribute.tensor = std::make_shared<Constant>(readTensor(item, name));
      else if (field == AttributeProto::kGFieldNumber)
        attribute.graph = std::make_shared<Graph>(readGraph(item, nesting + 1));
      else
        return false;
      return true;
    });
    attribute.name = proto.name();
    attribute.text = proto.s();
    if (proto.type() == AttributeProto::INT)
      attribute.numbers.push_back(proto.i());
    if (proto.type() == AttributeProto::FLOAT)
      attribute.numbers.push_back(proto.f());
    llvm::append_range(attribute.numbers, proto.ints());
    llvm::append_range(attribute.numbers, proto.floats());
    return attribute;
  }

  /// An empty `name` becomes the tensor's own.
  Constant readTensor(llvm::StringRef bytes, std::string &name) {
    countItem();
    std::optional<llvm::StringRef> raw;
    auto proto = parse<TensorProto>(bytes, [&](int field, llvm::StringRef item) {
      // A packed list of floats is their raw bytes.
      bool isRaw =
          field == TensorProto::kRawDataFieldNumber || field == TensorProto::kFloatDataFieldNumber;
      if (isRaw && !item.empty() && std::exchange(raw, item))
        refuseDamaged();
      return isRaw;
    });
    name = name.empty() ? proto.name() : name;
    Constant constant{static_cast<DataType>(proto.data_type()), {}};
    StoredTensor &stored = constant.stored;
    stored.name = uniqueName(name);
    stored.shape.assign(proto.dims().begin(), proto.dims().end());
    if (constant.type == DataType::F32)
      stored.type = format::ElementType::F32;
    else if (constant.type == DataType::F16 || constant.type == DataType::BF16)
      stored.type =
          constant.type == DataType::F16 ? format::ElementType::F16 : format::ElementType::BF16;
    try {
      stored.bytes = (countElements(stored.shape) * bitsOf(constant.type) + 7) / 8;
      if (bitsOf(constant.type) != 0)
        locate(proto, raw, constant);
    } catch (Refusal &refusal) {
      refusal.node = llvm::formatv("'{0:200}'", name);
      throw;
    }
    return constant;
  }

  void locate(const TensorProto &proto, std::optional<llvm::StringRef> raw, Constant &constant) {
    StoredTensor &stored = constant.stored;
    uint64_t length = 0;
    if (proto.data_location() == TensorProto::EXTERNAL) {
      length = locateOutside(proto, stored);
    } else if (raw) {
      stored.file = file;
      stored.offset = raw->data() - content.data();
      length = raw->size();
    } else {
      stored.file = std::make_shared<InputFile>(
          InputFile::holding(file->path(), packListedNumbers(proto, constant.type)));
      length = stored.file->size();
    }
    if (length != stored.bytes)
      refuse("has {0} bytes, but its shape {1} takes {2}; export the model again", length,
             spellShape(stored.shape), stored.bytes);
    if (stored.offset > stored.file->size() || length > stored.file->size() - stored.offset)
      refuse("lies past the end of {0}, which is cut short; export or download it again",
             stored.file->path());
  }

  /// Gives the stated length.
  uint64_t locateOutside(const TensorProto &proto, StoredTensor &stored) {
    std::string location;
    uint64_t length = stored.bytes;
    for (const auto &entry : proto.external_data()) {
      llvm::StringRef value = entry.value();
      if (entry.key() == "location")
        location = value;
      else if ((entry.key() == "offset" && value.getAsInteger(10, stored.offset)) ||
               (entry.key() == "length" && value.getAsInteger(10, length)))
        refuse("has the {0} '{1:40}', which is no number", entry.key(), value);
    }
    // An export from Windows may spell a folder so.
    std::ranges::replace(location, '\\', '/');
    if (location.empty() || location.front() == '/' || llvm::is_contained(location, '\0') ||
        llvm::is_contained(llvm::split(location, '/'), ".."))
      refuse("is stored in '{0:200}', but external data must lie in the model's folder or below it",
             location);
    auto &data = dataFiles[location];
    if (!data) {
      llvm::StringRef folder = llvm::sys::path::parent_path(file->path());
      auto opened = InputFile::open(joinPath(folder, location));
      if (!opened)
        refuse("is external data, which must lie beside the model: {0}",
               llvm::toString(opened.takeError()));
      data = std::make_shared<InputFile>(std::move(*opened));
    }
    stored.file = data;
    return length;
  }

  std::string uniqueName(llvm::StringRef given) {
    std::string name = given.take_front(200).str();
    std::ranges::replace_if(
        name, [](char c) { return !llvm::isAlnum(c) && !llvm::StringRef("./:-").contains(c); },
        '_');
    int64_t earlier = nameUses[name]++;
    return earlier == 0 ? name : name + "#" + std::to_string(earlier);
  }

  std::shared_ptr<const InputFile> file;
  llvm::StringRef content;
  std::map<std::string, std::shared_ptr<const InputFile>> dataFiles;
  llvm::StringMap<int64_t> nameUses;
  int64_t opset = 0;
  int64_t items = 0;
  uint64_t parsedBytes = 0;
};

void checkFileSize(uint64_t size) {
  if (size > mostFileBytes)
    refuse("it is larger than the 2 GiB that Protobuf allows; save it with external data");
}

} // namespace

Model readModel(llvm::StringRef path) {
  auto file = InputFile::open(path);
  refuseIf(file.takeError());
  checkFileSize(file->size());
  // It is mapped, and the pages of weights are never touched.
  auto mapped = llvm::MemoryBuffer::getFileSlice(path, file->size(), 0);
  if (!mapped)
    refuse("it cannot be read: {0}", mapped.getError().message());
  return Reader(std::move(*file), (*mapped)->getBuffer()).read();
}

Model readModel(llvm::StringRef path, llvm::StringRef bytes) {
  checkFileSize(bytes.size());
  return Reader(InputFile::holding(path, bytes.str()), bytes).read();
}

} // namespace diecast::onnx
