// Reads each run of rows that are neighbours in the checkpoint at once, and checks its numbers.
#include "compiler/weights/TensorPacker.h"

#include "compiler/import/Elements.h"
#include "compiler/support/Failure.h"
#include "compiler/weights/Float8.h"
#include "compiler/weights/PanelWriter.h"
#include "compiler/weights/Quantizer.h"
#include "compiler/weights/RecordWriter.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast {

static bool canQuantizeTo(format::WeightFormat format) {
  return format.codebook().empty() && !format.hasSuperblocks && !format.hasZeroPoints() &&
         !format.hasMinima();
}

static bool canFill(const StoredTensor &stored, const PackedTensor &tensor) {
  const Quantization *given = stored.quantization.get();
  if (!given)
    return stored.type && canQuantizeTo(tensor.format) &&
           stored.bytes ==
               tensor.sourceRows * tensor.sourceColumns * format::byteWidth(*stored.type);
  int64_t rows = given->rows ? given->rows->groups * given->rows->count : given->storedRows(stored);
  format::WeightFormat own = given->formatFor(tensor.format.type);
  bool keepsNumbers =
      tensor.format == own ||
      (given->blocks && !own.isE2M1() && tensor.format == own.asIntegers().withoutSuperblocks());
  return keepsNumbers && tensor.sourceRows == rows && tensor.sourceColumns == given->depth;
}

/// The depth in the whole groups that the search for scales takes.
static int64_t searchedDepth(const PackedTensor &tensor) {
  return static_cast<int64_t>(
      llvm::alignTo(tensor.sourceColumns, std::max<int64_t>(tensor.format.groupSize, 32)));
}

static llvm::Error tooLargeToQuantize(const PackedTensor &tensor) {
  return makeError("tensor {0} holds a number too large for {1}; use --quant none",
                   llvm::join(tensor.sources, " or "), tensor.format.name());
}

/// A recipe that did not fit would give wrong tokens and no other sign.
llvm::Error TensorPacker::checkRecipe(const PackedTensor &tensor) const {
  bool hasRoom = tensor.sourceColumns <= tensor.columns;
  if (tensor.hasPanels())
    hasRoom =
        tensor.columns ==
            (tensor.layout == format::WeightLayout::Records
                 ? format::RecordLayout(tensor.format, tensor.sourceColumns).panelBytes()
                 : format::PanelLayout(tensor.format, tensor.sourceColumns).panelBytes()) &&
        tensor.rows * tensor.matrixRowsInRow() >= tensor.sourceRows * std::ssize(tensor.sources);
  for (const std::string &name : tensor.sources) {
    const StoredTensor *stored = checkpoint.find(name);
    if (!stored || !hasRoom || !canFill(*stored, tensor))
      return makeError("internal error: the recipe for {0} does not fit tensor {1}", tensor.name,
                       name);
  }
  return llvm::Error::success();
}

llvm::Expected<llvm::StringRef> TensorPacker::pack(const PackedTensor &tensor, int64_t first,
                                                   int64_t end, const ColumnCosts *measured) {
  DIECAST_CHECK(checkRecipe(tensor));
  while (!tensor.hasPanels() && end > first && !tensor.sourceOf(end - 1))
    --end;
  packed.assign((end - first) * tensor.rowBytes(), '\0');
  if (!tensor.hasPanels())
    DIECAST_CHECK(
        gatherRows(tensor, first, end, {packed.data(), tensor.format.type, tensor.rowBytes()}));
  else if (tensor.layout == format::WeightLayout::Records)
    DIECAST_CHECK(packQuantized(RecordWriter({tensor.format, tensor.sourceColumns}), tensor, first,
                                end, measured));
  else if (tensor.format.isQuantized())
    DIECAST_CHECK(packQuantized(PanelWriter({tensor.format, tensor.sourceColumns}), tensor, first,
                                end, measured));
  else
    DIECAST_CHECK(packPlainPanels(tensor, first, end));
  return packed;
}

/// It samples the rows of some x86 panels on any target, so that all get the same numbers.
llvm::Error TensorPacker::surveyColumns(const PackedTensor &tensor) {
  constexpr int64_t mostPanels = 32;
  if (surveyed == &tensor)
    return llvm::Error::success();
  PackedTensor sampled = tensor;
  sampled.layout = format::WeightLayout::Panels;
  int64_t panels =
      llvm::divideCeilSigned(tensor.sourceRows * std::ssize(tensor.sources), format::panelRows);
  int64_t depth = searchedDepth(tensor);
  ColumnSurvey survey(depth);
  std::vector<float> rows;
  for (int64_t index = 0, count = std::min(panels, mostPanels); index < count; ++index) {
    int64_t first = index * panels / count * format::panelRows;
    rows.assign(format::panelRows * depth, 0);
    DIECAST_CHECK(gatherRows(sampled, first, first + format::panelRows,
                             {reinterpret_cast<char *>(rows.data()), format::ElementType::F32,
                              depth * int64_t{sizeof(float)}}));
    for (int64_t row = 0; row < format::panelRows; ++row)
      survey.addRow(&rows[row * depth]);
  }
  guessed = {survey.importance()};
  surveyed = &tensor;
  return llvm::Error::success();
}

llvm::Error TensorPacker::packPlainPanels(const PackedTensor &tensor, int64_t first, int64_t end) {
  PanelWriter writer({tensor.format, tensor.sourceColumns});
  std::vector<char> rows;
  for (int64_t panel = first; panel < end; ++panel) {
    rows.assign(format::panelRows * writer.rowBytes(), 0);
    DIECAST_CHECK(gatherRows(tensor, panel * format::panelRows, (panel + 1) * format::panelRows,
                             {rows.data(), tensor.format.type, writer.rowBytes()}));
    writer.write(rows.data(), &packed[(panel - first) * tensor.rowBytes()]);
  }
  return llvm::Error::success();
}

llvm::Error TensorPacker::packQuantized(auto writer, const PackedTensor &tensor, int64_t first,
                                        int64_t end, const ColumnCosts *measured) {
  bool isGiven = checkpoint.find(tensor.sources.front())->quantization != nullptr;
  std::vector<QuantizedRow> rows(tensor.matrixRowsInRow());
  for (int64_t panel = first; panel < end; ++panel) {
    int64_t firstRow = panel * std::ssize(rows);
    DIECAST_CHECK(isGiven ? copyQuantized(tensor, firstRow, rows)
                          : quantize(tensor, firstRow, measured, rows));
    writer.write(rows, &packed[(panel - first) * tensor.rowBytes()]);
  }
  return llvm::Error::success();
}

llvm::Error TensorPacker::quantize(const PackedTensor &tensor, int64_t first,
                                   const ColumnCosts *measured, std::span<QuantizedRow> rows) {
  format::WeightFormat format = tensor.format;
  int64_t depth = searchedDepth(tensor);
  values.assign(rows.size() * depth, 0);
  DIECAST_CHECK(gatherRows(tensor, first, first + std::ssize(rows),
                           {reinterpret_cast<char *>(values.data()), format::ElementType::F32,
                            depth * int64_t{sizeof(float)}}));
  if (format.isFp8()) {
    for (auto [index, row] : llvm::enumerate(rows))
      if (!roundToE4M3(std::span(values).subspan(index * depth, depth), format.groupSize, row))
        return tooLargeToQuantize(tensor);
    return llvm::Error::success();
  }
  if (!measured)
    DIECAST_CHECK(surveyColumns(tensor));
  return quantizeRows(values, measured ? *measured : guessed, format, rows)
             ? llvm::Error::success()
             : tooLargeToQuantize(tensor);
}

llvm::Error TensorPacker::copyQuantized(const PackedTensor &tensor, int64_t first,
                                        std::span<QuantizedRow> rows) {
  for (auto [index, row] : llvm::enumerate(rows)) {
    row.clear();
    if (auto source = tensor.sourceOf(first + static_cast<int64_t>(index)))
      DIECAST_CHECK(quantizedReader.read(*checkpoint.find(tensor.sources[source->source]),
                                         source->row, tensor.format, row));
  }
  return llvm::Error::success();
}

llvm::Error TensorPacker::gatherRows(const PackedTensor &tensor, int64_t first, int64_t end,
                                     Rows to) {
  for (int64_t row = first, count = 0; row < end; row += count) {
    count = 1;
    auto start = tensor.sourceOf(row);
    if (!start)
      continue;
    for (; row + count < end; ++count) {
      auto next = tensor.sourceOf(row + count);
      if (!next || next->source != start->source || next->row != start->row + count)
        break;
    }
    DIECAST_CHECK(
        copyRows(tensor, *start, count, {to.data + (row - first) * to.stride, to.type, to.stride}));
  }
  return llvm::Error::success();
}

llvm::Error TensorPacker::copyRows(const PackedTensor &tensor, PackedTensor::SourceRow start,
                                   int64_t count, Rows to) {
  const StoredTensor &stored = *checkpoint.find(tensor.sources[start.source]);
  format::ElementType type = *stored.type;
  uint64_t storedRowBytes = tensor.sourceColumns * format::byteWidth(type);
  staging.resize_for_overwrite(count * storedRowBytes);
  DIECAST_CHECK(reader.read(stored, start.row * tensor.sourceColumns, staging));

  for (int64_t row = 0; row < count; ++row) {
    const char *from = &staging[row * storedRowBytes];
    Finiteness worst = findWorstElement(from, type, tensor.sourceColumns);
    if (worst == Finiteness::Infinite || (worst == Finiteness::NaN && refusesNaN))
      return makeError("{0}: tensor {1} holds {2}; check the checkpoint", stored.file->path(),
                       stored.name, worst == Finiteness::NaN ? "a NaN" : "an infinity");
    if (!convertElements(from, type, to.data + row * to.stride, to.type, tensor.sourceColumns))
      return makeError("{0}: tensor {1} holds a number too large for {2}; {3}", stored.file->path(),
                       stored.name, nameOf(to.type),
                       to.type == format::ElementType::F16 ? "use --dtype bf16"
                                                           : "check the checkpoint");
  }
  return llvm::Error::success();
}

} // namespace diecast
