// The plan: what the compiler tells the runtime about buffers and launches. Both sides come from
// one build and meet only inside an artifact, so this is no stored format and has no version.
#pragma once

#include "runtime/format/WeightFormat.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace diecast::format {

/// Every buffer starts at a multiple of this many bytes.
constexpr uint64_t bufferAlignment = 256;

enum class BufferKind : uint8_t {
  /// The tensor `name` of the weights file.
  Weight,
  /// Holds `content`.
  Constant,
  /// Temporaries, at offsets that the compiler planned. Starts with any content.
  Arena,
  /// One KV cache. `bytes` is the size of one page; the runtime picks the page count, the same for
  /// all caches of a pool. Starts with any content.
  Cache,
  /// Zeroed once. Kernels leave it zeroed again at the end of each entry.
  Counters,
  /// These three describe a step; see DeviceState.h.
  Tokens,
  Outputs,
  WorkList,
  /// One SequenceState for each slot.
  Sequences,
  /// For each slot, the i32 page of a pool's caches for each `pageSize` positions.
  PageTables,
  /// i32 [slots, columns]: where and how often each token has occurred.
  History,
  /// f32 [slots, columns]: what is added to each logit.
  Biases,
  /// `resultRingSize` StepResults for each slot, in host memory that the device can write.
  Results,
  /// f32 [outputs, columns]: the logits that a step drew from.
  Logits,
  /// f32 [tokens, columns]: left by score entries. Large, so allocated on first use.
  Scores,
  /// i32 [outputs, columns]: a bit for each token that a grammar allows, from the lowest on.
  Masks,
  /// i32 [slots, draftRingSize]: drafted ids, from the host or from the drafter.
  Drafts,
  /// f32 [outputs, columns]: the logits that the drafter drew from.
  DraftLogits,
  /// One i32: the index of the GPU among those of the model.
  Rank,
  /// Zeroed once, and then written by the handshakes between GPUs.
  Flags,
  /// What other GPUs store into. Starts with any content.
  Inbox,
  /// The Scores as the GPUs send them to each other. Also allocated on first use.
  ScoreParts,
};

constexpr bool isAllocatedOnFirstUse(BufferKind kind) {
  return kind == BufferKind::Scores || kind == BufferKind::ScoreParts;
}

/// Says of which tensor in the weights file a Weight is one GPU's piece. The GPU of rank r has
/// `size` rows or columns of each matrix, from r / copies * size on, and zeros from `length` on.
struct WeightShard {
  /// Of the whole tensor, as a Buffer counts them.
  uint64_t rows = 0;
  uint64_t columns = 0;
  /// More than one in a stack of experts.
  uint64_t matrices = 1;
  bool splitsRows = false;
  /// Whether rows come in partners that lie eight apart. Both count.
  bool hasPartners = false;
  uint64_t length = 0;
  uint64_t size = 0;
  uint64_t copies = 1;
};

/// How an attention kernel wants its work cut up; see `#plan.work_list` for the fields.
struct WorkListShape {
  int64_t window = 0;
  int64_t kvHeads = 1;
  int64_t groupSize = 1;
  int64_t tileQueries = 1;
  int64_t rangePages = 1;
  int64_t leastRanges = 1;
  int64_t mostSplits = 1;
  int64_t workers = 1;
  int64_t partials = 0;
  bool foldsRanges = false;
};

struct Buffer {
  BufferKind kind = BufferKind::Arena;
  std::string name;
  uint64_t bytes = 0;
  /// Not for the Arena. `columns` includes the padding at the end of each row.
  uint64_t rows = 0;
  uint64_t columns = 0;
  /// For a Weight. Unless it is laid out in rows, it is `rows` panels of `columns` bytes.
  WeightFormat format;
  WeightLayout layout = WeightLayout::Rows;
  /// The depth of the matrix in those panels.
  uint64_t depth = 0;
  std::vector<uint8_t> content;
  /// The Caches and the PageTables with the same window are one pool. If it is not 0, no query sees
  /// more positions of these caches, its own among them.
  int64_t window = 0;
  std::optional<WorkListShape> workList;
  std::optional<WeightShard> shard = {};
};

/// The tensor of the weights file that a Weight is, or is a piece of.
inline Buffer wholeTensorOf(Buffer weight) {
  if (std::optional<WeightShard> shard = std::exchange(weight.shard, std::nullopt)) {
    weight.bytes = weight.bytes / (weight.rows * weight.columns) * shard->rows * shard->columns;
    weight.rows = shard->rows;
    weight.columns = shard->columns;
    weight.depth = shard->splitsRows || weight.depth == 0 ? weight.depth : shard->length;
  }
  return weight;
}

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

/// Makes an argument this GPU's slot in the buffer of `peer`. Where GPUs cannot reach each other,
/// it is the peer's slot in this GPU's own buffer instead, counted from `standIn` bytes.
struct PeerSlot {
  uint32_t peer = 0;
  uint64_t bytes = 0;
  uint64_t standIn = 0;
};

/// A kernel parameter: an address inside a buffer or, by value, a tensor map over that address.
struct Argument {
  uint32_t buffer = 0;
  uint64_t offset = 0;
  std::optional<TensorMap> map;
  std::optional<PeerSlot> slot = {};
};

/// Fills slot r of each GPU's target from the source of rank r: from its start or, if `isAllToAll`,
/// from its slot of the receiver's rank.
struct Transfer {
  Argument source;
  Argument target;
  uint64_t slotBytes = 0;
  bool isAllToAll = false;
  /// Whether kernels have done this already, if the GPUs reach each other.
  bool isPushed = false;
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
  /// These run after all earlier launches have ended, and before this one starts.
  std::vector<Transfer> transfers = {};
};

/// A chain of launches that runs one step. Each launch may start early, by programmatic dependent
/// launch, beside those before it; the first may not start before all earlier work is done.
struct Entry {
  /// The most tokens in the step, and the most sequences that they belong to.
  uint32_t tokens = 1;
  uint32_t sequences = 1;
  /// Whether it leaves the logits of every token in Scores, and draws nothing.
  bool scores = false;
  /// Entries with the same number add in the same order, and so give a token the same bits.
  uint32_t sumOrder = 0;
  std::vector<Launch> launches;
  /// If it verifies or proposes drafts, the most that a sequence can have; see `#llm.entry`.
  uint32_t drafts = 0;
  bool proposes = false;
  uint32_t lag = 0;
  /// What the compiler expects a full step to take. Only its ratio to another entry's has a use.
  uint64_t cost = 0;

  bool verifies() const { return drafts > 0 && !proposes; }
};

/// No drafter is priced above this share of the model's smallest step. One that costs more seldom
/// pays, and the compiler warns of it; whoever still names it wants it to draft.
constexpr double dearestDrafter = 0.25;

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  /// By rising capacity, among those that draw, that score, that verify and that propose.
  std::vector<Entry> entries;
  /// Each of them has all the buffers, and runs all the launches.
  uint32_t gpus = 1;

  /// The most drafts that a sequence can have in a step.
  int64_t mostDrafts() const { return entries.empty() ? 0 : entries.back().drafts; }
};

} // namespace diecast::format
