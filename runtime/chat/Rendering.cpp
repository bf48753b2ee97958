// Keeps the budget of the rendering that this thread is doing.
#include "runtime/chat/Rendering.h"

#include "runtime/support/Text.h"

namespace diecast::chat {

static thread_local Rendering *currentRendering = nullptr;

void fault(std::string_view message) { throw Fault{std::string(message)}; }

void unsupported(std::string_view what) { fault(concat("Diecast does not support ", what)); }

Rendering::Rendering(const UnicodeTables &tables, int64_t maxSteps)
    : tables(tables), maxSteps(maxSteps) {
  currentRendering = this;
}

Rendering::~Rendering() { currentRendering = nullptr; }

const std::vector<uint32_t> &Rendering::table(UnicodeTables::Table which) {
  return currentRendering->tables.tables[which];
}

void spend(size_t steps) {
  Rendering *rendering = currentRendering;
  if (rendering && (rendering->steps += steps) > static_cast<uint64_t>(rendering->maxSteps))
    fault(concat("rendering takes more than the limit of ", rendering->maxSteps,
                 " steps; shorten the conversation"));
}

} // namespace diecast::chat
