// An entry is a header, the key and the value, in a file named by the key's hash. Readers take no lock, as entries
// appear by rename. Nothing is synced to the disk: the checksum catches what a power cut leaves.
#include "runtime/cache/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/map.h"
#include "base/util.h"
#include "runtime/cache/ledger.h"
#include "runtime/system/files.h"
#include "runtime/system/signals.h"

enum { FORMAT_VERSION = 1 };

// Writers take turns, so they need only one temporary name, and each clears what a killed one left.
static const char temporary[] = "incoming" SY_STORE_SUFFIX;

typedef struct header {
  char magic[8];
  uint64_t version, key_size, value_size;
  uint64_t checksum; // of the value; the key is compared whole
} header;

static header header_of(sy_bytes key, sy_bytes value) {
  return (header){{'S', 'Y', 'S', 'T', 'O', 'L', 'I', 'C'},
                  FORMAT_VERSION,
                  key.size,
                  value.size,
                  sy_hash(value.data, value.size, 0)};
}

typedef struct entry_name {
  char text[SY_ENTRY_NAME_BYTES];
} entry_name;

// The version is in the name, so that releases with different formats can share a folder.
static entry_name name_of(sy_bytes key) {
  entry_name name;
  (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 SY_STORE_SUFFIX,
                 sy_hash(key.data, key.size, FORMAT_VERSION));
  return name;
}

// Entries are machine code, so nobody but the user and root may have been able to put them there.
static sy_error *open_folder(const sy_store *store, int *out) {
  int folder = open(store->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return sy_file_error("open", "the folder");
  struct stat status;
  if (fstat(folder, &status) != 0 || (status.st_uid != geteuid() && status.st_uid != 0) ||
      (status.st_mode & (S_IWGRP | S_IWOTH))) {
    close(folder);
    return sy_errorf(SY_FAILED_PRECONDITION, "other users can write to the folder, so it is not trusted");
  }
  *out = folder;
  return NULL;
}

// The file system's own clock ticks too slowly to put uses in order. A read-only folder keeps its old times.
static void mark_used(int file) {
  struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
  clock_gettime(CLOCK_REALTIME, &times[1]);
  (void)futimens(file, times);
}

static bool read_all(int file, void *data, size_t size) {
  for (char *at = data; size;) {
    ssize_t count = read(file, at, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    at += count, size -= (size_t)count;
  }
  return true;
}

static bool write_all(int file, const void *data, size_t size) {
  for (const char *at = data; size;) {
    ssize_t count = write(file, at, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    at += count, size -= (size_t)count;
  }
  return true;
}

// The value of a sound entry with this key, or else NULL. No size in the header is believed.
static char *read_value(int file, sy_bytes key, size_t *size) {
  struct stat status;
  header found;
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || (size_t)status.st_size < sizeof found + key.size)
    return NULL;
  *size = (size_t)status.st_size - sizeof found - key.size;
  if (!read_all(file, &found, sizeof found) || found.value_size != *size) return NULL;
  char *data = malloc((*size > key.size ? *size : key.size) + 1);
  if (data && read_all(file, data, key.size) && memcmp(data, key.data, key.size) == 0 && read_all(file, data, *size)) {
    header expected = header_of(key, (sy_bytes){data, *size});
    if (memcmp(&found, &expected, sizeof found) == 0) return data;
  }
  free(data);
  return NULL;
}

static sy_error *read_entry(int folder, sy_bytes key, char **value, size_t *size) {
  entry_name name = name_of(key);
  int file = openat(folder, name.text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return sy_file_error("open", name.text);
  *value = read_value(file, key, size);
  if (*value) mark_used(file);
  close(file);
  return *value ? NULL : sy_errorf(SY_INVALID, "%s is damaged or foreign", name.text);
}

sy_error *sy_store_read(const sy_store *store, sy_bytes key, char **value, size_t *size) {
  *value = NULL;
  int folder = -1;
  sy_error *error = open_folder(store, &folder);
  if (!error) {
    error = read_entry(folder, key, value, size);
    close(folder);
  }
  if (error && sy_error_code(error) != SY_NOT_FOUND) return error;
  sy_error_release(error);
  return NULL;
}

static sy_error *write_entry(int folder, sy_bytes key, sy_bytes value) {
  header head = header_of(key, value);
  entry_name name = name_of(key);
  unlinkat(folder, temporary, 0);
  int file = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return sy_file_error("create", temporary);
  bool whole = write_all(file, &head, sizeof head) && write_all(file, key.data, key.size) &&
               write_all(file, value.data, value.size);
  if (whole) mark_used(file);
  if (close(file) == 0 && whole && renameat(folder, temporary, folder, name.text) == 0) return NULL;
  sy_error *error = sy_file_error("write", name.text);
  unlinkat(folder, temporary, 0);
  return error;
}

static sy_error *make_folder(const sy_store *store) {
  char path[SY_PATH_BYTES];
  memcpy(path, store->folder, sizeof path);
  if (access(path, F_OK) == 0) return NULL;
  sy_make_parents(path, 0700);
  return mkdir(path, 0700) == 0 || errno == EEXIST ? NULL : sy_file_error("create", "the folder");
}

sy_error *sy_store_write(const sy_store *store, sy_bytes key, sy_bytes value) {
  int64_t bytes = sy_round_up((int64_t)(sizeof(header) + key.size + value.size), SY_STORE_BLOCK_BYTES);
  if (bytes > store->limit) return NULL;
  int folder = -1, ledger = -1;
  SY_TRY(make_folder(store));
  SY_TRY(open_folder(store, &folder));
  sy_error *error = sy_ledger_lock(folder, store->timeout_ms, &ledger);
  if (!error) {
    error = sy_ledger_reserve(folder, ledger, bytes, store->limit);
    sy_signals_defer();
    if (!error) error = write_entry(folder, key, value);
    sy_signals_resume();
    sy_ledger_unlock(ledger);
  }
  close(folder);
  return error;
}
