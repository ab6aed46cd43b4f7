// Compiles dumped programs for a TPU slice with no chip, as the runtime would, and prints a line for each:
//
//   unshare -n tpu_compile LIBTPU v6e:2x4 FILE...
//   ok <argument bytes> <the same by our padding> <result bytes> <scratch bytes> FILE
//   refused FILE: <why>
//
// With --open in place of the slice, it opens a client on the made-up machine under the folder that follows.
#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/chip.h"
#include "ir/read/read.h"
#include "runtime/client/state.h"
#include "runtime/system/files.h"
#include "runtime/target/options.h"

typedef struct slice {
  const PJRT_Api *api;
  const sy_chip *chip;
  PJRT_TopologyDescription *topology;
  int ndevices;
  int64_t ids[SY_MAX_REPLICAS];
} slice;

// libtpu is closed source, and asks a cloud's metadata server unless it is told not to.
static sy_error *check_isolation(void) {
  struct ifaddrs *interfaces = NULL;
  if (getifaddrs(&interfaces) != 0) return sy_file_error("list", "the network interfaces");
  bool connected = false;
  for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) connected |= each->ifa_flags & IFF_UP;
  freeifaddrs(interfaces);
  if (connected) return sy_errorf(SY_FAILED_PRECONDITION, "a network interface is up: run this inside `unshare -n`");
  bool failed = setenv("TPU_SKIP_MDS_QUERY", "1", 1) || setenv("ALLOW_MULTIPLE_LIBTPU_LOAD", "1", 1);
  return failed ? sy_out_of_memory() : NULL;
}

static sy_error *open_slice(const char *library, const char *name, slice *s) {
  char chip[SY_PATH_BYTES];
  const char *own = name + (strncmp(name, "tpu", 3) == 0 ? 3 : 1); // libtpu's name for v7x is tpu7x
  sy_plugin plugin = {.kind = SY_PLUGIN_TPU};
  if (!*name || !sy_format_path(plugin.library, "%s", library) ||
      !sy_format_path(chip, "v%.*s", (int)strcspn(own, ":"), own)) {
    return sy_errorf(SY_INVALID, "expected a library and a slice such as v6e:2x4");
  }
  SY_TRY(sy_chip_find(chip, &s->chip));
  SY_TRY(sy_api_load(&(sy_search){0}, &plugin, &s->api));
  PJRT_TopologyDescription_Create_Args create =
      SY_ARGS(PJRT_TopologyDescription_Create, .topology_name = name, .topology_name_size = strlen(name));
  SY_TRY(SY_CALL(s->api, PJRT_TopologyDescription_Create, &create));
  s->topology = create.topology;
  PJRT_TopologyDescription_GetDeviceDescriptions_Args list =
      SY_ARGS(PJRT_TopologyDescription_GetDeviceDescriptions, .topology = s->topology);
  SY_TRY(SY_CALL(s->api, PJRT_TopologyDescription_GetDeviceDescriptions, &list));
  s->ndevices = (int)sy_min64((int64_t)list.num_descriptions, SY_MAX_REPLICAS);
  for (int i = 0; i < s->ndevices; i++) {
    PJRT_DeviceDescription_Id_Args id = SY_ARGS(PJRT_DeviceDescription_Id, .device_description = list.descriptions[i]);
    SY_TRY(SY_CALL(s->api, PJRT_DeviceDescription_Id, &id));
    s->ids[s->ndevices - 1 - i] = id.id; // a rank's number need not be its device's
  }
  return NULL;
}

// The reader skips a module's attributes, since a plugin learns these from the compile options.
static int count_in(const char *text, const char *attribute) {
  const char *at = strstr(text, attribute);
  return at ? (int)sy_min64(strtol(at + strlen(attribute), NULL, 10), SY_MAX_REPLICAS) : 1;
}

static sy_error *compile_text(const slice *s, const char *path, const sy_module *module, PJRT_Program *program) {
  sy_placement placement = *sy_module_placement(module);
  placement.replicas = count_in(program->code, "mhlo.num_replicas = ");
  placement.cores = count_in(program->code, "mhlo.num_partitions = ");
  if (placement.replicas * placement.cores > s->ndevices) return sy_errorf(SY_INVALID, "the slice is too small");
  placement.devices = s->ids;
  sy_target target = sy_target_of("tpu", "", NULL);
  sy_proto options = sy_compile_options(&target, (int)s->ids[0], &placement, SY_TUNE_FOR_GRAPH, NULL);
  PJRT_Compile_Args args = SY_ARGS(PJRT_Compile, .topology = s->topology, .program = program,
                                   .compile_options = options.bytes, .compile_options_size = options.length);
  SY_TRY(SY_CALL(s->api, PJRT_Compile, &args));
  PJRT_Executable_GetCompiledMemoryStats_Args memory =
      SY_ARGS(PJRT_Executable_GetCompiledMemoryStats, .executable = args.executable);
  sy_error *error = SY_CALL(s->api, PJRT_Executable_GetCompiledMemoryStats, &memory);
  sy_error_release(SY_DO(s->api, PJRT_Executable_Destroy, .executable = args.executable));
  SY_TRY(error);
  const sy_func *func = sy_module_main(module);
  int64_t padded = 0;
  for (int i = 0; i < func->nparams; i++) {
    sy_type part =
        sy_sharding_part(sy_sharding_at(placement.params, i), &func->params[i]->type, placement.cores, 0, NULL);
    padded += sy_chip_padded_bytes(s->chip, &part);
  }
  printf("ok %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %s\n", memory.argument_size_in_bytes, padded,
         memory.output_size_in_bytes, memory.temp_size_in_bytes, path);
  return NULL;
}

static sy_error *compile_file(const slice *s, const char *path) {
  FILE *file = fopen(path, "re");
  if (!file) return sy_file_error("read", path);
  char *text = NULL;
  size_t room = 0, length = (size_t)sy_max64(0, getdelim(&text, &room, 0, file));
  (void)fclose(file);
  PJRT_Program program = {PJRT_Program_STRUCT_SIZE, NULL, text, length, "mlir", strlen("mlir")};
  sy_module *module = NULL;
  sy_error *error = sy_read_text(text, length, &module);
  if (!error) {
    error = compile_text(s, path, module, &program);
    sy_module_destroy(module);
  }
  free(text);
  return error;
}

static sy_error *open_client(const char *library, const char *root) {
  sy_client *client = NULL;
  if (setenv("SYSTOLIC_PLUGIN", "tpu", 1) || setenv("TPU_LIBRARY_PATH", library, 1)) return sy_out_of_memory();
  SY_TRY(sy_client_create(&(sy_search){.root = root}, &client));
  sy_client_destroy(client);
  return NULL;
}

static sy_error *run(int count, char **arguments) {
  if (count < 4) return sy_errorf(SY_INVALID, "usage: unshare -n tpu_compile LIBTPU SLICE FILE...");
  SY_TRY(check_isolation());
  if (strcmp(arguments[2], "--open") == 0) return open_client(arguments[1], arguments[3]);
  static slice s;
  SY_TRY(open_slice(arguments[1], arguments[2], &s));
  int refused = 0;
  for (int i = 3; i < count; i++) {
    sy_error *error = compile_file(&s, arguments[i]);
    if (error) printf("refused %s: %s\n", arguments[i], sy_error_message(error));
    refused += error != NULL;
    sy_error_release(error);
    (void)fflush(stdout);
  }
  return refused ? sy_errorf(SY_INVALID, "%d of %d programs were refused", refused, count - 3) : NULL;
}

int main(int count, char **arguments) {
  sy_error *error = run(count, arguments);
  int status = error != NULL;
  if (error) (void)fprintf(stderr, "tpu_compile: %s\n", sy_error_message(error));
  sy_error_release(error);
  return status;
}
