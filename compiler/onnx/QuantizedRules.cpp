// Translates the operators with quantized weights, whose integers stay as they are.
#include "compiler/onnx/Step.h"

namespace diecast::onnx {
namespace {

using llvm::divideCeilSigned;

/// `constant` as a matrix of `rows`, which must each be `rowBytes` long.
StoredTensor asRowsOfBytes(const Constant &constant, int64_t rows, int64_t rowBytes) {
  StoredTensor tensor = constant.stored;
  if (std::cmp_not_equal(tensor.bytes, countElements({rows, rowBytes})))
    refuse("has {0} bytes in '{1}', and not {2} rows of {3}", tensor.bytes, tensor.name, rows,
           rowBytes);
  tensor.shape = {rows, rowBytes};
  return tensor;
}

void translateMatMulNBits(Step &step) {
  const Node &node = step.node;
  if (step.has(4) || step.constant(1).type != DataType::U8)
    refuse("has g_idx, which is not supported; quantize without reordering the columns");
  Data matrix = blocksOf(step, step.constant(1),
                         {node.integer("bits", 4), node.integer("block_size", 128),
                          node.integer("N", 0), node.integer("K", 0), /*isPadded=*/true});
  Data product = step.emitter().project(node, step.data(0), matrix);
  step.give(step.has(5) ? step.emitter().add(product, step.data(5)) : product);
}

/// The stored tensor behind an input, and the shape that the input gives it.
std::pair<const Constant *, Shape> reshapedConstant(Step &step, size_t input) {
  const Formula *formula = step.formula(input);
  Shape shape = step.state.evaluator.evaluate(formula, {}).shape();
  while (formula->node && formula->node->op == "Reshape" && !formula->mayVary)
    formula = formula->inputs[0];
  if (!formula->constant)
    refuse("needs a stored tensor as its input {0}", input);
  return {formula->constant, shape};
}

void translateGatherBlockQuantized(Step &step) {
  auto [levels, shape] = reshapedConstant(step, 0);
  if (shape.size() != 2 || resolveAxis(step.node.integer("gather_axis", 0), 2) != 0 ||
      resolveAxis(step.node.integer("quantize_axis", 1), 2) != 1 ||
      !llvm::is_contained({DataType::U8, DataType::U4, DataType::I4}, levels->type))
    refuse("must gather whole rows of a matrix that is quantized along them");
  bool isBytes = levels->type == DataType::U8;
  int64_t bits = isBytes ? step.node.integer("bits", 4) : 4;
  int64_t depth = isBytes && bits == 4 ? 2 * shape[1] : shape[1];
  Data table =
      blocksOf(step, *levels, {bits, step.node.integer("block_size", 128), shape[0], depth});
  step.give(lookUp(step.state, table, step.has(1) ? step.inputs[1] : Value()));
}

/// Bytes with one scale, or with one for each entry of `axis`.
Data channelsOf(Step &step, const Constant &levels, const Formula *scales,
                const Formula *zeroPoints, int64_t axis) {
  if (!llvm::is_contained({DataType::I8, DataType::U8}, levels.type))
    refuse("has quantized weights that are not bytes, which is not supported");
  Array all = Array::of(levels);
  Channels channels{&levels, step.state.prober.constant(scales), {0}, 1, scales->name};
  if (zeroPoints) {
    channels.zeroPoints = step.state.prober.constant(zeroPoints);
    channels.scaledBy += " and " + zeroPoints->name;
  }
  size_t count = std::max(channels.scales.size(), channels.zeroPoints.size());
  if (count != 1)
    axis = resolveAxis(axis, all.rank());
  for (std::vector<double> *list : {&channels.scales, &channels.zeroPoints}) {
    if (list->size() != 1 && (count == 1 || std::cmp_not_equal(list->size(), all.shape()[axis])))
      refuse("needs one scale and zero point, or one for each channel");
    if (list->size() == 1)
      list->resize(count, list->front());
  }
  channels.stride = count == 1 ? 1 : all.strides()[axis];
  return Data::make(std::move(channels), View::of(all.shape()));
}

void translateDequantizeLinear(Step &step) {
  if (step.node.integer("block_size", 0) != 0)
    refuse("has blocks, which is not supported; quantize to MatMulNBits instead");
  const Formula *zeroPoints = step.has(2) ? step.formula(2) : nullptr;
  const Formula *levels = step.findFormula(0);
  if (levels && !levels->mayVary)
    return step.give(channelsOf(step, step.constant(0), step.formula(1), zeroPoints,
                                step.node.integer("axis", 1)));

  // Rows of an embedding are looked up as integers first.
  const Constant *table = nullptr;
  Value indices;
  if (const Lookup *lookup = step.find<Lookup>(0)) {
    table = lookup->table;
    indices = lookup->ids;
  } else if (levels && levels->node && levels->node->op == "Gather" && levels->inputs.size() == 2 &&
             levels->inputs[0] && levels->inputs[1] && levels->node->integer("axis", 0) == 0) {
    table = levels->inputs[0]->constant;
    indices = levels->inputs[1];
  }
  if (!table || !step.state.prober.number(step.formula(1)))
    refuse("has quantized activations, which is not supported; quantize the weights alone");
  step.give(lookUp(step.state, channelsOf(step, *table, step.formula(1), zeroPoints, 0), indices));
}

void translateDynamicQuantizeLinear(Step &step) {
  Data input = step.data(0);
  step.state.dropsRounding = true;
  step.give(Data::make(Rounded{Rounded::Levels, &step.node, input}, input.view));
  step.give(Data::make(Rounded{Rounded::Scale, &step.node, input}, {}), 1);
  step.give(Data::make(Rounded{Rounded::ZeroPoint, &step.node, input}, {}), 2);
}

const Rounded *findRounded(const Step &step, size_t input, Rounded::Role role) {
  const Rounded *found = step.find<Rounded>(input);
  return found && found->role == role ? found : nullptr;
}

void translateMatMulInteger(Step &step) {
  const Rounded *levels = findRounded(step, 0, Rounded::Levels);
  const Rounded *zeroPoint = findRounded(step, 2, Rounded::ZeroPoint);
  if (!levels || !zeroPoint || levels->quantizer != zeroPoint->quantizer)
    refuse("must take its first input and zero point from one DynamicQuantizeLinear");
  Data input = levels->input.seenAs(step.data(0).view);
  const Constant &weights = step.constant(1);
  if (weights.stored.shape.size() != 2)
    refuse("needs a matrix of weights");
  widthOf(input);
  step.give(Data::make(Rounded{Rounded::Product, levels->quantizer, input, &weights,
                               step.has(3) ? step.formula(3) : nullptr},
                       input.view.endingIn(weights.stored.shape[1])));
}

Data projectByChannels(Step &step, const Data &input, const Constant &weights,
                       const Formula *scales, const Formula *zeroPoints) {
  Data matrix = channelsOf(step, weights, scales, zeroPoints, 1);
  return step.emitter().project(step.node, input, matrix.seenAs(matrix.view.swap(0, 1)));
}

void translateDynamicQuantizeMatMul(Step &step) {
  step.state.dropsRounding = true;
  Data product = projectByChannels(step, step.data(0), step.constant(1), step.formula(2),
                                   step.has(3) ? step.formula(3) : nullptr);
  step.give(step.has(4) ? step.emitter().add(product, step.data(4)) : product);
}

} // namespace

Data blocksOf(Step &step, const Constant &levels, const Blocks &blocks) {
  auto [bits, group, rows, depth, isPadded, scalesInput, zeroPointsInput] = blocks;
  if (!llvm::is_contained({4, 8}, bits) || !llvm::is_contained({0, 32, 64, 128, 256}, group) ||
      (isPadded && group == 0))
    refuse("has {0} bits in blocks of {1}; quantize to 4 or 8, in blocks of 32 to 256", bits,
           group);
  if (countElements({rows, depth}) == 0 || (!isPadded && depth * bits % 8 != 0))
    refuse("has rows of weights that are not whole bytes");
  int64_t groups = group == 0 ? 1 : divideCeilSigned(depth, group);
  const Constant &scales = step.constant(scalesInput);
  if (!scales.stored.type || scales.stored.elementCount() != rows * groups)
    refuse("needs a floating-point scale for each of {0} blocks in {1} rows", groups, rows);
  Quantization quantization{.bits = bits,
                            .isSigned = levels.type == DataType::I4,
                            .depth = depth,
                            .groupSize = group,
                            .scales = scales.stored};

  if (step.has(zeroPointsInput) && step.constant(zeroPointsInput).type != levels.type)
    refuse("has zero points that are not integers like its weights, which is not supported");
  if (step.has(zeroPointsInput) && levels.type == DataType::U8) {
    quantization.zeroPoints =
        asRowsOfBytes(step.constant(zeroPointsInput), rows, divideCeilSigned(groups * bits, 8));
    quantization.zeroPointBits = bits;
  } else if (step.has(zeroPointsInput) || levels.type == DataType::U4) {
    // ONNX's own 4-bit types do not start each row at a byte, and their default is 0.
    Array points = step.has(zeroPointsInput) ? Array::of(step.constant(zeroPointsInput))
                                             : Array::filled(levels.type, {rows, groups}, 0);
    if (points.count() != rows * groups)
      refuse("needs a zero point for each scale");
    quantization.zeroPoints = holdBytes(step.node.label(), step.state.evaluator.read(points));
  }
  StoredTensor tensor = asRowsOfBytes(levels, rows, (isPadded ? groups * group : depth) * bits / 8);
  tensor.quantization = std::make_shared<Quantization>(std::move(quantization));
  return Data::make(Stored{tensor}, View::of({rows, depth}));
}

bool translateRescaling(Step &step) {
  for (size_t side : {0, 1}) {
    const Rounded *scale = findRounded(step, side, Rounded::Scale);
    const Rounded *product = findRounded(step, 1 - side, Rounded::Product);
    if (scale && !scale->detail && step.findFormula(1 - side)) {
      Rounded both = *scale;
      both.detail = step.formula(1 - side);
      View view = step.state.prober.viewOf(both.detail);
      if (view.rank() > 1)
        refuse("needs one scale, or one for each channel");
      step.give(Data::make(both, view));
      return true;
    }
    if (scale && scale->detail && product && product->quantizer == scale->quantizer) {
      Data result = projectByChannels(step, product->input, *product->weights, scale->detail,
                                      product->detail);
      if (result.view != step.data(1 - side).view)
        refuse("scales a product of integers that has been rearranged, which is not supported");
      step.give(result);
      return true;
    }
  }
  return false;
}

void addQuantizedRules(DataRules &rules) {
  rules.insert({
      {"DequantizeLinear", translateDequantizeLinear},
      {"DynamicQuantizeLinear", translateDynamicQuantizeLinear},
      {"MatMulInteger", translateMatMulInteger},
      {"com.microsoft.DynamicQuantizeMatMul", translateDynamicQuantizeMatMul},
      {"com.microsoft.GatherBlockQuantized", translateGatherBlockQuantized},
      {"com.microsoft.MatMulNBits", translateMatMulNBits},
  });
}

} // namespace diecast::onnx
