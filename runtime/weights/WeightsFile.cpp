// Reads or maps OUT.weights, after checking its header against what the executable has baked in.
#include "runtime/weights/WeightSource.h"

#include "runtime/format/Checksum.h"
#include "runtime/format/WeightsFile.h"
#include "runtime/support/File.h"
#include "runtime/support/Mapping.h"
#include "runtime/support/Text.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unordered_map>

namespace diecast::runtime {
namespace {

/// The limit of the safetensors format.
constexpr uint64_t largestHeaderBytes = 100'000'000;

/// The member `key` of `object`, or null if there is none.
const nlohmann::json &memberOf(const nlohmann::json &object, std::string_view key) {
  static const nlohmann::json absent;
  auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string textOf(const nlohmann::json &object, std::string_view key) {
  const nlohmann::json &value = memberOf(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::optional<std::array<uint64_t, 2>> pairOf(const nlohmann::json &object, std::string_view key) {
  const nlohmann::json &value = memberOf(object, key);
  if (!value.is_array() || value.size() != 2 || !value[0].is_number_unsigned() ||
      !value[1].is_number_unsigned())
    return std::nullopt;
  return std::array{value[0].get<uint64_t>(), value[1].get<uint64_t>()};
}

/// In static storage, where a signal handler can reach it.
struct {
  std::span<const uint8_t> range;
  std::string_view message;
} mappingFault;

/// A write to the file changes this. Renaming another file over it does not, and does no harm.
std::array<int64_t, 3> versionOf(const File &file) {
  struct stat status = {};
  fstat(file.handle(), &status);
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

class WeightsFile final : public WeightSource {
public:
  explicit WeightsFile(File file) : file(std::move(file)), openedVersion(versionOf(this->file)) {}
  ~WeightsFile() override {
    if (mapping && mappingFault.range.data() == mapping->bytes().data())
      mappingFault = {};
  }

  Result<nlohmann::json> readHeader();
  Status readMetadata(const nlohmann::json &metadata, const format::Manifest &manifest);
  Status locate(const nlohmann::json &header, const format::Buffer &weight);

  Status read(const format::Buffer &weight, uint64_t offset,
              std::span<uint8_t> part) const override {
    return file.readAt(starts.at(weight.name) + offset, part);
  }
  Result<const uint8_t *> map(const format::Buffer &weight) override;
  Status verify(int threads) const override;
  Status checkUnchanged() const override {
    return mapping && versionOf(file) != openedVersion ? Status(fail(changeMessage)) : ok();
  }

private:
  Error refuse(const auto &...cause) const {
    return fail(file.name(), " ", cause...,
                "; use the weights file that was compiled with this program, or compile again");
  }

  struct Checksum {
    std::string tensor;
    std::string value;
  };

  File file;
  std::array<int64_t, 3> openedVersion;
  int formatVersion = 0;
  std::optional<Mapping> mapping;
  std::string changeMessage =
      concat(file.name(), " was changed, cut short or lost while in use; run again, and replace "
                          "a weights file only by renaming a new one over it");
  uint64_t fileBytes = 0;
  uint64_t dataStart = 0;
  std::unordered_map<std::string, uint64_t> starts;
  std::vector<Checksum> checksums;
  /// One for each checksum.
  std::vector<format::ByteRange> checkedRanges;
};

Result<nlohmann::json> WeightsFile::readHeader() {
  std::optional<uint64_t> size = file.regularSize();
  if (!size)
    return refuse("is not a regular file");
  fileBytes = *size;

  uint64_t headerBytes = 0;
  if (fileBytes < sizeof(headerBytes))
    return refuse("is cut short: it has only ", fileBytes, " bytes");
  DIECAST_TRY(file.readAt(0, {reinterpret_cast<uint8_t *>(&headerBytes), sizeof(headerBytes)}));
  if (headerBytes > largestHeaderBytes)
    return refuse("is not a weights file: it has no safetensors header");
  dataStart = sizeof(headerBytes) + headerBytes;
  if (dataStart > fileBytes)
    return refuse("is cut short: it ends inside its header");

  std::vector<uint8_t> text(headerBytes);
  DIECAST_TRY(file.readAt(sizeof(headerBytes), text));
  auto header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    return refuse("is not a weights file: its header is not a JSON object");
  return header;
}

Status WeightsFile::readMetadata(const nlohmann::json &metadata, const format::Manifest &manifest) {
  std::string version = textOf(metadata, format::weightsVersionKey);
  if (version.empty())
    return refuse("is a safetensors file that `diecast compile` did not write");
  formatVersion = format::parseWeightsVersion(version);
  if (formatVersion == 0)
    return refuse("has format version ", version, ", and this program reads versions 1 to ",
                  format::weightsVersion);

  auto valueOf = [&](std::string_view key) { return textOf(metadata, key); };
  std::string differences = format::listDifferences(manifest.fingerprints, formatVersion, valueOf);
  if (!differences.empty() &&
      format::differsOnlyInText(manifest.fingerprints, formatVersion, valueOf))
    return fail(
        file.name(), " holds the weights of ", valueOf(format::weightsSourceKey),
        ", which differs from this program's ", manifest.source, " only in: ", differences,
        "; if its tokenizer was merely saved again, compile it with --tokenizer and the folder of ",
        manifest.source, ", or else make it a program of its own with `diecast compile --weights`");
  if (!differences.empty())
    return refuse("holds the weights of ", textOf(metadata, format::weightsSourceKey),
                  ", which differs from this program's ", manifest.source, " in: ", differences);
  return ok();
}

Status WeightsFile::locate(const nlohmann::json &header, const format::Buffer &weight) {
  const nlohmann::json &tensor = memberOf(header, weight.name);
  if (tensor.is_null())
    return refuse("lacks the tensor ", weight.name);
  std::string_view type = format::safetensorsName(weight.format, weight.layout);
  if (textOf(tensor, "dtype") != type ||
      pairOf(tensor, "shape") != std::array{weight.rows, weight.columns})
    return refuse("does not hold the tensor ", weight.name, " as ", type, " [", weight.rows, ", ",
                  weight.columns, "]");

  auto range = pairOf(tensor, "data_offsets");
  if (!range || (*range)[0] > (*range)[1] || (*range)[1] - (*range)[0] != tensorBytes(weight))
    return refuse("gives the tensor ", weight.name, " offsets that do not match its shape");
  if ((*range)[1] > fileBytes - dataStart)
    return refuse("is cut short: its ", fileBytes, " bytes end before the tensor ", weight.name,
                  " does");
  bool isNew = starts.try_emplace(weight.name, dataStart + (*range)[0]).second;
  if (isNew && formatVersion >= format::firstVersionWithChecksums) {
    checksums.push_back({weight.name, textOf(memberOf(header, "__metadata__"),
                                             concat(format::weightsChecksumPrefix, weight.name))});
    checkedRanges.push_back({starts[weight.name], tensorBytes(weight)});
  }
  return ok();
}

Status WeightsFile::verify(int threads) const {
  auto readBlock = [&](uint64_t start,
                       std::span<uint8_t> room) -> Result<std::span<const uint8_t>> {
    if (mapping)
      return std::span<const uint8_t>(mapping->bytes().subspan(start, room.size()));
    DIECAST_TRY(file.readAt(start, room));
    return std::span<const uint8_t>(room);
  };
  auto found = format::checksumsOf(checkedRanges, readBlock, threads);
  DIECAST_TRY(found);
  // What was uploaded must be what has just been read.
  if (versionOf(file) != openedVersion)
    return fail(changeMessage);
  for (size_t index = 0; index < checksums.size(); ++index)
    if ((*found)[index] != checksums[index].value)
      return fail(file.name(), " is damaged: the tensor ", checksums[index].tensor,
                  " does not match its checksum; copy the file again, or compile again");
  return ok();
}

Result<const uint8_t *> WeightsFile::map(const format::Buffer &weight) {
  // Another program may have saved the file again, without the padding.
  uint64_t start = starts.at(weight.name);
  if (start % format::bufferAlignment != 0)
    return {nullptr};
  if (!mapping) {
    auto mapped = Mapping::ofFile(file, fileBytes);
    DIECAST_TRY(mapped);
    mapping.emplace(std::move(*mapped));
    mappingFault = {mapping->bytes(), changeMessage};
  }
  return mapping->bytes().data() + start;
}

} // namespace

std::string_view explainMappingFault(const void *address) {
  uintptr_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(mappingFault.range.data());
  return offset < mappingFault.range.size() ? mappingFault.message : "";
}

Result<std::unique_ptr<WeightSource>> openWeightsFile(const std::string &path,
                                                      const format::Manifest &manifest,
                                                      const format::Plan &plan) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  auto file = File::open(path, O_RDONLY | O_NONBLOCK);
  if (!file)
    return fail(file.error().message,
                "; keep the weights file beside the program, or name it with --weights");
  auto weights = std::make_unique<WeightsFile>(std::move(*file));
  auto header = weights->readHeader();
  DIECAST_TRY(header);
  DIECAST_TRY(weights->readMetadata(memberOf(*header, "__metadata__"), manifest));
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind == format::BufferKind::Weight)
      DIECAST_TRY(weights->locate(*header, wholeTensorOf(buffer)));
  return std::unique_ptr<WeightSource>(std::move(weights));
}

} // namespace diecast::runtime
