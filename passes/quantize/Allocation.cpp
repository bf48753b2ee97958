// A bit more divides a matrix's squared error by four, so each goes where the error of a weight
// costs most. That cost is judged from the graph alone. Its factors come from quantizing one kind
// of matrix at a time, and taking the KL divergence for each weight.
#include "passes/quantize/Allocation.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace diecast {
namespace {

constexpr double extraBitsPerWeight = 0.25;
constexpr int64_t mostBits = 6;

/// Whether the products reach attention or a recurrent layer before they reach another matmul.
bool feedsTokenMixer(const SiblingMatrices &siblings) {
  SetVector<Operation *> reached(siblings.matmuls.begin(), siblings.matmuls.end());
  for (size_t next = 0; next < reached.size(); ++next)
    for (Operation *user : reached[next]->getUsers()) {
      if (isa<llm::KVAppendOp>(user) || !isa<func::FuncOp>(user->getParentOp()))
        return true;
      if (!isa<llm::MatmulOp, llm::GroupedMatmulOp>(user))
        reached.insert(user);
    }
  return false;
}

double costOfAnError(const SiblingMatrices &siblings) {
  // Queries, keys and values; a projection back to the residual stream; a gate and its partner.
  double cost = feedsTokenMixer(siblings) ? 2.4 : siblings.weights.size() == 1 ? 1.4 : 1;
  if (auto route = siblings.groups ? siblings.groups.getDefiningOp<llm::RouteOp>() : nullptr)
    cost *=
        static_cast<double>(route.getChoiceCount()) / static_cast<double>(route.getExpertCount());
  return cost;
}

int64_t weightCount(const SiblingMatrices &siblings) {
  int64_t count = 0;
  for (llm::WeightOp weight : siblings.weights)
    count += weight.getType().getNumElements();
  return count;
}

/// The like matrices of all layers. They rise together, so that the layers keep sharing kernels.
struct MatrixKind {
  double cost;
  int64_t weightsOfEach;
  SmallVector<SiblingMatrices *> members;
};

} // namespace

SmallVector<SiblingMatrices> findSiblingMatrices(func::FuncOp function) {
  llvm::MapVector<Value, SiblingMatrices> byInput;
  for (Operation &op : function.front()) {
    auto weight = isa<llm::MatmulOp, llm::GroupedMatmulOp>(op)
                      ? op.getOperand(1).getDefiningOp<llm::WeightOp>()
                      : nullptr;
    if (!weight || weight.getRole() == llm::WeightRole::Router)
      continue;
    SiblingMatrices &siblings = byInput[op.getOperand(0)];
    siblings.input = op.getOperand(0);
    if (auto grouped = dyn_cast<llm::GroupedMatmulOp>(op))
      siblings.groups = grouped.getGroups();
    siblings.matmuls.push_back(&op);
    siblings.weights.push_back(weight);
  }
  return llvm::to_vector(llvm::make_second_range(byInput));
}

void allocateBits(MutableArrayRef<SiblingMatrices> all) {
  SmallVector<MatrixKind> kinds;
  double budget = 0;
  for (SiblingMatrices &siblings : all) {
    MatrixKind own{costOfAnError(siblings), weightCount(siblings), {}};
    auto *kind = llvm::find_if(kinds, [&](const MatrixKind &other) {
      return other.cost == own.cost && other.weightsOfEach == own.weightsOfEach;
    });
    (kind == kinds.end() ? kinds.emplace_back(own) : *kind).members.push_back(&siblings);
    budget += extraBitsPerWeight * static_cast<double>(own.weightsOfEach);
  }

  while (!kinds.empty()) {
    // Of two that cost the same, the smaller goes first.
    auto *kind = llvm::max_element(kinds, [](const MatrixKind &x, const MatrixKind &y) {
      return std::pair(x.cost, -x.weightsOfEach) < std::pair(y.cost, -y.weightsOfEach);
    });
    // If not all fit, the last and the first layers go before those in the middle.
    for (size_t turn = 0, count = kind->members.size(); turn < count; ++turn) {
      budget -= static_cast<double>(kind->weightsOfEach);
      if (budget < 0)
        return;
      ++kind->members[turn % 2 == 0 ? count - 1 - turn / 2 : turn / 2]->bits;
    }
    kind->cost /= 4;
    if (kind->members.front()->bits == mostBits)
      kinds.erase(kind);
  }
}

} // namespace diecast
