// The evaluator's rules for operators that only move elements.
#include "compiler/onnx/IndexRules.h"

#include "llvm/ADT/Sequence.h"

namespace diecast::onnx {
namespace {

int64_t countOf(const Array &array, int64_t from, int64_t to) {
  return countElements(llvm::ArrayRef(array.shape()).slice(from, to - from));
}

int64_t resolveIndex(double given, int64_t size) {
  int64_t index = toInteger(given);
  if (index < -size || index >= size)
    refuse("reads entry {0} of only {1}", index, size);
  return index < 0 ? index + size : index;
}

Array evaluateReshape(const IndexCall &call) {
  Shape to = call.integers(1);
  for (auto [size, own] : llvm::zip(to, call[0].shape()))
    if (size == 0 && call.node.integer("allowzero", 0) == 0)
      size = own;
  if (auto *open = llvm::find(to, -1); open != to.end()) {
    *open = 1;
    *open = call[0].count() / std::max<int64_t>(countElements(to), 1);
  }
  return call[0].reshape(to);
}

Array evaluateFlatten(const IndexCall &call) {
  int64_t rank = call[0].rank(), axis = call.node.integer("axis", 1);
  axis = axis == rank ? axis : resolveAxis(axis, rank);
  return call[0].reshape({countOf(call[0], 0, axis), countOf(call[0], axis, rank)});
}

Array evaluateSqueeze(const IndexCall &call) {
  Shape axes = call.list("axes", 1).value_or(Shape()), to;
  for (int64_t &axis : axes)
    axis = resolveAxis(axis, call[0].rank());
  for (auto [axis, size] : llvm::enumerate(call[0].shape()))
    if (axes.empty() ? size != 1 : !llvm::is_contained(axes, axis))
      to.push_back(size);
  return call[0].reshape(to);
}

Array evaluateUnsqueeze(const IndexCall &call) {
  Shape axes = call.list("axes", 1).value_or(Shape()), to = call[0].shape();
  for (int64_t &axis : axes)
    axis = resolveAxis(axis, call[0].rank() + std::ssize(axes));
  llvm::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end())
    refuse("names an axis twice");
  for (int64_t axis : axes)
    to.insert(to.begin() + axis, 1);
  return call[0].reshape(to);
}

Array evaluateTranspose(const IndexCall &call) {
  Shape to, by, strides = call[0].strides();
  for (int64_t axis : permutationOf(call.node, call[0].rank())) {
    to.push_back(call[0].shape()[axis]);
    by.push_back(strides[axis]);
  }
  return call[0].strided(to, 0, by);
}

Array evaluateCut(const IndexCall &call) {
  Shape to, by = call[0].strides();
  int64_t offset = 0;
  for (auto [cut, stride] : llvm::zip_equal(cutsOf(call), by)) {
    to.push_back(cut.count);
    offset += cut.first * stride;
    stride *= cut.step;
  }
  return to == call[0].shape() && offset == 0 ? call[0] : call[0].strided(to, offset, by);
}

Array evaluateTile(const IndexCall &call) {
  Array result = call[0];
  Shape times = call.integers(1);
  if (std::ssize(times) != result.rank())
    refuse("needs a count for each axis");
  for (auto [axis, count] : llvm::enumerate(times)) {
    Shape to = result.shape();
    int64_t outer = countOf(result, 0, axis), inner = countOf(result, axis, result.rank());
    to[axis] = countElements({to[axis], count});
    result = result.reshape({outer, 1, inner}).broadcast({outer, count, inner}).reshape(to);
  }
  return result;
}

Array evaluateConcat(const IndexCall &call) {
  std::vector<Array> parts;
  for (size_t index = 0; index < call.inputs.size(); ++index)
    if (call[index].shape() != Shape{0} || (parts.empty() && !call.has(index + 1)))
      parts.push_back(call[index]);
  Shape to = (parts.empty() ? call[0] : parts.front()).shape();
  int64_t axis = resolveAxis(call.node.integer("axis", 0), std::ssize(to)), cost = 0;
  to[axis] = 0;
  Shape ends = {0};
  for (const Array &part : parts) {
    Shape others = part.shape();
    if (others.size() == to.size())
      others[axis] = to[axis];
    if (others != to)
      refuse("joins the shapes {0} and {1}", spellShape(to), spellShape(part.shape()));
    to[axis] += part.shape()[axis];
    ends.push_back(countElements(llvm::ArrayRef(to).drop_front(axis)));
    cost = std::max(cost, part.cost());
  }
  return {parts.front().type(), to, cost + 1, [parts, ends](int64_t index) {
            auto [row, column] = std::lldiv(index, ends.back());
            size_t part = llvm::upper_bound(ends, column) - ends.begin() - 1;
            return parts[part][row * (ends[part + 1] - ends[part]) + column - ends[part]];
          }};
}

Array evaluateGather(const IndexCall &call) {
  const Array &table = call[0], &indices = call[1];
  int64_t axis = resolveAxis(call.node.integer("axis", 0), table.rank());
  int64_t size = table.shape()[axis], inner = countOf(table, axis + 1, table.rank());
  Shape to = table.shape();
  to.insert(to.erase(to.begin() + axis), indices.shape().begin(), indices.shape().end());
  return {
      table.type(), to, table.cost() + indices.cost() + 1, [=](int64_t index) {
        auto [outer, which] = std::lldiv(index / inner, indices.count());
        return table[(outer * size + resolveIndex(indices[which], size)) * inner + index % inner];
      }};
}

Array evaluateGatherElements(const IndexCall &call) {
  const Array &table = call[0], &indices = call[1];
  int64_t axis = resolveAxis(call.node.integer("axis", 0), table.rank());
  Shape bounds = table.shape(), by = table.strides();
  int64_t size = std::exchange(bounds[axis], INT64_MAX), stride = std::exchange(by[axis], 0);
  if (!llvm::all_of_zip(indices.shape(), bounds, std::less_equal()))
    refuse("cannot index {0} by {1}", spellShape(table.shape()), spellShape(indices.shape()));
  Array places(DataType::I64, table.shape(), 1, [](int64_t index) { return index; });
  Array starts = places.strided(indices.shape(), 0, by);
  return {table.type(), indices.shape(), table.cost() + indices.cost() + 2, [=](int64_t index) {
            return table[toInteger(starts[index]) + resolveIndex(indices[index], size) * stride];
          }};
}

/// The last axis of `indices` holds coordinates along the first axes of `table`.
struct Coordinates {
  Coordinates(const Array &table, const Array &indices) : sizes(table.shape()), indices(indices) {
    if (indices.rank() == 0 || indices.shape().back() < 1 || indices.shape().back() > table.rank())
      refuse("cannot index {0} by {1}", spellShape(sizes), spellShape(indices.shape()));
    length = indices.shape().back();
    inner = countOf(table, length, table.rank());
    picked.assign(indices.shape().begin(), indices.shape().end() - 1);
    picked.append(sizes.begin() + length, sizes.end());
  }

  /// Where the table has this element of what is picked.
  int64_t operator()(int64_t index) const {
    int64_t at = 0;
    for (int64_t axis = 0; axis < length; ++axis)
      at = at * sizes[axis] + resolveIndex(indices[index / inner * length + axis], sizes[axis]);
    return at * inner + index % inner;
  }

  int64_t cost() const { return length * indices.cost(); }

  Shape sizes, picked;
  Array indices;
  int64_t length, inner;
};

Array evaluateGatherND(const IndexCall &call) {
  if (call.node.integer("batch_dims", 0) != 0)
    refuse("has batch_dims, which is not supported");
  Coordinates at(call[0], call[1]);
  return {call[0].type(), at.picked, call[0].cost() + at.cost(),
          [table = call[0], at](int64_t index) { return table[at(index)]; }};
}

Array evaluateScatterND(const IndexCall &call) {
  const Array &table = call[0], &updates = call[2];
  Coordinates at(table, call[1]);
  if (at.picked != updates.shape())
    refuse("needs updates of the shape {0}", spellShape(at.picked));
  // Exporters spell `mask[..., :n] = x` so, and with n at its largest the elements keep their
  // order.
  if (updates.count() == table.count() && table.count() > 4096)
    return {table.type(), table.shape(), updates.cost() + at.cost(), [updates, at](int64_t index) {
              if (at(index) != index)
                refuse("reads a ScatterND that reorders a large tensor, which is not supported");
              return updates[index];
            }};
  call.evaluator.spend(updates.count(), at.cost() + 8);
  call.evaluator.spend(table.count(), 8);
  std::vector<double> values = call.evaluator.read(table);
  for (auto [index, update] : llvm::enumerate(call.evaluator.read(updates)))
    values[at(index)] = update;
  return {table.type(), table.shape(), std::move(values)};
}

Array evaluateTrilu(const IndexCall &call) {
  const Array &input = call[0];
  int64_t rows = input.shape()[resolveAxis(-2, input.rank())], columns = input.shape().back();
  int64_t diagonal = call.has(1) ? toInteger(call.scalar(1)) : 0;
  bool isUpper = call.node.integer("upper", 1) != 0;
  return {input.type(), input.shape(), input.cost() + 1, [=](int64_t index) {
            int64_t above = index % columns - index / columns % rows;
            return (isUpper ? above >= diagonal : above <= diagonal) ? input[index] : 0;
          }};
}

Array evaluateShape(const IndexCall &call) {
  int64_t rank = call[0].rank();
  auto bound = [&](const char *name, int64_t usual) {
    int64_t given = call.node.integer(name, usual);
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  int64_t start = bound("start", 0), end = std::max(bound("end", rank), start);
  const int64_t *sizes = call[0].shape().data();
  return {DataType::I64, {end - start}, std::vector<double>(sizes + start, sizes + end)};
}

Cut cutOfSlice(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (step == 0)
    refuse("has a step of 0");
  start += start < 0 ? size : 0;
  end += end < 0 ? size : 0;
  int64_t least = step > 0 ? 0 : -1;
  start = std::clamp<int64_t>(start, 0, std::max<int64_t>(size + least, 0));
  end = std::clamp(end, least, size + least);
  int64_t count = size == 0 ? 0 : llvm::divideCeilSigned(end - start, step);
  return count > 0 ? Cut{start, count, count == 1 ? 1 : step} : Cut{0, 0, 1};
}

Cut cutOfSplit(const IndexCall &call, int64_t size) {
  int64_t parts = std::ssize(call.node.outputs), even = llvm::divideCeilSigned(size, parts);
  std::optional<Shape> sizes = call.list("split", 1);
  if (!sizes) {
    int64_t first = std::min<int64_t>(even * call.output, size);
    return {first, std::min(even, size - first), 1};
  }
  Cut cut{0, 0, 1};
  int64_t left = size;
  for (auto [index, count] : llvm::enumerate(*sizes)) {
    if (index == call.output)
      cut = {size - left, count, 1};
    left = count < 0 || count > left ? -1 : left - count;
  }
  if (left != 0 || std::ssize(*sizes) != parts)
    refuse("cannot split {0} into {1}", size, spellShape(*sizes));
  return cut;
}

} // namespace

llvm::SmallVector<Cut, 4> cutsOf(const IndexCall &call) {
  const Shape &shape = call[0].shape();
  llvm::SmallVector<Cut, 4> cuts;
  for (int64_t size : shape)
    cuts.push_back({0, size, 1});
  if (call.node.op == "Split") {
    int64_t axis = resolveAxis(call.node.integer("axis", 0), call[0].rank());
    cuts[axis] = cutOfSplit(call, shape[axis]);
    return cuts;
  }
  Shape starts = call.integers(1), ends = call.integers(2);
  Shape axes = call.has(3) ? call.integers(3) : llvm::to_vector<4>(llvm::seq(std::ssize(starts)));
  Shape steps = call.has(4) ? call.integers(4) : Shape(starts.size(), 1);
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    refuse("has lists of different lengths");
  for (auto [start, end, given, step] : llvm::zip_equal(starts, ends, axes, steps)) {
    int64_t axis = resolveAxis(given, call[0].rank());
    cuts[axis] = cutOfSlice(start, end, step, shape[axis]);
  }
  return cuts;
}

Shape permutationOf(const Node &transpose, int64_t rank) {
  Shape axes = llvm::to_vector<4>(llvm::seq(rank));
  const Attribute *given = transpose.find("perm");
  Shape order =
      given ? Shape(llvm::map_range(given->numbers, toInteger)) : Shape(axes.rbegin(), axes.rend());
  if (!std::ranges::is_permutation(order, axes))
    refuse("needs a permutation of {0} axes", rank);
  return order;
}

void addLayoutRules(std::map<llvm::StringRef, IndexRule> &rules) {
  rules.insert({
      {"Concat", evaluateConcat},
      {"Expand",
       [](const IndexCall &call) {
         return call[0].broadcast(broadcastShapes(call[0].shape(), call.integers(1)));
       }},
      {"Flatten", evaluateFlatten},
      {"Gather", evaluateGather},
      {"GatherElements", evaluateGatherElements},
      {"GatherND", evaluateGatherND},
      {"Reshape", evaluateReshape},
      {"ScatterND", evaluateScatterND},
      {"Shape", evaluateShape},
      {"Size",
       [](const IndexCall &call) { return Array::filled(DataType::I64, {}, call[0].count()); }},
      {"Slice", evaluateCut},
      {"Split", evaluateCut},
      {"Squeeze", evaluateSqueeze},
      {"Tile", evaluateTile},
      {"Transpose", evaluateTranspose},
      {"Trilu", evaluateTrilu},
      {"Unsqueeze", evaluateUnsqueeze},
  });
}

} // namespace diecast::onnx
