// Finds a folder's safetensors files and holds their tensors against what a model asks for.
#include "compiler/import/Checkpoint.h"

#include "compiler/import/Settings.h"
#include "compiler/import/TensorReader.h"
#include "compiler/support/Failure.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace diecast {

static llvm::StringRef withoutPrefix(llvm::StringRef name) {
  if (!name.consume_front("model."))
    name.consume_front("transformer.");
  // The decoder of a model that has other parts too.
  if (name.consume_front("language_model."))
    name.consume_front("model.");
  return name;
}

/// Older versions of transformers saved these, and all versions compute them anew.
static bool isDerivedBuffer(llvm::StringRef name) {
  return llvm::any_of(std::array{"inv_freq", ".cos_cached", ".sin_cached", ".masked_bias",
                                 ".attn.bias", "causal_mask", "position_ids"},
                      [&](const char *ending) { return name.ends_with(ending); });
}

static std::vector<std::string> listFolder(llvm::StringRef folder) {
  std::vector<std::string> paths;
  std::error_code failed;
  for (llvm::sys::fs::directory_iterator entry(folder, failed), end; !failed && entry != end;
       entry.increment(failed))
    paths.push_back(entry->path());
  llvm::sort(paths);
  return paths;
}

static llvm::Error refuseForeignFile(llvm::StringRef path) {
  llvm::StringRef name = llvm::sys::path::filename(path);
  if (name.starts_with("adapter_config.") || name.starts_with("adapter_model."))
    return makeError("{0} belongs to a LoRA adapter, not a whole model; compile its base model, "
                     "from a folder that holds no adapter, with --adapter and the adapter's folder",
                     path);
  if (name.ends_with_insensitive(".gguf"))
    return makeError("{0} is a GGUF file; to compile it, name that file and not its folder", path);
  if (name.ends_with_insensitive(".onnx"))
    return makeError("{0} is an ONNX model; to compile it, name that file and not its folder",
                     path);
  if (name.starts_with("pytorch_model") || name.ends_with(".pth") || name.ends_with(".pt"))
    return makeError("{0} is a PyTorch pickle, which Diecast does not read; load the model in "
                     "transformers and call save_pretrained() to get safetensors",
                     path);
  return llvm::Error::success();
}

llvm::Error refuseForeignFormat(llvm::StringRef path) {
  if (!llvm::sys::fs::is_directory(path))
    return refuseForeignFile(path);
  for (const std::string &file : listFolder(path))
    DIECAST_CHECK(refuseForeignFile(file));
  return llvm::Error::success();
}

static llvm::Error explainMissingWeights(llvm::StringRef folder) {
  DIECAST_CHECK(refuseForeignFormat(folder));
  for (const std::string &file : listFolder(folder))
    if (file.ends_with(".safetensors"))
      return makeError("{0} has no model.safetensors.index.json to list it; download the index, "
                       "or rename the file to model.safetensors if it is the whole model",
                       file);
  return makeError("{0} holds neither model.safetensors nor model.safetensors.index.json; "
                   "download the weights, or pass --random-weights SEED",
                   folder);
}

llvm::Expected<Checkpoint> Checkpoint::open(llvm::StringRef folder) {
  // transformers would apply an adapter that lies beside a model.
  if (std::string adapter = joinPath(folder, "adapter_config.json"); isPresent(adapter))
    return refuseForeignFile(adapter);

  Checkpoint checkpoint(folder, {});
  std::string single = joinPath(folder, "model.safetensors");
  std::string index = single + ".index.json";
  if (isPresent(single)) {
    auto stored = readSafetensorsHeader(single);
    if (!stored)
      return stored.takeError();
    checkpoint.filePaths.push_back(single);
    for (auto &[name, tensor] : *stored)
      DIECAST_CHECK(checkpoint.add(name, std::move(tensor)));
  } else if (isPresent(index)) {
    DIECAST_CHECK(checkpoint.readIndex(index));
  } else {
    return explainMissingWeights(folder);
  }
  return checkpoint;
}

bool Checkpoint::isAbsentFrom(llvm::StringRef folder) {
  return llvm::none_of(listFolder(folder), [](llvm::StringRef path) {
    return llvm::sys::path::filename(path).contains(".safetensors");
  });
}

llvm::Error Checkpoint::readIndex(llvm::StringRef path) {
  auto index = Settings::read(path);
  if (!index)
    return index.takeError();
  filePaths.push_back(path.str());
  Settings map = index->section("weight_map");
  if (!index->isSet("weight_map"))
    index->refuse("weight_map", "it must name the file of each tensor");
  std::map<std::string, std::vector<std::string>> shards;
  for (const std::string &name : map.keys()) {
    std::string shard = map.text(name).value_or("");
    if (shard.empty() || shard.starts_with('/') || ("/" + shard).find("/../") != std::string::npos)
      map.refuse(name, "it must name a file in the model's folder");
    shards[shard].push_back(name);
  }
  DIECAST_CHECK(index->takeError());

  for (const auto &[shard, names] : shards) {
    std::string shardPath = joinPath(folder, shard);
    if (!isPresent(shardPath))
      return makeError("{0} is missing, though {1} lists it; download it", shardPath, path);
    auto stored = readSafetensorsHeader(shardPath);
    if (!stored)
      return stored.takeError();
    filePaths.push_back(shardPath);
    for (const std::string &name : names) {
      auto found = stored->find(name);
      if (found == stored->end())
        return makeError("{0} lacks tensor {1}, though {2} places it there; download both again",
                         shardPath, name, path);
      DIECAST_CHECK(add(name, std::move(found->second)));
    }
  }
  return llvm::Error::success();
}

llvm::Error Checkpoint::add(llvm::StringRef name, StoredTensor tensor) {
  if (const StoredTensor *earlier = find(name))
    return makeError("{0} holds both {1} and {2}, which name one weight; remove one", folder,
                     earlier->name, tensor.name);
  tensors.emplace(withoutPrefix(name), std::move(tensor));
  return llvm::Error::success();
}

const StoredTensor *Checkpoint::find(llvm::StringRef name) const {
  if (auto view = defined.find(name); view != defined.end())
    return &view->second;
  auto found = tensors.find(withoutPrefix(name));
  return found == tensors.end() ? nullptr : &found->second;
}

bool Checkpoint::isSameName(llvm::StringRef one, llvm::StringRef other) {
  return withoutPrefix(one) == withoutPrefix(other);
}

void Checkpoint::replace(llvm::StringRef name, StoredTensor tensor) {
  originalType = mainType();
  tensors[withoutPrefix(name).str()] = std::move(tensor);
}

format::ElementType Checkpoint::mainType() const {
  if (originalType)
    return *originalType;
  std::array<uint64_t, 3> bytes = {};
  for (const auto &[name, tensor] : tensors)
    if (tensor.type && tensor.shape.size() >= 2 && !isDerivedBuffer(name))
      bytes[static_cast<size_t>(*tensor.type)] += tensor.bytes;
  return static_cast<format::ElementType>(llvm::max_element(bytes) - bytes.begin());
}

llvm::Error Checkpoint::claim(llvm::StringRef name, llvm::ArrayRef<int64_t> shape,
                              llvm::StringRef typeName) {
  const StoredTensor *tensor = find(name);
  if (!tensor)
    return makeError("{0} lacks tensor {1}; check that its configuration and its weights belong "
                     "together",
                     folder, name);
  claimed.emplace(withoutPrefix(name));
  uint64_t width = typeName == "I32" ? 4 : 1;
  if (!typeName.empty() && (tensor->typeName != typeName || tensor->bytes % width != 0 ||
                            tensor->bytes / width != static_cast<uint64_t>(tensor->elementCount())))
    return makeError(
        "{0}: tensor {1} is {2} bytes of type {3}, but quantization_config calls for {4} "
        "of {5}; use another copy of the model",
        tensor->file->path(), tensor->name, tensor->bytes, tensor->typeName, tensor->elementCount(),
        typeName);
  if (typeName.empty() && !tensor->type)
    return makeError("{0}: tensor {1} has type {2}, but only BF16, F16 and F32 are supported; use "
                     "a copy of the model in one of those",
                     tensor->file->path(), tensor->name, tensor->typeName);
  if (shape != llvm::ArrayRef(tensor->shape))
    return makeError("{0}: tensor {1} has shape [{2}], but the model needs [{3}]; check that its "
                     "configuration and its weights belong together",
                     tensor->file->path(), tensor->name, llvm::iterator_range(tensor->shape),
                     llvm::iterator_range(shape));
  return llvm::Error::success();
}

llvm::Error Checkpoint::rename(llvm::StringRef from, llvm::StringRef to) {
  for (auto &[key, tensor] : std::exchange(tensors, {})) {
    std::string name = key;
    if (size_t place = name.find(from); place != std::string::npos)
      name.replace(place, from.size(), to);
    DIECAST_CHECK(add(name, std::move(tensor)));
  }
  return llvm::Error::success();
}

void Checkpoint::forget(llvm::StringRef prefix) {
  prefix = withoutPrefix(prefix);
  for (auto entry = tensors.lower_bound(prefix);
       entry != tensors.end() && entry->first.starts_with(prefix);)
    entry = tensors.erase(entry);
}

void Checkpoint::forgetParts(llvm::ArrayRef<llvm::StringRef> parts) {
  std::erase_if(tensors, [&](const auto &entry) {
    return llvm::is_contained(parts, llvm::StringRef(entry.first).rsplit('.').second);
  });
}

llvm::Error Checkpoint::checkAllClaimed() const {
  Faults faults(listedTensors);
  for (const auto &[name, tensor] : tensors)
    if (!claimed.contains(name) && !isDerivedBuffer(name))
      faults.add(llvm::formatv("{0}: the model has no use for tensor {1}; check that its "
                               "configuration and its weights belong together",
                               tensor.file->path(), tensor.name));
  return faults.take();
}

llvm::Error Checkpoint::claimIfZero(llvm::StringRef name) {
  const StoredTensor *tensor = find(name);
  if (!tensor || !tensor->type || tensor->shape.size() != 1 ||
      claimed.contains(withoutPrefix(name)))
    return llvm::Error::success();
  TensorReader reader;
  std::vector<char> bytes(headersOnly ? 0 : tensor->bytes);
  DIECAST_CHECK(reader.read(*tensor, 0, bytes));
  if (llvm::all_of(bytes, [](char byte) { return byte == 0; }))
    claimed.emplace(withoutPrefix(name));
  return llvm::Error::success();
}

llvm::Expected<bool> Checkpoint::areEqual(llvm::StringRef left, llvm::StringRef right) const {
  if (headersOnly)
    return true;
  constexpr uint64_t step = 1 << 14;
  const StoredTensor &one = *find(left);
  const StoredTensor &other = *find(right);
  uint64_t total = one.bytes / format::byteWidth(*one.type);
  TensorReader reader;
  for (uint64_t first = 0; first < total; first += step) {
    std::vector<float> ones(std::min(step, total - first)), others(ones.size());
    DIECAST_CHECK(reader.readFloats(one, first, ones));
    DIECAST_CHECK(reader.readFloats(other, first, others));
    if (std::memcmp(ones.data(), others.data(), ones.size() * sizeof(float)) != 0)
      return false;
  }
  return true;
}

} // namespace diecast
