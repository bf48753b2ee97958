// Gives each tensor of one entry point a buffer in the plan.
#pragma once

#include "dialects/plan/Ops.h"
#include "runtime/format/DeviceState.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace diecast {

template <typename Record>
constexpr int64_t wordsOf = sizeof(Record) / sizeof(int32_t);

/// A tensor's buffer has one row for each entry of its first axis, or one row if it is a vector.
/// Rows are padded, so that a 16-byte access that starts inside one stays inside it.
class Buffers {
public:
  Buffers(mlir::func::FuncOp function, plan::EntryOp entry, int64_t context);
  virtual ~Buffers() = default;

  mlir::Value of(mlir::Value tensor);
  /// The part's weights as one matrix, with partners eight rows apart and a multiple of 16 rows.
  mlir::Value packed(llm::PartOp part) { return packed(part.getWeights(), part.getPairAttr()); }
  virtual mlir::Value packed(mlir::ValueRange weights, mlir::IntegerAttr pair);
  /// `word` is the 16-bit type of the map's columns, by default the buffer's own.
  mlir::Value tensorMap(mlir::Value buffer, int64_t columns, int64_t boxRows, mlir::Type word = {});
  /// The two buffers of `format::E4M3Page`. A word of `pages` is two numbers.
  struct E4M3Cache {
    mlir::Value pages;
    mlir::Value scales;
  };
  E4M3Cache e4m3Cache(llm::AppendE4M3Op append, mlir::Type word);
  /// Whether an `llm.delay` reads the cache. A page of it then has a plain row for each position.
  static bool isDelayed(mlir::Value cache);
  /// A part of what the op keeps, with `rows` rows in each page. The op's result stands for these
  /// caches in `pageTables`.
  mlir::Value recurrentCache(llm::DeltaRuleOp op, llvm::StringRef part, int64_t rows,
                             int64_t columns, mlir::Type element);

  /// A temporary of i32, with no padding.
  mlir::Value indices(int64_t rows, int64_t columns = 1);
  mlir::Value scratch(int64_t rows, int64_t columns, mlir::Type element);
  /// Of f32, with no padding. Its length is no part of its type, so entries can share a kernel.
  mlir::Value scratchColumn(int64_t rows);
  /// The same temporary of f32 for all who give this name.
  mlir::Value sharedScratch(llvm::StringRef name, int64_t rows, int64_t columns);

  /// The most sequences in a step of any entry.
  int64_t slotCount() const { return slots; }
  int64_t resultRingSize() const { return format::resultRingSize(drafts); }
  llm::EntryAttr entry() const { return step; }
  int64_t contextLength() const { return context; }

  // These describe the step.
  mlir::Value tokens();
  mlir::Value outputs();
  /// A bit for each output and token.
  mlir::Value masks();
  mlir::Value workList(plan::WorkListAttr shape, int64_t words);
  // These have a row, or a ring of rows, for each slot.
  mlir::Value sequences();
  /// Of the pool that `cache` is in, or without one, of the pool that has no window.
  mlir::Value pageTables(mlir::Value cache = {});
  mlir::Value history();
  mlir::Value biases();
  mlir::Value draftRings();
  mlir::Value results();
  /// A row for each position of each page; see `#llm.features`.
  mlir::Value features(int64_t width);
  /// One row of `llm.token_ids`; null if the function has none.
  mlir::Value tokenIds();
  mlir::Value counters(llvm::StringRef name, int64_t rows, int64_t columns, mlir::Type element);

  // These are for several GPUs.
  mlir::Value rank();
  /// Counts the steps that have pushed. A handshake writes it to its flags.
  mlir::Value epoch();
  /// Those of the entry's next handshake: a row for each GPU.
  mlir::Value newFlags(int64_t gpus);
  /// This GPU's slot of `rows` rows in the `buffer` of each GPU; see `plan.peer_slot`.
  llvm::ArrayRef<mlir::Value> peerSlots(mlir::Value buffer, int64_t gpus, int64_t rows,
                                        int64_t standIn);
  llvm::ArrayRef<mlir::Value> peerSlots(llm::ExchangeOp exchange);
  /// Tells the runtime of an exchange, before the launch that follows.
  void transfer(llm::ExchangeOp exchange);

protected:
  virtual mlir::Value cache(mlir::Value tensor, llvm::StringRef name);
  /// The rows and columns of a weight, or of each matrix in a stack.
  static std::pair<int64_t, int64_t> weightShape(mlir::Value weight);
  /// Takes the rows of all sources together and their columns, to those of the buffer.
  using Packing = llvm::function_ref<std::pair<int64_t, int64_t>(int64_t rows, int64_t columns)>;
  /// In a stack, each matrix is packed by itself.
  mlir::Value weight(mlir::ValueRange sources, mlir::IntegerAttr pair, Packing packing,
                     mlir::Type element, plan::Layout layout);
  mlir::Value state(plan::Role role, llvm::StringRef name, int64_t rows, mlir::Type type,
                    mlir::IntegerAttr window = {});
  /// The most positions of `cache` that a query sees; null for the whole context.
  mlir::IntegerAttr windowOf(mlir::Value cache);

private:
  mlir::Value allocate(mlir::Value tensor);
  mlir::Value received(llm::ExchangeOp exchange);
  std::string cacheName(int64_t number) const;
  mlir::Value rowMajorWeight(mlir::ValueRange sources, mlir::IntegerAttr pair);
  mlir::Value constant(mlir::DenseElementsAttr values);
  mlir::Value settled(plan::Role role, int64_t rows, int64_t columns, mlir::Type element = {});

  mlir::ImplicitLocOpBuilder builder;
  llm::EntryAttr step;
  int64_t context;
  int64_t slots = 1;
  int64_t drafts = 0;
  /// The width of the widest logits.
  int64_t vocabulary = 0;
  mlir::Operation *function;
  mlir::Value returned;
  llvm::DenseMap<mlir::Value, mlir::Value> byTensor;
  llvm::StringMap<mlir::Value> byName;
  /// By name, type and shard, since a GPU may hold a tensor both whole and in part.
  llvm::DenseMap<std::tuple<mlir::Attribute, mlir::Type, mlir::Attribute>, mlir::Value> byWeight;
  llvm::DenseMap<mlir::Attribute, mlir::Value> workLists;
  llvm::DenseMap<mlir::Operation *, int64_t> inboxes;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value>> slotsOfPeers;
  int64_t handshakes = 0;
};

} // namespace diecast
