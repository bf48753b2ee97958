// Elements that are neighbours in the file are read straight into place. A row of a transposed view
// has one element in each row of the file, so many such rows are read at once and then kept.
#include "compiler/import/TensorReader.h"

#include "compiler/import/Elements.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

namespace diecast {

static int64_t widthOf(const StoredTensor &tensor) { return tensor.bytes / tensor.elementCount(); }

/// How many elements past the first one the file has element `index`.
static int64_t distanceOf(llvm::ArrayRef<StoredTensor::Run> layout, int64_t index) {
  int64_t distance = 0;
  for (StoredTensor::Run run : llvm::reverse(layout)) {
    distance += index % run.size * run.stride;
    index /= run.size;
  }
  return distance;
}

/// A copy of a size that is known when compiling is one move.
static void copyElement(char *to, const char *from, int64_t width) {
  if (width == 2)
    std::memcpy(to, from, 2);
  else if (width == 4)
    std::memcpy(to, from, 4);
  else
    std::memcpy(to, from, width);
}

/// Reads whole runs of the innermost loop, which are called rows here.
static llvm::Error readAcross(const StoredTensor &tensor, int64_t firstRow, int64_t rows,
                              char *to) {
  StoredTensor::Runs layout = tensor.layout();
  auto [columns, stride] = layout.back();
  int64_t width = widthOf(tensor);
  std::vector<int64_t> starts;
  for (int64_t row = firstRow; row < firstRow + rows; ++row)
    starts.push_back(distanceOf(layout, row * columns));
  auto [lowest, highest] = std::ranges::minmax(starts);
  int64_t spanBytes = (highest - lowest + 1) * width;

  // Several columns at a time fill whole cache lines of each row.
  int64_t together = std::clamp<int64_t>(TensorReader::bandBytes / spanBytes, 1, 32);
  std::vector<char> spans(together * spanBytes);
  for (int64_t column = 0; column < columns; column += together) {
    int64_t count = std::min(together, columns - column);
    for (int64_t index = 0; index < count; ++index)
      DIECAST_CHECK(
          tensor.file->read(tensor.offset + (lowest + (column + index) * stride) * width,
                            llvm::MutableArrayRef(spans).slice(index * spanBytes, spanBytes)));
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t index = 0; index < count; ++index)
        copyElement(to + (row * columns + column + index) * width,
                    &spans[index * spanBytes + (starts[row] - lowest) * width], width);
  }
  return llvm::Error::success();
}

llvm::Error TensorReader::fetchBand(const StoredTensor &tensor, int64_t element) {
  // The two halves of a gate, each astride two bands.
  constexpr size_t mostBands = 4;
  int64_t columns = tensor.layout().back().size;
  int64_t rows = std::max<int64_t>(bandBytes / (columns * widthOf(tensor)), 1);
  int64_t firstRow = element / columns / rows * rows;
  auto band = llvm::find_if(bands, [&](const Band &kept) {
    return kept.tensor == &tensor && kept.first == firstRow * columns;
  });
  if (band == bands.end()) {
    band = bands.size() < mostBands ? bands.emplace(bands.end()) : std::prev(bands.end());
    rows = std::min(rows, tensor.elementCount() / columns - firstRow);
    band->tensor = nullptr;
    band->bytes.resize_for_overwrite(rows * columns * widthOf(tensor));
    DIECAST_CHECK(readAcross(tensor, firstRow, rows, band->bytes.data()));
    band->tensor = &tensor;
    band->first = firstRow * columns;
  }
  bands.splice(bands.begin(), bands, band);
  return llvm::Error::success();
}

llvm::Error TensorReader::read(const StoredTensor &tensor, int64_t first,
                               llvm::MutableArrayRef<char> bytes) {
  StoredTensor::Runs layout = tensor.layout();
  StoredTensor::Run inner = layout.back();
  // Elements this near, such as one tap of a convolution, are read with all that lies between.
  constexpr int64_t nearStride = 16;
  while (!bytes.empty()) {
    int64_t width = widthOf(tensor);
    size_t length = 0;
    if (inner.stride == 1) {
      length = std::min<size_t>(bytes.size(), (inner.size - first % inner.size) * width);
      DIECAST_CHECK(tensor.file->read(tensor.offset + distanceOf(layout, first) * width,
                                      bytes.take_front(length)));
    } else if (inner.stride <= nearStride) {
      int64_t count = std::min<int64_t>(std::ssize(bytes) / width, inner.size - first % inner.size);
      std::vector<char> span(((count - 1) * inner.stride + 1) * width);
      DIECAST_CHECK(tensor.file->read(tensor.offset + distanceOf(layout, first) * width, span));
      for (int64_t index = 0; index < count; ++index)
        copyElement(&bytes[index * width], &span[index * inner.stride * width], width);
      length = count * width;
    } else {
      DIECAST_CHECK(fetchBand(tensor, first));
      llvm::ArrayRef<char> ready = llvm::ArrayRef(bands.front().bytes)
                                       .drop_front((first - bands.front().first) * width)
                                       .take_front(bytes.size());
      llvm::copy(ready, bytes.begin());
      length = ready.size();
    }
    first += length / width;
    bytes = bytes.drop_front(length);
  }
  return llvm::Error::success();
}

llvm::Error TensorReader::readFloats(const StoredTensor &tensor, int64_t first,
                                     llvm::MutableArrayRef<float> numbers) {
  std::vector<char> stored(numbers.size() * format::byteWidth(tensor.type.value()));
  DIECAST_CHECK(read(tensor, first, stored));
  // Widening cannot overflow.
  std::ignore =
      convertElements(stored.data(), tensor.type.value(), reinterpret_cast<char *>(numbers.data()),
                      format::ElementType::F32, numbers.size());
  return llvm::Error::success();
}

} // namespace diecast
