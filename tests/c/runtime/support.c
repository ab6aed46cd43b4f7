#include "support.h"

#include <dlfcn.h>
#include <ftw.h>
#include <glob.h>
#include <stdlib.h>

#include "base/variable.h"
#include "runtime/system/files.h"

#define MUST(call) (CHECK_OK(call) ? (void)0 : abort())

// No test touches the user's cache: one that wants a cache names a folder of its own.
__attribute__((constructor)) static void turn_the_disk_cache_off(void) {
  setenv("SYSTOLIC_CACHE", "off", 1);
  unsetenv("SYSTOLIC_CACHE_SIZE");
}

sy_error *try_client(const char *plugin, sy_client **out) {
  static const char *const folders[] = {XLA_CPU_FOLDER "/../.."};
  setenv("SYSTOLIC_PLUGIN", plugin, 1);
  return sy_client_create(&(sy_search){1, folders, HOST_PLUGIN, NULL}, out);
}

sy_client *open_client(const char *plugin) {
  sy_client *client = NULL;
  MUST(try_client(plugin, &client));
  return client;
}

static void *find_symbol(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_LAZY), *symbol = library ? dlsym(library, name) : NULL;
  if (!symbol) abort();
  return symbol;
}

const PJRT_Api *plugin_api(const char *path) { return ((const PJRT_Api *(*)(void))find_symbol(path, "GetPjrtApi"))(); }
const PJRT_Api *host_api(void) { return plugin_api(HOST_PLUGIN); }

PJRT_Api *reset_stand_in(void) {
  PJRT_Api *api = find_symbol(STAND_IN_PLUGIN, "stand_in_api");
  *api = *host_api();
  return api;
}

static sy_program *compile_module(sy_device *device, sy_module *module) {
  sy_program *program = NULL;
  MUST(sy_program_create(device, module, "test", &program));
  sy_module_destroy(module);
  return program;
}

sy_program *compile(sy_device *device, sy_node *result) {
  sy_func_return(result->func, 1, &result);
  return compile_module(device, result->func->module);
}

sy_program *compile_add(sy_device *device, int64_t count, bool donate) {
  sy_func *f = new_main();
  sy_node *a = F32(f, count);
  sy_func_return(f, 1, NODES(sy_add(a, F32(f, count))));
  if (donate) sy_func_donate(a, 0);
  return compile_module(device, f->module);
}

sy_buffer *upload(sy_device *device, const sy_type *type, const void *elements) {
  sy_buffer *buffer = NULL;
  MUST(sy_buffer_upload(device, type, elements, &buffer));
  return buffer;
}

sy_buffer *upload_filled(sy_device *device, int64_t count, float value) {
  float *elements = malloc((size_t)count * sizeof *elements);
  if (!elements) abort();
  for (int64_t i = 0; i < count; i++) elements[i] = value;
  sy_buffer *buffer = upload(device, &(sy_type){SY_F32, 1, {count}}, elements);
  explicit_bzero(elements, (size_t)count * sizeof *elements); // the buffer must not depend on them
  free(elements);
  return buffer;
}

sy_error *download(const sy_buffer *buffer, void *elements) {
  sy_transfer *transfer = NULL;
  SY_TRY(sy_buffer_download(buffer, elements, &transfer));
  return sy_transfer_finish(transfer);
}

bool is_filled(const sy_buffer *buffer, float value) {
  float *elements = calloc(1, (size_t)buffer->bytes);
  bool filled = elements && CHECK_OK(download(buffer, elements));
  for (int64_t i = 0; filled && i < sy_type_count(&buffer->type); i++) filled = elements[i] == value;
  free(elements);
  return filled;
}

const char *property(const sy_device *device, const char *name) {
  int count = 0;
  const sy_property *properties = sy_device_properties(device, &count);
  for (int i = 0; i < count; i++) {
    if (strcmp(properties[i].name, name) == 0) return properties[i].value;
  }
  return "";
}

void make_scratch_folder(char path[SY_PATH_BYTES]) {
  const char *parent = sy_variable("TMPDIR");
  if (!sy_format_path(path, "%s/systolic-test-XXXXXX", parent ? parent : "/tmp") || !mkdtemp(path)) abort();
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

void remove_folder(const char *path) { CHECK(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0); }

void write_text(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  if (!file || fputs(text, file) < 0 || fclose(file) != 0) abort();
}

int count_entries(const char *folder, char first[SY_PATH_BYTES]) {
  char pattern[SY_PATH_BYTES];
  glob_t found;
  if (!sy_format_path(pattern, "%s/????????????????.systolic", folder) || glob(pattern, 0, NULL, &found) != 0) return 0;
  if (first) sy_format_path(first, "%s", found.gl_pathv[0]);
  int count = (int)found.gl_pathc;
  globfree(&found);
  return count;
}
