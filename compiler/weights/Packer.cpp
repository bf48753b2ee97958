// Lays out the weights file, then has several threads fill it, a chunk of rows at a time.
#include "compiler/weights/Packer.h"

#include "compiler/import/Elements.h"
#include "compiler/support/Failure.h"
#include "compiler/support/Parallel.h"
#include "compiler/support/ProgressBar.h"
#include "compiler/weights/TensorPacker.h"
#include "runtime/format/Checksum.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Process.h"

namespace diecast {
namespace {

/// What a reader needs, beside the file, to get the matrices back.
std::string describePanels(const PackedTensor &tensor) {
  format::WeightFormat format = tensor.format;
  std::string_view elements =
      format.isQuantized() ? infoOf(format.quantType).storedName : format.name();
  llvm::json::Object description{{"elements", llvm::StringRef(elements)},
                                 {"group_size", format.groupSize},
                                 {"sources", tensor.sources},
                                 {"shape", {tensor.sourceRows, tensor.sourceColumns}},
                                 {"pair_distance", tensor.pairDistance}};
  if (tensor.experts != 0)
    description["experts"] = tensor.experts;
  if (format.offsets != format::Offsets::None)
    description[llvm::StringRef(nameOf(format.offsets))] = true;
  if (format.hasSuperblocks)
    description["superblocks"] = true;
  return llvm::formatv("{0}", llvm::json::Value(std::move(description)));
}

struct FileLayout {
  /// With its length in front, and padded with spaces to the alignment.
  std::string header;
  /// These count from the end of the header.
  std::vector<uint64_t> offsets;
  uint64_t dataBytes = 0;
};

FileLayout layOutFile(llvm::ArrayRef<PackedTensor> tensors, llvm::json::Object metadata) {
  FileLayout layout;
  llvm::json::Object entries{{"__metadata__", std::move(metadata)}};
  auto append = [&](const std::string &name, llvm::StringRef type, llvm::ArrayRef<int64_t> shape,
                    uint64_t bytes) {
    entries[name] =
        llvm::json::Object{{"dtype", type},
                           {"shape", llvm::json::Array(shape)},
                           {"data_offsets", {layout.dataBytes, layout.dataBytes + bytes}}};
    layout.dataBytes += bytes;
  };
  for (const PackedTensor &tensor : tensors) {
    // The format allows no gaps, so padding has to be a tensor.
    if (int64_t gap = -layout.dataBytes % format::bufferAlignment)
      append(llvm::formatv("diecast.padding.{0}", layout.offsets.size()), "U8", {gap}, gap);
    layout.offsets.push_back(layout.dataBytes);
    append(tensor.name, format::safetensorsName(tensor.format, tensor.layout),
           {tensor.rows, tensor.columns}, tensor.rows * tensor.rowBytes());
  }

  constexpr size_t lengthBytes = sizeof(uint64_t);
  layout.header.assign(lengthBytes, '\0');
  llvm::raw_string_ostream(layout.header) << llvm::json::Value(std::move(entries));
  layout.header.resize(llvm::alignTo(layout.header.size(), format::bufferAlignment), ' ');
  llvm::support::endian::write64le(layout.header.data(), layout.header.size() - lengthBytes);
  return layout;
}

/// A tensor that is no stack, and where its bytes go.
struct PlacedTensor {
  PackedTensor recipe;
  uint64_t offset;
  const ColumnCosts *measured = nullptr;
};

void unstack(const PackedTensor &tensor, uint64_t offset, std::vector<PlacedTensor> &matrices) {
  if (tensor.experts == 0)
    matrices.push_back({tensor, offset});
  for (int64_t expert = 0; expert < tensor.experts; ++expert) {
    PackedTensor matrix = tensor;
    matrix.rows /= std::exchange(matrix.experts, 0);
    for (std::string &source : matrix.sources)
      source = nameInStack(source, expert);
    matrices.push_back({matrix, offset + expert * matrix.rows * matrix.rowBytes()});
  }
}

struct Chunk {
  const PlacedTensor *tensor;
  int64_t first;
  int64_t end;
};

std::vector<Chunk> cutIntoChunks(llvm::ArrayRef<PlacedTensor> tensors,
                                 const Checkpoint &checkpoint) {
  std::vector<Chunk> chunks;
  for (const PlacedTensor &placed : tensors) {
    const PackedTensor &tensor = placed.recipe;
    // Threads with small shares of a transposed matrix would each turn all of it.
    const StoredTensor *source = checkpoint.find(tensor.sources.front());
    bool isTransposed = source && source->layout().back().stride != 1;
    int64_t chunkBytes = isTransposed ? 2 * TensorReader::bandBytes : 256 << 10;
    int64_t rows = std::max<int64_t>(chunkBytes / tensor.rowBytes(), 1);
    for (int64_t first = 0; first < tensor.rows; first += rows)
      chunks.push_back({&placed, first, std::min(first + rows, tensor.rows)});
  }
  return chunks;
}

llvm::Error
writeTensors(llvm::ArrayRef<PlacedTensor> tensors, const Checkpoint &checkpoint, bool refusesNaN,
             llvm::function_ref<llvm::Error(uint64_t offset, llvm::StringRef bytes)> write,
             bool showsProgress = false) {
  std::vector<Chunk> chunks = cutIntoChunks(tensors, checkpoint);
  ProgressBar bar(showsProgress);
  bar.update("packing", 0, 1);
  std::vector<TensorPacker> packers(workerCount(), TensorPacker(checkpoint, refusesNaN));
  return forEachInParallel(chunks.size(), [&](size_t index, int worker) {
    if (worker == 0)
      bar.update("packing", index, chunks.size());
    auto [tensor, first, end] = chunks[index];
    auto bytes = packers[worker].pack(tensor->recipe, first, end, tensor->measured);
    return bytes ? write(tensor->offset + first * tensor->recipe.rowBytes(), *bytes)
                 : bytes.takeError();
  });
}

/// Those that `calibrate` measures are written as it reaches them, and then the rest.
llvm::Error fillFile(llvm::ArrayRef<PackedTensor> tensors, const FileLayout &layout,
                     const Checkpoint &checkpoint, Calibrator calibrate, OutputFile &output) {
  // Rounding activations to integers could turn any tensor's NaN into a number.
  bool isQuantized =
      llvm::any_of(tensors, [](const PackedTensor &tensor) { return tensor.format.isQuantized(); });
  auto write = [&](llvm::ArrayRef<PlacedTensor> some, bool showsProgress) {
    auto toFile = [&](uint64_t offset, llvm::StringRef bytes) {
      return output.write(offset, bytes);
    };
    return writeTensors(some, checkpoint, isQuantized, toFile, showsProgress);
  };
  std::vector<PlacedTensor> unwritten;
  for (auto [tensor, offset] : llvm::zip_equal(tensors, layout.offsets))
    unstack(tensor, layout.header.size() + offset, unwritten);
  auto writeMeasured = [&](const CostsByName &costs) {
    std::vector<PlacedTensor> ready;
    for (PlacedTensor &tensor : unwritten)
      if ((tensor.measured = costs.lookup(tensor.recipe.sources.front())))
        ready.push_back(tensor);
    std::erase_if(unwritten, [](const PlacedTensor &tensor) { return tensor.measured; });
    return write(ready, /*showsProgress=*/false);
  };
  if (calibrate)
    DIECAST_CHECK(calibrate(writeMeasured));
  return write(unwritten, llvm::sys::Process::StandardErrIsDisplayed());
}

llvm::Expected<std::vector<std::string>> checksumTensors(llvm::ArrayRef<PackedTensor> tensors,
                                                         const FileLayout &layout,
                                                         const OutputFile &output) {
  std::vector<format::ByteRange> ranges;
  for (auto [tensor, offset] : llvm::zip_equal(tensors, layout.offsets))
    ranges.push_back(
        {layout.header.size() + offset, static_cast<uint64_t>(tensor.rows * tensor.rowBytes())});
  auto readBlock = [&](uint64_t start,
                       std::span<uint8_t> room) -> Result<std::span<const uint8_t>> {
    if (llvm::Error failed = output.read(start, {room.data(), room.size()}))
      return Error{llvm::toString(std::move(failed))};
    return std::span<const uint8_t>(room);
  };
  auto checksums = format::checksumsOf(ranges, readBlock, workerCount());
  if (!checksums)
    return llvm::createStringError(checksums.error().message);
  return std::move(*checksums);
}

} // namespace

llvm::Error packWeights(llvm::ArrayRef<PackedTensor> tensors, const Checkpoint &checkpoint,
                        const format::Manifest &manifest, OutputFile &output,
                        Calibrator calibrate) {
  llvm::json::Object metadata;
  metadata[llvm::StringRef(format::weightsVersionKey)] = std::to_string(format::weightsVersion);
  metadata[llvm::StringRef(format::weightsSourceKey)] = manifest.source;
  metadata[llvm::StringRef(format::weightsTypeKey)] =
      llvm::StringRef(nameOf(manifest.matrices.type));
  for (const format::FingerprintField &field : format::fingerprintFields)
    metadata[llvm::StringRef(field.key)] = manifest.fingerprints.*field.member;
  for (const PackedTensor &tensor : tensors)
    if (tensor.hasPanels())
      metadata[std::string(format::descriptionPrefix(tensor.layout)) + tensor.name] =
          describePanels(tensor);

  auto layOutWith = [&](llvm::ArrayRef<std::string> checksums) {
    for (auto [tensor, checksum] : llvm::zip_equal(tensors, checksums))
      metadata[std::string(format::weightsChecksumPrefix) + tensor.name] = checksum;
    return layOutFile(tensors, metadata);
  };
  // All checksums have one length, so the header keeps its size when the real ones are known.
  std::vector<std::string> checksums(tensors.size(), std::string(format::checksumDigits, '0'));
  FileLayout layout = layOutWith(checksums);
  DIECAST_CHECK(output.resize(layout.header.size() + layout.dataBytes));
  DIECAST_CHECK(fillFile(tensors, layout, checkpoint, calibrate, output));
  DIECAST_CHECK(checksumTensors(tensors, layout, output).moveInto(checksums));
  return output.write(0, layOutWith(checksums).header);
}

llvm::Error packTensor(const PackedTensor &tensor, const Checkpoint &checkpoint, uint8_t *memory) {
  std::vector<PlacedTensor> matrices;
  unstack(tensor, 0, matrices);
  return writeTensors(matrices, checkpoint, /*refusesNaN=*/true,
                      [&](uint64_t offset, llvm::StringRef bytes) {
                        llvm::copy(bytes, memory + offset);
                        return llvm::Error::success();
                      });
}

std::string fingerprint(llvm::StringRef bytes) {
  return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(bytes)), true);
}

/// Weights files store the digest of this text, so the text of a format may never change. That is
/// why the types beside quantized elements are spelled as constants.
static std::string spellRecipe(const PackedTensor &tensor) {
  format::WeightFormat format = tensor.format;
  bool isRecords = tensor.layout == format::WeightLayout::Records;
  std::string text =
      llvm::formatv("{0} {1} {2} {3} [{4}] {5} {6} {7}", tensor.name,
                    format.isQuantized() && !isRecords ? "f32" : nameOf(format.type), tensor.rows,
                    tensor.columns, llvm::iterator_range(tensor.sources), tensor.sourceRows,
                    tensor.sourceColumns, tensor.pairDistance);
  if (tensor.hasPanels())
    text += llvm::formatv(" panels {0} {1} {2}{3}", format.isQuantized() ? "bf16" : format.name(),
                          infoOf(format.quantType).bits, format.groupSize,
                          format.hasZeroPoints() ? " zero points" : "");
  if (isRecords)
    text += format.isFp8() ? " e4m3 records" : " records";
  if (!format.codebook().empty())
    text.append(" ").append(infoOf(format.quantType).storedName);
  if (format.offsets != format::Offsets::None && !format.hasZeroPoints())
    text.append(" ").append(nameOf(format.offsets));
  if (format.hasSuperblocks)
    text += " superblocks";
  if (tensor.experts != 0)
    text += " experts " + std::to_string(tensor.experts);
  return text;
}

std::string fingerprintLayout(llvm::ArrayRef<PackedTensor> tensors) {
  auto lines = llvm::map_to_vector(tensors, spellRecipe);
  llvm::sort(lines);
  return fingerprint(llvm::join(lines, "\n"));
}

} // namespace diecast
