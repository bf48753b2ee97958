// Mutations that keep JSON and Protobuf well formed, so that most inputs get past the parser.
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/LEB128.h"

#include <random>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);
// NOLINTEND(readability-identifier-naming)

namespace diecast::fuzzing {
namespace {

namespace json = llvm::json;

std::string mutateBytes(llvm::StringRef given) {
  std::string bytes = given.str();
  bytes.resize(given.size() + 16);
  bytes.resize(
      LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(bytes.data()), given.size(), bytes.size()));
  return bytes;
}

std::string mutateText(llvm::StringRef given) {
  std::string text = mutateBytes(given);
  return json::isUTF8(text) ? text : json::fixUTF8(text);
}

class JsonMutator {
public:
  explicit JsonMutator(unsigned seed) : random(seed) {}

  void mutate(json::Value &root) {
    json::Value &value = descend(root);
    json::Object *object = value.getAsObject();
    json::Array *array = value.getAsArray();
    if (below(6) == 0 && &value != &root) {
      value = json::Value(descend(root));
    } else if (object && !object->empty()) {
      auto member = std::next(object->begin(), below(object->size()));
      auto [key, copy] = std::pair(member->first.str(), member->second);
      if (below(2) == 0)
        object->erase(member);
      if (below(2) == 0)
        object->try_emplace(mutateText(key), std::move(copy));
    } else if (array && !array->empty() && below(2) == 0) {
      std::swap((*array)[below(array->size())], array->back());
      array->pop_back();
    } else if (array) {
      json::Value copy = array->empty() ? descend(root) : (*array)[below(array->size())];
      array->insert(array->begin() + below(array->size() + 1), std::move(copy));
    } else if (auto text = value.getAsString()) {
      value = mutateText(*text);
    } else if (auto flag = value.getAsBoolean()) {
      value = !*flag;
    } else if (&value != &root) {
      uint64_t near = below(2) == 0 ? value.getAsUINT64().value_or(0) : uint64_t{1} << below(64);
      value = static_cast<int64_t>(near + below(5) - 2);
    }
  }

private:
  size_t below(size_t limit) { return random() % limit; }

  json::Value &descend(json::Value &value) {
    if (below(6) == 0)
      return value;
    if (json::Object *object = value.getAsObject(); object && !object->empty())
      return descend(std::next(object->begin(), below(object->size()))->second);
    if (json::Array *array = value.getAsArray(); array && !array->empty())
      return descend((*array)[below(array->size())]);
    return value;
  }

  std::mt19937 random;
};

/// Empty if the input does not start with a JSON object.
std::string mutateAsJson(llvm::StringRef input, unsigned seed) {
  auto [head, tail] = input.split('\0');
  // LLVM's parser recurses without a bound.
  if (!head.starts_with('{') || head.count('[') + head.count('{') > 1000)
    return "";
  auto root = llvm::expectedToOptional(json::parse(head));
  if (!root)
    return "";
  if (seed % 3 == 0)
    return head.str() + '\0' + mutateBytes(tail);
  JsonMutator(seed).mutate(*root);
  return llvm::formatv("{0}", *root).str() + '\0' + tail.str();
}

/// Works on the wire format, and takes any field that parses as a message for one.
class ProtobufMutator {
public:
  explicit ProtobufMutator(unsigned seed) : random(seed) {}

  /// Empty if `input` is no message.
  std::string mutate(llvm::StringRef input) {
    Field root = {.bytes = input.str()};
    if (!open(root, 0))
      return "";
    collect(root);
    Field &field = *all[below(all.size())];
    // A field of the same number may be another tensor's name, or another operator.
    const Field *peer = all[below(all.size())];
    for (int tries = 0; tries < 100 && peer->tag != field.tag; ++tries)
      peer = all[below(all.size())];

    if (size_t choice = below(8); choice == 0)
      field.copies = 2 * below(2);
    else if (choice < 4 || !field.members.empty())
      field = Field(*peer);
    else if (field.tag % 8 == varint)
      field.number = (below(2) == 0 ? field.number : uint64_t{1} << below(64)) + below(5) - 2;
    else
      mutateInPlace(field.bytes);
    return write(root);
  }

private:
  static constexpr uint64_t varint = 0, sized = 2, fixed32 = 5;

  struct Field {
    uint64_t tag = sized;
    uint64_t number = 0;
    std::string bytes = {};
    std::vector<Field> members = {};
    size_t copies = 1;
  };

  size_t below(size_t limit) { return random() % limit; }

  /// Keeps the size, which a tensor's shape has to match.
  void mutateInPlace(std::string &bytes) {
    size_t size = bytes.size();
    if (size == 0 || size % 8 != 0 || below(2) == 0) {
      bytes = mutateBytes(bytes);
      bytes.resize(size);
      return;
    }
    uint64_t number = (below(2) == 0 ? 0 : uint64_t{1} << below(64)) + below(7) - 3;
    std::memcpy(&bytes[below(size / 8) * 8], &number, sizeof number);
  }

  static bool open(Field &message, int depth) {
    const uint8_t *next = llvm::StringRef(message.bytes).bytes_begin();
    const uint8_t *end = next + message.bytes.size();
    const char *fault = nullptr;
    // A varint has at most ten bytes. LLVM would read on, and shift by more than 63 bits.
    auto readVarint = [&] {
      return llvm::decodeULEB128AndInc(next, next + std::min<ptrdiff_t>(end - next, 10), &fault);
    };
    std::vector<Field> members;
    while (next != end) {
      Field &field = members.emplace_back(readVarint());
      uint64_t wire = field.tag % 8;
      if (wire == varint || wire == sized)
        field.number = readVarint();
      uint64_t size = wire == sized ? field.number : wire == fixed32 ? 4 : 0;
      if (fault || field.tag < 8 || !llvm::is_contained({varint, sized, fixed32}, wire) ||
          size > static_cast<uint64_t>(end - next))
        return false;
      field.bytes.assign(next, next + size);
      next += size;
      if (wire == sized && depth < 12 && !llvm::all_of(field.bytes, llvm::isPrint))
        open(field, depth + 1);
    }
    message.members = std::move(members);
    return !message.members.empty();
  }

  void collect(Field &message) {
    for (Field &field : message.members) {
      all.push_back(&field);
      collect(field);
    }
  }

  static std::string write(const Field &message) {
    std::string bytes = message.members.empty() ? message.bytes : "";
    llvm::raw_string_ostream out(bytes);
    for (const Field &field : message.members) {
      std::string content = write(field);
      for (size_t copy = 0; copy < field.copies; ++copy) {
        llvm::encodeULEB128(field.tag, out);
        if (field.tag % 8 != fixed32)
          llvm::encodeULEB128(field.tag % 8 == sized ? content.size() : field.number, out);
        out << content;
      }
    }
    return bytes;
  }

  std::mt19937 random;
  std::vector<Field *> all;
};

std::string mutateStructure(llvm::StringRef input, unsigned seed) {
  return input.starts_with('{') ? mutateAsJson(input, seed) : ProtobufMutator(seed).mutate(input);
}

} // namespace
} // namespace diecast::fuzzing

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  std::string mutated =
      seed % 8 == 0
          ? ""
          : diecast::fuzzing::mutateStructure({reinterpret_cast<char *>(data), size}, seed);
  if (mutated.empty() || mutated.size() > maxSize)
    return LLVMFuzzerMutate(data, size, maxSize);
  std::ranges::copy(mutated, data);
  return mutated.size();
}
// NOLINTEND(readability-identifier-naming)
