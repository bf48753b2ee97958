// The page around the sections: its style, its heading and the estimates of whole steps.
#include "compiler/report/Report.h"

#include "compiler/report/Html.h"
#include "compiler/report/Sections.h"
#include "passes/h100/schedule/Cost.h"
#include "runtime/support/Text.h"

namespace diecast::report {
namespace {

constexpr const char *styleSheet = R"(
:root { color-scheme: light dark; --ink: #1d232b; --paper: #fff; --faint: #5d6875;
  --line: #dde2e8; --tint: #d6e6f7; --note: #fff5dc }
@media (prefers-color-scheme: dark) { :root { --ink: #e2e6eb; --paper: #14181d; --faint: #9aa5b1;
  --line: #323a44; --tint: #25425f; --note: #3a3115 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1320px; margin: 0 auto; padding: 8px 24px 48px }
h1 { margin-bottom: 0; overflow-wrap: anywhere }
h2 { margin: 36px 0 8px }
p { max-width: 60em }
.note { background: var(--note); padding: 10px 14px; border-radius: 6px }
small, th, h1 + p { color: var(--faint) }
code { font: 12px ui-monospace, monospace }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px }
details table { width: 100% }
th, td { padding: 5px 6px; border-bottom: 1px solid var(--line); text-align: left;
  vertical-align: top }
th { vertical-align: bottom; font-weight: 600 }
.n { text-align: right; font-variant-numeric: tabular-nums }
td.n { white-space: nowrap }
td ul { margin: 0; padding: 0; list-style: none; min-width: 15em }
td small { display: block; min-width: 14em; font-size: 11px; line-height: 1.3 }
td li { padding-left: 1em; text-indent: -1em }
.share { display: block; min-width: 72px;
  background: linear-gradient(to left, var(--tint) var(--part), transparent var(--part)) }
summary, figcaption { font-weight: 600; padding: 8px 0 }
summary { cursor: pointer }
summary small { font-weight: 400; margin-left: 8px }
.pair { display: flex; flex-wrap: wrap; gap: 8px 40px }
figure { flex: 1 1 340px; min-width: 0; max-width: 620px; margin: 0 }
svg text { font-size: 12px; fill: var(--faint) }
.grid { fill: none; stroke: var(--line) }
.roof { stroke: var(--ink); stroke-width: 1.5 }
circle, rect { fill: var(--c); fill-opacity: .8; stroke: var(--paper); stroke-width: .6 }
i { background: var(--c) }
td i { display: inline-block; width: 10px; height: 10px; margin-right: 8px; border-radius: 2px }
.bar { display: flex; height: 28px; gap: 1px; margin-bottom: 8px }
.c0 { --c: #4477aa } .c1 { --c: #ee7733 } .c2 { --c: #228833 } .c3 { --c: #cc3355 }
.c4 { --c: #33bbee } .c5 { --c: #ccaa22 } .c6 { --c: #aa55bb } .c7 { --c: #889099 }
)";

std::string renderSummary(llvm::ArrayRef<Step> steps) {
  std::vector<Row> rows;
  for (const Step &step : steps) {
    if (step.entry.scores)
      continue;
    double bytes = 0, operations = 0;
    for (const KernelUse &use : step.kernels) {
      bytes += use.bytes;
      operations += use.operations;
    }
    rows.push_back({compose("<a href=\"#{0}\">{1}</a>", escape(step.work.name), step.title),
                    std::to_string(step.entry.launches.size()),
                    describeBytes(static_cast<uint64_t>(bytes)), describeCount(operations),
                    describeSeconds(step.work.seconds),
                    compose("{0:f0}", step.entry.tokens / step.work.seconds)});
  }
  return table({"Step", "Launches", "Bytes", "Operations", "Estimated time", "Estimated tokens/s"},
               rows, 1);
}

} // namespace

std::string render(const Compiled &model) {
  const format::Manifest &manifest = model.manifest;
  std::vector<Step> steps = gatherSteps(model);
  return compose("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                 "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                 "<title>{0}: Diecast report</title>\n<style>{1}</style>\n</head>\n<body>\n"
                 "<h1>{0}</h1>\n<p>{2} in {3}, batch {4}, context {5}, for {7} of {6} SMs. "
                 "Compiled by Diecast " DIECAST_VERSION ".</p>\n",
                 escape(manifest.name), styleSheet, escape(manifest.family), escape(model.matrices),
                 manifest.batch, manifest.context, manifest.smCount,
                 model.plan.gpus == 1 ? "an H100" : compose("each of {0} H100s", model.plan.gpus)) +
         compose("<p class=\"note\"><b>Every time and speed on this page is an estimate</b> of the "
                 "compiler's cost model. None was measured. Bytes and operations are that model's "
                 "counts for a full step, with decode at position {0}.</p>\n",
                 std::min(estimatedPosition, manifest.context)) +
         renderSummary(steps) + renderRoofline(model, steps) + renderKernels(model, steps) +
         renderRefusals(model) + renderMemory(model, steps) + "</body>\n</html>\n";
}

} // namespace diecast::report
