// A model's tensors by name: those of its safetensors files, and views that an importer defines.
#pragma once

#include "compiler/import/Safetensors.h"

#include <set>

namespace diecast {

/// Tensors go by their names with or without the base model's prefix, as in transformers.
class Checkpoint {
public:
  /// A wrong configuration misses hundreds of tensors, and a message names this many.
  static constexpr size_t listedTensors = 5;

  /// Reads headers only.
  static llvm::Expected<Checkpoint> open(llvm::StringRef folder);
  /// Whether the folder has no safetensors file and no index of any.
  static bool isAbsentFrom(llvm::StringRef folder);

  /// An empty one, for an importer of another format to `define` tensors in. Messages name
  /// `origin`.
  Checkpoint(llvm::StringRef origin, std::vector<std::string> paths)
      : folder(origin), filePaths(std::move(paths)) {}

  /// Adds a tensor that must be claimed.
  llvm::Error add(llvm::StringRef name, StoredTensor tensor);
  /// Gives a view, or a tensor of any file, this exact name. It need never be claimed.
  void define(llvm::StringRef name, StoredTensor tensor) {
    defined[name.str()] = std::move(tensor);
  }
  /// Adds a tensor that must be claimed, in the place of any of that name. `mainType` stays as it
  /// is.
  void replace(llvm::StringRef name, StoredTensor tensor);
  const StoredTensor *find(llvm::StringRef name) const;
  static bool isSameName(llvm::StringRef one, llvm::StringRef other);
  /// The type that most bytes of the safetensors files have.
  format::ElementType mainType() const;
  /// Every file that was opened.
  const std::vector<std::string> &paths() const { return filePaths; }

  /// Checks that the model can use the tensor as a weight of this shape, and notes the use. It is
  /// of a float type, unless `typeName` is "I32" or a type of one byte.
  llvm::Error claim(llvm::StringRef name, llvm::ArrayRef<int64_t> shape,
                    llvm::StringRef typeName = "");
  /// Claims the vector `name` if there is one and it is all zeros. It reads it.
  llvm::Error claimIfZero(llvm::StringRef name);
  /// Each tensor with `from` in its name goes by the name that has `to` there.
  llvm::Error rename(llvm::StringRef from, llvm::StringRef to);
  /// Drops the tensors whose names start so.
  void forget(llvm::StringRef prefix);
  /// Drops the tensors whose names end in a dot and one of `parts`.
  void forgetParts(llvm::ArrayRef<llvm::StringRef> parts);
  /// A tensor that nothing claimed stands for mathematics that the model would leave out.
  llvm::Error checkAllClaimed() const;

  /// Whether two claimed tensors of one shape hold the same numbers. It reads them.
  llvm::Expected<bool> areEqual(llvm::StringRef left, llvm::StringRef right) const;
  /// From now on, `areEqual` and `claimIfZero` read nothing, and assume the best.
  void keepToHeaders() { headersOnly = true; }
  bool keepsToHeaders() const { return headersOnly; }

private:
  llvm::Error readIndex(llvm::StringRef path);

  std::string folder;
  std::vector<std::string> filePaths;
  StoredTensors tensors;
  StoredTensors defined;
  std::set<std::string, std::less<>> claimed;
  /// The main type before the first replacement.
  std::optional<format::ElementType> originalType;
  bool headersOnly = false;
};

/// If `path` is, or is a folder of, a model in a form that cannot be compiled, says what it is and
/// what to do.
llvm::Error refuseForeignFormat(llvm::StringRef path);

} // namespace diecast
