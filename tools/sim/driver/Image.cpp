// Reads fatbins and cubins. Neither format is documented: the fields are those seen in the output
// of CUDA 12's `fatbinary` and `ptxas`.
#include "tools/sim/driver/Image.h"

#include "tools/sim/Fault.h"

#include <algorithm>
#include <cstring>
#include <elf.h>
#include <lz4.h>

namespace diecast::sim {
namespace {

struct FatbinHeader {
  static constexpr std::string_view mark = "\x50\xED\x55\xBA";
  uint32_t magic;
  uint16_t version, headerBytes;
  uint64_t bodyBytes;
};

struct FatbinEntry {
  static constexpr uint16_t ptx = 1, cubin = 2;
  static constexpr uint64_t isLz4 = 0x2000;
  uint16_t kind, version;
  uint32_t headerBytes;
  uint64_t payloadBytes;
  uint32_t compressedBytes, optionsOffset, codeVersion, architecture, nameOffset, nameBytes;
  uint64_t flags, reserved, uncompressedBytes;
};

/// An entry of a cubin's .nv.info. Those of format 4 are followed by `bytes` of value.
struct InfoHeader {
  static constexpr uint8_t sized = 4, registerCount = 0x2F;
  uint8_t format, attribute;
  uint16_t bytes;
};

[[noreturn]] void refuseImage(const char *reason) {
  throw Fault{FaultKind::Unsupported, concat("cuModuleLoadData: ", reason)};
}

std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset)
    refuseImage("the image is cut short");
  return bytes.substr(offset, size);
}

template <typename T>
T readRecord(std::string_view bytes, uint64_t offset) {
  T record;
  std::memcpy(&record, slice(bytes, offset, sizeof record).begin(), sizeof record);
  return record;
}

std::string_view untilZero(std::string_view bytes) { return bytes.substr(0, bytes.find('\0')); }

std::string expandLz4(std::string_view block, uint64_t textBytes) {
  // A byte of a block stands for at most 255 bytes of text.
  if (textBytes > std::min<uint64_t>(block.size() * 255, LZ4_MAX_INPUT_SIZE))
    refuseImage("the fatbin is damaged");
  std::string text(textBytes, '\0');
  if (LZ4_decompress_safe(block.data(), text.data(), static_cast<int>(block.size()),
                          static_cast<int>(textBytes)) < 0)
    refuseImage("the fatbin is damaged");
  return text;
}

void readRegisterCounts(std::string_view cubin, Image &image) {
  auto header = readRecord<Elf64_Ehdr>(cubin, 0);
  auto section = [&](unsigned index) {
    return readRecord<Elf64_Shdr>(cubin, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  auto contents = [&](unsigned index) {
    return slice(cubin, section(index).sh_offset, section(index).sh_size);
  };
  auto string = [&](unsigned table, uint32_t offset) {
    return untilZero(slice(contents(table), offset, contents(table).size() - offset));
  };
  for (unsigned index = 0; index < header.e_shnum; ++index) {
    if (string(header.e_shstrndx, section(index).sh_name) != ".nv.info")
      continue;
    std::string_view info = contents(index);
    unsigned symbols = section(index).sh_link;
    for (size_t offset = 0; offset < info.size();) {
      auto entry = readRecord<InfoHeader>(info, offset);
      if (entry.attribute == InfoHeader::registerCount) {
        auto symbol = readRecord<Elf64_Sym>(
            contents(symbols), readRecord<uint32_t>(info, offset + 4) * sizeof(Elf64_Sym));
        image.registerCounts.emplace(string(section(symbols).sh_link, symbol.st_name),
                                     readRecord<uint32_t>(info, offset + 8));
      }
      offset += sizeof entry + (entry.format == InfoHeader::sized ? entry.bytes : 0);
    }
  }
}

} // namespace

Image readImage(const void *data) {
  const char *start = static_cast<const char *>(data);
  std::string_view mark(start, strnlen(start, 4));
  if (mark == ELFMAG)
    refuseImage("the simulator runs PTX, and this image is a bare cubin");
  if (mark != FatbinHeader::mark)
    return {start, {}};
  auto header = readRecord<FatbinHeader>({start, sizeof(FatbinHeader)}, 0);
  std::string_view body(start + header.headerBytes, header.bodyBytes);
  Image image;
  for (uint64_t offset = 0; offset < body.size();) {
    auto entry = readRecord<FatbinEntry>(body, offset);
    if (entry.headerBytes < sizeof entry)
      refuseImage("the fatbin is damaged");
    std::string_view payload = slice(body, offset + entry.headerBytes, entry.payloadBytes);
    offset += entry.headerBytes + entry.payloadBytes;
    bool isLz4 = (entry.flags & FatbinEntry::isLz4) != 0;
    if ((entry.compressedBytes != 0 && !isLz4) || entry.architecture > 90)
      continue;
    std::string expanded;
    if (isLz4) {
      expanded = expandLz4(slice(payload, 0, entry.compressedBytes), entry.uncompressedBytes);
      payload = expanded;
    }
    if (entry.kind == FatbinEntry::ptx)
      image.ptx = untilZero(payload);
    else if (entry.kind == FatbinEntry::cubin && entry.architecture == 90)
      readRegisterCounts(payload, image);
  }
  if (image.ptx.empty())
    refuseImage(
        "the fatbin holds no PTX for sm_90a that is plain or in LZ4; build it with --no-compress");
  return image;
}

} // namespace diecast::sim
