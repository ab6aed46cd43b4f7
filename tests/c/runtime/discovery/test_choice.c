// Choosing a plugin on made-up machines.
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "machine.h"

static sy_plugin chosen;

static sy_error *choose(const char *plugin) {
  setenv("SYSTOLIC_PLUGIN", plugin, 1);
  return sy_plugin_choose(&search, &chosen);
}

static bool chooses(const char *plugin, const char *name, const char *library) {
  return CHECK_OK(choose(plugin)) && strcmp(chosen.name, name) == 0 && strstr(chosen.library, library) &&
         chosen.by_default == !*plugin;
}

// Opens a client and uses it. Gives what opening wrote to stderr.
static const char *open_and_use(sy_plugin_kind kind) {
  static char said[256];
  int ends[2] = {-1, -1}, saved = dup(STDERR_FILENO);
  if (saved < 0 || pipe(ends) != 0) abort();
  dup2(ends[1], STDERR_FILENO);
  sy_client *client = NULL;
  sy_error *error = sy_client_create(&search, &client);
  dup2(saved, STDERR_FILENO);
  close(saved);
  close(ends[1]);
  said[sy_max64(0, read(ends[0], said, sizeof said - 1))] = 0;
  close(ends[0]);
  if (!CHECK_OK(error)) return said;
  sy_buffer *buffer = upload_filled(sy_client_device(client, 0), 4, 2);
  CHECK(sy_client_plugin(client)->kind == kind && is_filled(buffer, 2));
  sy_buffer_release(buffer);
  sy_client_destroy(client);
  return said;
}

static void counts_only_tpu_chips(void) {
  new_machine();
  CHECK(sy_count_tpu_chips(&search) == 0);
  add_pci_device("0x1ae0", "0x0042"); // Google's network card
  add_pci_device("0x8086", "0x0063");
  add_pci_device("nonsense", "");
  CHECK(sy_count_tpu_chips(&search) == 0);
  const char *ids[] = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"};
  for (int i = 0; i < SY_COUNT(ids); i++) add_pci_device("0x1ae0", ids[i]);
  CHECK(sy_count_tpu_chips(&search) == SY_COUNT(ids));
}

static void without_hardware_the_host_plugin_runs_and_says_so(void) {
  new_machine();
  install("libtpu/libtpu.so", HOST_PLUGIN);
  install("jax_plugins/xla_cuda13/xla_cuda_plugin.so", HOST_PLUGIN);
  CHECK(chooses("", "host", HOST_PLUGIN));
  const char *said = open_and_use(SY_PLUGIN_HOST);
  CHECK(strstr(said, "no TPU was found") && strstr(said, "CPU") && strchr(said, '\n') == said + strlen(said) - 1);
  CHECK(chooses("host", "host", HOST_PLUGIN) && !*open_and_use(SY_PLUGIN_HOST));
  CHECK_ERROR(choose("tpu"), SY_UNAVAILABLE, "SYSTOLIC_PLUGIN=tpu: this machine has no TPU chips");
  CHECK_ERROR(choose(place(packages, "libtpu/libtpu.so")), SY_UNAVAILABLE, "no TPU chips");
  CHECK_ERROR(choose("cuda"), SY_UNAVAILABLE, "no NVIDIA GPU");
  setenv("PJRT_DEVICE", "TPU", 1);
  CHECK_ERROR(choose(""), SY_UNAVAILABLE, "PJRT_DEVICE=TPU: this machine has no TPU chips");
  CHECK(chooses("host", "host", HOST_PLUGIN));
}

static void chips_need_libtpu_and_come_first(void) {
  new_machine();
  add_pci_device("0x1ae0", "0x006f");
  write_text(place(root, "dev/nvidia0"), "");
  install("jax_plugins/xla_cuda13/xla_cuda_plugin.so", HOST_PLUGIN);
  CHECK_ERROR(choose(""), SY_NOT_FOUND, "pip install libtpu");
  install("libtpu/libtpu.so", HOST_PLUGIN);
  CHECK(chooses("", "tpu", "libtpu/libtpu.so") && !*open_and_use(SY_PLUGIN_TPU));
  CHECK(chooses("cuda", "cuda", "xla_cuda13"));
  setenv("TPU_LIBRARY_PATH", STAND_IN_PLUGIN, 1);
  CHECK(chooses("tpu", "tpu", STAND_IN_PLUGIN));
  setenv("TPU_LIBRARY_PATH", root, 1);
  CHECK_ERROR(choose(""), SY_NOT_FOUND, "TPU_LIBRARY_PATH");
}

static PJRT_Error *create_like_cuda(PJRT_Client_Create_Args *args) {
  const PJRT_NamedValue *option = args->create_options;
  CHECK(args->num_options == 2 && strcmp(option->name, "preallocate") == 0 && !option->bool_value);
  CHECK(dlopen(STAND_IN_LIBRARY, RTLD_LAZY | RTLD_NOLOAD) != NULL);
  args->num_options = 0;
  return host_api()->PJRT_Client_Create(args);
}

static void a_gpu_is_used_once_its_plugin_is_installed(void) {
  new_machine();
  write_text(place(root, "dev/nvidia3"), "");
  CHECK(chooses("", "host", HOST_PLUGIN) && strstr(chosen.reason, "CUDA plugin is not installed"));
  CHECK_ERROR(choose("cuda"), SY_NOT_FOUND, "pip install");
  install("jax_plugins/xla_cuda12/xla_cuda_plugin.so", HOST_PLUGIN);
  CHECK(chooses("", "cuda", "xla_cuda12"));
  install("jax_plugins/xla_cuda13/xla_cuda_plugin.so", STAND_IN_PLUGIN);
  install("nvidia/cu13/lib/libcudart.so.13", STAND_IN_LIBRARY);
  reset_stand_in()->PJRT_Client_Create = create_like_cuda;
  CHECK(chooses("", "cuda", "xla_cuda13") && !dlopen(STAND_IN_LIBRARY, RTLD_LAZY | RTLD_NOLOAD));
  CHECK(!*open_and_use(SY_PLUGIN_CUDA));
}

static void a_gpu_is_found_under_wsl(void) {
  new_machine();
  install("jax_plugins/xla_cuda13/xla_cuda_plugin.so", HOST_PLUGIN);
  write_text(place(root, "usr/lib/wsl/lib/libcuda.so.1"), "");
  CHECK(chooses("", "cuda", "xla_cuda13"));
}

static void other_names_and_paths(void) {
  new_machine();
  CHECK_ERROR(choose("xla-cpu"), SY_NOT_FOUND, "pip install xla-cpu-pjrt");
  install("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", XLA_CPU_PLUGIN);
  CHECK(chooses("xla-cpu", "xla-cpu", packages) && chooses(HOST_PLUGIN, "path", HOST_PLUGIN));
  CHECK_ERROR(choose("gpu"), SY_INVALID, "expected tpu, cuda, xla-cpu, host or the path");
  CHECK_ERROR(choose(empty), SY_NOT_FOUND, "no such file");
  setenv("SYSTOLIC_PLUGIN", "host", 1);
  CHECK_ERROR(sy_plugin_choose(&(sy_search){.root = root}, &chosen), SY_NOT_FOUND, "reinstall");
}

int main(void) {
  RUN(counts_only_tpu_chips);
  RUN(without_hardware_the_host_plugin_runs_and_says_so);
  RUN(chips_need_libtpu_and_come_first);
  RUN(a_gpu_is_used_once_its_plugin_is_installed);
  RUN(a_gpu_is_found_under_wsl);
  RUN(other_names_and_paths);
  remove_folder(root);
  return check_summary();
}
