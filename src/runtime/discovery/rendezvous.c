#include "runtime/discovery/rendezvous.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/variable.h"

enum { POLL_INTERVAL = 10 * SY_MILLISECOND };

static _Atomic(const sy_key_store *) key_store;

static int number_in(const char *name) { // -1 if there is none
  const char *text = sy_variable(name);
  char *end = NULL;
  long value = text ? strtol(text, &end, 10) : -1;
  return text && !*end && value >= 0 && value <= INT32_MAX ? (int)value : -1;
}

bool sy_rank_read(sy_rank *out) {
  int size = number_in("WORLD_SIZE"), local_size = number_in("LOCAL_WORLD_SIZE");
  *out = (sy_rank){number_in("RANK"), size, number_in("LOCAL_RANK"),
                   local_size > 0 && local_size < size ? (size - 1) / local_size + 1 : 1};
  return size > 1 && out->rank >= 0 && out->rank < size && out->local_rank >= 0;
}

void sy_set_key_store(const sy_key_store *store) { key_store = store; }

static sy_error *no_store(void) {
  return sy_errorf(SY_FAILED_PRECONDITION, "these ranks can meet only through torch.distributed's store");
}

sy_error *sy_rendezvous_put(const char *key, size_t key_bytes, const char *value, size_t bytes) {
  const sy_key_store *store = key_store;
  return store ? store->put(key, key_bytes, value, bytes) : no_store();
}

// It polls, because a wait inside PyTorch's store would keep other threads from putting what their peers wait for.
sy_error *sy_rendezvous_get(const char *key, size_t key_bytes, int milliseconds, char **value, size_t *bytes) {
  const sy_key_store *store = key_store;
  if (!store) return no_store();
  for (int64_t deadline = sy_now() + (int64_t)milliseconds * SY_MILLISECOND;;) {
    sy_error *error = store->find(key, key_bytes, value, bytes);
    if (!error || sy_error_code(error) != SY_NOT_FOUND || milliseconds == 0) return error;
    sy_error_release(error);
    if (milliseconds > 0 && sy_now() >= deadline) {
      return sy_errorf(SY_UNAVAILABLE, "no rank gave \"%.*s\" within %d ms; every rank must open its device",
                       (int)key_bytes, key, milliseconds);
    }
    nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL}, NULL);
  }
}

static PJRT_Error *hand_over(sy_error *error, PJRT_CallbackError *make) {
  if (!error) return NULL;
  const char *message = sy_error_message(error);
  PJRT_Error *theirs = (*make)((PJRT_Error_Code)sy_error_code(error), message, strlen(message));
  sy_error_release(error);
  return theirs;
}

static void free_value(char *value) { free(value); }

static PJRT_Error *put(PJRT_KeyValuePutCallback_Args *args) {
  return hand_over(sy_rendezvous_put(args->key, args->key_size, args->value, args->value_size), args->callback_error);
}

static PJRT_Error *get(PJRT_KeyValueGetCallback_Args *args) {
  args->value_deleter_callback = free_value;
  return hand_over(sy_rendezvous_get(args->key, args->key_size, args->timeout_in_ms, &args->value, &args->value_size),
                   args->callback_error);
}

static PJRT_Error *try_get(PJRT_KeyValueTryGetCallback_Args *args) {
  args->value_deleter_callback = free_value;
  return hand_over(sy_rendezvous_get(args->key, args->key_size, 0, &args->value, &args->value_size),
                   args->callback_error);
}

void sy_rendezvous_set_callbacks(PJRT_Client_Create_Args *args) {
  args->kv_put_callback = put;
  args->kv_get_callback = get;
  args->kv_try_get_callback = try_get;
}
