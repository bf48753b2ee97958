// How the parts of this library give up. XGrammar throws too, so one boundary serves both.
#pragma once

#include "runtime/support/Text.h"

#include <stdexcept>

namespace diecast::grammar {

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

[[noreturn]] void refuse(const auto &...parts) { throw Refusal(concat(parts...)); }

constexpr std::string_view outOfMemory = "out of host memory";

/// The value of `call`, or the error that it throws.
template <typename Call>
Result<std::invoke_result_t<Call>> caught(const Call &call) {
  try {
    return call();
  } catch (const std::bad_alloc &) {
    return fail(outOfMemory);
  } catch (const std::exception &exception) {
    return fail(exception.what());
  }
}

} // namespace diecast::grammar
