// The real ptxas on good and bad kernels, and the fatbin beside that of NVIDIA's own tool.
#include "compiler/artifact/Fatbin.h"
#include "compiler/artifact/Installation.h"
#include "compiler/artifact/MemoryFile.h"
#include "compiler/artifact/Ptxas.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <gtest/gtest.h>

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

TEST(AssemblerTest, SqueezedPtxKeepsItsLines) {
  std::vector<uint8_t> fatbin = llvm::cantFail(buildFatbin(moduleWith(
      "// a note\n\tadd.u32 \t%value,  %value, 1; // another\n  .pragma \"nounroll\";")));
  EXPECT_TRUE(llvm::toStringRef(fatbin).contains(
      "%tid.x;\n\nadd.u32 %value,%value,1;\n  .pragma \"nounroll\";\nst.global"));
}

TEST(AssemblerTest, FatbinEqualsThatOfNvidiasTool) {
  std::string ptx = moduleWith("");
  MemoryFile ptxFile = llvm::cantFail(MemoryFile::create(ptx));
  std::string cubin = llvm::cantFail(assemblePtx(ptx));
  MemoryFile cubinFile = llvm::cantFail(MemoryFile::create(cubin));
  MemoryFile output = llvm::cantFail(MemoryFile::create());
  std::string tool = llvm::sys::path::parent_path(llvm::cantFail(findPtxas())).str() + "/fatbinary";
  ASSERT_EQ(llvm::sys::ExecuteAndWait(tool, {tool, "--64", "--compress=false",
                                             "--create=" + output.path(),
                                             "--image3=kind=elf,sm=90a,file=" + cubinFile.path(),
                                             "--image3=kind=ptx,sm=90a,file=" + ptxFile.path()}),
            0);
  std::string theirs = llvm::cantFail(output.read());
  std::string ours = llvm::toStringRef(llvm::cantFail(buildFatbin(ptx))).str();

  // The tool squeezes the PTX in its own way, so only that text and the two sizes that count it may
  // differ.
  size_t ptxHeader = 16 + 64 + cubin.size();
  size_t ptxStart = ptxHeader + 80;
  for (std::string *fatbin : {&ours, &theirs}) {
    for (auto [field, start] : {std::pair<size_t, size_t>{8, 16}, {ptxHeader + 8, ptxStart}}) {
      uint64_t size = 0;
      fatbin->copy(reinterpret_cast<char *>(&size), sizeof(size), field);
      EXPECT_EQ(start + size, fatbin->size());
      fatbin->replace(field, sizeof(size), sizeof(size), '\0');
    }
    fatbin->resize(ptxStart);
  }
  EXPECT_TRUE(ours == theirs);
}

} // namespace diecast
