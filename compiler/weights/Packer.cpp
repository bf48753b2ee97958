// Lays out the weights file, then fills it a few megabytes of rows at a time.
#include "compiler/weights/Packer.h"

#include "compiler/import/Elements.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

namespace diecast {
namespace {

uint64_t rowBytes(const PackedTensor &tensor) {
  return tensor.columns * format::byteWidth(tensor.type);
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
    append(tensor.name, format::safetensorsName(tensor.type), {tensor.rows, tensor.columns},
           tensor.rows * rowBytes(tensor));
  }

  constexpr size_t lengthBytes = sizeof(uint64_t);
  layout.header.assign(lengthBytes, '\0');
  llvm::raw_string_ostream(layout.header) << llvm::json::Value(std::move(entries));
  layout.header.resize(llvm::alignTo(layout.header.size(), format::bufferAlignment), ' ');
  llvm::support::endian::write64le(layout.header.data(), layout.header.size() - lengthBytes);
  return layout;
}

class TensorPacker {
public:
  TensorPacker(const Checkpoint &checkpoint, OutputFile &output)
      : checkpoint(checkpoint), output(output) {}

  llvm::Error pack(const PackedTensor &tensor, uint64_t offset) {
    DIECAST_CHECK(checkRecipe(tensor));
    constexpr uint64_t chunkBytes = 2 << 20;
    int64_t chunkRows = std::max<int64_t>(chunkBytes / rowBytes(tensor), 1);
    for (int64_t first = 0; first < tensor.rows; first += chunkRows)
      DIECAST_CHECK(packChunk(tensor, first, std::min(first + chunkRows, tensor.rows),
                              offset + first * rowBytes(tensor)));
    return llvm::Error::success();
  }

private:
  /// A recipe that did not fit would give wrong tokens and no other sign.
  llvm::Error checkRecipe(const PackedTensor &tensor) const {
    for (const std::string &name : tensor.sources) {
      const StoredTensor *stored = checkpoint.find(name);
      if (!stored || !stored->type || tensor.sourceColumns > tensor.columns ||
          stored->bytes !=
              tensor.sourceRows * tensor.sourceColumns * format::byteWidth(*stored->type))
        return makeError("internal error: the recipe for {0} does not fit tensor {1}", tensor.name,
                         name);
    }
    return llvm::Error::success();
  }

  llvm::Error packChunk(const PackedTensor &tensor, int64_t first, int64_t end, uint64_t offset) {
    chunk.clear();
    for (int64_t row = first, count = 0; row < end; row += count) {
      count = 1;
      auto start = tensor.sourceOf(row);
      if (!start)
        continue;
      for (; row + count < end; ++count) {
        auto next = tensor.sourceOf(row + count);
        if (!next || next->source != start->source || next->row != start->row + count)
          break;
      }
      // Growing the chunk zeroes the padding; rows past the last one filled stay unwritten.
      chunk.resize((row + count - first) * rowBytes(tensor));
      DIECAST_CHECK(copyRows(tensor, *start, count, &chunk[(row - first) * rowBytes(tensor)]));
    }
    return output.write(offset, chunk);
  }

  llvm::Error copyRows(const PackedTensor &tensor, PackedTensor::SourceRow start, int64_t count,
                       char *to) {
    const StoredTensor &stored = *checkpoint.find(tensor.sources[start.source]);
    uint64_t storedRowBytes = tensor.sourceColumns * format::byteWidth(*stored.type);
    uint64_t from = stored.offset + start.row * storedRowBytes;
    if (*stored.type == tensor.type && tensor.sourceColumns == tensor.columns)
      return stored.file->read(from, {to, count * storedRowBytes});

    staging.resize_for_overwrite(count * storedRowBytes);
    DIECAST_CHECK(stored.file->read(from, staging));
    for (int64_t row = 0; row < count; ++row)
      if (!convertElements(&staging[row * storedRowBytes], *stored.type,
                           to + row * rowBytes(tensor), tensor.type, tensor.sourceColumns))
        return makeError("{0}: tensor {1} holds a number too large for {2}; {3}",
                         stored.file->path(), stored.name, spell(tensor.type),
                         tensor.type == format::ElementType::F16 ? "use --dtype bf16"
                                                                 : "check the checkpoint");
    return llvm::Error::success();
  }

  const Checkpoint &checkpoint;
  OutputFile &output;
  std::string chunk;
  llvm::SmallVector<char, 0> staging;
};

} // namespace

llvm::Error packWeights(llvm::ArrayRef<PackedTensor> tensors, const Checkpoint &checkpoint,
                        llvm::StringRef source, const format::Fingerprints &fingerprints,
                        OutputFile &output) {
  llvm::json::Object metadata;
  metadata[llvm::StringRef(format::weightsVersionKey)] = llvm::StringRef(format::weightsVersion);
  metadata[llvm::StringRef(format::weightsSourceKey)] = source;
  for (const format::FingerprintField &field : format::fingerprintFields)
    metadata[llvm::StringRef(field.key)] = fingerprints.*field.member;

  FileLayout layout = layOutFile(tensors, std::move(metadata));
  DIECAST_CHECK(output.resize(layout.header.size() + layout.dataBytes));
  DIECAST_CHECK(output.write(0, layout.header));
  TensorPacker packer(checkpoint, output);
  for (auto [tensor, offset] : llvm::zip_equal(tensors, layout.offsets))
    DIECAST_CHECK(packer.pack(tensor, layout.header.size() + offset));
  return llvm::Error::success();
}

std::string fingerprint(llvm::StringRef bytes) {
  return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(bytes)), true);
}

std::string fingerprintLayout(llvm::ArrayRef<PackedTensor> tensors) {
  std::vector<std::string> lines;
  for (const PackedTensor &tensor : tensors)
    lines.push_back(llvm::formatv("{0} {1} {2} {3} [{4}] {5} {6} {7}", tensor.name,
                                  spell(tensor.type), tensor.rows, tensor.columns,
                                  llvm::iterator_range(tensor.sources), tensor.sourceRows,
                                  tensor.sourceColumns, tensor.pairDistance));
  llvm::sort(lines);
  return fingerprint(llvm::join(lines, "\n"));
}

} // namespace diecast
