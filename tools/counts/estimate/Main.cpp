// Puts the cost model and the runtime's scheduler together, for `./dev counts`.

#include "compiler/support/Failure.h"
#include "tools/counts/estimate/Estimate.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace diecast;

namespace {

constexpr const char *usage = R"(Usage: diecast-estimate steps|serve|kernels < QUESTION.json
Prints estimates of the cost model as JSON. Nothing runs, and nothing is timed.
  steps    "steps": for each, [first position, tokens] of each sequence.
           Gives [kernel, seconds] of each launch of each step.
  serve    "requests": [prompt tokens, how many of those all share, output tokens].
           Gives the totals of serving them with the scheduler.
  kernels  "kernels": objects that describe a lone matmul or attention, and "cards": objects that
           each change some fitted constants. Gives the constants and each kernel's seconds.
The first two also take "module", the text of `diecast compile --stop-after llm-schedule`, and the
"context" and "sms" that it was compiled for.
)";

using Question = estimates::Answer (*)(const llvm::json::Value &);

estimates::Answer answerFromInput(Question question) {
  auto text = llvm::errorOrToExpected(llvm::MemoryBuffer::getSTDIN());
  if (!text)
    return text.takeError();
  auto fields = llvm::json::parse((*text)->getBuffer());
  if (!fields)
    return makeError("the input is no JSON: {0}", toString(fields.takeError()));
  return question(*fields);
}

} // namespace

int main(int argc, char **argv) {
  llvm::StringRef word = argc == 2 ? argv[1] : "";
  if (word == "--help" || word == "--version") {
    llvm::outs() << (word == "--help" ? usage : "diecast-estimate " DIECAST_VERSION "\n");
    return 0;
  }
  Question question = llvm::StringSwitch<Question>(word)
                          .Case("steps", estimates::priceSteps)
                          .Case("serve", estimates::serve)
                          .Case("kernels", estimates::priceKernels)
                          .Default(nullptr);
  if (!question) {
    llvm::errs() << usage;
    return 2;
  }
  estimates::Answer answer = answerFromInput(question);
  if (!answer) {
    llvm::errs() << "diecast-estimate: error: " << toString(answer.takeError()) << "\n";
    return 1;
  }
  llvm::outs() << *answer << "\n";
  return 0;
}
