// Views are strides, as in NumPy, except that one axis may take several nested loops. So the
// queries among [group, queries + 2, size] rows are still one matrix.
#include "compiler/import/StoredTensor.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

namespace diecast {
using Runs = StoredTensor::Runs;

static int64_t productOf(llvm::ArrayRef<int64_t> sizes) {
  uint64_t product = 1;
  for (uint64_t size : sizes)
    product = llvm::SaturatingMultiply(product, size);
  return std::min<uint64_t>(product, INT64_MAX);
}

/// The loops of each axis, if no loop straddles two axes in a way that cannot be cut.
static std::optional<std::vector<Runs>> runsByAxis(const StoredTensor &tensor) {
  if (tensor.elementCount() == 0)
    return std::nullopt;
  Runs left = tensor.layout();
  std::vector<Runs> axes(tensor.shape.size());
  for (auto [size, runs] : llvm::reverse(llvm::zip_equal(tensor.shape, axes))) {
    for (int64_t needed = size; needed > 1;) {
      StoredTensor::Run inner = left.pop_back_val();
      int64_t taken = std::min(needed, inner.size);
      if (needed % taken != 0 || inner.size % taken != 0)
        return std::nullopt;
      runs.insert(runs.begin(), {taken, inner.stride});
      if (taken < inner.size)
        left.push_back({inner.size / taken, inner.stride * taken});
      needed /= taken;
    }
  }
  return axes;
}

int64_t StoredTensor::elementCount() const { return productOf(shape); }

Runs StoredTensor::layout() const {
  if (runs.empty())
    return {{elementCount(), 1}};
  Runs merged;
  for (Run run : runs) {
    if (run.size == 1)
      continue;
    if (!merged.empty() && merged.back().stride == run.size * run.stride)
      merged.back() = {merged.back().size * run.size, run.stride};
    else
      merged.push_back(run);
  }
  return merged.empty() ? Runs{{1, 1}} : merged;
}

std::optional<StoredTensor> StoredTensor::reshape(llvm::ArrayRef<int64_t> to) const {
  if (llvm::any_of(to, [](int64_t size) { return size < 0; }) || productOf(to) != elementCount())
    return std::nullopt;
  StoredTensor view = *this;
  view.shape = to;
  return view;
}

std::optional<StoredTensor> StoredTensor::permute(llvm::ArrayRef<int64_t> order) const {
  auto axes = runsByAxis(*this);
  llvm::SmallVector<int64_t> sorted(order);
  llvm::sort(sorted);
  if (!axes || !llvm::equal(sorted, llvm::seq<int64_t>(std::ssize(shape))))
    return std::nullopt;
  StoredTensor view = *this;
  view.runs.clear();
  for (auto [size, axis] : llvm::zip_equal(view.shape, order)) {
    size = shape[axis];
    view.runs.append((*axes)[axis]);
  }
  return view;
}

std::optional<StoredTensor> StoredTensor::select(size_t axis, int64_t first, int64_t count) const {
  auto axes = runsByAxis(*this);
  if (!axes || axis >= shape.size() || first < 0 || count < 1 || first > shape[axis] - count)
    return std::nullopt;
  if (count == shape[axis])
    return *this;
  Run &outer = (*axes)[axis].front();
  int64_t inner = shape[axis] / outer.size;
  if (first % inner != 0 || count % inner != 0)
    return std::nullopt;

  StoredTensor view = *this;
  view.offset += first / inner * outer.stride * (bytes / elementCount());
  view.bytes = bytes / shape[axis] * count;
  view.shape[axis] = count;
  outer.size = count / inner;
  view.runs.clear();
  for (const Runs &ofAxis : *axes)
    view.runs.append(ofAxis);
  return view;
}

StoredTensor RowSelection::takeFrom(const StoredTensor &tensor) const {
  int64_t columns = tensor.elementCount() / (groups * period);
  StoredTensor inGroups = tensor.reshape({groups, period, columns}).value();
  return inGroups.select(1, first, count).value().reshape({selected(), columns}).value();
}

StoredTensor holdInMemory(const std::string &name, int64_t count, std::string bytes) {
  StoredTensor tensor;
  tensor.name = name;
  tensor.shape = {count};
  tensor.bytes = bytes.size();
  tensor.file = std::make_shared<InputFile>(InputFile::holding("the model", std::move(bytes)));
  return tensor;
}

StoredTensor holdFloats(const std::string &name, llvm::ArrayRef<double> values) {
  std::vector<float> floats(values.begin(), values.end());
  StoredTensor tensor =
      holdInMemory(name, std::ssize(values),
                   {reinterpret_cast<const char *>(floats.data()), floats.size() * sizeof(float)});
  tensor.type = format::ElementType::F32;
  return tensor;
}

StoredTensor computeFloats(const StoredTensor &origin, llvm::ArrayRef<int64_t> shape,
                           FloatSource source) {
  StoredTensor tensor;
  tensor.name = origin.name;
  tensor.typeName = "F32";
  tensor.type = format::ElementType::F32;
  tensor.shape = shape;
  tensor.bytes = tensor.elementCount() * sizeof(float);
  auto read = [source = std::move(source)](uint64_t offset, llvm::MutableArrayRef<char> bytes) {
    std::vector<float> numbers(bytes.size() / sizeof(float));
    llvm::Error failed = source(static_cast<int64_t>(offset / sizeof(float)), numbers);
    std::copy_n(reinterpret_cast<const char *>(numbers.data()), bytes.size(), bytes.data());
    return failed;
  };
  tensor.file = std::make_shared<InputFile>(
      InputFile::computing(origin.file->path(), tensor.bytes, std::move(read)));
  return tensor;
}

} // namespace diecast
