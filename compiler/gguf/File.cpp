// A file is a count of tensors and of keys, the keys with their typed values, the name, shape, type
// and offset of each tensor, and then the aligned data. No count is believed before its items are
// read.
#include "compiler/gguf/File.h"

#include "compiler/import/BlockWeights.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast::gguf {
namespace {

namespace json = llvm::json;

constexpr llvm::StringLiteral magic = "GGUF";
constexpr uint64_t mostHeaderBytes = 256 << 20, mostValues = 1 << 23, mostTensors = 1 << 16;

/// By the number of the type. The gaps are types that no longer exist.
constexpr std::string_view tensorTypeNames[] = {
    "F32",     "F16",   "Q4_0",   "Q4_1",  "",         "",         "Q5_0",     "Q5_1",    "Q8_0",
    "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",     "Q6_K",     "Q8_K",     "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",    "IQ4_XS",   "I8",       "I16",     "I32",
    "I64",     "F64",   "IQ1_M",  "BF16",  "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",
    "",        "",      "",       "MXFP4", "NVFP4",    "Q1_0",     "Q2_0"};

enum class ValueType : uint8_t {
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  F32,
  Bool,
  String,
  Array,
  U64,
  I64,
  F64
};

/// After a fault it reads zeros, so that a caller checks once in a while.
class HeaderCursor {
public:
  explicit HeaderCursor(const InputFile &file) : file(file) {}

  uint64_t position() const { return next; }
  bool failed() const { return !fault.empty(); }
  llvm::Error takeError() const {
    return failed() ? llvm::createStringError(fault) : llvm::Error::success();
  }
  void refuse(const llvm::Twine &reason) {
    if (!failed())
      fault = (file.path() + " " + reason).str();
  }
  void refuseAsDamaged(const llvm::Twine &reason) {
    refuse("is damaged: " + reason + "; download it again");
  }

  /// Good until the next call.
  llvm::StringRef bytes(uint64_t count) {
    if (count > file.size() - next)
      refuse("is cut short: it ends inside its header; download it again");
    else if (count > mostHeaderBytes - next)
      refuse("has a header over the limit of " + llvm::Twine(mostHeaderBytes >> 20) + " MiB");
    if (!failed() && next + count > start + window.size()) {
      start = next;
      fault =
          llvm::toString(file.readSome(start, std::max<uint64_t>(count, 1 << 20)).moveInto(window));
    }
    return failed()
               ? ""
               : llvm::StringRef(window).substr(std::exchange(next, next + count) - start, count);
  }

  template <typename T>
  T number() {
    T value = 0;
    llvm::copy(bytes(sizeof value), reinterpret_cast<char *>(&value));
    return value;
  }

  std::string text() {
    llvm::StringRef stored = bytes(number<uint64_t>());
    return json::isUTF8(stored) ? stored.str() : json::fixUTF8(stored);
  }

  json::Value value(uint32_t type, bool isInArray = false) {
    if (++valueCount > mostValues)
      refuse("has more than " + llvm::Twine(mostValues) +
             " values in its header, which is the limit");
    switch (static_cast<ValueType>(std::min(type, 255U))) {
    case ValueType::U8:
      return number<uint8_t>();
    case ValueType::I8:
      return number<int8_t>();
    case ValueType::U16:
      return number<uint16_t>();
    case ValueType::I16:
      return number<int16_t>();
    case ValueType::U32:
      return number<uint32_t>();
    case ValueType::I32:
      return number<int32_t>();
    case ValueType::U64:
      return static_cast<int64_t>(std::min<uint64_t>(number<uint64_t>(), INT64_MAX));
    case ValueType::I64:
      return number<int64_t>();
    case ValueType::F32:
      return finite(number<float>());
    case ValueType::F64:
      return finite(number<double>());
    case ValueType::Bool:
      return number<uint8_t>() != 0;
    case ValueType::String:
      return text();
    case ValueType::Array:
      if (!isInArray)
        return array();
    }
    refuseAsDamaged("a value has the type " + llvm::Twine(type));
    return nullptr;
  }

private:
  /// JSON has no other numbers, and no numeric key accepts a string.
  static json::Value finite(double number) {
    return std::isfinite(number) ? json::Value(number) : json::Value("NaN");
  }

  json::Array array() {
    auto type = number<uint32_t>();
    json::Array elements;
    for (auto left = number<uint64_t>(); left != 0 && !failed(); --left)
      elements.push_back(value(type, /*isInArray=*/true));
    return elements;
  }

  const InputFile &file;
  std::string window;
  /// Of the window and of the next byte, in the file.
  uint64_t start = 0, next = 0;
  uint64_t valueCount = 0;
  std::string fault;
};

void readVersion(HeaderCursor &cursor) {
  if (cursor.bytes(magic.size()) != magic)
    cursor.refuse("is not a GGUF file; download it again");
  auto version = cursor.number<uint32_t>();
  if (version != 0 && version % 65536 == 0)
    cursor.refuse("is for big-endian machines; use the model's ordinary file");
  else if (version != 2 && version != 3)
    cursor.refuse("has GGUF version " + llvm::Twine(version) +
                  ", and versions 2 and 3 are supported; convert the model again");
}

void refuseTensorType(HeaderCursor &cursor, const StoredTensor &tensor) {
  std::string supported = "F32, F16, BF16";
  for (const BlockType &type : blockTypes())
    supported.append(", ").append(type.name);
  cursor.refuse("has tensor " + tensor.name + " in the type " + tensor.typeName + ", but only " +
                supported + " are supported; use another file of the model, such as its Q4_K_M");
}

/// Its offset counts from the start of the data.
StoredTensor readTensor(HeaderCursor &cursor) {
  StoredTensor tensor;
  tensor.name = cursor.text();
  auto rank = cursor.number<uint32_t>();
  for (uint32_t axis = 0; axis < std::min(rank, 4U); ++axis)
    tensor.shape.insert(tensor.shape.begin(), cursor.number<int64_t>());
  if (rank < 1 || rank > 4 || llvm::any_of(tensor.shape, [](int64_t size) { return size < 1; }) ||
      tensor.elementCount() > int64_t{1} << 48) {
    cursor.refuseAsDamaged("tensor " + tensor.name + " has no possible shape");
    return tensor;
  }
  auto type = cursor.number<uint32_t>();
  tensor.offset = cursor.number<uint64_t>();
  bool isNamed = type < std::size(tensorTypeNames) && !tensorTypeNames[type].empty();
  tensor.typeName = isNamed ? std::string(tensorTypeNames[type]) : "number " + std::to_string(type);
  tensor.type = format::elementTypeNamed(llvm::StringRef(tensor.typeName).lower());
  const BlockType *blocks = findBlockType(tensor.typeName);
  if (!tensor.type && !blocks)
    refuseTensorType(cursor, tensor);
  else if (blocks && tensor.shape.back() % blocks->depth != 0)
    cursor.refuseAsDamaged("the rows of tensor " + tensor.name + " are not whole blocks");
  else if (blocks)
    tensor.shape.back() = tensor.shape.back() / blocks->depth * blocks->bytes;
  tensor.bytes = tensor.elementCount() * (tensor.type ? format::byteWidth(*tensor.type) : 1);
  return blocks ? asBlocks(std::move(tensor), *blocks) : tensor;
}

/// Adds its tensors, and returns its keys.
llvm::Expected<json::Object> readPart(const std::string &path, StoredTensors &tensors) {
  auto opened = InputFile::open(path);
  if (!opened)
    return opened.takeError();
  auto file = std::make_shared<const InputFile>(std::move(*opened));
  HeaderCursor cursor(*file);
  readVersion(cursor);
  auto tensorCount = cursor.number<uint64_t>(), keyCount = cursor.number<uint64_t>();
  if (tensorCount > mostTensors - tensors.size() || keyCount > mostTensors)
    cursor.refuse("has more than " + llvm::Twine(mostTensors) +
                  " tensors or keys, which is the limit");
  json::Object keys;
  for (; keyCount != 0 && !cursor.failed(); --keyCount)
    if (std::string key = cursor.text();
        !keys.try_emplace(key, cursor.value(cursor.number<uint32_t>())).second)
      cursor.refuseAsDamaged("it has the key " + key + " twice");
  std::vector<StoredTensor> listed;
  for (; tensorCount != 0 && !cursor.failed(); --tensorCount)
    listed.push_back(readTensor(cursor));

  int64_t alignment =
      keys.get("general.alignment") ? keys.getInteger("general.alignment").value_or(0) : 32;
  if (alignment < 1 || alignment > 1 << 30 || !llvm::isPowerOf2_64(alignment))
    cursor.refuseAsDamaged("its general.alignment is no power of two");
  DIECAST_CHECK(cursor.takeError());
  uint64_t dataStart = llvm::alignTo(cursor.position(), alignment),
           room = file->size() - std::min(file->size(), dataStart);
  for (StoredTensor &tensor : listed) {
    if (tensor.offset > room || tensor.bytes > room - tensor.offset)
      cursor.refuse("is cut short: it ends before tensor " + tensor.name +
                    " does; download it again");
    tensor.offset += dataStart;
    tensor.file = file;
    if (!tensors.emplace(tensor.name, tensor).second)
      cursor.refuseAsDamaged("it has tensor " + tensor.name + " twice");
  }
  DIECAST_CHECK(cursor.takeError());
  return keys;
}

} // namespace

bool hasMagic(llvm::StringRef path) {
  auto file = llvm::expectedToOptional(InputFile::open(path));
  return file && llvm::expectedToOptional(file->readSome(0, magic.size())) == magic.str();
}

llvm::Expected<File> readFile(std::vector<std::string> paths) {
  File file{std::move(paths), {}, {}};
  for (auto [index, path] : llvm::enumerate(file.paths)) {
    if (!isPresent(path))
      return makeError("{0} is missing; download all {1} parts into one folder", path,
                       file.paths.size());
    json::Object keys;
    DIECAST_CHECK(readPart(path, file.tensors).moveInto(keys));
    int64_t number = keys.getInteger("split.no").value_or(0),
            count = std::max<int64_t>(keys.getInteger("split.count").value_or(1), 1);
    if (std::cmp_not_equal(number, index) || count != std::ssize(file.paths))
      return makeError("{0} is part {1} of {2}; give the parts their own names, which end as in "
                       "-00001-of-{2,0+5}.gguf",
                       path, static_cast<uint64_t>(number) + 1, count);
    if (index == 0)
      file.keys = std::move(keys);
  }
  return file;
}

} // namespace diecast::gguf
