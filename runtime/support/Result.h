// How the runtime, which cannot use LLVM's Expected, returns errors.
#pragma once

#include <string>
#include <utility>
#include <variant>

namespace diecast {

/// A message for the user: the cause, then the remedy.
struct Error {
  std::string message;
};

template <typename T>
class [[nodiscard]] Result {
public:
  Result(T value) : content(std::move(value)) {}
  Result(Error error) : content(std::move(error)) {}

  explicit operator bool() const { return content.index() == 0; }
  T &operator*() { return std::get<0>(content); }
  T *operator->() { return &std::get<0>(content); }
  const T &operator*() const { return std::get<0>(content); }
  const Error &error() const { return std::get<1>(content); }

private:
  std::variant<T, Error> content;
};

using Status = Result<std::monostate>;
inline Status ok() { return std::monostate{}; }

} // namespace diecast

/// Returns the error of a failed Result or Status from the enclosing function.
#define DIECAST_TRY(expression)                                                                    \
  do {                                                                                             \
    if (auto &&tried = (expression); !tried)                                                       \
      return tried.error();                                                                        \
  } while (false)
