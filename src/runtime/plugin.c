#include "runtime/plugin.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "runtime/files.h"

enum { GOOGLE_PCI_VENDOR = 0x1ae0 };
static const long tpu_pci_devices[] = {0x0027, 0x005e, 0x0062, 0x0063, 0x006f, 0x0076}; // v3, v4, v5p, v5e, v6e, v7x

static const char *root_of(const sy_search *search) { return search->root ? search->root : ""; }

static long read_pci_id(const char *devices, const char *device, const char *name) {
  char path[SY_PATH_BYTES], line[16];
  FILE *file = sy_format_path(path, "%s/%s/%s", devices, device, name) ? fopen(path, "re") : NULL;
  if (!file) return -1;
  long id = fgets(line, sizeof line, file) ? strtol(line, NULL, 16) : -1;
  (void)fclose(file);
  return id;
}

int sy_count_tpu_chips(const sy_search *search) {
  char devices[SY_PATH_BYTES];
  DIR *entries = sy_format_path(devices, "%s/sys/bus/pci/devices", root_of(search)) ? opendir(devices) : NULL;
  if (!entries) return 0;
  int chips = 0;
  for (const struct dirent *entry; (entry = readdir(entries));) {
    if (read_pci_id(devices, entry->d_name, "vendor") != GOOGLE_PCI_VENDOR) continue;
    long id = read_pci_id(devices, entry->d_name, "device");
    for (int i = 0; i < SY_COUNT(tpu_pci_devices); i++) chips += id == tpu_pci_devices[i];
  }
  closedir(entries);
  return chips;
}

static bool has_nvidia_gpu(const sy_search *search) {
  char folder[SY_PATH_BYTES], node[SY_PATH_BYTES];
  return sy_format_path(folder, "%s/dev", root_of(search)) && sy_find_in_folder(folder, "nvidia", node);
}

static bool take_file(const char *path, sy_plugin *out) {
  return sy_format_path(out->library, "%s%s", strchr(path, '/') ? "" : "./", path) && sy_is_file(out->library);
}

static bool take_from_package(const sy_search *search, const char *file, sy_plugin *out) {
  for (int i = 0; i < search->nfolders; i++) {
    if (sy_format_path(out->library, "%s/%s", search->folders[i], file) && sy_is_file(out->library)) return true;
  }
  return false;
}

// Each of these finds one plugin's library, or says what is missing.

static sy_error *find_tpu(const sy_search *search, sy_plugin *out) {
  if (!sy_count_tpu_chips(search)) return sy_errorf(SY_UNAVAILABLE, "this machine has no TPU chips");
  const char *path = sy_variable("TPU_LIBRARY_PATH");
  if (path)
    return take_file(path, out) ? NULL
                                : sy_errorf(SY_NOT_FOUND, "TPU_LIBRARY_PATH names %s, which is not a file", path);
  if (take_from_package(search, "libtpu/libtpu.so", out)) return NULL;
  return sy_errorf(SY_NOT_FOUND,
                   "this machine has TPU chips, but libtpu is not installed: run `pip install libtpu`, set "
                   "TPU_LIBRARY_PATH, or set SYSTOLIC_PLUGIN=host to use the CPU");
}

static sy_error *find_cuda(const sy_search *search, sy_plugin *out) {
  if (!has_nvidia_gpu(search)) return sy_errorf(SY_UNAVAILABLE, "this machine has no NVIDIA GPU");
  if (take_from_package(search, "jax_plugins/xla_cuda13/xla_cuda_plugin.so", out)) return NULL;
  if (take_from_package(search, "jax_plugins/xla_cuda12/xla_cuda_plugin.so", out)) return NULL;
  return sy_errorf(SY_NOT_FOUND,
                   "XLA's CUDA plugin is not installed: run `pip install 'jax-cuda13-plugin[with-cuda]'`");
}

static sy_error *find_xla_cpu(const sy_search *search, sy_plugin *out) {
  if (take_from_package(search, "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", out)) return NULL;
  return sy_errorf(SY_NOT_FOUND, "XLA's CPU plugin is not installed: run `pip install xla-cpu-pjrt`");
}

static sy_error *find_host(const sy_search *search, sy_plugin *out) {
  const char *path = search->host_library;
  if (path && take_file(path, out)) return NULL;
  return sy_errorf(SY_NOT_FOUND, "the host plugin %s is missing: reinstall Systolic", path ? path : "library");
}

static sy_error *find_path(const sy_search *search, sy_plugin *out) {
  const char *path = sy_variable("SYSTOLIC_PLUGIN");
  if (!path || !take_file(path, out)) return sy_errorf(SY_NOT_FOUND, "there is no such file");
  if (strstr(strrchr(out->library, '/'), "libtpu") && !sy_count_tpu_chips(search)) {
    return sy_errorf(SY_UNAVAILABLE, "this machine has no TPU chips, and libtpu can hang without them");
  }
  return NULL;
}

static const struct {
  const char *name;
  sy_error *(*find)(const sy_search *search, sy_plugin *out);
} kinds[] = {
    [SY_PLUGIN_TPU] = {"tpu", find_tpu},
    [SY_PLUGIN_CUDA] = {"cuda", find_cuda},
    [SY_PLUGIN_XLA_CPU] = {"xla-cpu", find_xla_cpu},
    [SY_PLUGIN_HOST] = {"host", find_host},
    [SY_PLUGIN_PATH] = {"path", find_path},
};

static sy_error *choose(sy_plugin_kind kind, const char *reason, const sy_search *search, sy_plugin *out) {
  out->kind = kind;
  out->name = kinds[kind].name;
  (void)snprintf(out->reason, sizeof out->reason, "%s", reason);
  return kinds[kind].find(search, out);
}

static sy_error *choose_named(const char *name, const sy_search *search, sy_plugin *out) {
  int kind = 0;
  while (kind < SY_PLUGIN_PATH && strcmp(name, kinds[kind].name) != 0) kind++;
  if (kind == SY_PLUGIN_PATH && !strchr(name, '/') && !strstr(name, ".so")) {
    return sy_errorf(SY_INVALID, "expected tpu, cuda, xla-cpu, host or the path of a PJRT plugin");
  }
  return choose((sy_plugin_kind)kind, "SYSTOLIC_PLUGIN names it", search, out);
}

static sy_error *choose_by_default(const sy_search *search, sy_plugin *out) {
  const char *wanted = sy_variable("PJRT_DEVICE");
  if (wanted && strcasecmp(wanted, "TPU") == 0) {
    return sy_error_context(choose(SY_PLUGIN_TPU, "PJRT_DEVICE asks for a TPU", search, out), "PJRT_DEVICE=%s", wanted);
  }
  if (sy_count_tpu_chips(search)) return choose(SY_PLUGIN_TPU, "this machine has TPU chips", search, out);
  sy_error *error = choose(SY_PLUGIN_CUDA, "no TPU was found, and this machine has an NVIDIA GPU", search, out);
  if (!error) return NULL;
  char reason[sizeof out->reason];
  (void)snprintf(reason, sizeof reason, "no TPU was found, and %s", sy_error_message(error));
  sy_error_release(error);
  return choose(SY_PLUGIN_HOST, reason, search, out);
}

sy_error *sy_plugin_choose(const sy_search *search, sy_plugin *out) {
  const char *name = sy_variable("SYSTOLIC_PLUGIN");
  out->by_default = !name;
  if (!name) return choose_by_default(search, out);
  return sy_error_context(choose_named(name, search, out), "SYSTOLIC_PLUGIN=%s", name);
}
