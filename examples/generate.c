/* Streams the answer to one request from each of several models, which run at the same time.
 *
 *   diecast compile MODEL -o model.so --emit lib --target cpu
 *   cc generate.c -I PREFIX/include -ldl -o generate
 *   ./generate '{"prompt": "The capital of France is", "max_tokens": 12}' ./model.so
 */
#include <diecast.h>
#include <dlfcn.h>
#include <stdio.h>

enum { MostModels = 8 };

struct Run {
  const struct DiecastApi *api;
  struct DiecastModel *model;
  struct DiecastStream *stream;
};

/* These return a message if they fail, and else NULL. */

static const char *start(struct Run *run, const char *path, const char *request) {
  const struct DiecastApi *(*getApi)(uint32_t) = NULL;
  void *library = dlopen(path, RTLD_NOW);
  if (!library || !(*(void **)&getApi = dlsym(library, "diecastApi")))
    return dlerror();
  if (!(run->api = getApi(DIECAST_API_VERSION)))
    return "the library is older than this program; compile the model again";
  if (!(run->model = run->api->open(NULL)) ||
      !(run->stream = run->api->submit(run->model, request)))
    return run->api->lastError();
  return NULL;
}

static const char *print(const struct Run *run) {
  struct DiecastChunk chunk;
  do {
    if (run->api->read(run->stream, -1, &chunk) != 0)
      return run->api->lastError();
    fwrite(chunk.text, 1, chunk.textBytes, stdout);
    fflush(stdout);
  } while (chunk.finish == DiecastRunning);
  putchar('\n');
  return NULL;
}

int main(int argc, char **argv) {
  struct Run runs[MostModels] = {0};
  const char *error = NULL;
  int count = argc - 2;
  if (count < 1 || count > MostModels) {
    fprintf(stderr, "usage: generate REQUEST LIBRARY...\n");
    return 2;
  }
  for (int index = 0; index < count && !error; ++index)
    error = start(&runs[index], argv[2 + index], argv[1]);
  for (int index = 0; index < count && !error; ++index)
    error = print(&runs[index]);
  if (error)
    fprintf(stderr, "generate: error: %s\n", error);
  for (int index = 0; index < count && runs[index].api; ++index) {
    runs[index].api->release(runs[index].stream);
    runs[index].api->close(runs[index].model);
  }
  return error != NULL;
}
