// This process as one of torchrun's ranks, and the store through which they meet before their devices open.
#pragma once

#include "base/error.h"
#include "base/pjrt.h"

typedef struct sy_rank {
  int rank, size;
  int local_rank, hosts;
} sy_rank;

bool sy_rank_read(sy_rank *out); // false unless the process is one of several

// Both may be called from any thread. `find` does not wait: it gives SY_NOT_FOUND, or a value from malloc that has a
// NUL after its bytes.
typedef struct sy_key_store {
  sy_error *(*put)(const char *key, size_t key_bytes, const char *value, size_t bytes);
  sy_error *(*find)(const char *key, size_t key_bytes, char **value, size_t *bytes);
} sy_key_store;

void sy_set_key_store(const sy_key_store *store); // for the whole process; it must last

sy_error *sy_rendezvous_put(const char *key, size_t key_bytes, const char *value, size_t bytes);
sy_error *sy_rendezvous_get(const char *key, size_t key_bytes, int milliseconds, char **value, size_t *bytes);
void sy_rendezvous_set_callbacks(PJRT_Client_Create_Args *args); // lets a plugin's nodes meet through the store
