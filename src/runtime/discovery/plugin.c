#include "runtime/discovery/plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/variable.h"
#include "runtime/discovery/tpu_host.h"
#include "runtime/system/files.h"

int sy_count_tpu_chips(const sy_search *search) { return sy_tpu_host_find(search).ranks; }

// WSL 2 has no node for each GPU, but NVIDIA's driver puts its library there.
static bool has_nvidia_gpu(const sy_search *search) {
  char folder[SY_PATH_BYTES], node[SY_PATH_BYTES];
  const char *root = sy_search_root(search);
  if (sy_format_path(folder, "%s/dev", root) && sy_find_in_folder(folder, "nvidia", node)) return true;
  return sy_format_path(node, "%s/usr/lib/wsl/lib/libcuda.so.1", root) && sy_is_file(node);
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
  // A library that is named by its path is still recognised by its file name, and set up as that kind of plugin.
  const char *file = strrchr(out->library, '/');
  if (strstr(file, "xla_cuda_plugin")) out->kind = SY_PLUGIN_CUDA;
  if (!strstr(file, "libtpu")) return NULL;
  out->kind = SY_PLUGIN_TPU;
  if (sy_count_tpu_chips(search)) return NULL;
  return sy_errorf(SY_UNAVAILABLE, "this machine has no TPU chips, and libtpu can hang without them");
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
