// What every operation of one rendering shares: its budget, its Unicode tables, and how it fails.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace diecast::chat {

constexpr size_t maxTextSize = 1 << 24;
constexpr int maxValueDepth = 100;

/// Any operation may fail, so inside the interpreter and the parser a failure is thrown. Their
/// entry points turn it into a returned error.
struct Fault {
  std::string message;
  /// Zero until the interpreter has added it.
  uint32_t line = 0;
  /// By the template itself, through raise_exception.
  bool raised = false;
};

[[noreturn]] void fault(std::string_view message);
/// For what Jinja could do, and only the values at hand show that a template asks for.
[[noreturn]] void unsupported(std::string_view what);

struct UnicodeTables {
  enum Table : uint8_t {
    // Sets: the sorted code points at which membership flips.
    Printable,
    Cased,
    CaseIgnorable,
    Digits,
    // Mappings: sorted characters, each once for each character that it becomes, and then those.
    Lower,
    Upper,
    Title,
    TableCount,
  };
  std::vector<uint32_t> tables[TableCount];
};

/// The rendering that this thread is doing, for as long as the object lives.
class Rendering {
public:
  Rendering(const UnicodeTables &tables, int64_t maxSteps);
  Rendering(const Rendering &) = delete;
  ~Rendering();

  static const std::vector<uint32_t> &table(UnicodeTables::Table which);

private:
  friend void spend(size_t steps);

  const UnicodeTables &tables;
  int64_t maxSteps;
  uint64_t steps = 0;
};

/// Whatever takes time or memory is paid for here, which bounds both. Free outside a rendering.
void spend(size_t steps);
inline void spendOnText(size_t characters) { spend(characters / 8 + 1); }

} // namespace diecast::chat
