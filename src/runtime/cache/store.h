// A folder of values by key, of bounded size, that any number of threads and processes share.
//
// Readers take no lock. Writers take turns by locking the ledger, write a temporary file and rename it. The values are
// machine code and the checksum detects only accidents, so a folder that other users can write to is not trusted.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/system/files.h"

typedef struct sy_store {
  char folder[SY_PATH_BYTES]; // made by the first write
  int64_t limit;              // bytes
  int timeout_ms;             // how long a write waits for other writers
} sy_store;

typedef struct sy_bytes {
  const char *data;
  size_t size;
} sy_bytes;

// `*value` is NULL for a key that is absent, and otherwise the caller's to free. An unsound entry is an error.
sy_error *sy_store_read(const sy_store *store, sy_bytes key, char **value, size_t *size);
// Evicts the least recently used entries to make room. An entry larger than the limit is silently left out.
sy_error *sy_store_write(const sy_store *store, sy_bytes key, sy_bytes value);
