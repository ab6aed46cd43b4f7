#include "runtime/cache/disk_cache.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/size.h"
#include "base/util.h"
#include "base/variable.h"
#include "runtime/system/files.h"

static const int64_t default_limit = (int64_t)2 << 30;
enum { LOCK_TIMEOUT_MS = 5000 };

static void warn(const sy_disk_cache *cache, sy_error *error) {
  static atomic_flag warned = ATOMIC_FLAG_INIT;
  if (error && !atomic_flag_test_and_set(&warned)) {
    const char *folder = cache->store.folder;
    (void)fprintf(stderr,
                  "systolic: disk cache%s%s: %s; compiling instead (SYSTOLIC_CACHE names another folder, or off)\n",
                  *folder ? " " : "", folder, sy_error_message(error));
  }
  sy_error_release(error);
}

static sy_error *read_limit(int64_t *limit) {
  const char *text = sy_variable("SYSTOLIC_CACHE_SIZE");
  *limit = default_limit;
  if (!text || sy_read_size(text, limit)) return NULL;
  return sy_errorf(SY_INVALID, "SYSTOLIC_CACHE_SIZE=%s: expected a number of bytes, or one like 500M or 2G", text);
}

// Entries go in a folder of their own, which can be private whatever the one above it is.
static sy_error *find_folder(const char *named, char folder[SY_PATH_BYTES]) {
  const char *caches = sy_variable("XDG_CACHE_HOME"), *home = sy_variable("HOME");
  char here[SY_PATH_BYTES];
  bool found = false;
  if (named && *named != '/') { // the process may move to another folder later
    found = getcwd(here, sizeof here) && sy_format_path(folder, "%s/%s/executables", here, named);
  } else if (named) {
    found = sy_format_path(folder, "%s/executables", named);
  } else if (caches && *caches == '/') {
    found = sy_format_path(folder, "%s/systolic/executables", caches);
  } else if (home && *home == '/') {
    found = sy_format_path(folder, "%s/.cache/systolic/executables", home);
  }
  if (found) return NULL;
  *folder = 0;
  return sy_errorf(SY_NOT_FOUND, "none of SYSTOLIC_CACHE, XDG_CACHE_HOME and HOME gives a usable path");
}

// The length keeps one field from running into the next.
static void put_field(FILE *key, const char *name, const char *value, size_t size) {
  (void)fprintf(key, "%s %zu ", name, size);
  (void)fwrite(value, 1, size, key);
  (void)fputc('\n', key);
}

static void put_text(FILE *key, const char *name, const char *value) { put_field(key, name, value, strlen(value)); }

// Frees the key if any write to it failed.
static sy_error *finish_key(FILE *key, char **data) {
  bool whole = !ferror(key);
  if (fclose(key) == 0 && whole && *data) return NULL;
  free(*data);
  *data = NULL;
  return sy_out_of_memory();
}

// The version that a plugin reports need not change between its releases, so its file stands for it too.
static sy_error *put_library(FILE *key, const char *library) {
  char path[PATH_MAX];
  struct stat status;
  if (!realpath(library, path) || stat(path, &status) != 0) return sy_file_error("find", library);
  put_text(key, "library", path);
  (void)fprintf(key, "size %lld modified %lld.%09ld\n", (long long)status.st_size, (long long)status.st_mtim.tv_sec,
                status.st_mtim.tv_nsec);
  return NULL;
}

// The first processor's model and features, under their names on x86-64 and on Arm.
static sy_error *put_processor(FILE *key, const sy_search *search) {
  static const char *const names[] = {"vendor_id",       "cpu family", "model",   "flags",
                                      "CPU implementer", "CPU part",   "Features"};
  char path[SY_PATH_BYTES], *line = NULL;
  FILE *file = sy_format_path(path, "%s/proc/cpuinfo", sy_search_root(search)) ? fopen(path, "re") : NULL;
  if (!file) return sy_file_error("read", path);
  bool found = false;
  for (size_t capacity = 0; getline(&line, &capacity, file) > 1;) {
    for (int i = 0; i < SY_COUNT(names); i++) {
      if (strncmp(line, names[i], strlen(names[i])) != 0) continue;
      put_text(key, "processor", line);
      found = true;
    }
  }
  free(line);
  (void)fclose(file);
  return found ? NULL : sy_errorf(SY_NOT_FOUND, "%s does not give the processor's features", path);
}

static sy_error *describe_compiler(sy_disk_cache *cache, const sy_search *search, const char *library, bool on_cpu) {
  static const char *const variables[] = {"XLA_FLAGS", "LIBTPU_INIT_ARGS"};
  FILE *key = open_memstream(&cache->compiler, &cache->compiler_size);
  if (!key) return sy_out_of_memory();
  for (int i = 0; i < SY_COUNT(variables); i++) {
    const char *value = sy_variable(variables[i]);
    if (value) put_text(key, variables[i], value);
  }
  sy_error *error = put_library(key, library);
  if (!error && on_cpu) error = put_processor(key, search);
  if (!error) return finish_key(key, &cache->compiler);
  (void)fclose(key);
  sy_disk_cache_close(cache);
  return error;
}

static bool can_serialize(const PJRT_Api *api) {
  return SY_API_HAS(api, PJRT_LoadedExecutable_GetExecutable) && SY_API_HAS(api, PJRT_Executable_Destroy) &&
         SY_API_HAS(api, PJRT_Executable_Serialize) && SY_API_HAS(api, PJRT_Executable_DeserializeAndLoad);
}

// The store's folder stays empty if the cache is off.
static sy_error *open_store(sy_disk_cache *cache) {
  const char *named = sy_variable("SYSTOLIC_CACHE");
  if (named && (strcasecmp(named, "off") == 0 || strcmp(named, "0") == 0)) return NULL;
  SY_TRY(read_limit(&cache->store.limit));
  if (!cache->store.limit) return NULL;
  cache->store.timeout_ms = LOCK_TIMEOUT_MS;
  warn(cache, find_folder(named, cache->store.folder));
  return NULL;
}

sy_error *sy_disk_cache_open(sy_disk_cache *cache, const sy_search *search, const sy_plugin *plugin, bool on_cpu) {
  if (plugin->kind == SY_PLUGIN_HOST || !can_serialize(cache->api)) return NULL;
  SY_TRY(open_store(cache));
  if (*cache->store.folder) warn(cache, describe_compiler(cache, search, plugin->library, on_cpu));
  return NULL;
}

char *sy_disk_cache_read(sy_bytes key, size_t *size) {
  sy_disk_cache cache = {0};
  char *value = NULL;
  warn(&cache, open_store(&cache));
  if (*cache.store.folder) warn(&cache, sy_store_read(&cache.store, key, &value, size));
  return value;
}

void sy_disk_cache_write(sy_bytes key, sy_bytes value) {
  sy_disk_cache cache = {0};
  warn(&cache, open_store(&cache));
  if (*cache.store.folder) warn(&cache, sy_store_write(&cache.store, key, value));
}

void sy_disk_cache_close(sy_disk_cache *cache) {
  free(cache->compiler);
  cache->compiler = NULL;
}

static sy_error *make_key(const sy_disk_cache *cache, const sy_executable_key *parts, char **data, size_t *size) {
  FILE *key = open_memstream(data, size);
  if (!key) return sy_out_of_memory();
  put_field(key, "compiler", cache->compiler, cache->compiler_size);
  put_field(key, "device", parts->device.data, parts->device.size);
  put_field(key, "options", parts->options.data, parts->options.size);
  put_field(key, "program", parts->text.data, parts->text.size);
  return finish_key(key, data);
}

// Drops an error with this code, which is no fault of the cache.
static sy_error *ignore_code(sy_error *error, sy_code code) {
  if (error && sy_error_code(error) != code) return error;
  sy_error_release(error);
  return NULL;
}

static sy_error *deserialize(const sy_disk_cache *cache, sy_bytes serialized, PJRT_LoadedExecutable **out) {
  PJRT_Executable_DeserializeAndLoad_Args *args =
      SY_PADDED(PJRT_Executable_DeserializeAndLoad_Args, .client = cache->client,
                .serialized_executable = serialized.data, .serialized_executable_size = serialized.size);
  sy_error *error = SY_CALL(cache->api, PJRT_Executable_DeserializeAndLoad, args);
  if (!error) *out = args->loaded_executable;
  return sy_error_context(ignore_code(error, SY_EXHAUSTED), "the plugin refuses an entry");
}

PJRT_LoadedExecutable *sy_disk_cache_load(const sy_disk_cache *cache, const sy_executable_key *parts) {
  if (!cache->compiler) return NULL;
  PJRT_LoadedExecutable *executable = NULL;
  char *key = NULL, *value = NULL;
  size_t key_size = 0, value_size = 0;
  sy_error *error = make_key(cache, parts, &key, &key_size);
  if (!error) error = sy_store_read(&cache->store, (sy_bytes){key, key_size}, &value, &value_size);
  free(key);
  if (!error && value) error = deserialize(cache, (sy_bytes){value, value_size}, &executable);
  free(value);
  warn(cache, error);
  return executable;
}

static sy_error *store(sy_disk_cache *cache, const sy_executable_key *parts, sy_bytes serialized) {
  char *key = NULL;
  size_t size = 0;
  SY_TRY(make_key(cache, parts, &key, &size));
  sy_error *error = sy_store_write(&cache->store, (sy_bytes){key, size}, serialized);
  free(key);
  if (error) cache->unwritable = true;
  return error;
}

static sy_error *serialize(sy_disk_cache *cache, const sy_executable_key *parts, PJRT_LoadedExecutable *loaded) {
  const PJRT_Api *api = cache->api;
  PJRT_LoadedExecutable_GetExecutable_Args get =
      SY_ARGS(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = loaded);
  SY_TRY(SY_CALL(api, PJRT_LoadedExecutable_GetExecutable, &get));
  PJRT_Executable_Serialize_Args args = SY_ARGS(PJRT_Executable_Serialize, .executable = get.executable);
  sy_error *error = SY_CALL(api, PJRT_Executable_Serialize, &args);
  if (!error) {
    error = store(cache, parts, (sy_bytes){args.serialized_bytes, args.serialized_bytes_size});
    if (args.serialized_executable_deleter) args.serialized_executable_deleter(args.serialized_executable);
  }
  sy_error_release(SY_DO(api, PJRT_Executable_Destroy, .executable = get.executable));
  return error;
}

void sy_disk_cache_save(sy_disk_cache *cache, const sy_executable_key *parts, PJRT_LoadedExecutable *executable) {
  if (cache->compiler && !cache->unwritable)
    warn(cache, ignore_code(serialize(cache, parts, executable), SY_UNIMPLEMENTED));
}
