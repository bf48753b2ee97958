// A weight's name is that of its tensor, then the view. Weights files store those names, so their
// spelling may not change.
#include "compiler/onnx/Weights.h"

namespace diecast::onnx {
namespace {

constexpr int64_t mostRows = 1 << 22, mostColumns = 1 << 18;

std::string nameView(const StoredTensor &tensor, const View &view) {
  std::string name = llvm::formatv("{0}[{1}", tensor.name, view.offset);
  for (const Axis &axis : view.axes) {
    name += ";";
    for (Run run : merge(axis))
      name += llvm::formatv(" {0}:{1}", run.size, run.stride);
  }
  return name + "]";
}

/// `tensor` is row-major, with elements of whole bytes.
StoredTensor applyView(StoredTensor tensor, const View &view) {
  uint64_t width = tensor.bytes / tensor.elementCount();
  tensor.offset += view.offset * width;
  tensor.shape.clear();
  for (const Axis &axis : view.axes) {
    tensor.shape.push_back(featuresOf(axis));
    for (Run run : axis)
      tensor.runs.push_back({run.size, run.stride});
  }
  tensor.bytes = tensor.elementCount() * width;
  return tensor;
}

/// For a matrix whose rows each lie within one of `count` channels: the view of those channels.
View channelsOfRows(const View &matrix, int64_t stride, int64_t count) {
  View channels{{matrix.axes[0]}, matrix.offset / stride};
  int64_t last = channels.offset;
  bool fits = matrix.offset % stride == 0;
  for (Run &run : channels.axes[0]) {
    fits &= run.stride % stride == 0;
    run.stride /= stride;
    last += (run.size - 1) * run.stride;
  }
  int64_t extent = 0;
  for (Run run : matrix.axes[1])
    extent += run.stride % (stride * count) == 0 ? 0 : (run.size - 1) * run.stride;
  if (!fits || last >= count || extent >= stride)
    refuse("uses quantized weights along another axis than they were quantized for");
  return channels;
}

StoredTensor selectBlocks(const StoredTensor &whole, const View &matrix) {
  auto quantization = std::make_shared<Quantization>(*whole.quantization);
  int64_t depth = quantization->depth, rowCount = whole.shape[0];
  if (merge(matrix.axes[1]) != merge({Run{depth, 1}}))
    refuse("uses a part of each row of quantized weights");
  View rows = channelsOfRows(matrix, depth, rowCount);
  auto select = [&](const StoredTensor &part) {
    int64_t width = part.elementCount() / rowCount;
    View view{{rows.axes[0], {Run{width, 1}}}, rows.offset * width};
    for (Run &run : view.axes[0])
      run.stride *= width;
    return applyView(part, view);
  };
  quantization->scales = select(quantization->scales);
  if (quantization->zeroPoints)
    quantization->zeroPoints = select(*quantization->zeroPoints);
  StoredTensor levels = select(whole);
  levels.quantization = quantization;
  return levels;
}

StoredTensor selectChannels(const Channels &whole, const View &matrix) {
  int64_t count = std::ssize(whole.scales);
  View rows = count == 1 ? View{{{Run{featuresOf(matrix.axes[0]), 0}}}, 0}
                         : channelsOfRows(matrix, whole.stride, count);
  std::vector<double> scales, zeroPoints;
  for (int64_t row = 0, end = featuresOf(rows.axes[0]); row < end; ++row) {
    int64_t channel = rows.offset, rest = row;
    for (Run run : llvm::reverse(rows.axes[0]))
      channel += std::exchange(rest, rest / run.size) % run.size * run.stride;
    scales.push_back(whole.scales[channel]);
    zeroPoints.push_back(whole.zeroPoints[channel]);
  }
  StoredTensor levels = applyView(whole.levels->stored, matrix);
  Quantization quantization{.bits = 8,
                            .isSigned = whole.levels->type == DataType::I8,
                            .depth = levels.shape[1],
                            .scales = holdFloats(levels.name, scales)};
  if (llvm::any_of(zeroPoints, [&](double z) { return z != (quantization.isSigned ? 0 : 128); }))
    quantization.zeroPoints = holdBytes(levels.name, zeroPoints);
  levels.quantization = std::make_shared<Quantization>(std::move(quantization));
  return levels;
}

} // namespace

StoredTensor holdBytes(const std::string &name, llvm::ArrayRef<double> values) {
  std::string bytes;
  for (double value : values)
    bytes += static_cast<char>(toInteger(value));
  return holdInMemory(name, std::ssize(values), std::move(bytes));
}

Tensor Weights::define(StoredTensor tensor, const std::string &name, mlir::RankedTensorType type) {
  checkpoint.define(name, std::move(tensor));
  return {builder, builder.create<llm::WeightOp>(type, name)};
}

Weights::Matrix Weights::describe(const Data &data, bool isExact) const {
  const Stored *stored = data.as<Stored>();
  const Channels *channels = data.as<Channels>();
  if ((!stored && !channels) || data.view.rank() != 2 || data.view.dynamicAxis())
    refuse("needs a matrix of weights, since only attention may multiply two activations");
  Shape shape = data.view.shapeAt({});
  if (llvm::is_contained(shape, 0) || shape[0] > mostRows || shape[1] > mostColumns)
    refuse("has weights of {0}, and the limits are 1 to {1} rows and 1 to {2} columns",
           spellShape(shape), mostRows, mostColumns);

  StoredTensor tensor = channels                      ? selectChannels(*channels, data.view)
                        : stored->tensor.quantization ? selectBlocks(stored->tensor, data.view)
                                                      : applyView(stored->tensor, data.view);
  std::string name = nameView(tensor, data.view);
  mlir::Type element = matrixType;
  mlir::Attribute encoding;
  if (const Quantization *quantization = tensor.quantization.get()) {
    encoding = llm::QuantizedAttr::of(builder.getContext(),
                                      quantization->formatFor(llm::elementTypeOf(element)));
    name += " by " + (channels ? channels->scaledBy : quantization->scales.name);
    if (!channels && quantization->zeroPoints)
      name += " and " + quantization->zeroPoints->name;
  } else if (isExact) {
    element = builder.getF32Type();
    name += " exact";
  }
  return {std::move(tensor), name, mlir::RankedTensorType::get(shape, element, encoding)};
}

Tensor Weights::matrix(const Data &data, bool isExact) {
  auto [tensor, name, type] = describe(data, isExact);
  return define(std::move(tensor), name, type);
}

Tensor Weights::stack(llvm::ArrayRef<Data> matrices) {
  Matrix first = describe(matrices.front(), /*isExact=*/false);
  for (auto [expert, data] : llvm::enumerate(matrices))
    checkpoint.define(nameInStack(first.name, expert), describe(data, /*isExact=*/false).tensor);
  Shape shape = {std::ssize(matrices), first.type.getDimSize(0), first.type.getDimSize(1)};
  return {builder, builder.create<llm::WeightOp>(first.type.clone(shape), first.name)};
}

Tensor Weights::vector(const Stored &stored, int64_t offset, const Axis &runs) {
  if (stored.tensor.quantization)
    refuse("uses quantized weights outside a matmul or a lookup");
  View view{{runs}, offset};
  return define(applyView(stored.tensor, view), nameView(stored.tensor, view),
                mlir::RankedTensorType::get({featuresOf(runs)}, builder.getF32Type()));
}

} // namespace diecast::onnx
