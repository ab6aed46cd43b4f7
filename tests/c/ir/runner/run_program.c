// run_program REPLICAS PARTITIONS < PROGRAM
//
// Hands a program with no parameters to a plugin just as it is, text or bytecode, and runs it. Each result of each
// device goes to stdout, as 8 bytes of length and the elements. The status is 2 if the plugin gives an error.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/client/state.h"
#include "runtime/target/options.h"

enum { MOST_DEVICES = 16, MOST_RESULTS = 256, MOST_BYTES = 1 << 26 };

static char bytes[MOST_BYTES]; // the program, and then each result

static sy_error *compile(sy_client *client, const sy_placement *placement, PJRT_LoadedExecutable **out) {
  size_t size = fread(bytes, 1, sizeof bytes, stdin);
  PJRT_Program program = {PJRT_Program_STRUCT_SIZE, NULL, bytes, size, "mlir", strlen("mlir")};
  sy_proto options = sy_compile_options(&client->target, client->devices->id, placement, SY_UNTUNED, NULL);
  PJRT_Client_Compile_Args args = SY_ARGS(PJRT_Client_Compile, .client = client->handle, .program = &program,
                                          .compile_options = options.bytes, .compile_options_size = options.length);
  SY_TRY(SY_CALL(client->api, PJRT_Client_Compile, &args));
  *out = args.executable;
  return NULL;
}

static sy_error *count_results(const PJRT_Api *api, PJRT_LoadedExecutable *loaded, size_t *out) {
  PJRT_LoadedExecutable_GetExecutable_Args get =
      SY_ARGS(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = loaded);
  SY_TRY(SY_CALL(api, PJRT_LoadedExecutable_GetExecutable, &get));
  PJRT_Executable_NumOutputs_Args count = SY_ARGS(PJRT_Executable_NumOutputs, .executable = get.executable);
  SY_TRY(SY_CALL(api, PJRT_Executable_NumOutputs, &count));
  *out = count.num_outputs;
  SY_TRY(SY_DO(api, PJRT_Executable_Destroy, .executable = get.executable));
  return *out > MOST_RESULTS ? sy_errorf(SY_INVALID, "the program has more than %d results", MOST_RESULTS) : NULL;
}

static sy_error *write_result(const PJRT_Api *api, PJRT_Buffer *buffer) {
  PJRT_Buffer_ToHostBuffer_Args copy = SY_ARGS(PJRT_Buffer_ToHostBuffer, .src = buffer);
  SY_TRY(SY_CALL(api, PJRT_Buffer_ToHostBuffer, &copy)); // with nowhere to copy to, it gives the size
  uint64_t size = copy.dst_size;
  if (size > sizeof bytes) return sy_errorf(SY_INVALID, "a result has more than %d bytes", MOST_BYTES);
  copy.dst = bytes;
  SY_TRY(SY_CALL(api, PJRT_Buffer_ToHostBuffer, &copy));
  SY_TRY(sy_event_finish(api, copy.event));
  fwrite(&size, sizeof size, 1, stdout);
  fwrite(bytes, 1, size, stdout);
  return SY_DO(api, PJRT_Buffer_Destroy, .buffer = buffer);
}

static sy_error *run(sy_client *client, int replicas, int cores) {
  int count = replicas * cores;
  if (count > client->ndevices) return sy_errorf(SY_INVALID, "SYSTOLIC_CHIPS must be %d or more", count);
  static PJRT_Buffer *results[MOST_DEVICES][MOST_RESULTS];
  PJRT_Buffer *const *arguments[MOST_DEVICES] = {0};
  PJRT_Buffer **lists[MOST_DEVICES] = {0};
  int64_t ids[MOST_DEVICES] = {0};
  for (int i = 0; i < count; i++) {
    ids[i] = client->devices[i].id;
    lists[i] = results[i];
  }
  PJRT_LoadedExecutable *loaded = NULL;
  size_t nresults = 0;
  SY_TRY(compile(client, &(sy_placement){.replicas = replicas, .cores = cores, .devices = ids}, &loaded));
  SY_TRY(count_results(client->api, loaded, &nresults));
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  SY_TRY(SY_DO(client->api, PJRT_LoadedExecutable_Execute, .executable = loaded, .options = &options,
               .argument_lists = arguments, .num_devices = (size_t)count, .output_lists = lists));
  for (int i = 0; i < count; i++) {
    for (size_t r = 0; r < nresults; r++) SY_TRY(write_result(client->api, results[i][r]));
  }
  return SY_DO(client->api, PJRT_LoadedExecutable_Destroy, .executable = loaded);
}

static int parse_count(const char *text) {
  long count = strtol(text, NULL, 10);
  return count >= 1 && count <= MOST_DEVICES ? (int)count : 0;
}

int main(int argc, char **argv) {
  int replicas = argc == 3 ? parse_count(argv[1]) : 0, cores = argc == 3 ? parse_count(argv[2]) : 0;
  if (!replicas || !cores || replicas * cores > MOST_DEVICES) {
    fprintf(stderr, "usage: run_program REPLICAS PARTITIONS < PROGRAM, for at most %d devices\n", MOST_DEVICES);
    return 1;
  }
  const char *packages = XLA_CPU_FOLDER "/../..";
  sy_client *client = NULL;
  sy_error *error = sy_client_create(&(sy_search){1, &packages, HOST_PLUGIN, NULL}, &client);
  if (!error) error = run(client, replicas, cores);
  if (error) {
    fprintf(stderr, "%s\n", sy_error_message(error));
    fflush(NULL);
    _Exit(2); // what was made before the error is no leak
  }
  sy_client_destroy(client);
  return 0;
}
