// libFuzzer's entry points, a mutator that knows JSON, and scratch files.
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <cstring>
#include <fstream>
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

} // namespace

void require(bool condition, const char *claim) {
  if (condition)
    return;
  llvm::errs() << "it is not true that " << claim << "\n";
  std::abort();
}

const std::string &scratchFolder() {
  static const struct Folder {
    Folder() {
      llvm::SmallString<128> made;
      require(!llvm::sys::fs::createUniqueDirectory("diecast-fuzz", made), "TMPDIR can be written");
      path = made.str();
    }
    ~Folder() { std::ignore = llvm::sys::fs::remove_directories(path); }
    std::string path;
  } folder;
  return folder.path;
}

std::string writeScratchFile(llvm::StringRef name, llvm::StringRef bytes) {
  std::string path = scratchFolder() + "/" + name.str();
  // Some file systems flush a file that is written again in place.
  std::remove(path.c_str());
  require(std::ofstream(path).write(bytes.begin(), bytes.size()).flush().good(),
          "the disk has room");
  return path;
}

std::string asSafetensors(llvm::StringRef input) {
  if (!input.starts_with('{'))
    return input.str();
  auto [header, data] = input.split('\0');
  std::string length(8, '\0');
  llvm::support::endian::write64le(length.data(), header.size());
  return length + header.str() + data.str();
}

} // namespace diecast::fuzzing

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  diecast::fuzzing::fuzz({reinterpret_cast<const char *>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  std::string mutated =
      seed % 8 == 0 ? ""
                    : diecast::fuzzing::mutateAsJson({reinterpret_cast<char *>(data), size}, seed);
  if (mutated.empty() || mutated.size() > maxSize)
    return LLVMFuzzerMutate(data, size, maxSize);
  std::ranges::copy(mutated, data);
  return mutated.size();
}
// NOLINTEND(readability-identifier-naming)
