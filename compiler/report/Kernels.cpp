// A table for each step, with a row for each of its kernels.
#include "compiler/report/Html.h"
#include "compiler/report/Sections.h"
#include "runtime/support/Text.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

namespace diecast::report {
namespace {

std::string titleOf(const format::Entry &entry) {
  if (entry.scores)
    return compose("Scoring of {0} tokens", entry.tokens);
  if (entry.drafts > 0)
    return compose(entry.proposes ? "Drafting, {0} tokens" : "Verifying of {0} tokens",
                   entry.tokens);
  return compose(entry.tokens == entry.sequences ? "Decode, batch {0}" : "Prefill of {0} tokens",
                 entry.tokens);
}

std::vector<KernelUse> groupLaunches(const format::Plan &plan, const format::Entry &entry,
                                     const EntryWork &work) {
  llvm::MapVector<uint32_t, KernelUse> uses;
  for (auto [index, launch, cost] : llvm::enumerate(entry.launches, work.launches)) {
    KernelUse &use =
        uses.insert({launch.kernel, {&plan.kernels[launch.kernel], index}}).first->second;
    ++use.launches;
    use.bytes += static_cast<double>(cost.bytes);
    use.operations += static_cast<double>(cost.operations);
    use.seconds += cost.seconds;
  }
  auto values = llvm::make_second_range(uses);
  return {values.begin(), values.end()};
}

/// As it is printed, without its dialect.
std::string describeSchedule(mlir::Attribute schedule) {
  return schedule ? escape(llvm::StringRef(compose("{0}", schedule)).split('.').second) : "";
}

Row describeKernel(const Compiled &model, const Step &step, size_t number) {
  const KernelUse &use = step.kernels[number];
  const LaunchWork &first = step.work.launches[use.index];
  const std::vector<Steps> &fusions = model.fusions.launches.at(step.work.name);
  assert(fusions.size() == step.entry.launches.size() && "each launch has a description");
  auto [x, y, z] = step.entry.launches[use.index].grid;
  auto each = [&](double total) { return total / static_cast<double>(use.launches); };
  return {
      swatch(number),
      compose("{0}<small>{1}</small>", code(use.kernel->name), describeSchedule(first.schedule)),
      "<ul><li>" + llvm::join(fusions[use.index], "</li><li>") + "</li></ul>",
      std::to_string(use.launches),
      compose("{0} × {1}", x * y * z, use.kernel->threads),
      std::to_string(model.registers.at(use.kernel->name)),
      describeBytes(use.kernel->sharedBytes),
      describeBytes(static_cast<uint64_t>(each(use.bytes))),
      describeCount(each(use.operations)),
      describeSeconds(each(use.seconds)),
      describeShare(use.seconds, step.work.seconds)};
}

} // namespace

std::vector<Step> gatherSteps(const Compiled &model) {
  uint32_t longest = std::ranges::max(model.plan.entries, {}, &format::Entry::tokens).tokens;
  std::vector<Step> steps;
  for (auto [entry, work] : llvm::zip_equal(model.plan.entries, exportWork(model.module)))
    steps.push_back(
        {entry, work, titleOf(entry), groupLaunches(model.plan, entry, work),
         !entry.scores && (entry.tokens == model.manifest.batch || entry.tokens == longest)});
  return steps;
}

std::string renderKernels(const Compiled &model, llvm::ArrayRef<Step> steps) {
  std::string html =
      "<h2>Kernels</h2>\n<p>All layers share their kernels, so a row names the weights of its "
      "first launch. Bytes, operations and times are those of one launch. Registers are what ptxas "
      "gives a thread at launch, before warpgroups trade them.</p>\n";
  for (bool featured : {true, false}) {
    for (const Step &step : steps) {
      if (step.isFeatured != featured)
        continue;
      std::vector<Row> rows(step.kernels.size());
      for (auto [number, row] : llvm::enumerate(rows))
        row = describeKernel(model, step, number);
      html += compose("<details id=\"{0}\"{1}><summary>{2} <small>{3} launches, estimated at {4}"
                      "</small></summary>\n{5}</details>\n",
                      escape(step.work.name), featured ? " open" : "", step.title,
                      step.entry.launches.size(), describeSeconds(step.work.seconds),
                      table({"", "Kernel and schedule", "What is fused", "Launches",
                             "Blocks × threads", "Registers", "Shared memory", "Bytes",
                             "Operations", "Estimated time", "Estimated share"},
                            rows, 3));
    }
  }
  return html;
}

} // namespace diecast::report
