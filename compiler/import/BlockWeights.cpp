// A row of blocks needs no other tensor, so any choice or order of rows is a view of the bytes.
#include "compiler/import/BlockWeights.h"

#include "compiler/import/Import.h"
#include "compiler/import/TensorReader.h"
#include "compiler/support/Faults.h"

namespace diecast {

StoredTensor asBlocks(StoredTensor stored, const BlockType &blocks) {
  stored.quantization = std::make_shared<Quantization>(
      Quantization{.depth = stored.shape.back() / blocks.bytes * blocks.depth, .blocks = &blocks});
  return stored;
}

StoredTensor dequantizeBlocks(const StoredTensor &matrix) {
  std::vector<int64_t> shape = matrix.shape;
  shape.back() = matrix.quantization->depth;
  return computeFloats(
      matrix, shape, [matrix](int64_t first, llvm::MutableArrayRef<float> numbers) -> llvm::Error {
        const BlockType &type = *matrix.quantization->blocks;
        int64_t skipped = first % type.depth;
        std::vector<char> bytes(llvm::divideCeil(skipped + numbers.size(), type.depth) *
                                type.bytes);
        DIECAST_CHECK(TensorReader().read(matrix, first / type.depth * type.bytes, bytes));
        QuantizedRow row;
        type.unpackRow(bytes, row);
        std::copy_n(row.dequantize(type.format).begin() + skipped, numbers.size(), numbers.begin());
        return llvm::Error::success();
      });
}

/// Returns the type of the blocks, or null if the matrix `name` of the weight is not in any.
static llvm::Expected<const BlockType *> defineBlocks(llm::WeightOp weight, const std::string &name,
                                                      const WeightViews &views,
                                                      Checkpoint &checkpoint) {
  auto found = views.find(name);
  llvm::ArrayRef<int64_t> shape = llm::shapeOf(weight).take_back(2);
  WeightView view = found != views.end()
                        ? found->second
                        : WeightView{name, shape, false, RowSelection::all(shape[0])};
  const StoredTensor *stored = checkpoint.find(view.source);
  if (!stored || !stored->quantization)
    return nullptr;
  std::array storedShape = {stored->shape[0], stored->quantization->depth};
  if (stored->shape.size() != 2 || shape.size() != 2 || view.column ||
      !llvm::equal(view.shape, storedShape))
    return makeError("{0}: tensor {1} is a {2} matrix of [{3}], but the model needs [{4}]; convert "
                     "the model again",
                     stored->file->path(), stored->name, stored->typeName,
                     llvm::iterator_range(storedShape), llvm::iterator_range(view.shape));
  DIECAST_CHECK(checkpoint.claim(view.source, stored->shape, stored->typeName));
  const BlockType *type = stored->quantization->blocks;
  checkpoint.define(name, view.rows.takeFrom(*stored));
  return type;
}

llvm::Error markBlocks(const Decoder &decoder, Checkpoint &checkpoint) {
  Faults faults(Checkpoint::listedTensors);
  decoder.module.get().walk([&](llm::WeightOp weight) {
    // The matrices of a stack are parts of one tensor, and so have one type.
    for (const std::string &name : storedNamesOf(weight))
      if (const BlockType *type = nullptr;
          faults.passes(defineBlocks(weight, name, decoder.views, checkpoint).moveInto(type)) &&
          type)
        llm::setFormat(weight, type->format);
  });
  return faults.take();
}

} // namespace diecast
