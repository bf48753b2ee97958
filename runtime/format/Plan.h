// The plan: what the compiler tells the runtime about buffers and launches. Both sides come from
// one build and meet only inside an artifact, so this is no stored format and has no version.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diecast::format {

enum class ElementType : uint8_t { BF16, F16, F32 };

constexpr uint64_t byteWidth(ElementType type) { return type == ElementType::F32 ? 4 : 2; }

/// What the panels of a matrix hold; see Panels.h and Records.h.
struct PanelFormat {
  /// The elements' type, unless they are quantized.
  ElementType type = ElementType::BF16;
  /// 8 or 4 for quantized elements, and else 0.
  int64_t bits = 0;
  /// The elements of a row that share a scale: 32, 64, 128, 256, or 0 for all.
  int64_t groupSize = 0;
  /// Whether each scale has a zero point of its own.
  bool hasZeroPoints = false;
  /// Whether the elements are e4m3 and not integers.
  bool isFloat = false;
  /// Whether the panels are the H100's, and not those of x86.
  bool hasRecords = false;

  constexpr int64_t rowsInPanel() const { return hasRecords ? 64 : 32; }
};

/// Every buffer starts at a multiple of this many bytes.
constexpr uint64_t bufferAlignment = 256;

enum class BufferKind : uint8_t {
  /// The tensor `name` of the weights file.
  Weight,
  /// Holds `content`.
  Constant,
  /// Temporaries, at offsets that the compiler planned. Starts with any content.
  Arena,
  /// One KV cache. `bytes` is the size of one page; the runtime picks the page count, the same
  /// for all caches. Starts with any content.
  Cache,
  /// Zeroed once. Kernels leave it zeroed again at the end of each entry.
  Counters,
  /// The slots of the step's sequences; see DeviceState.h. A plan of one slot has none.
  Roster,
  /// i32 ids of a chunk's tokens.
  Ids,
  /// One SequenceState for each slot.
  Sequences,
  /// For each slot, the i32 page of the caches for each `pageSize` positions. A plan without caches
  /// has none.
  PageTables,
  /// i32 [slots, columns]: where and how often each token has occurred.
  History,
  /// f32 [slots, columns]: what is added to each logit.
  Biases,
  /// `resultRingSize` StepResults for each slot, in host memory that the device can write.
  Results,
  /// f32 [sequences, columns]: the logits of their last tokens, left by decode and prefill entries.
  Logits,
  /// f32 [tokens, columns]: left by score entries. Large, so allocated on first use.
  Scores,
};

struct Buffer {
  BufferKind kind = BufferKind::Arena;
  std::string name;
  uint64_t bytes = 0;
  /// Not for the Arena. `columns` includes the padding at the end of each row.
  ElementType type = ElementType::F32;
  uint64_t rows = 0;
  uint64_t columns = 0;
  /// Set for a Weight in panels, which is `rows` panels of `columns` bytes, whatever `type` says.
  std::optional<PanelFormat> panels;
  /// The depth of the matrix in those panels.
  uint64_t depth = 0;
  std::vector<uint8_t> content;
};

/// A tiled TMA map over a row-major matrix: 128-byte swizzle, zeros outside the matrix.
struct TensorMap {
  ElementType type = ElementType::BF16;
  /// For a Cache buffer, the rows of one page.
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t rowBytes = 0;
  uint32_t boxRows = 0;
  uint32_t boxColumns = 0;
};

/// A kernel parameter: an address inside a buffer or, by value, a tensor map over that address.
struct Argument {
  uint32_t buffer = 0;
  uint64_t offset = 0;
  std::optional<TensorMap> map;
};

struct Kernel {
  std::string name;
  uint32_t threads = 0;
  /// Dynamic shared memory.
  uint32_t sharedBytes = 0;
};

struct Launch {
  uint32_t kernel = 0;
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::vector<Argument> arguments;
};

enum class EntryKind : uint8_t {
  /// Runs one token of each of up to `tokens` sequences, samples, and advances their states.
  Decode,
  /// The same for up to `tokens` tokens of one sequence, which are in Ids.
  Prefill,
  /// Runs up to `tokens` tokens and fills Scores. Leaves the SequenceState as it is.
  Score,
};

/// A chain of launches. Each may start early, by programmatic dependent launch, beside those
/// before it; the first may not start before all earlier work is done.
struct Entry {
  EntryKind kind = EntryKind::Decode;
  uint32_t tokens = 1;
  std::vector<Launch> launches;
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  /// A Decode for the batch and perhaps for fewer, and a Prefill and a Score for each size bucket.
  std::vector<Entry> entries;
};

} // namespace diecast::format
