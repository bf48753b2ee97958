// Translates MoE and QMoE into the routes and grouped matmuls that a checkpoint's experts become.
#include "compiler/onnx/Step.h"

#include "compiler/import/Activations.h"

namespace diecast::onnx {
namespace {

/// The inputs of one of the two stacks of matrices. Those that the operator lacks are past its end.
struct StackInputs {
  size_t weights, bias, scales = SIZE_MAX, zeroPoints = SIZE_MAX;
  /// The attribute that may give this stack its own number of bits.
  const char *bitsKey = "";
};

class MixtureTranslator {
public:
  explicit MixtureTranslator(Step &step)
      : step(step), node(step.node), emitter(step.emitter()),
        isQuantized(node.op.ends_with("QMoE")) {}

  void run() {
    StackInputs first =
        isQuantized ? StackInputs{2, 4, 3, 11, "fc1_expert_weight_bits"} : StackInputs{2, 3};
    StackInputs second =
        isQuantized ? StackInputs{5, 7, 6, 12, "fc2_expert_weight_bits"} : StackInputs{4, 5};
    refuseOtherForms(first, second);
    Data input = step.data(0);
    Tensor x = rowsOf(input);
    chooseRoutes(rowsOf(step.data(1)));
    // Weights that are packed for a CUDA kernel have their axes swapped, but their scales do not.
    const std::vector<int64_t> &shape =
        step.constant(isQuantized ? first.scales : first.weights).stored.shape;
    if (shape.size() < 2 || shape[1] < 2 || shape[1] % 2 != 0)
      refuse("needs a gate and an up row for each feature of an expert");
    int64_t width = shape[1] / 2;

    Tensor rows = x.gather(route.getTokens());
    Data gateAndUp = stackOf(first, 2 * width, x.lastSize());
    Tensor gate = multiply(rows, gateAndUp, first, width, {2, 0});
    Tensor up = multiply(rows, gateAndUp, first, width, {2, 1});
    Tensor outputs = multiply(activate(gate, up), stackOf(second, x.lastSize(), width), second,
                              x.lastSize(), {1, 0});
    step.give(Emitter::wrap(outputs.combine(route), input.view));
  }

private:
  /// Of each `period` rows of an expert's matrix, the one at `offset`.
  struct Interleaving {
    int64_t period, offset;
  };

  void refuseOtherForms(const StackInputs &first, const StackInputs &second) const {
    const Attribute *activation = node.find("activation_type"), *elements = node.find("quant_type");
    if (!activation || activation->text != "swiglu" || node.integer("swiglu_fusion", 0) != 1)
      refuse("must have the activation_type swiglu, with a swiglu_fusion of 1");
    if (node.integer("use_sparse_mixer", 0) != 0)
      refuse("has use_sparse_mixer, which is not supported");
    if ((elements && elements->text != "int") || node.integer("weights_prepacked", 0) == 1)
      refuse("has weights that are packed for CUDA; export the model for the CPU");
    for (size_t index = 2; index < step.inputs.size(); ++index)
      if (step.has(index) &&
          llvm::none_of(std::array{first, second}, [&](const StackInputs &stack) {
            return llvm::is_contained({stack.weights, stack.bias, stack.scales, stack.zeroPoints},
                                      index);
          }))
        refuse("has an input {0}, which is not supported", index);
  }

  Tensor rowsOf(const Data &data) const {
    if (!isPerToken(data) || data.view.along() != Along::Tokens ||
        featuresOf(data.view.flat()) != widthOf(data))
      refuse("needs one row of features and one of scores for each token");
    Tensor rows = emitter.tensor(data);
    return rows.shape().size() == 2 ? rows : rows.reshape({Tensor::tokens, widthOf(data)});
  }

  void chooseRoutes(Tensor scores) {
    constexpr int64_t mostExperts = 1024, mostChoices = 16;
    int64_t choices = node.integer("k", 1);
    if (scores.lastSize() > mostExperts || choices < 1 ||
        choices > std::min(mostChoices, scores.lastSize()))
      refuse("takes {0} of {1} experts, and the limits are {2} of {3}", choices, scores.lastSize(),
             mostChoices, mostExperts);
    mlir::Value product = scores.value();
    if (auto biased = product.getDefiningOp<mlir::arith::AddFOp>())
      product = biased.getLhs();
    if (auto matmul = product.getDefiningOp<llm::MatmulOp>())
      if (auto router = matmul.getRhs().getDefiningOp<llm::WeightOp>())
        router.setRole(llm::WeightRole::Router);
    route = emitter.builder.create<llm::RouteOp>(scores.value(), choices,
                                                 node.integer("normalize_routing_weights", 0) == 1);
  }

  Data floatsOf(size_t input, llvm::ArrayRef<int64_t> shape) const {
    const StoredTensor &stored = step.constant(input).stored;
    if (!stored.type || shape != llvm::ArrayRef(stored.shape))
      refuse("needs floats of {0} as its input {1}", spellShape(shape), input);
    return Data::make(Stored{stored}, View::of(shape));
  }

  /// The matrices of all the experts, one below the other.
  Data stackOf(const StackInputs &inputs, int64_t rows, int64_t depth) {
    int64_t experts = route.getExpertCount();
    if (!isQuantized)
      return floatsOf(inputs.weights, {experts, rows, depth});
    const Constant &levels = step.constant(inputs.weights);
    int64_t bits = node.integer(inputs.bitsKey, node.integer("expert_weight_bits", 4)),
            group = node.integer("block_size", 0);
    if (levels.type != DataType::U8 || levels.stored.shape.size() != 3 ||
        levels.stored.shape[1] != rows)
      refuse("has weights that are packed for CUDA, or of another shape; export the model for the "
             "CPU");
    if (group == 0 && step.has(inputs.zeroPoints))
      refuse("has zero points but no block_size, which is not supported");
    return blocksOf(step, levels,
                    {.bits = bits,
                     .group = group,
                     .rows = countElements({experts, rows}),
                     .depth = depth,
                     .scales = inputs.scales,
                     .zeroPoints = inputs.zeroPoints});
  }

  Tensor multiply(Tensor rows, const Data &stack, const StackInputs &inputs, int64_t width,
                  Interleaving part) {
    int64_t experts = route.getExpertCount(), depth = rows.lastSize(), all = width * part.period;
    std::vector<Data> matrices;
    matrices.reserve(experts);
    for (int64_t expert = 0; expert < experts; ++expert)
      matrices.push_back(stack.seenAs({{{Run{width, part.period * depth}}, {Run{depth, 1}}},
                                       (expert * all + part.offset) * depth}));
    Tensor product = rows.groupedMatmul(emitter.weights.stack(matrices), route);
    if (!step.has(inputs.bias))
      return product;
    Data biases = floatsOf(inputs.bias, {experts, all})
                      .seenAs({{{Run{experts, all}}, {Run{width, part.period}}}, part.offset});
    return product + emitter.weights.matrix(biases, /*isExact=*/true).gather(route.getExperts());
  }

  Tensor activate(Tensor gate, Tensor up) const {
    if (auto limit = static_cast<float>(node.number("swiglu_limit", INFINITY));
        std::isfinite(limit)) {
      gate = gate.atMost(limit);
      up = up.atMost(limit).atLeast(-limit);
    }
    auto alpha = static_cast<float>(node.number("activation_alpha", 1)),
         beta = static_cast<float>(node.number("activation_beta", 0));
    return gated(gate, alpha == 1 ? gate : gate * alpha) * (beta == 0 ? up : up + beta);
  }

  Step &step;
  const Node &node;
  Emitter &emitter;
  bool isQuantized;
  llm::RouteOp route;
};

} // namespace

void addExpertRules(DataRules &rules) {
  for (const char *op : {"com.microsoft.MoE", "com.microsoft.QMoE"})
    rules[op] = [](Step &step) { MixtureTranslator(step).run(); };
}

} // namespace diecast::onnx
