#include "runtime/kernels/exporter.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cache.h"
#include "ir/read/read.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/system/child.h"

enum { TIMEOUT_SECONDS = 300, KEPT_BYTES = 32 << 20 };

static struct {
  pthread_mutex_t lock;
  sy_arena arena; // holds the command and the identity
  const char *_Atomic identity;
  sy_child child;
  sy_cache modules; // by key, each as an sy_bytes that owns its data
} exporter = {.lock = PTHREAD_MUTEX_INITIALIZER, .child.timeout_seconds = TIMEOUT_SECONDS};

static char *keep_text(const char *text) { return sy_arena_copy(&exporter.arena, text, strlen(text) + 1); }

static sy_error *configure(const char *const *command, const char *identity) {
  size_t count = 0;
  while (command[count]) count++;
  char **words = (char **)sy_arena_zalloc(&exporter.arena, (count + 1) * sizeof *words);
  if (!words) return sy_out_of_memory();
  for (size_t i = 0; i < count; i++) {
    if (!(words[i] = keep_text(command[i]))) return sy_out_of_memory();
  }
  exporter.child.command = words;
  exporter.identity = keep_text(identity);
  return exporter.identity ? NULL : sy_out_of_memory();
}

sy_error *sy_exporter_configure(const char *const *command, const char *identity) {
  pthread_mutex_lock(&exporter.lock);
  sy_error *error = exporter.identity ? NULL : configure(command, identity);
  pthread_mutex_unlock(&exporter.lock);
  return error;
}

bool sy_exporter_is_configured(void) { return exporter.identity != NULL; }

static void release_answer(sy_bytes *answer) {
  if (answer) free((void *)answer->data);
  free(answer);
}

static sy_error *fetch(const char *request, sy_bytes key, sy_bytes *out) {
  char *data = sy_disk_cache_read(key, &out->size);
  if (!data) {
    SY_TRY(sy_error_context(sy_child_ask(&exporter.child, request, &data, &out->size), "exporting it from JAX"));
    sy_disk_cache_write(key, (sy_bytes){data, out->size});
  }
  out->data = data;
  return NULL;
}

static sy_error *get(const char *request, sy_bytes key, sy_module **out) {
  sy_bytes *answer = sy_cache_find(&exporter.modules, key.data, key.size);
  if (!answer) {
    answer = calloc(1, sizeof *answer);
    if (!answer) return sy_out_of_memory();
    sy_error *error = fetch(request, key, answer);
    if (!error) error = sy_cache_put(&exporter.modules, key.data, key.size, answer, (int64_t)answer->size);
    if (error) {
      release_answer(answer);
      return error;
    }
    const sy_cache_limits limits = {.bytes = KEPT_BYTES, .min_entries = 1};
    for (sy_bytes *old; (old = sy_cache_evict(&exporter.modules, limits));) release_answer(old);
  }
  return sy_read_exported(answer->data, answer->size, out);
}

sy_error *sy_exporter_get(const char *request, sy_module **out) {
  if (!sy_exporter_is_configured()) return sy_errorf(SY_FAILED_PRECONDITION, "there is no JAX to export the kernel");
  char *key = NULL;
  int size = asprintf(&key, "exported by %s\n%s", exporter.identity, request);
  if (size < 0) return sy_out_of_memory();
  pthread_mutex_lock(&exporter.lock);
  sy_error *error = get(request, (sy_bytes){key, (size_t)size}, out);
  pthread_mutex_unlock(&exporter.lock);
  free(key);
  return error;
}
