// Mappings start on a huge page, as they must to get any. Advice that the system ignores costs only
// speed, so its result is not checked.
#include "runtime/support/Mapping.h"

#include "runtime/support/Text.h"

#include <cerrno>
#include <cstring>
#include <sys/mman.h>

namespace diecast {

Result<Mapping> Mapping::anonymous(uint64_t bytes, bool hugePages) {
  uint64_t length =
      std::max<uint64_t>((bytes + hugePageBytes - 1) / hugePageBytes, 1) * hugePageBytes;
  void *address = mmap(nullptr, length + hugePageBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED)
    return fail("cannot map ", describeBytes(bytes), " of memory: ", std::strerror(errno),
                "; check ulimit -v, or compile a smaller model or --context");
  uint64_t skipped = -reinterpret_cast<uintptr_t>(address) % hugePageBytes;
  uint8_t *start = static_cast<uint8_t *>(address) + skipped;
  if (skipped != 0)
    munmap(address, skipped);
  munmap(start + length, hugePageBytes - skipped);
  madvise(start, length, hugePages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return Mapping({start, length});
}

Result<Mapping> Mapping::ofFile(const File &file, uint64_t bytes) {
  auto mapping = anonymous(bytes, /*hugePages=*/false);
  DIECAST_TRY(mapping);
  uint8_t *start = mapping->range.data();
  if (mmap(start, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.handle(), 0) == MAP_FAILED)
    return fail("cannot map ", file.name(), ": ", std::strerror(errno),
                "; copy it to a local disk");
  // What is not cached yet is then read into huge pages, on file systems that have them.
  madvise(start, bytes, MADV_HUGEPAGE);
  return mapping;
}

Mapping::~Mapping() {
  if (!range.empty())
    munmap(range.data(), range.size());
}

} // namespace diecast
