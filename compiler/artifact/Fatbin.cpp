// Writes the fatbin container. NVIDIA does not document it, so a test holds these headers to those
// of its `fatbinary` tool. That tool is not used here because it drops lines of PTX, and the line
// numbers in a simulator's report should be those of `--emit ptx`.
#include "compiler/artifact/Fatbin.h"

#include "compiler/artifact/Ptxas.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <lz4.h>

namespace diecast {
namespace {

struct FatbinHeader {
  uint32_t magic = 0xba55ed50;
  uint16_t version = 1;
  uint16_t headerBytes = sizeof(FatbinHeader);
  uint64_t contentBytes = 0;
};

struct ImageHeader {
  enum Kind : uint16_t { Ptx = 1, Cubin = 2 };
  static constexpr uint64_t is64Bit = 0x1, forLinux = 0x10, isLz4 = 0x2000, archSpecific = 0x100000;

  Kind kind = Cubin;
  uint16_t version = 0x101;
  uint32_t headerBytes = 0;
  uint64_t contentBytes = 0;
  uint32_t compressedBytes = 0;
  uint32_t optionsOffset = 0;
  /// Of the PTX language, or of the cubin's ABI.
  uint16_t minor = 0;
  uint16_t major = 0;
  uint32_t architecture = 90;
  uint32_t nameOffset = 0;
  uint32_t nameBytes = 0;
  uint64_t flags = is64Bit | forLinux | archSpecific;
  uint64_t reserved = 0;
  uint64_t uncompressedBytes = 0;
};

/// PTX carries the options for the driver's assembler, here an empty string.
struct PtxImageHeader {
  ImageHeader image;
  uint32_t textOffset = sizeof(ImageHeader) + 2 * sizeof(uint32_t);
  uint32_t textBytes = 0;
  char text[8] = {};
};

std::string compress(llvm::StringRef content) {
  auto contentBytes = static_cast<int>(content.size());
  std::string block(LZ4_compressBound(contentBytes), '\0');
  block.resize(LZ4_compress_default(content.begin(), block.data(), contentBytes,
                                    static_cast<int>(block.size())));
  return block;
}

/// Appends `header`, which holds `image`, and then the content, padded with zeros.
template <typename Header>
void appendImage(std::vector<uint8_t> &fatbin, const Header &header, ImageHeader &image,
                 llvm::StringRef content, bool compresses) {
  std::string block = compresses ? compress(content) : content.str();
  if (compresses) {
    image.flags |= ImageHeader::isLz4;
    image.uncompressedBytes = content.size();
    image.compressedBytes = block.size();
  }
  image.headerBytes = sizeof(header);
  image.contentBytes = llvm::alignTo(block.size(), 8);

  size_t start = fatbin.size();
  fatbin.resize(start + sizeof(header) + image.contentBytes);
  std::memcpy(&fatbin[start], &header, sizeof(header));
  std::memcpy(&fatbin[start + sizeof(header)], block.data(), block.size());
}

/// Drops comments and spare blanks, which are a fifth of the text. Each line keeps its number.
std::string squeezePtx(llvm::StringRef ptx) {
  std::string squeezed;
  for (llvm::StringRef line : llvm::split(ptx, '\n')) {
    // Inside a string or a block comment, slashes and blanks mean something else.
    if (line.contains('"') || line.contains("*/")) {
      squeezed += line;
    } else {
      for (char letter : line.split("//").first.trim()) {
        if (!llvm::isSpace(letter))
          squeezed += letter;
        else if (squeezed.back() != ' ' && squeezed.back() != ',')
          squeezed += ' ';
      }
    }
    squeezed += '\n';
  }
  squeezed.pop_back();
  return squeezed;
}

} // namespace

llvm::Expected<std::vector<uint8_t>>
buildFatbin(llvm::StringRef source, llvm::StringMap<int64_t> *registers, bool compresses) {
  std::string ptx = squeezePtx(source);
  auto cubin = assemblePtx(ptx, registers);
  if (!cubin)
    return cubin.takeError();
  std::vector<uint8_t> fatbin(sizeof(FatbinHeader));

  constexpr size_t elfAbiVersionOffset = 8;
  ImageHeader cubinHeader;
  cubinHeader.major = 1;
  cubinHeader.minor = static_cast<uint8_t>((*cubin)[elfAbiVersionOffset]);
  appendImage(fatbin, cubinHeader, cubinHeader, *cubin, compresses);

  PtxImageHeader ptxHeader;
  ptxHeader.image.kind = ImageHeader::Ptx;
  ptxHeader.image.optionsOffset = sizeof(ImageHeader);
  llvm::StringRef version = llvm::StringRef(ptx).split(".version").second.ltrim();
  if (version.consumeInteger(10, ptxHeader.image.major) || !version.consume_front(".") ||
      version.consumeInteger(10, ptxHeader.image.minor))
    return llvm::createStringError("the PTX has no .version");
  // The text ends with a zero byte.
  appendImage(fatbin, ptxHeader, ptxHeader.image, {ptx.c_str(), ptx.size() + 1}, compresses);

  FatbinHeader header;
  header.contentBytes = fatbin.size() - sizeof(header);
  std::memcpy(fatbin.data(), &header, sizeof(header));
  return fatbin;
}

} // namespace diecast
