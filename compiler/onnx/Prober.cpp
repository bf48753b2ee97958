// Chooses the lengths to probe, and holds a formula against a guess at all of them.
#include "compiler/onnx/Prober.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"

#include <set>

namespace diecast::onnx {
namespace {

/// All indices below `count` if there are at most `most`. Otherwise both ends, and an even spread.
std::vector<int64_t> sampleIndices(int64_t count, int64_t most) {
  std::vector<int64_t> indices;
  if (count <= most) {
    llvm::append_range(indices, llvm::seq(count));
    return indices;
  }
  int64_t third = most / 3;
  for (int64_t index = 0; index < third; ++index)
    llvm::append_values(indices, index, count - 1 - index, count / (third + 1) * (index + 1));
  return indices;
}

int64_t sampledTokens(Probe probe) { return probe.total() <= 64 ? 64 : 6; }

/// A mask at one probe, by query and key.
class MaskReader {
public:
  MaskReader(const Array &mask, MaskKind kind, const View &scores, Probe probe)
      : kind(kind), probe(probe), values(mask) {
    Shape full = scores.shapeAt(probe), own = mask.shape();
    if (broadcastShapes(own, full) != full)
      refuse("has a mask of {0} for scores of {1}", spellShape(own), spellShape(full));
    own.insert(own.begin(), full.size() - own.size(), 1);
    size_t tokenAxis = *scores.dynamicAxis();
    own[tokenAxis] = full[tokenAxis];
    own.back() = full.back();
    values = mask.broadcast(own);
    llvm::ArrayRef<Run> runs = scores.axes[tokenAxis];
    inner = values.strides()[tokenAxis] / probe.total() *
            featuresOf(runs.drop_until(std::mem_fn(&Run::isDynamic)));
  }

  /// 1 for a mask that all heads share.
  int64_t heads() const { return values.count() / probe.tokens / probe.total(); }
  int64_t cost() const { return values.cost(); }

  /// What the mask adds to the score.
  double at(int64_t head, int64_t token, int64_t key) const {
    int64_t row = (head / inner * probe.tokens + token) * inner + head % inner;
    double value = values[row * probe.total() + key];
    if (kind == MaskKind::Added)
      return value;
    return (value != 0) == (kind == MaskKind::ShowsIfTrue) ? 0 : -INFINITY;
  }

private:
  MaskKind kind;
  Probe probe;
  Array values;
  /// The rows from one token to the next.
  int64_t inner;
};

[[noreturn]] void refuseMask(double value, int64_t query, int64_t key) {
  std::string what = value == 0             ? "lets position {0} see position {1}"
                     : value <= hidingValue ? "keeps position {0} from seeing position {1}"
                                            : "changes the score of position {0} for position {1}";
  throw Refusal{.reason = "has a mask that is neither causal nor a sliding window: it " +
                          llvm::formatv(what.c_str(), query, key).str(),
                .mayBeLength = false};
}

void checkMaskRow(const MaskReader &reader, Mask &mask, Probe probe, int64_t head, int64_t token,
                  std::vector<int64_t> keys) {
  int64_t query = probe.past + token;
  for (int64_t edge : {query - mask.window, query})
    for (int64_t key = std::max<int64_t>(edge, 0); key < std::min(edge + 2, probe.total()); ++key)
      keys.push_back(key);
  for (int64_t key : keys) {
    bool isHidden = key > query ? mask.isCausal : mask.window != 0 && query - key >= mask.window;
    double value = reader.at(head, token, key);
    if (!(isHidden ? value <= hidingValue : value == 0))
      refuseMask(value, query, key);
    if (isHidden)
      mask.fill = std::max(mask.fill, value);
  }
}

} // namespace

Prober::Prober(Evaluator &evaluator, bool hasCache, int64_t context)
    : evaluator(evaluator), hasCache(hasCache), longest(std::max(context, shortestContext)),
      usualProbes{endingAt(5, 3), endingAt(1, 1), endingAt(2, 2), endingAt(7, 1),
                  endingAt(longest, 4)} {}

Probe Prober::endingAt(int64_t total, int64_t tokens) const {
  total = std::min(total, longest);
  tokens = hasCache ? std::min(tokens, total) : total;
  return {total - tokens, tokens};
}

std::vector<Probe> Prober::probesFor(const Formula *formula, int64_t alsoAround) {
  if (!formula->mayVary)
    return {Probe()};
  auto [known, isNew] = mentions.try_emplace(formula);
  llvm::SetVector<const Formula *> parts;
  if (isNew)
    parts.insert(formula);
  for (size_t next = 0; next < parts.size(); ++next) {
    evaluator.spend(1, 16);
    const Formula *part = parts[next];
    for (const Formula *input : part->inputs)
      if (input)
        parts.insert(input);
    if (part->mayVary || evaluator.evaluate(part, {}).count() != 1)
      continue;
    int64_t length = std::abs(toInteger(evaluator.read(evaluator.evaluate(part, {})).front()));
    if (length > 2 && length < longest)
      known->second.push_back(length);
  }

  std::set<Probe> probes(usualProbes.begin(), usualProbes.end());
  probes.insert({endingAt(40, 33), endingAt(longest, 1), endingAt(alsoAround + 2, 4)});
  for (int64_t length : known->second)
    probes.insert(endingAt(length + 2, 4));
  return {probes.begin(), probes.end()};
}

bool Prober::equals(const Formula *formula, llvm::function_ref<double(Probe)> expected) {
  auto holds = [&](Probe probe) {
    const Array &array = evaluator.evaluate(formula, probe);
    return array.count() == 1 && evaluator.read(array).front() == expected(probe);
  };
  return llvm::all_of(usualProbes, holds) && llvm::all_of(probesFor(formula), holds);
}

std::optional<double> Prober::number(const Formula *formula) {
  const Array &first = evaluator.evaluate(formula, usualProbes.front());
  if (first.count() != 1)
    return std::nullopt;
  double value = evaluator.read(first).front();
  return equals(formula, [&](Probe) { return value; }) ? std::optional(value) : std::nullopt;
}

std::vector<double> Prober::constant(const Formula *formula) {
  std::vector<double> values = evaluator.read(evaluator.evaluate(formula, usualProbes.front()));
  if (formula->mayVary)
    for (Probe probe : probesFor(formula))
      if (evaluator.read(evaluator.evaluate(formula, probe)) != values)
        refuse("has an input that changes with the length of the sequence");
  return values;
}

View Prober::viewOf(const Formula *formula) {
  auto fits = [&](const View &view) {
    return llvm::all_of(usualProbes, [&](Probe probe) {
      return view.shapeAt(probe) == evaluator.evaluate(formula, probe).shape();
    });
  };
  View fixed = View::of(evaluator.evaluate(formula, usualProbes.front()).shape());
  if (fits(fixed))
    return fixed;
  for (Along along : {Along::Tokens, Along::History}) {
    for (int64_t axis = 0; axis < fixed.rank(); ++axis) {
      View view = fixed;
      view.axes[axis] = axisAlong(along);
      if (fits(view))
        return view.packed();
    }
  }
  refuse("has an input that is neither constant nor a row for each position");
}

Prober::Row Prober::readRow(const Array &array, size_t axis, int64_t index) {
  Shape row = array.shape(), strides = array.strides();
  row[axis] = 1;
  return evaluator.read(array.strided(row, index * strides[axis], strides));
}

Prober::Row Prober::rowAt(const Formula *formula, int64_t position) {
  View view = viewOf(formula);
  Probe probe = endingAt(position + 1, 1);
  const Array &array = evaluator.evaluate(formula, probe);
  if (!view.dynamicAxis() || array.shape() != view.shapeAt(probe))
    refuse("has an input that lacks a row for some position");
  return readRow(array, *view.dynamicAxis(), array.shape()[*view.dynamicAxis()] - 1);
}

bool Prober::allRows(const Formula *formula, llvm::function_ref<bool(int64_t, const Row &)> test) {
  View view = viewOf(formula);
  std::optional<size_t> axis = view.dynamicAxis();
  return axis && llvm::all_of(probesFor(formula), [&](Probe probe) {
           const Array &array = evaluator.evaluate(formula, probe);
           if (array.shape() != view.shapeAt(probe))
             return false;
           int64_t rows = array.shape()[*axis];
           return llvm::all_of(sampleIndices(rows, sampledTokens(probe)), [&](int64_t index) {
             return test(probe.total() - rows + index, readRow(array, *axis, index));
           });
         });
}

std::optional<int64_t> Prober::positionOffset(const Formula *formula) {
  View view = viewOf(formula);
  if (!view.dynamicAxis() || featuresOf(view.flat()) != 1)
    return std::nullopt;
  int64_t offset = toInteger(rowAt(formula, 0).front());
  auto counts = [&](int64_t position, const Row &row) { return row.front() == position + offset; };
  return allRows(formula, counts) ? std::optional(offset) : std::nullopt;
}

Mask Prober::classify(const Formula *formula, MaskKind kind, const View &scores) {
  std::tuple key(formula, kind, spellShape(scores.shapeAt({2, 3})));
  if (auto known = masks.find(key); known != masks.end())
    return known->second;
  auto readerAt = [&](Probe probe) {
    MaskReader reader(evaluator.evaluate(formula, probe), kind, scores, probe);
    evaluator.spend(32, reader.cost());
    return reader;
  };

  // A guess from two rows, which all the others must bear out.
  Mask mask;
  mask.isCausal = readerAt({0, 2}).at(0, 0, 1) != 0;
  Probe last = endingAt(longest, 1);
  MaskReader widest = readerAt(last);
  int64_t hidden = 0;
  for (int64_t step = llvm::bit_floor<uint64_t>(longest); step != 0; step /= 2)
    if (hidden + step < longest && widest.at(0, last.tokens - 1, hidden + step - 1) <= hidingValue)
      hidden += step;
  mask.window = hidden == 0 ? 0 : longest - hidden;

  for (Probe probe : formula->mayVary ? probesFor(formula, mask.window) : usualProbes) {
    MaskReader reader = readerAt(probe);
    std::vector<int64_t> keys = sampleIndices(probe.total(), 4096);
    for (int64_t head : sampleIndices(reader.heads(), probe.total() <= 8 ? 1024 : 3)) {
      for (int64_t token : sampleIndices(probe.tokens, sampledTokens(probe))) {
        evaluator.spend(std::ssize(keys), reader.cost());
        checkMaskRow(reader, mask, probe, head, token, keys);
      }
    }
  }
  return masks[key] = mask;
}

} // namespace diecast::onnx
