// An exchange only moves rows, and maps do all the arithmetic. So a sum has the same bits whoever
// moves its terms, and its map fuses with the residual like any other.

#include "passes/Passes.h"
#include "passes/support/Tensors.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_EXPANDCOLLECTIVES
#include "passes/Passes.h.inc"

namespace {

/// A longer step takes long enough for the host to call NCCL between its kernels.
constexpr int64_t mostPushedTokens = 512;

/// The one-shot all-reduce sends every term to every GPU. The two-shot one sends each term to one
/// GPU, which sends the sum to all. That moves fewer bytes, but on two GPUs, and takes one more
/// kernel. At a hidden size of 8192, these limits are 2 MiB on four GPUs and 0.5 MiB on eight.
bool takesTwoShots(int64_t rows, int64_t gpus) {
  return gpus > 2 && rows * gpus * gpus > 2048 && rows % gpus == 0;
}

class Expander {
public:
  Expander(Operation *op, int64_t gpus, bool pushes)
      : b(op->getLoc(), op), gpus(gpus), pushes(pushes) {}

  Value expand(llm::AllGatherOp op) {
    llm::ExchangeOp pieces = send(op.getInput(), b.getF32Type());
    int64_t width = llm::shapeOf(op.getInput())[1];
    return buildMap(b, op.getType(), [&](ValueRange at) -> Value {
      Value row = b.linear(b.div(at[1], width), pieces.getSlotRows(), at[0]);
      return b.create<llm::ElementOp>(pieces, ValueRange{row, b.rem(at[1], width)});
    });
  }

  Value expand(llm::AllReduceOp op) {
    bool isTwoShot = takesTwoShots(tokenCapacity(op), gpus);
    llm::ExchangeOp terms = send(op.getInput(), b.getBF16Type(), isTwoShot);
    auto sum = [&](ValueRange at) {
      Value total = b.create<llm::ElementOp>(terms, at);
      for (int64_t rank = 1; rank < gpus; ++rank) {
        Value row = b.add(at[0], rank * terms.getSlotRows());
        Value term = b.create<llm::ElementOp>(terms, ValueRange{row, at[1]});
        total = b.add(total, term);
      }
      return total;
    };
    if (!isTwoShot)
      return buildMap(b, op.getType(), [&](ValueRange at) {
        return b.convert(b.convert(sum(at), b.getBF16Type()), b.getF32Type());
      });
    auto own =
        RankedTensorType::get({terms.getSlotRows(), op.getType().getDimSize(1)}, b.getF32Type());
    return buildCopy(b, op.getType(), send(buildMap(b, own, sum), b.getBF16Type()));
  }

private:
  llm::ExchangeOp send(Value tensor, Type element, bool isAllToAll = false) {
    Value sent = buildCopy(b, llm::typeOf(tensor).clone(element), tensor,
                           pushes ? llm::PeersAttr::get(b.getContext()) : Attribute());
    int64_t rows = tokenCapacity(tensor) * (isAllToAll ? 1 : gpus);
    auto type = RankedTensorType::get({rows, llm::shapeOf(tensor)[1]}, element);
    return b.create<llm::ExchangeOp>(type, sent, gpus, isAllToAll);
  }

  ScalarBuilder b;
  int64_t gpus;
  bool pushes;
};

struct ExpandCollectivesPass : impl::ExpandCollectivesBase<ExpandCollectivesPass> {
  void runOnOperation() override {
    Block &block = getOperation().front();
    auto entry = getOperation()->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
    if (!entry) {
      getOperation().emitError("is no entry point; run llm-specialize first");
      return signalPassFailure();
    }
    bool pushes = !entry.getScores() && entry.getTokens() <= mostPushedTokens;
    IntegerAttr gpus;
    for (Operation &op : llvm::make_early_inc_range(block))
      llvm::TypeSwitch<Operation *>(&op).Case<llm::AllGatherOp, llm::AllReduceOp>([&](auto known) {
        gpus = known.getGpusAttr();
        known.replaceAllUsesWith(Expander(known, gpus.getInt(), pushes).expand(known));
        known.erase();
      });
    if (gpus && pushes)
      OpBuilder::atBlockBegin(&block).create<llm::BarrierOp>(getOperation().getLoc(), gpus);
  }
};

} // namespace
} // namespace diecast
