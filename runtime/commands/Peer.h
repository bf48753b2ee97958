// Another artifact as a source of logits, for `score --against`.
//
// It runs as a child process, with `score --peer`. It writes a greeting, and then answers each
// request (an i32 count and that many i32 ids) with one row of f32 logits for each id. The pipe
// holds it back, so neither side keeps more than a chunk of logits.
#pragma once

#include "runtime/commands/Session.h"
#include "runtime/support/File.h"

#include <sys/types.h>

namespace diecast::runtime {

class Peer {
public:
  /// Fails unless `path` is an artifact with the vocabulary of the session's.
  static Result<std::unique_ptr<Peer>> start(const std::string &path, const Session &session);
  ~Peer();

  int64_t context() const { return peerContext; }
  Status request(std::span<const int32_t> ids) const;
  /// Valid until the next call.
  Result<std::span<const float>> nextLogits();

private:
  Peer(File requests, File answers) : requests(std::move(requests)), answers(std::move(answers)) {}

  Status spawn(const Session &session, const File &input, const File &output);
  Status greet(const Session &session);
  Error stopped() const;

  File requests, answers;
  pid_t process = 0;
  int64_t peerContext = 0;
  std::vector<float> logits;
};

/// The child's side.
Status servePeer(Session &session);

} // namespace diecast::runtime
