// Turns the arguments of one call into JSON as they arrive, from the syntax that the model writes.
#pragma once

#include "runtime/chat/ParameterTypes.h"
#include "runtime/chat/ReplyFormat.h"
#include "runtime/chat/Scanner.h"

#include <memory>

namespace diecast::chat {

class ArgumentReader {
public:
  /// The syntax and the types must outlive the reader.
  static std::unique_ptr<ArgumentReader> create(const ArgumentSyntax &syntax,
                                                const ParameterTypes &parameters);
  virtual ~ArgumentReader() = default;

  /// Takes what it can, and adds that to `json`. True once the arguments have ended.
  virtual bool read(Scanner &scanner, std::string &json) = 0;
};

} // namespace diecast::chat
