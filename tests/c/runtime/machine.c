#include "machine.h"

#include <stdlib.h>
#include <unistd.h>

#include "runtime/discovery/rendezvous.h"
#include "runtime/system/files.h"

char root[SY_PATH_BYTES], empty[SY_PATH_BYTES], packages[SY_PATH_BYTES];
static const char *const folders[] = {empty, packages};
const sy_search search = {2, folders, HOST_PLUGIN, root};

void new_machine(void) {
  static const char *const prefixes[] = {"SYSTOLIC_PLUGIN=", "PJRT_DEVICE=", "TPU_",   "TORCH_TPU_",  "CLOUD_TPU_",
                                         "LIBTPU_",          "RANK=",        "LOCAL_", "WORLD_SIZE=", "CUDA_VISIBLE_"};
  if (*root) remove_folder(root);
  make_scratch_folder(root);
  CHECK(sy_format_path(empty, "%s/none", root) && sy_format_path(packages, "%s/site [*]", root));
  for (int i = 0; i < SY_COUNT(prefixes); i++) {
    for (char **entry = environ, name[SY_PATH_BYTES]; *entry;) {
      bool matches = strncmp(*entry, prefixes[i], strlen(prefixes[i])) == 0;
      if (matches && sy_format_path(name, "%.*s", (int)strcspn(*entry, "="), *entry)) unsetenv(name);
      entry = matches ? environ : entry + 1;
    }
  }
}

const char *place(const char *folder, const char *file) {
  static char path[SY_PATH_BYTES];
  CHECK(sy_format_path(path, "%s/%s", folder, file));
  sy_make_parents(path, 0777);
  return path;
}

const char *add_pci_device(const char *vendor, const char *id) {
  static int slot;
  static char folder[SY_PATH_BYTES];
  CHECK(sy_format_path(folder, "%s/sys/bus/pci/devices/0000:00:%02x.0", root, slot++));
  write_text(place(folder, "vendor"), vendor);
  write_text(place(folder, "device"), id);
  return folder;
}

void add_chips(const char *id, int count) {
  for (int i = 0; i < count; i++) add_pci_device("0x1ae0\n", id);
}

void install(const char *file, const char *target) { CHECK(symlink(target, place(packages, file)) == 0); }

void become_rank(int rank, int size, int hosts) {
  const char *names[] = {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"};
  const int values[] = {rank, size, rank % (size / hosts), size / hosts};
  for (int i = 0; i < SY_COUNT(names); i++) {
    char text[16];
    (void)snprintf(text, sizeof text, "%d", values[i]);
    setenv(names[i], text, 1);
  }
}

static struct {
  char key[64], value[64];
  size_t bytes;
} entries[16];
static int nentries;

static sy_error *put_key(const char *key, size_t key_bytes, const char *value, size_t bytes) {
  (void)snprintf(entries[nentries].key, sizeof entries->key, "%.*s", (int)key_bytes, key);
  memcpy(entries[nentries].value, value, bytes);
  entries[nentries++].bytes = bytes;
  return NULL;
}

static sy_error *find_key(const char *key, size_t key_bytes, char **value, size_t *bytes) {
  for (int i = 0; i < nentries; i++) {
    if (strlen(entries[i].key) != key_bytes || memcmp(entries[i].key, key, key_bytes) != 0) continue;
    *bytes = entries[i].bytes;
    *value = calloc(1, *bytes + 1);
    if (!*value) return sy_out_of_memory();
    memcpy(*value, entries[i].value, *bytes);
    return NULL;
  }
  return sy_errorf(SY_NOT_FOUND, "no such key");
}

void new_key_store(void) {
  static const sy_key_store store = {put_key, find_key};
  nentries = 0;
  sy_set_key_store(&store);
}
