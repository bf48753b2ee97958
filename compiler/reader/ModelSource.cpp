// Tells folders, files and hub names apart, and explains whatever is none of them.
#include "compiler/reader/ModelSource.h"

#include "compiler/gguf/File.h"
#include "compiler/hub/GgufNames.h"
#include "compiler/import/Adapter.h"
#include "compiler/onnx/Neighbours.h"
#include "compiler/reader/ModelReader.h"
#include "compiler/support/Failure.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace diecast {
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

static std::string nameOfFolder(llvm::StringRef folder) {
  llvm::SmallString<256> whole(folder);
  // If this fails, the relative name will do.
  std::ignore = fs::make_absolute(whole);
  path::remove_dots(whole, true);
  // The hub cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
  llvm::StringRef entry = path::filename(path::parent_path(path::parent_path(whole)));
  return (entry.starts_with("models--") ? entry.rsplit("--").second : path::filename(whole)).str();
}

static llvm::Expected<ModelSource> locateFolder(llvm::StringRef folder) {
  ModelSource source;
  source.description = joinPath(folder, "config.json");
  source.makeReader = makeTransformersReader;
  source.folder = folder.str();
  source.name = nameOfFolder(folder);
  if (isPresent(source.description))
    return source;
  DIECAST_CHECK(refuseForeignFormat(folder));
  if (std::string snapshots = joinPath(folder, "snapshots"); fs::is_directory(snapshots))
    return makeError("{0} is an entry of the hub cache; give the model's hub name, or one of the "
                     "folders in {1}",
                     folder, snapshots);
  return makeError("{0} has no config.json; give the folder of a Hugging Face model", folder);
}

static ModelSource locateOnnx(llvm::StringRef file) {
  ModelSource source;
  source.description = file.str();
  source.makeReader = makeOnnxReader;
  source.folder = onnx::folderWith(file, "tokenizer.json");
  // Exporters name every model alike.
  source.name = path::stem(file);
  if (source.name.starts_with("model") || source.name.starts_with("decoder_"))
    source.name = nameOfFolder(source.folder);
  return source;
}

static ModelSource locateGguf(llvm::StringRef file) {
  ModelSource source;
  source.description = hub::partsOfGguf(file).front();
  source.makeReader = makeGgufReader;
  source.folder = path::has_parent_path(file) ? path::parent_path(file).str() : ".";
  source.name = path::filename(hub::stemOfGguf(file));
  return source;
}

static llvm::Expected<ModelSource> locateFile(llvm::StringRef file) {
  // Ollama names its files by their digests.
  if (file.ends_with_insensitive(".gguf") || gguf::hasMagic(file))
    return locateGguf(file);
  if (file.ends_with_insensitive(".onnx"))
    return locateOnnx(file);
  if (path::filename(file).contains(".onnx_data") || file.ends_with(".onnx.data"))
    return makeError("{0} holds only the weights of a model; give its .onnx file", file);
  DIECAST_CHECK(refuseForeignFormat(file));
  ModelSource source;
  source.description = file.str();
  source.makeReader = file.ends_with(".mlir") ? makeMlirReader : makeTransformersReader;
  source.folder = path::has_parent_path(file) ? path::parent_path(file).str() : ".";
  source.name = path::stem(file) == "config" ? nameOfFolder(source.folder) : path::stem(file).str();
  if (file.ends_with(".safetensors") || file.ends_with(".index.json"))
    return makeError("{0} is only a part of a model; give its folder, {1}", file, source.folder);
  return source;
}

static llvm::Expected<ModelSource> locateSnapshot(hub::Snapshot snapshot) {
  auto source = locateFolder(snapshot.folder);
  if (source) {
    source->name = path::filename(snapshot.name).str();
    source->snapshot = std::move(snapshot);
  }
  return source;
}

llvm::Expected<ModelSource> locateModel(llvm::StringRef model, llvm::StringRef revision) {
  if (isPresent(model)) {
    if (!revision.empty())
      return makeError("--revision is for hub names, but {0} is a local path", model);
    return fs::is_directory(model) ? locateFolder(model) : locateFile(model);
  }
  if (auto [name, quant] = model.split(':'); hub::isModelName(name) && !quant.empty()) {
    auto file = hub::fetchGguf(name, quant, revision);
    if (!file)
      return file.takeError();
    return locateGguf(*file);
  }
  if (!hub::isModelName(model) || model.ends_with(".gguf") || model.ends_with(".json") ||
      model.ends_with(".mlir") || model.ends_with(".onnx"))
    return makeError("there is no file or folder '{0}'; give a model's folder, or a hub name such "
                     "as HuggingFaceTB/SmolLM2-135M-Instruct",
                     model);

  auto snapshot = hub::fetchConfiguration(model, revision);
  return snapshot ? locateSnapshot(std::move(*snapshot)) : snapshot.takeError();
}

std::optional<ModelSource> locateDownloadedModel(llvm::StringRef model, llvm::StringRef revision) {
  if (isPresent(model))
    return std::nullopt;
  if (auto [name, quant] = model.split(':'); !quant.empty()) {
    std::optional<std::string> file = hub::findCachedGguf(name, quant, revision);
    return file ? std::optional(locateGguf(*file)) : std::nullopt;
  }
  auto snapshot = hub::findCached(model, revision);
  return snapshot ? llvm::expectedToOptional(locateSnapshot(std::move(*snapshot))) : std::nullopt;
}

llvm::Expected<std::string> locateAdapter(llvm::StringRef adapter) {
  if (isPresent(joinPath(adapter, adapterConfigFile)))
    return adapter.str();
  if (isPresent(adapter) || !hub::isModelName(adapter))
    return makeError(
        "--adapter {0} is not a folder with an {1}; give the folder that PEFT saved, or a hub name",
        adapter, adapterConfigFile);
  auto snapshot = hub::fetchAdapter(adapter);
  if (!snapshot)
    return snapshot.takeError();
  return snapshot->folder;
}

std::string findAdapterAtHand(llvm::StringRef adapter) {
  return isPresent(adapter) ? adapter.str()
                            : hub::findCached(adapter, "").value_or(hub::Snapshot()).folder;
}

} // namespace diecast
