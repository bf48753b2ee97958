// What takes the card's memory, and where each temporary lies in the arena while it lives.
#include "compiler/report/Html.h"
#include "compiler/report/Sections.h"
#include "dialects/plan/Ops.h"
#include "runtime/format/Footprint.h"
#include "runtime/support/Text.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace diecast::report {
namespace {

using format::BufferKind;

struct Holding {
  std::string name;
  int64_t buffers = 0;
  uint64_t bytes = 0;
};

/// A weight goes by its name without the numbers, which joins those of all layers.
std::string holdingOf(const format::Buffer &buffer, const format::Manifest &manifest) {
  if (buffer.kind == BufferKind::Cache)
    return compose("KV cache, for {0} × {1} positions", manifest.batch, manifest.context);
  if (buffer.kind == BufferKind::Arena)
    return "arena of temporaries";
  if (buffer.kind == BufferKind::Inbox)
    return "inboxes for the other GPUs";
  if (buffer.kind != BufferKind::Weight)
    return "logits, tables and the sampler's state";
  if (buffer.rows == 1 && buffer.layout == format::WeightLayout::Rows)
    return "gains and biases";
  std::string pattern;
  for (StringRef rest = buffer.name; !rest.empty();) {
    StringRef digits = rest.take_while(llvm::isDigit);
    StringRef piece = digits.empty() ? rest.take_front() : digits;
    rest = rest.drop_front(piece.size());
    pattern += digits.empty() || (!rest.empty() && llvm::isAlpha(rest.front())) ? piece : "*";
  }
  StringRef name = pattern;
  name.consume_back(":panels");
  name.consume_back(":pair*");
  return code(name);
}

std::vector<Holding> listHoldings(const format::Manifest &manifest, const format::Plan &plan) {
  std::map<std::string, Holding> byName;
  for (const format::Buffer &buffer : plan.buffers) {
    // The first is on the host, and only scoring allocates the second.
    if (buffer.kind == BufferKind::Results || isAllocatedOnFirstUse(buffer.kind))
      continue;
    std::string name = holdingOf(buffer, manifest);
    Holding &holding = byName.try_emplace(name, Holding{name}).first->second;
    ++holding.buffers;
    holding.bytes += buffer.kind == BufferKind::Cache
                         ? buffer.bytes * manifest.batch *
                               format::retentionOf(plan, buffer.window).mostPages(manifest.context)
                         : buffer.bytes;
  }
  std::vector<Holding> holdings;
  llvm::copy(llvm::make_second_range(byName), std::back_inserter(holdings));
  llvm::stable_sort(holdings, [](auto &one, auto &other) { return one.bytes > other.bytes; });
  return holdings;
}

std::string renderHoldings(const Compiled &model) {
  std::vector<Holding> holdings = listHoldings(model.manifest, model.plan);
  uint64_t total = allocatedBytes(model.manifest, model.plan, model.manifest.batch);
  Holding rounding{"the driver's rounding of them", 0, total};
  for (const Holding &holding : holdings) {
    rounding.buffers += holding.buffers;
    rounding.bytes -= holding.bytes;
  }
  holdings.push_back(rounding);
  std::string bar;
  std::vector<Row> rows;
  for (auto [index, holding] : llvm::enumerate(holdings)) {
    auto bytes = static_cast<double>(holding.bytes);
    bar += compose("<i class=\"c{0}\" style=\"flex:{1}\"></i>", index % colourCount, holding.bytes);
    rows.push_back({swatch(index) + holding.name, std::to_string(holding.buffers),
                    describeBytes(holding.bytes),
                    describeShare(bytes, static_cast<double>(total))});
  }
  return compose(
             "<p>Generating takes <b>{0}</b> of device memory with every sequence at full length, "
             "of the {1} that an 80 GB H100 has for a model.</p>\n<div class=\"bar\">{2}</div>\n",
             describeBytes(total), describeBytes(format::h100MemoryBytes), bar) +
         table({"Holds", "Buffers", "Bytes", "Share"}, rows, 1);
}

struct Lifetime {
  StringRef writer;
  int64_t first, last;
  uint64_t offset, bytes;
};

llvm::MapVector<Operation *, Lifetime> findLifetimes(plan::EntryOp entry) {
  llvm::MapVector<Operation *, Lifetime> lifetimes;
  int64_t index = 0;
  for (auto launch : entry.getBody().getOps<plan::LaunchOp>()) {
    for (Value buffer : launch.getArguments()) {
      if (auto map = buffer.getDefiningOp<plan::TensorMapOp>())
        buffer = map.getBuffer();
      if (auto scratch = buffer.getDefiningOp<plan::ScratchOp>()) {
        Lifetime born{launch.getKernel(), index, index, scratch.getOffset().value_or(0),
                      scratch.getRows() * plan::rowBytes(scratch)};
        lifetimes.insert({scratch, born}).first->second.last = index;
      }
    }
    ++index;
  }
  return lifetimes;
}

std::string drawArena(plan::EntryOp entry, const Step &step) {
  constexpr double left = 84, width = 466, top = 10, height = 200;
  constexpr int64_t launchLimit = 20;
  int64_t shown = std::min<int64_t>(std::ssize(step.entry.launches), launchLimit);
  auto lifetimes = findLifetimes(entry);
  lifetimes.remove_if([&](const auto &found) { return found.second.first >= shown; });
  uint64_t end = 1;
  for (const Lifetime &life : llvm::make_second_range(lifetimes))
    end = std::max(end, life.offset + life.bytes);
  auto x = [&](int64_t launch) { return left + width * std::min(launch, shown) / shown; };
  auto y = [&](uint64_t offset) { return top + height - height * offset / end; };

  std::string svg =
      compose("<path class=\"grid\" d=\"M{0} {1}h{2}v{3}h-{2}z\"/>\n", left, top, width, height);
  for (const Lifetime &life : llvm::make_second_range(lifetimes)) {
    auto writer = llvm::find_if(
        step.kernels, [&](const KernelUse &use) { return use.kernel->name == life.writer; });
    double upper = y(life.offset + life.bytes);
    svg +=
        compose("<rect class=\"c{0}\" x=\"{1:f1}\" y=\"{2:f1}\" width=\"{3:f1}\" height=\"{4:f1}\">"
                "<title>{5} at offset {6}, written by {7}</title></rect>\n",
                (writer - step.kernels.begin()) % colourCount, x(life.first), upper,
                x(life.last + 1) - x(life.first), std::max(y(life.offset) - upper, 1.0),
                describeBytes(life.bytes), life.offset, escape(life.writer));
  }
  for (int64_t launch = 0; launch < shown; ++launch)
    svg += label((x(launch) + x(launch + 1)) / 2, y(0) + 16, "middle", std::to_string(launch + 1));
  svg += label(left + width / 2, y(0) + 36, "middle",
               compose("launch, of {0}", step.entry.launches.size())) +
         label(left - 6, y(0), "end", "0") + label(left - 6, top + 8, "end", describeBytes(end));
  return compose("<figure><figcaption>{0}</figcaption><svg class=\"arena\" role=\"img\" "
                 "aria-label=\"Arena: {0}\" viewBox=\"0 0 560 252\">\n{1}</svg></figure>\n",
                 step.title, svg);
}

} // namespace

std::string renderMemory(const Compiled &model, ArrayRef<Step> steps) {
  std::string html = "<h2>Memory</h2>\n" + renderHoldings(model) +
                     "<p>Temporaries share the arena. Each box is one, at its offset, from the "
                     "launch that writes it to the last that reads it, in the colour of its "
                     "writer.</p>\n<div class=\"pair\">\n";
  ModuleOp module = model.module;
  for (auto [entry, step] : llvm::zip_equal(module.getOps<plan::EntryOp>(), steps))
    if (step.isFeatured)
      html += drawArena(entry, step);
  return html + "</div>\n";
}

} // namespace diecast::report
