/* The C API of a model that was compiled with `diecast compile --emit lib`.
 *
 * The library exports one function, diecastApi. Link with it for one model; for several, dlopen
 * each library and look the function up. A handle goes only to the table that made it.
 *
 * Any thread may make any call, but none on a handle that is being closed or released. A call that
 * fails returns NULL or -1, and lastError then says why. The library installs no signal handler.
 * In a forked child, the parent's handles fail every call, and closing them does nothing. */
#ifndef DIECAST_H
#define DIECAST_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A later library still serves the tables and structs of earlier versions. */
#define DIECAST_API_VERSION 1

struct DiecastModel;
struct DiecastStream;

/* Zero is the default of each. They mean what the executable's options do. */
struct DiecastOptions {
  /* By default, the library's own path with ".weights" added. */
  const char *weights;
  uint64_t kvMemory;
  int32_t device;
  int32_t threads;
  int32_t noPrefixReuse;
};

enum { DiecastRunning = 0, DiecastStop = 1, DiecastLength = 2, DiecastCancelled = 3 };

/* What a stream has gained. The pointers are good until its next `read` or `release`. */
struct DiecastChunk {
  /* Whole UTF-8 characters, with a zero byte after them. */
  const char *text;
  size_t textBytes;
  const int32_t *ids;
  size_t idCount;
  /* A JSON array with an entry for each id, if the request asked for them, and else NULL. */
  const char *logprobs;
  size_t promptTokens;
  /* DiecastRunning, or why the stream has ended. */
  int32_t finish;
};

struct DiecastApi {
  /* NOLINTBEGIN(modernize-redundant-void-arg) */
  /* Of the last call on this thread that failed. It is good until the next one does. */
  const char *(*lastError)(void);
  /* A JSON object, as `info --json` prints. It is good while the library is loaded. */
  const char *(*info)(void);
  /* NOLINTEND(modernize-redundant-void-arg) */

  /* Loads the weights, and starts a thread that runs the model. `options` may be NULL. */
  struct DiecastModel *(*open)(const struct DiecastOptions *options);
  /* Streams that have not ended then fail. They must still be released. NULL is ignored. */
  void (*close)(struct DiecastModel *model);

  /* Returns how many ids the text has, and writes the first `capacity` of them. */
  int64_t (*tokenize)(struct DiecastModel *model, const char *text, size_t bytes, int32_t *ids,
                      size_t capacity);

  /* Starts a request, which is JSON as in a line of `generate --prompts`, such as
   * {"prompt": "Hello", "max_tokens": 8}. Requests share the batch. It first compiles a
   * constraint, such as "response_format", which may take seconds and holds up no other thread. */
  struct DiecastStream *(*submit)(struct DiecastModel *model, const char *request);
  /* Waits for the next chunk, and returns 0. If `milliseconds` pass first, the chunk is empty;
   * below zero there is no limit. After the end every chunk is empty, with the same `finish`. Only
   * one thread at a time may read a stream. */
  int32_t (*read)(struct DiecastStream *stream, int32_t milliseconds, struct DiecastChunk *chunk);
  /* The stream ends within a step of the model. */
  void (*cancel)(struct DiecastStream *stream);
  /* Cancels the stream and frees it. NULL is ignored. */
  void (*release)(struct DiecastStream *stream);
};

/* Pass DIECAST_API_VERSION. Returns NULL if the library is older than that. */
const struct DiecastApi *diecastApi(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
