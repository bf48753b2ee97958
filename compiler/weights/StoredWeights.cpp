// The formats come from the descriptions that docs/internals/formats.md lists. The fingerprints
// then prove that the model and the options lead to the very layout that the file has.
#include "compiler/weights/StoredWeights.h"

#include "compiler/import/Safetensors.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"
#include "compiler/weights/Packer.h"

namespace diecast {

/// Whether any version writes the format. No kernel is made for another.
static bool isWritten(format::WeightFormat format) {
  auto keeps = [&](const BlockType &type) {
    return format == type.format || format == type.format.asIntegers().withoutSuperblocks();
  };
  if (llvm::any_of(blockTypes(), keeps))
    return true;
  if (format.offsets == format::Offsets::InScales)
    return format == format::WeightFormat{format.type,
                                          format::integerType(std::min<int64_t>(format.bits(), 6)),
                                          32, format.offsets};
  return infoOf(format.quantType).isOption && !format.hasSuperblocks && !format.hasMinima() &&
         llvm::is_contained({0, 32, 64, 128, 256}, format.groupSize);
}

llvm::Error StoredWeights::readDescription(llvm::StringRef key, llvm::StringRef text) {
  llvm::json::Object description;
  DIECAST_CHECK(parseJsonObject(text, path).moveInto(description));
  std::string_view elements = description.getString("elements").value_or("?");
  auto plainType = format::elementTypeNamed(elements);
  auto quantType = format::quantTypeNamed(elements, &format::QuantTypeInfo::storedName);
  int64_t groupSize = description.getInteger("group_size").value_or(-1);
  const llvm::json::Array *sources = description.getArray("sources");
  format::WeightFormat format{.quantType = quantType.value_or(format::QuantType::None),
                              .groupSize = groupSize,
                              .hasSuperblocks =
                                  description.getBoolean("superblocks").value_or(false)};
  for (std::string_view offsets : format::offsetsNames)
    if (description.getBoolean(offsets).value_or(false))
      format.offsets = format::offsetsNamed(offsets).value();
  if ((!plainType && !quantType) || !isWritten(format) || !sources)
    return makeError("{0} is damaged: its {1} describes no known format; copy the file again", path,
                     key);
  if (plainType)
    type = plainType;
  for (const llvm::json::Value &source : *sources) {
    llvm::StringRef name = source.getAsString().value_or("");
    matrices.insert(name);
    if (quantType)
      quantized[name] = format;
  }
  return llvm::Error::success();
}

llvm::Expected<StoredWeights> StoredWeights::open(llvm::StringRef path) {
  StoredWeights file;
  file.path = path;
  StoredTensors tensors;
  DIECAST_CHECK(readSafetensorsHeader(path).moveInto(tensors));
  DIECAST_CHECK(readSafetensorsMetadata(path).moveInto(file.metadata));
  std::string version = file.metadata.lookup(format::weightsVersionKey);
  if (version.empty())
    return makeError(
        "--weights {0} is a safetensors file that `diecast compile` did not write; give "
        "an OUT.weights, or leave the option out to pack a checkpoint",
        path);
  file.version = format::parseWeightsVersion(version);
  if (file.version == 0)
    return makeError("{0} has format version {1}, and this compiler reads versions 1 to {2}; use a "
                     "later one",
                     path, version, format::weightsVersion);

  for (const auto &[name, tensor] : tensors)
    if (tensor.type && tensor.shape.size() == 2 && tensor.shape[0] > 1) {
      file.type = tensor.type;
      file.matrices.insert(name);
    }
  for (const auto &[key, text] : file.metadata) {
    bool isForCpu = key.starts_with(format::descriptionPrefix(format::WeightLayout::Panels));
    if (isForCpu)
      file.target = "cpu";
    if (isForCpu || key.starts_with(format::descriptionPrefix(format::WeightLayout::Records)))
      DIECAST_CHECK(file.readDescription(key, text));
  }
  if (auto stated = format::elementTypeNamed(file.metadata.lookup(format::weightsTypeKey)))
    file.type = stated;
  return file;
}

llvm::Error StoredWeights::check(std::vector<PackedTensor> recipes,
                                 format::Manifest &manifest) const {
  auto valueOf = [&](std::string_view key) { return metadata.lookup(key); };
  auto compare = [&] { return format::listDifferences(manifest.fingerprints, version, valueOf); };
  std::string differences = compare();
  if (!differences.empty() && !type) {
    // Records are the same bytes in a model of either 16-bit type, but their fingerprint names it.
    for (PackedTensor &recipe : recipes)
      if (recipe.layout == format::WeightLayout::Records)
        recipe.format.type = recipe.format.type == format::ElementType::F16
                                 ? format::ElementType::BF16
                                 : format::ElementType::F16;
    manifest.fingerprints.layout = fingerprintLayout(recipes);
    if (compare().empty())
      differences.clear();
  }
  if (differences.empty())
    return llvm::Error::success();
  if (format::differsOnlyInText(manifest.fingerprints, version, valueOf))
    return makeError("{0} holds the weights of {1}, which differs from {2} only in: {3}; add "
                     "--tokenizer with the folder of {1}",
                     path, metadata.lookup(format::weightsSourceKey), manifest.source, differences);
  return makeError(
      "{0} holds the weights of {1}, which differs from {2} in: {3}; name the model "
      "that it was compiled from, with the same --tokenizer, --draft and --disable-fusion and, "
      "if that is quantized, with its checkpoint at hand",
      path, metadata.lookup(format::weightsSourceKey), manifest.source, differences);
}

} // namespace diecast
