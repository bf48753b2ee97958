// A GPU may store into a peer's inbox only once the peer has read what was there. A handshake tells
// it that all of the peer's earlier kernels have ended. So an inbox is free from the first
// handshake after its last reader, and the exchanges of a plain model take turns in two. The
// entry's barrier frees those of the step before.

#include "passes/plan/Inboxes.h"

#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

DenseMap<Operation *, int64_t> assignInboxes(Block &block) {
  DenseMap<Operation *, int64_t> numbers;
  // For each inbox, the exchange that it holds, or null.
  SmallVector<llm::ExchangeOp> holders;
  for (auto kernel : block.getOps<llm::KernelOpInterface>()) {
    auto isRead = [&](llm::ExchangeOp exchange) {
      return llvm::all_of(readersOf(exchange), [&](Operation *read) {
        return block.findAncestorOpInBlock(*read)->isBeforeInBlock(kernel);
      });
    };
    if (llvm::any_of(exchangesAwaitedBy(kernel), [](auto exchange) { return exchange.isPushed(); }))
      for (llm::ExchangeOp &holder : holders)
        if (holder && isRead(holder))
          holder = {};
    for (Value result : kernel->getResults()) {
      if (!isa_and_present<llm::PeersAttr>(llm::destinationOf(result)))
        continue;
      auto *free = llvm::find(holders, llm::ExchangeOp());
      if (free == holders.end())
        free = &holders.emplace_back();
      *free = cast<llm::ExchangeOp>(*result.user_begin());
      numbers[*free] = free - holders.begin();
    }
  }
  return numbers;
}

} // namespace diecast
