// Nothing is converted here. Each matrix becomes views of its tensors, which the packer reads.
#include "compiler/import/Prequantized.h"

#include "compiler/support/Failure.h"

#include "llvm/ADT/Sequence.h"

#include <numeric>

namespace diecast {
namespace {

using Layout = MatrixFormat::Layout;
using llvm::divideCeilSigned;

std::vector<int64_t> withoutOnes(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

llvm::Expected<std::vector<int32_t>> readWords(const StoredTensor &tensor) {
  std::vector<int32_t> words(tensor.elementCount());
  DIECAST_CHECK(
      tensor.file->read(tensor.offset, {reinterpret_cast<char *>(words.data()), tensor.bytes}));
  return words;
}

/// The tensors of one matrix.
class MatrixParts {
public:
  MatrixParts(Checkpoint &checkpoint, MatrixFormat format, llvm::StringRef module, int64_t rows,
              int64_t depth)
      : checkpoint(checkpoint), format(format), stem(module.str() + "."), rows(rows), depth(depth),
        groups(format.groupSize ? divideCeilSigned(depth, format.groupSize) : 1),
        inWord(32 / format.bits) {}

  llvm::Expected<QuantizedMatrix> claimAll() && {
    result.bits = format.bits;
    result.depth = depth;
    result.groupSize = format.groupSize;
    result.isFloat = format.layout == Layout::Fp8;
    result.isMxfp4 = format.layout == Layout::Mxfp4;
    result.isSymmetric = !format.hasZeroPoints;
    bool isTurned = format.layout == Layout::Gptq || format.layout == Layout::Awq;
    DIECAST_CHECK(isTurned ? claimOutputsLast() : claimOutputsFirst());
    DIECAST_CHECK(readColumnOrder(isTurned ? "g_idx" : "weight_g_idx"));
    return QuantizedMatrix{std::move(levels), std::move(result)};
  }

private:
  const StoredTensor *find(llvm::StringRef part) const {
    return checkpoint.find(stem + part.str());
  }

  /// An empty `typeName` is any float of 16 or 32 bits.
  llvm::Error claim(llvm::StringRef part, llvm::StringRef typeName, llvm::ArrayRef<int64_t> shape,
                    StoredTensor &tensor) {
    DIECAST_CHECK(checkpoint.claim(stem + part.str(), shape, typeName));
    tensor = *find(part);
    return llvm::Error::success();
  }

  llvm::Error claimTurned(llvm::StringRef part, llvm::StringRef typeName,
                          llvm::ArrayRef<int64_t> shape, StoredTensor &tensor) {
    DIECAST_CHECK(claim(part, typeName, shape, tensor));
    tensor = tensor.permute({1, 0}).value_or(tensor);
    return llvm::Error::success();
  }

  /// For scales or zero points. Quantizers differ in which axes of size 1 they keep.
  llvm::Error claimForGroups(llvm::StringRef part, llvm::StringRef typeName, StoredTensor &tensor) {
    std::vector<int64_t> shape = {divideCeilSigned(rows, result.rowsPerScale), groups};
    if (find(part) && withoutOnes(find(part)->shape) == withoutOnes(shape))
      shape = find(part)->shape;
    return claim(part, typeName, shape, tensor);
  }

  /// Symmetric formats store the middle of the range, or nothing.
  bool takesZeroPoints(llvm::StringRef part) const { return format.hasZeroPoints || find(part); }

  Quantization::Slots slotsInOrder() const { return llvm::to_vector<8>(llvm::seq<int>(inWord)); }

  /// GPTQ and AWQ.
  llvm::Error claimOutputsLast() {
    bool isAwq = format.layout == Layout::Awq;
    if (rows % inWord != 0 || (!isAwq && depth % inWord != 0))
      return makeError("{0}qweight cannot hold {1} by {2} weights in whole words; check that the "
                       "configuration and the weights belong together",
                       stem, rows, depth);
    DIECAST_CHECK(claimTurned("scales", "", {groups, rows}, result.scales));
    if (takesZeroPoints("qzeros"))
      DIECAST_CHECK(
          claimTurned("qzeros", "I32", {groups, rows / inWord}, result.zeroPoints.emplace()));
    result.zeroPointOffset = format.zeroPointOffset;
    result.offsetsWholeWords = format.offsetsWholeWords;
    if (isAwq) {
      result.levelSlots = result.zeroPointSlots = {0, 4, 1, 5, 2, 6, 3, 7};
      return claimTurned("qweight", "I32", {depth, rows / inWord}, levels);
    }
    result.zeroPointSlots = slotsInOrder();
    if (format.hasZeroPoints && format.mayLoseZeroPoints && !checkpoint.keepsToHeaders())
      DIECAST_CHECK(refuseLostZeroPoints(*find("qzeros")));
    return claimTurned("qweight", "I32", {depth / inWord, rows}, levels);
  }

  /// A 0 is stored as a slot of ones. A packer that loses zero points sets all later slots too, and
  /// any other shows itself by a later slot that it left alone.
  llvm::Error refuseLostZeroPoints(const StoredTensor &stored) const {
    std::vector<int32_t> words;
    DIECAST_CHECK(readWords(stored).moveInto(words));
    bool isLost = false;
    int32_t ones = (1 << format.bits) - 1;
    for (int32_t word : words)
      for (int slot = 0; slot < inWord - 1; ++slot, word >>= format.bits) {
        if ((word & ones) == ones && word != -1)
          return llvm::Error::success();
        isLost |= word == -1;
      }
    if (!isLost)
      return llvm::Error::success();
    return makeError("{0}: tensor {1} has lost zero points, since its packer overwrote those that "
                     "follow a 0; quantize the model again with GPTQModel, or with sym set to true",
                     stored.file->path(), stored.name);
  }

  /// compressed-tensors, ModelOpt, MXFP4 and the fp8 kinds.
  llvm::Error claimOutputsFirst() {
    if (result.isMxfp4) {
      DIECAST_CHECK(claimForGroups("weight_scale", "U8", result.scales));
      return claim("weight", "U8", {rows, groups * format.groupSize / 2}, levels);
    }
    llvm::StringRef part =
        result.isFloat && find("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    if (result.isFloat && format.groupSize != 0)
      result.rowsPerScale = MatrixFormat::fp8Block;
    else if (find(part) && find(part)->elementCount() == 1)
      result.rowsPerScale = rows;
    DIECAST_CHECK(claimForGroups(part, "", result.scales));
    if (result.isFloat)
      return claim("weight", "F8_E4M3", {rows, depth}, levels);

    result.isSigned = format.layout != Layout::Packed;
    DIECAST_CHECK(claimZeroPoints("weight_zero_point"));
    if (format.layout == Layout::Packed) {
      // The configuration gives the shape too.
      checkpoint.forget(stem + "weight_shape");
      return claim("weight_packed", "I32", {rows, divideCeilSigned(depth, inWord)}, levels);
    }
    if (format.layout == Layout::RowPairs) {
      result.levelSlots = {0, 1};
      return claim("weight", "U8", {divideCeilSigned(rows, 2), depth}, levels);
    }
    result.levelsFillBytes = true;
    return claim("weight", "I8", {rows, depth}, levels);
  }

  /// compressed-tensors packs them as it does the levels, or else leaves them as signed bytes.
  llvm::Error claimZeroPoints(llvm::StringRef part) {
    if (!takesZeroPoints(part))
      return llvm::Error::success();
    StoredTensor &zeroPoints = result.zeroPoints.emplace();
    if (format.layout == Layout::Packed && find(part) && find(part)->typeName == "I32") {
      result.zeroPointSlots = slotsInOrder();
      return claim(part, "I32", {divideCeilSigned(rows, inWord * result.rowsPerScale), groups},
                   zeroPoints);
    }
    result.zeroPointOffset = result.isSigned ? 0 : 1 << (format.bits - 1);
    return claimForGroups(part, "I8", zeroPoints);
  }

  /// `part` has the group of each column. Sorted by it, each group's columns are neighbours again.
  llvm::Error readColumnOrder(llvm::StringRef part) {
    bool mayBeReordered = format.isReordered && groups > 1;
    if (!find(part) && !mayBeReordered)
      return llvm::Error::success();
    StoredTensor stored;
    DIECAST_CHECK(claim(part, "I32", {depth}, stored));
    std::vector<int32_t> order(depth), groupOf;
    std::iota(order.begin(), order.end(), 0);
    if (checkpoint.keepsToHeaders()) {
      if (mayBeReordered)
        result.columnOrder = order;
      return llvm::Error::success();
    }

    DIECAST_CHECK(readWords(stored).moveInto(groupOf));
    auto refuse = [&](llvm::StringRef fault) {
      return makeError("{0}: tensor {1} {2}; check the model", stored.file->path(), stored.name,
                       fault);
    };
    if (!llvm::is_sorted(groupOf)) {
      if (!format.isReordered)
        return refuse("reorders the columns, though neither desc_act nor actorder says so");
      llvm::stable_sort(order, [&](int32_t a, int32_t b) { return groupOf[a] < groupOf[b]; });
      result.columnOrder = order;
    }
    for (int64_t k = 0; k < depth; ++k)
      if (groupOf[order[k]] != (format.groupSize ? k / format.groupSize : 0))
        return refuse("does not give group_size columns to each group");
    return llvm::Error::success();
  }

  Checkpoint &checkpoint;
  MatrixFormat format;
  std::string stem;
  int64_t rows, depth, groups;
  /// The integers in 32 bits.
  int inWord;
  StoredTensor levels;
  Quantization result;
};

} // namespace

bool holdsQuantized(const Checkpoint &checkpoint, llvm::StringRef module) {
  auto find = [&](const char *part) { return checkpoint.find(module.str() + part); };
  const StoredTensor *plain = find(".weight");
  return plain ? !plain->type : find(".qweight") || find(".weight_packed");
}

llvm::Expected<QuantizedMatrix> claimQuantized(Checkpoint &checkpoint, MatrixFormat format,
                                               llvm::StringRef module, int64_t rows,
                                               int64_t depth) {
  return MatrixParts(checkpoint, format, module, rows, depth).claimAll();
}

void forgetActivationScales(Checkpoint &checkpoint) {
  checkpoint.forgetParts({"input_scale", "input_scale_ub", "input_zero_point", "activation_scale",
                          "output_scale", "output_zero_point", "kv_scale", "k_scale", "v_scale",
                          "q_scale", "prob_scale", "k_zero_point", "v_zero_point", "q_zero_point",
                          "k_bias", "v_bias"});
}

} // namespace diecast
