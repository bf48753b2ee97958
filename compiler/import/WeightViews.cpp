// Nothing is read here. Each view is strides over a stored tensor, which the packer follows.
#include "compiler/import/WeightViews.h"

#include "compiler/support/Failure.h"

namespace diecast {

std::string WeightView::name() const {
  std::string text = source + (transposed ? ".T" : "");
  if (rows.count != rows.period)
    text += llvm::formatv("[{0}:{1}{2}]", rows.first, rows.first + rows.count,
                          rows.groups == 1 ? "" : "%" + std::to_string(rows.period));
  return column ? text + llvm::formatv("[:,{0}]", *column).str() : text;
}

llvm::Error defineView(Checkpoint &checkpoint, llvm::StringRef name, llvm::ArrayRef<int64_t> shape,
                       const WeightView &view) {
  DIECAST_CHECK(checkpoint.claim(view.source, view.shape));
  StoredTensor tensor = *checkpoint.find(view.source);
  if (view.transposed)
    tensor = tensor.permute({1, 0}).value();
  tensor = view.rows.takeFrom(tensor);
  if (view.column)
    tensor = tensor.select(1, *view.column, 1).value();
  checkpoint.define(name, tensor.reshape(shape).value());
  return llvm::Error::success();
}

/// Defines each expert's share of the stacked tensor `name`, if there is one, as `part` of a
/// module.
static llvm::Error cutStack(Checkpoint &checkpoint, const ExpertStack &stack,
                            const std::string &name, llvm::StringRef part) {
  const StoredTensor *stored = checkpoint.find(name);
  if (!stored)
    return llvm::Error::success();
  if (stored->shape.size() < 3 || stored->shape[0] != stack.count || stored->elementCount() == 0)
    return makeError("{0}: tensor {1} has shape [{2}], but the model needs a matrix for each of "
                     "{3} experts; check that its configuration and its weights belong together",
                     stored->file->path(), stored->name, llvm::iterator_range(stored->shape),
                     stack.count);
  DIECAST_CHECK(checkpoint.claim(name, stored->shape, stored->type ? "" : stored->typeName));
  std::array<int64_t, 2> shape = {stored->shape[1],
                                  stored->elementCount() / stack.count / stored->shape[1]};
  for (int64_t expert = 0; expert < stack.count; ++expert)
    checkpoint.define(nameInStack(stack.stacked.source, expert) + part.str(),
                      stored->select(0, expert, 1).value().reshape(shape).value());
  return llvm::Error::success();
}

llvm::Error viewExperts(const ExpertStack &stack, Checkpoint *checkpoint, WeightViews &views) {
  const WeightView &stacked = stack.stacked;
  // The endings of a stack's tensors in MXFP4 and in fp8, and those of a single matrix's.
  constexpr std::array<std::pair<const char *, const char *>, 4> parts = {
      {{"", ".weight"},
       {"_blocks", ".weight"},
       {"_scales", ".weight_scale"},
       {"_scale_inv", ".weight_scale_inv"}}};
  if (checkpoint)
    for (auto [ending, part] : parts)
      DIECAST_CHECK(cutStack(*checkpoint, stack, stacked.source + ending, part));
  bool isStacked = checkpoint && checkpoint->find(nameInStack(stacked.source, 0) + ".weight");

  int64_t rows = stacked.rows.selected(), depth = stacked.shape[stacked.transposed ? 0 : 1];
  WeightView view =
      isStacked ? stacked : WeightView{"", {rows, depth}, false, RowSelection::all(rows)};
  for (int64_t expert = 0; expert < stack.count; ++expert) {
    view.source = isStacked ? nameInStack(stacked.source, expert)
                            : stack.experts + "." + std::to_string(expert) + "." + stack.own;
    view.source += ".weight";
    views[nameInStack(stack.name(), expert)] = view;
  }
  return llvm::Error::success();
}

} // namespace diecast
