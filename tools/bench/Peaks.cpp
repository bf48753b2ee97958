// diecast-peaks: the read bandwidth and arithmetic rates of the CPUs that it is allowed to run on.
#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <immintrin.h>
#include <random>
#include <sched.h>
#include <string>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace {

constexpr const char *usage = R"(Usage: diecast-peaks [--read LOOP]

Times loops of loads and of multiply-adds, with one thread on each CPU that it may use (choose them
with taskset). Prints a line of JSON for each loop that the processor can run: bytes per second for
the kind "read", and operations per second, two to a multiply-add, for the others. With --read,
it runs only the loop of loads that has this name.
)";

constexpr int attempts = 5;
constexpr size_t lineBytes = 64;
constexpr size_t hugePageBytes = size_t{2} << 20;

using Clock = std::chrono::steady_clock;

std::vector<int> allowedCpus() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &set))
      cpus.push_back(cpu);
  return cpus;
}

/// The time from the first thread's start to the last one's end.
double timeOnAll(const std::vector<int> &cpus, const std::function<void(size_t)> &work) {
  std::vector<Clock::time_point> starts(cpus.size());
  std::vector<Clock::time_point> ends(cpus.size());
  std::barrier ready(static_cast<ptrdiff_t>(cpus.size()));
  std::vector<std::jthread> threads(cpus.size());
  for (size_t index = 0; index < cpus.size(); ++index)
    threads[index] = std::jthread([&, index] {
      cpu_set_t set{};
      CPU_SET(cpus[index], &set);
      sched_setaffinity(0, sizeof set, &set);
      ready.arrive_and_wait();
      starts[index] = Clock::now();
      work(index);
      ends[index] = Clock::now();
    });
  threads.clear();
  return std::chrono::duration<double>(std::ranges::max(ends) - std::ranges::min(starts)).count();
}

void report(const std::vector<int> &cpus, const char *kind, const std::string &loop,
            double amountPerThread, const std::function<void(size_t)> &work) {
  double seconds = timeOnAll(cpus, work);
  for (int attempt = 1; attempt < attempts; ++attempt)
    seconds = std::min(seconds, timeOnAll(cpus, work));
  std::printf("{\"kind\": \"%s\", \"loop\": \"%s\", \"per_s\": %.6g}\n", kind, loop.c_str(),
              amountPerThread * static_cast<double>(cpus.size()) / seconds);
}

/// Loads every byte once, walking `streams` equal parts side by side.
template <bool wide>
void readAll(const char *data, size_t size, size_t streams, size_t ahead) {
  size_t part = size / streams;
  for (size_t offset = 0; offset < part; offset += lineBytes)
    for (const char *line = data + offset; line < data + size; line += part) {
      if (ahead != 0)
        _mm_prefetch(line + ahead, _MM_HINT_T0);
      if constexpr (wide)
        asm volatile("vmovaps (%0), %%zmm0" : : "r"(line) : "xmm0");
      else
        asm volatile("vmovaps (%0), %%ymm0; vmovaps 32(%0), %%ymm0" : : "r"(line) : "xmm0");
    }
  asm volatile("vzeroupper");
}

/// With all loops, or with the one that is named.
bool measureBandwidth(const std::vector<int> &cpus, const char *only) {
  // The C library reports one L3 cache, and as few as four cores may share each.
  size_t caches = std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 0L) * ((cpus.size() + 3) / 4);
  size_t wanted = std::clamp(8 * caches, size_t{1} << 30, size_t{8} << 30);
  size_t stride = (wanted / cpus.size() / hugePageBytes + 1) * hugePageBytes;
  // An odd number of lines in each of eight parts keeps the streams in different cache sets.
  size_t share = stride - 8 * 129 * lineBytes;
  void *memory = mmap(nullptr, stride * cpus.size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return false;
  madvise(memory, stride * cpus.size(), MADV_HUGEPAGE);
  auto shareOf = [&](size_t thread) { return static_cast<char *>(memory) + thread * stride; };
  // Whoever writes a page first gets it on their own node. No two pages are alike, so that a
  // hypervisor cannot merge them.
  timeOnAll(cpus, [&](size_t thread) {
    auto *words = reinterpret_cast<uintptr_t *>(shareOf(thread));
    for (size_t index = 0; index < share / sizeof *words; ++index)
      words[index] = reinterpret_cast<uintptr_t>(words + index);
  });

  auto *reader = __builtin_cpu_supports("avx512f") ? readAll<true> : readAll<false>;
  for (size_t streams : {1, 2, 4, 8})
    for (size_t ahead : {0, 1024, 4096}) {
      std::string loop = std::to_string(streams) + (streams == 1 ? " stream" : " streams");
      if (ahead != 0)
        loop += ", prefetching " + std::to_string(ahead) + " bytes ahead";
      if (!only || loop == only)
        report(cpus, "read", loop, static_cast<double>(share),
               [&](size_t thread) { reader(shareOf(thread), share, streams, ahead); });
    }
  munmap(memory, stride * cpus.size());
  return true;
}

// A function that repeats STEP on each accumulator \i, which are enough to hide its latency.
// Registers 0 to 2 hold operands and 3 is scratch. It is called through a pointer, and the calling
// convention preserves no vector register.
#define DIECAST_LOOP(REGISTER, ACCUMULATORS, STEP)                                                 \
  [](int64_t count, const void *operands) __attribute__((noinline)) {                              \
    asm volatile(".irp i,0,1,2," ACCUMULATORS "\n vmovups (%1), %%" REGISTER "\\i\n .endr\n"       \
                 ".p2align 6\n 1:\n .irp i," ACCUMULATORS "\n" STEP "\n .endr\n"                   \
                 "dec %0\n jnz 1b\n vzeroupper"                                                    \
                 : "+r"(count)                                                                     \
                 : "r"(operands)                                                                   \
                 : "cc", "memory");                                                                \
  }
#define DIECAST_TWELVE "4,5,6,7,8,9,10,11,12,13,14,15"
#define DIECAST_YMM(STEP) 12, DIECAST_LOOP("ymm", DIECAST_TWELVE, STEP)
#define DIECAST_ZMM(STEP)                                                                          \
  24, DIECAST_LOOP("zmm", DIECAST_TWELVE ",16,17,18,19,20,21,22,23,24,25,26,27", STEP)

struct ArithmeticLoop {
  const char *kind;
  const char *name;
  bool supported;
  int multiplyAddsPerStep;
  int steps;
  void (*run)(int64_t count, const void *operands);
};

void measureArithmetic(const std::vector<int> &cpus) {
  // Without a bf16 instruction, the way to multiply bf16 is to widen it to f32.
  const ArithmeticLoop loops[] = {
      {"int8", "AVX-512 VNNI vpdpbusd", __builtin_cpu_supports("avx512vnni") != 0, 64,
       DIECAST_ZMM("vpdpbusd %%zmm0, %%zmm1, %%zmm\\i")},
      {"int8", "AVX-VNNI vpdpbusd", __builtin_cpu_supports("avxvnni") != 0, 32,
       DIECAST_YMM("%{vex%} vpdpbusd %%ymm0, %%ymm1, %%ymm\\i")},
      {"int8", "AVX-512 vpmaddubsw, vpmaddwd, vpaddd", __builtin_cpu_supports("avx512bw") != 0, 64,
       DIECAST_ZMM("vpmaddubsw %%zmm0, %%zmm1, %%zmm3; vpmaddwd %%zmm2, %%zmm3, %%zmm3;"
                   "vpaddd %%zmm3, %%zmm\\i, %%zmm\\i")},
      {"int8", "AVX2 vpmaddubsw, vpmaddwd, vpaddd", true, 32,
       DIECAST_YMM("vpmaddubsw %%ymm0, %%ymm1, %%ymm3; vpmaddwd %%ymm2, %%ymm3, %%ymm3;"
                   "vpaddd %%ymm3, %%ymm\\i, %%ymm\\i")},
      // Products of 4-bit weights are small enough to be summed in 16 bits for a while.
      {"int4", "AVX-512 vpmaddubsw, vpaddw", __builtin_cpu_supports("avx512bw") != 0, 64,
       DIECAST_ZMM("vpmaddubsw %%zmm0, %%zmm1, %%zmm3; vpaddw %%zmm3, %%zmm\\i, %%zmm\\i")},
      {"int4", "AVX2 vpmaddubsw, vpaddw", true, 32,
       DIECAST_YMM("vpmaddubsw %%ymm0, %%ymm1, %%ymm3; vpaddw %%ymm3, %%ymm\\i, %%ymm\\i")},
      {"bf16", "AVX-512 BF16 vdpbf16ps", __builtin_cpu_supports("avx512bf16") != 0, 32,
       DIECAST_ZMM("vdpbf16ps %%zmm0, %%zmm1, %%zmm\\i")},
      {"bf16", "AVX-512 vfmadd231ps on f32", __builtin_cpu_supports("avx512f") != 0, 16,
       DIECAST_ZMM("vfmadd231ps %%zmm0, %%zmm1, %%zmm\\i")},
      {"bf16", "AVX2 vfmadd231ps on f32", true, 8,
       DIECAST_YMM("vfmadd231ps %%ymm0, %%ymm1, %%ymm\\i")},
  };
  // Zeros would draw less power than real data. These are small normal numbers as bf16 and as f32.
  std::array<uint16_t, 32> operands{};
  std::minstd_rand random;
  for (uint16_t &operand : operands)
    operand = 0x3800 | (random() & 0x80ff);

  constexpr int64_t count = 5'000'000;
  for (const ArithmeticLoop &loop : loops)
    if (loop.supported)
      report(cpus, loop.kind, loop.name, 2.0 * count * loop.steps * loop.multiplyAddsPerStep,
             [&](size_t) { loop.run(count, operands.data()); });
}

int fail(const char *message) {
  std::fprintf(stderr, "diecast-peaks: %s\n", message);
  return 1;
}

} // namespace

int main(int argc, char **argv) {
  const char *only = argc == 3 && std::strcmp(argv[1], "--read") == 0 ? argv[2] : nullptr;
  if (argc > 1 && !only) {
    bool version = std::strcmp(argv[1], "--version") == 0;
    bool known = version || std::strcmp(argv[1], "--help") == 0;
    std::fputs(version ? "diecast-peaks " DIECAST_VERSION "\n" : usage, known ? stdout : stderr);
    return known ? 0 : 2;
  }
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return fail("this processor lacks AVX2 or FMA");
  std::vector<int> cpus = allowedCpus();
  if (cpus.empty())
    return fail("cannot tell which CPUs this process may use");
  if (!measureBandwidth(cpus, only))
    return fail("cannot allocate a buffer several times the size of the caches");
  if (!only)
    measureArithmetic(cpus);
  return 0;
}
