// Asks CPUID and XCR0. The runtime itself is plain x86-64 code, so it gets this far anywhere.
#include "runtime/cpu/Processor.h"

#include "runtime/support/Text.h"

#include <array>
#include <cpuid.h>
#include <cstring>

namespace diecast::runtime {
namespace {

struct CpuidLeaf {
  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// Zeros for a leaf that the processor lacks. Under a hypervisor each query costs microseconds.
CpuidLeaf queryCpuid(uint32_t leaf, uint32_t subleaf = 0) {
  CpuidLeaf result;
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

bool hasAll(uint32_t word, uint32_t bits) { return (word & bits) == bits; }

std::string readBrand() {
  std::array leaves = {queryCpuid(0x80000002), queryCpuid(0x80000003), queryCpuid(0x80000004)};
  char text[sizeof(leaves) + 1] = {};
  std::memcpy(text, leaves.data(), sizeof(leaves));
  std::string brand = text;
  brand.erase(brand.find_last_not_of(' ') + 1);
  brand.erase(0, brand.find_first_not_of(' '));
  return brand.empty() ? "x86-64" : brand;
}

} // namespace

Processor Processor::detect() {
  CpuidLeaf basic = queryCpuid(1);
  CpuidLeaf extended = queryCpuid(7);
  CpuidLeaf further = extended.eax >= 1 ? queryCpuid(7, 1) : CpuidLeaf{};
  uint32_t savedState = 0;
  if (hasAll(basic.ecx, bit_OSXSAVE))
    asm volatile("xgetbv" : "=a"(savedState) : "c"(0) : "edx");

  Processor processor;
  processor.name = readBrand();
  processor.avx2 =
      hasAll(basic.ecx, bit_AVX | bit_FMA | bit_F16C) && hasAll(extended.ebx, bit_AVX2);
  processor.avxVnni = hasAll(further.eax, bit_AVXVNNI);
  processor.avx512 = hasAll(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  processor.avx512Vnni = hasAll(extended.ecx, bit_AVX512VNNI);
  processor.avx512Bf16 = hasAll(further.eax, bit_AVX512BF16);
  // Bits 1 and 2 are the XMM and YMM state; bits 5 to 7 the masks and the two parts of the ZMMs.
  processor.ymmEnabled = hasAll(savedState, 0x06);
  processor.zmmEnabled = hasAll(savedState, 0xe6);
  return processor;
}

Status Processor::disable(std::string_view names) {
  while (!names.empty()) {
    std::string_view feature = names.substr(0, names.find(','));
    names.remove_prefix(std::min(names.size(), feature.size() + 1));
    if (feature == "avx2")
      avx2 = false;
    else if (feature == "avx512")
      avx512 = avx512Vnni = avx512Bf16 = false;
    else if (feature == "vnni")
      avxVnni = avx512Vnni = false;
    else if (feature == "bf16")
      avx512Bf16 = false;
    else
      return fail("'", feature, "' is none of avx2, avx512, vnni and bf16");
  }
  return ok();
}

Status Processor::check(format::CpuFeatures features) const {
  if (!avx2)
    return fail("this processor (", name,
                ") lacks AVX2, FMA or F16C, which all of Diecast's x86 code needs; use a newer "
                "machine, or let the virtual machine pass the host's processor through");
  if (!ymmEnabled)
    return fail("the operating system has not enabled the AVX registers; check the kernel's boot "
                "options and the virtual machine's processor settings");

  std::string missing;
  auto need = [&](bool wanted, bool present, std::string_view feature) {
    if (wanted && !present)
      missing += concat(missing.empty() ? "" : ", ", feature);
  };
  need(features.avx512, avx512, "AVX-512");
  need(features.vnni && features.avx512, avx512Vnni, "AVX512-VNNI");
  need(features.vnni && !features.avx512, avxVnni, "AVX-VNNI");
  need(features.bf16, avx512Bf16, "AVX512-BF16");
  if (!missing.empty())
    return fail("this processor (", name, ") lacks ", missing,
                ", which this program was compiled for; compile the model again on this machine "
                "with --cpu native, or anywhere with --cpu avx2");
  if (features.avx512 && !zmmEnabled)
    return fail("the operating system has not enabled the AVX-512 registers, which this program "
                "uses; compile the model again with --cpu avx2");
  return ok();
}

std::string describeInstructionSet(format::CpuFeatures features) {
  return concat(features.avx512 ? "avx512" : "avx2", features.vnni ? "+vnni" : "",
                features.bf16 ? "+bf16" : "");
}

} // namespace diecast::runtime
