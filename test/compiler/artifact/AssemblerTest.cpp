// The real ptxas on good and bad kernels, and the fatbin beside that of NVIDIA's own tool.
#include "compiler/artifact/Fatbin.h"
#include "compiler/artifact/Installation.h"
#include "compiler/artifact/MemoryFile.h"
#include "compiler/artifact/Ptxas.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <gtest/gtest.h>
#include <lz4.h>

namespace diecast {

/// A module of a harmless kernel and `suspect`, which has the given body.
static std::string moduleWith(const std::string &body) {
  return ".version 8.4\n.target sm_90a\n.address_size 64\n"
         ".visible .entry suspect(.param .u64 out) {\n"
         "  .reg .b64 %out, %address, %offset; .reg .b32 %value;\n"
         "  ld.param.u64 %out, [out]; mov.u32 %value, %tid.x;\n" +
         body + "\n  st.global.u32 [%out], %value; ret;\n}\n.visible .entry harmless() { ret; }\n";
}

static std::string refusalOf(const std::string &body) {
  return llvm::toString(buildFatbin(moduleWith(body)).takeError());
}

TEST(AssemblerTest, RefusesAStackFrameByName) {
  std::string message = refusalOf(".local .align 4 .b8 table[256];"
                                  "ld.global.u64 %offset, [%out];"
                                  "mov.u64 %address, table; add.u64 %address, %address, %offset;"
                                  "st.local.u32 [%address], %value; ld.local.u32 %value, [table];");
  EXPECT_TRUE(llvm::StringRef(message).contains("suspect: 256 bytes stack frame")) << message;
  EXPECT_FALSE(llvm::StringRef(message).contains("harmless")) << message;
}

TEST(AssemblerTest, RefusesAnIgnoredSetmaxnreg) {
  std::string message = refusalOf("setmaxnreg.dec.sync.aligned.u32 24;");
  EXPECT_TRUE(llvm::StringRef(message).contains("suspect: (C75")) << message;
  EXPECT_FALSE(llvm::StringRef(message).contains("harmless")) << message;
}

TEST(AssemblerTest, PassesOnAnErrorOfPtxas) {
  std::string message = refusalOf("frobnicate %value;");
  EXPECT_TRUE(llvm::StringRef(message).contains("frobnicate")) << message;
}

static std::string nvidiaTool(const char *name) {
  return llvm::sys::path::parent_path(llvm::cantFail(findPtxas())).str() + "/" + name;
}

/// Far longer than a match can reach, with long runs and long literals.
static std::string longBody() {
  std::string body(1000, '\n');
  for (uint32_t line = 0; line < 4000; ++line)
    body += "xor.b32 %value,%value," + std::to_string(line * 2654435761U) + ";\n";
  return body;
}

TEST(AssemblerTest, NvidiasToolReadsTheSqueezedPtxWithItsLines) {
  std::vector<uint8_t> fatbin = llvm::cantFail(buildFatbin(
      moduleWith("// a note\n\tadd.u32 \t%value,  %value, 1; // another\n  .pragma \"nounroll\";" +
                 longBody())));
  MemoryFile input = llvm::cantFail(MemoryFile::create(llvm::toStringRef(fatbin)));
  MemoryFile output = llvm::cantFail(MemoryFile::create());
  std::string tool = nvidiaTool("cuobjdump");
  ASSERT_EQ(llvm::sys::ExecuteAndWait(tool, {tool, "--dump-ptx", input.path()}, std::nullopt,
                                      {std::nullopt, output.path(), std::nullopt}),
            0);
  EXPECT_TRUE(llvm::StringRef(llvm::cantFail(output.read()))
                  .contains("%tid.x;\n\nadd.u32 %value,%value,1;\n  .pragma \"nounroll\";" +
                            longBody() + "\nst.global"));
}

namespace {
/// With zeros for the sizes in its header, which depend on the compressor and the PTX's blanks.
struct FatbinImage {
  std::string header, content;
};
} // namespace

/// Gives a field of a header, and leaves zeros there.
template <typename Field>
static Field takeField(std::string &header, size_t offset) {
  Field value = 0;
  header.copy(reinterpret_cast<char *>(&value), sizeof(value), offset);
  header.replace(offset, sizeof(value), sizeof(value), '\0');
  return value;
}

/// The cubin and then the PTX, after an image that has only the fatbin's own header.
static std::vector<FatbinImage> splitFatbin(const std::string &fatbin) {
  std::vector<FatbinImage> images{{fatbin.substr(0, 16), ""}};
  size_t start = 16;
  EXPECT_EQ(start + takeField<uint64_t>(images[0].header, 8), fatbin.size());
  for (size_t headerBytes : {64, 80}) {
    std::string header = fatbin.substr(start, headerBytes);
    std::string content(takeField<uint64_t>(header, 56), '\0');
    auto size = static_cast<int>(content.size());
    EXPECT_EQ(LZ4_decompress_safe(&fatbin.at(start + headerBytes), content.data(),
                                  takeField<int32_t>(header, 16), size),
              size);
    start += headerBytes + takeField<uint64_t>(header, 8);
    images.push_back({header, content});
  }
  EXPECT_EQ(start, fatbin.size());
  return images;
}

TEST(AssemblerTest, FatbinEqualsThatOfNvidiasTool) {
  std::string ptx = moduleWith(longBody());
  MemoryFile ptxFile = llvm::cantFail(MemoryFile::create(ptx));
  std::string cubin = llvm::cantFail(assemblePtx(ptx));
  MemoryFile cubinFile = llvm::cantFail(MemoryFile::create(cubin));
  MemoryFile output = llvm::cantFail(MemoryFile::create());
  std::string tool = nvidiaTool("fatbinary");
  ASSERT_EQ(llvm::sys::ExecuteAndWait(tool, {tool, "--64", "--compress-mode=speed",
                                             "--compress-all", "--create=" + output.path(),
                                             "--image3=kind=elf,sm=90a,file=" + cubinFile.path(),
                                             "--image3=kind=ptx,sm=90a,file=" + ptxFile.path()}),
            0);
  auto theirs = splitFatbin(llvm::cantFail(output.read()));
  auto ours = splitFatbin(llvm::toStringRef(llvm::cantFail(buildFatbin(ptx))).str());
  for (auto [own, other] : llvm::zip_equal(ours, theirs))
    EXPECT_EQ(own.header, other.header);
  // The tool squeezes the PTX in its own way, so only the cubins are the same.
  EXPECT_TRUE(ours[1].content == theirs[1].content);
}

} // namespace diecast
