// The plugin as a PJRT client sees it.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "host/pjrt/api.h"
#include "ir/core/build.h"
#include "ir/print/print.h"

// A LARGE program goes through the queue, and a SMALL one runs at once if the queue is empty.
enum { SMALL = 16, LARGE = 1 << 21 };

static const PJRT_Api *api;
static PJRT_Client *client;
static PJRT_Device *const *devices;

#define ARGS(call, ...) ((call##_Args){.struct_size = call##_Args_STRUCT_SIZE, __VA_ARGS__})
#define TRY(call, ...) ((sy_error *)api->call(&ARGS(call, __VA_ARGS__)))
// Declares `name`, the arguments of a call that has succeeded.
#define CALL(name, call, ...)                 \
  call##_Args name = ARGS(call, __VA_ARGS__); \
  if (!CHECK_OK((sy_error *)api->call(&(name)))) abort()

static void await(PJRT_Event *event) {
  CHECK_OK(TRY(PJRT_Event_Await, .event = event));
  CHECK_OK(TRY(PJRT_Event_Error, .event = event));
  CHECK_OK(TRY(PJRT_Event_Destroy, .event = event));
}

static void destroy(PJRT_Buffer *buffer) { CHECK_OK(TRY(PJRT_Buffer_Destroy, .buffer = buffer)); }

static void unload(PJRT_LoadedExecutable *program) {
  CHECK_OK(TRY(PJRT_LoadedExecutable_Destroy, .executable = program));
}

static PJRT_Buffer *filled(int device, int64_t count, int32_t value) {
  CALL(upload, PJRT_Client_BufferFromHostBuffer, .client = client, .data = &value, .type = PJRT_Buffer_Type_S32,
       .dims = &count, .num_dims = 1, .byte_strides = (int64_t[]){0}, .num_byte_strides = 1, .device = devices[device]);
  await(upload.done_with_host_buffer);
  return upload.buffer;
}

static bool holds(PJRT_Buffer *buffer, int32_t value) {
  CALL(size, PJRT_Buffer_ToHostBuffer, .src = buffer);
  int32_t *elements = malloc(size.dst_size);
  CALL(download, PJRT_Buffer_ToHostBuffer, .src = buffer, .dst = elements, .dst_size = size.dst_size);
  await(download.event);
  bool all = true;
  for (size_t i = 0; i < size.dst_size / sizeof *elements; i++) all &= elements[i] == value;
  free(elements);
  return all;
}

static bool is_deleted(PJRT_Buffer *buffer) {
  CALL(query, PJRT_Buffer_IsDeleted, .buffer = buffer);
  return query.is_deleted;
}

static sy_error *compile_text(const char *text, const char *options, PJRT_LoadedExecutable **out) {
  PJRT_Program program = {PJRT_Program_STRUCT_SIZE, NULL, (char *)text, strlen(text), "mlir", 4};
  PJRT_Client_Compile_Args args = ARGS(PJRT_Client_Compile, .client = client, .program = &program,
                                       .compile_options = options, .compile_options_size = strlen(options));
  sy_error *error = (sy_error *)api->PJRT_Client_Compile(&args);
  *out = args.executable;
  return error;
}

// (a, b) -> a + b, with a donated, and then an array of `extra` zeros.
static sy_error *try_adder(int64_t count, int64_t extra, const char *options, PJRT_LoadedExecutable **out) {
  sy_module *module;
  SY_TRY(sy_module_create(&module));
  sy_func *func = sy_module_main(module);
  sy_node *a = sy_parameter(func, &(sy_type){SY_I32, 1, {count}});
  sy_node *results[] = {sy_add(a, sy_parameter(func, &a->type)), sy_splat(func, SY_U8, SY_INTS(extra), 0)};
  sy_func_return(func, 2, results);
  sy_func_donate(a, 0);
  char *text = NULL;
  size_t length;
  sy_error *error = sy_print(module, &text, &length);
  if (!error) error = compile_text(text, options, out);
  free(text);
  sy_module_destroy(module);
  return error;
}

static PJRT_LoadedExecutable *adder(int64_t count, int64_t extra, const char *options) {
  PJRT_LoadedExecutable *program = NULL;
  if (!CHECK_OK(try_adder(count, extra, options, &program))) abort();
  return program;
}

static sy_error *add(PJRT_LoadedExecutable *program, PJRT_Buffer *a, PJRT_Buffer *b, bool donate, PJRT_Buffer **sum,
                     PJRT_Event **event) {
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                                 .non_donatable_input_indices = (int64_t[]){0},
                                 .num_non_donatable_input_indices = !donate};
  PJRT_Buffer *const *arguments = (PJRT_Buffer *[]){a, b};
  PJRT_Buffer **results = (PJRT_Buffer *[2]){0};
  SY_TRY(TRY(PJRT_LoadedExecutable_Execute, .executable = program, .options = &options, .argument_lists = &arguments,
             .num_devices = 1, .num_args = 2, .output_lists = &results, .device_complete_events = event));
  *sum = results[0];
  destroy(results[1]);
  return NULL;
}

static void every_slot_answers(void) {
  void (*slots[(sizeof *api - offsetof(PJRT_Api, PJRT_Error_Destroy)) / sizeof(void *)])(void);
  memcpy((void *)slots, (const char *)api + offsetof(PJRT_Api, PJRT_Error_Destroy), sizeof slots);
  for (int i = 0; i < SY_COUNT(slots); i++) CHECK(slots[i]);
  PJRT_Error *error = api->PJRT_Client_DmaMap(&ARGS(PJRT_Client_DmaMap, .client = client));
  CALL(code, PJRT_Error_GetCode, .error = error);
  PJRT_Error_Message_Args message = ARGS(PJRT_Error_Message, .error = error);
  api->PJRT_Error_Message(&message);
  CHECK(code.code == PJRT_Error_Code_UNIMPLEMENTED && strstr(message.message, "PJRT_Client_DmaMap"));
  api->PJRT_Error_Destroy(&ARGS(PJRT_Error_Destroy, .error = error));
  CHECK_ERROR((sy_error *)api->PJRT_Client_Devices(&(PJRT_Client_Devices_Args){.struct_size = 16}), SY_INVALID,
              "struct_size");
}

static void bad_settings_are_named(void) {
  static const char *const settings[][3] = {{"SYSTOLIC_THREADS", "0", "2"},
                                            {"SYSTOLIC_THREADS", "2x", "2"},
                                            {"SYSTOLIC_CHIPS", "-1", "2"},
                                            {"SYSTOLIC_PACKED_MEMORY", "lots", ""},
                                            {"SYSTOLIC_ISA", "mmx", ""}};
  for (int i = 0; i < SY_COUNT(settings); i++) {
    setenv(settings[i][0], settings[i][1], 1);
    CHECK_ERROR(TRY(PJRT_Client_Create, .num_options = 0), SY_INVALID, settings[i][0]);
    setenv(settings[i][0], settings[i][2], 1);
  }
}

static void devices_describe_themselves(void) {
  CALL(name, PJRT_Client_PlatformName, .client = client);
  CHECK(!strcmp(name.platform_name, "systolic"));
  CALL(device, PJRT_Device_GetDescription, .device = devices[1]);
  CALL(id, PJRT_DeviceDescription_Id, .device_description = device.device_description);
  CALL(kind, PJRT_DeviceDescription_Kind, .device_description = device.device_description);
  CALL(list, PJRT_DeviceDescription_Attributes, .device_description = device.device_description);
  CHECK(id.id == 1 && kind.device_kind_size > 0 && list.num_attributes == 2);
  CHECK(!strcmp(list.attributes[0].name, "isa") && list.attributes[1].int64_value == 2);
  CHECK_ERROR(TRY(PJRT_Client_LookupDevice, .client = client, .id = 2), SY_INVALID, "no device 2");
}

static void transfers_follow_strides_and_layouts(void) {
  // Three packed records of a byte and two i16, read as 2 by 3.
  const unsigned char records[] = {9, 1, 0, 4, 0, 9, 2, 0, 5, 0, 9, 3, 0, 6, 0};
  CALL(upload, PJRT_Client_BufferFromHostBuffer, .client = client, .data = records + 1, .type = PJRT_Buffer_Type_S16,
       .dims = (int64_t[]){2, 3}, .num_dims = 2, .byte_strides = (int64_t[]){2, 5}, .num_byte_strides = 2,
       .device = devices[0]);
  await(upload.done_with_host_buffer);
  CALL(copy, PJRT_Buffer_CopyToDevice, .buffer = upload.buffer, .dst_device = devices[1]);
  destroy(upload.buffer);
  PJRT_Buffer_MemoryLayout columns = {.tiled = {.minor_to_major = (int64_t[]){0, 1}, .minor_to_major_size = 2}};
  int16_t out[6];
  CALL(download, PJRT_Buffer_ToHostBuffer, .src = copy.dst_buffer, .host_layout = &columns, .dst = out,
       .dst_size = sizeof out);
  await(download.event);
  CHECK(!memcmp(out, (int16_t[]){1, 4, 2, 5, 3, 6}, sizeof out));
  CHECK_ERROR(TRY(PJRT_Buffer_ToHostBuffer, .src = copy.dst_buffer, .dst = out, .dst_size = 11), SY_INVALID, "fit");
  CHECK_OK(TRY(PJRT_Buffer_Delete, .buffer = copy.dst_buffer));
  CHECK_ERROR(TRY(PJRT_Buffer_ToHostBuffer, .src = copy.dst_buffer, .dst = out, .dst_size = 12), SY_INVALID, "deleted");
  destroy(copy.dst_buffer);
}

static void options_choose_the_device(void) {
  static const char *const second[] = {"\x1a\x02\x08\x01", "\x1a\x0b\x4a\x09\x08\x01\x10\x01\x1a\x03\x0a\x01\x01"};
  for (int i = 0; i < SY_COUNT(second); i++) {
    PJRT_LoadedExecutable *program = adder(SMALL, 0, second[i]);
    CALL(where, PJRT_LoadedExecutable_AddressableDevices, .executable = program);
    CHECK(where.num_addressable_devices == 1 && where.addressable_devices[0] == devices[1]);
    unload(program);
  }
  PJRT_LoadedExecutable *program;
  CHECK_ERROR(try_adder(SMALL, 0, "\x1a\x02\x08\x05", &program), SY_INVALID, "no device 5");
  CHECK_ERROR(try_adder(SMALL, 0, "\x1a\x02\x20\x7f", &program), SY_INVALID, "there is no device");
  CHECK_ERROR(try_adder(SMALL, 0, "\x1a\x02\x28\x02", &program), SY_UNIMPLEMENTED, "use_spmd_partitioning");
  CHECK_ERROR(try_adder(SMALL, 0, "\x1a\x7f\x08", &program), SY_INVALID, "CompileOptionsProto");
  CHECK_ERROR(compile_text("ML\xefR\x01", "", &program), SY_UNIMPLEMENTED, "bytecode");
}

static void executables_describe_themselves(void) {
  PJRT_LoadedExecutable *program = adder(SMALL, 3, "");
  CALL(inner, PJRT_LoadedExecutable_GetExecutable, .loaded_executable = program);
  unload(program);
  CALL(types, PJRT_Executable_OutputElementTypes, .executable = inner.executable);
  CALL(dims, PJRT_Executable_OutputDimensions, .executable = inner.executable);
  CALL(memory, PJRT_Executable_GetCompiledMemoryStats, .executable = inner.executable);
  CHECK(types.num_output_types == 2 && types.output_types[1] == PJRT_Buffer_Type_U8 && dims.dims[1] == 3);
  CHECK(memory.alias_size_in_bytes == 4 * SMALL && memory.peak_memory_in_bytes == 8 * SMALL + 3);
  CALL(costs, PJRT_Executable_GetCostAnalysis, .executable = inner.executable);
  CHECK(strcmp(costs.properties[0].name, "flops") == 0 && costs.properties[0].float_value == SMALL);
  CHECK_OK(TRY(PJRT_Executable_Destroy, .executable = inner.executable));
}

// XLA's client aborts if asking for the event fails.
static void a_deleted_buffer_has_an_event_that_fails(void) {
  PJRT_Buffer *buffer = filled(0, SMALL, 1);
  CHECK_OK(TRY(PJRT_Buffer_Delete, .buffer = buffer));
  CALL(ready, PJRT_Buffer_ReadyEvent, .buffer = buffer);
  CHECK_ERROR(TRY(PJRT_Event_Await, .event = ready.event), SY_INVALID, "deleted");
  CHECK_OK(TRY(PJRT_Event_Destroy, .event = ready.event));
  destroy(buffer);
}

static void other_bytes_are_no_executable(void) {
  const char bytes[32] = "SyHost1\0\xff"; // which claims more options than it has bytes
  for (size_t size = 0; size <= sizeof bytes; size++) {
    CHECK_ERROR(TRY(PJRT_Executable_DeserializeAndLoad, .client = client, .serialized_executable = bytes,
                    .serialized_executable_size = size),
                SY_INVALID, "not an executable");
  }
}

static void a_client_spans_one_process(void) {
  PJRT_NamedValue nodes = {PJRT_NamedValue_STRUCT_SIZE, NULL, "num_nodes", 9, PJRT_NamedValue_kInt64, .int64_value = 2};
  CHECK_ERROR(TRY(PJRT_Client_Create, .create_options = &nodes, .num_options = 1), SY_UNIMPLEMENTED, "one process");
}

static void a_failed_launch_donates_nothing(void) {
  PJRT_LoadedExecutable *program = adder(SMALL, 0, ""), *huge = adder(SMALL, INT64_C(1) << 48, "");
  PJRT_Buffer *a = filled(0, SMALL, 1), *b = filled(0, SMALL, 2), *away = filled(1, SMALL, 0), *odd = filled(0, 3, 0);
  PJRT_Buffer *sum = NULL;
  CHECK_ERROR(add(huge, a, b, true, &sum, NULL), SY_EXHAUSTED, "281474976710656 bytes");
  CHECK_ERROR(add(program, a, a, true, &sum, NULL), SY_INVALID, "twice");
  CHECK_ERROR(add(program, a, away, true, &sum, NULL), SY_INVALID, "device 1");
  CHECK_ERROR(add(program, a, odd, true, &sum, NULL), SY_INVALID, "3 elements");
  CHECK(CHECK_OK(add(program, a, a, false, &sum, NULL)) && holds(sum, 2) && holds(a, 1));
  destroy(sum);
  CHECK(CHECK_OK(add(program, a, b, true, &sum, NULL)) && holds(sum, 3) && is_deleted(a) && !is_deleted(b));
  CHECK_ERROR(add(program, a, b, true, &sum, NULL), SY_INVALID, "donated");
  PJRT_Buffer *all[] = {a, b, away, odd, sum};
  for (int i = 0; i < SY_COUNT(all); i++) destroy(all[i]);
  unload(program);
  unload(huge);
}

static void count_call(PJRT_Error *error, void *calls) { atomic_fetch_add((atomic_int *)calls, !error); }

// Each addend is destroyed while its launch may be queued, and its memory goes to the next upload.
static void *accumulate(void *argument) {
  int64_t count = *(const int64_t *)argument;
  int rounds = count == LARGE ? 10 : 500;
  PJRT_LoadedExecutable *program = adder(count, 0, "");
  PJRT_Buffer *total = filled(0, count, 0);
  atomic_int calls = 0;
  for (int i = 1; i <= rounds; i++) {
    PJRT_Buffer *addend = filled(0, count, i), *old = total;
    PJRT_Event *event = NULL;
    if (!CHECK_OK(add(program, old, addend, i % 2, &total, &event))) abort();
    CHECK_OK(TRY(PJRT_Event_OnReady, .event = event, .callback = count_call, .user_arg = &calls));
    CHECK_OK(TRY(PJRT_Event_Destroy, .event = event));
    destroy(addend);
    destroy(old);
  }
  unload(program);
  CHECK(holds(total, rounds * (rounds + 1) / 2));
  destroy(total);
  while (atomic_load(&calls) < rounds) sched_yield();
  return NULL;
}

static void threads_share_the_queue(void) {
  int64_t counts[] = {SMALL, LARGE, SMALL, LARGE};
  pthread_t threads[SY_COUNT(counts)];
  for (int i = 0; i < SY_COUNT(counts); i++) CHECK(!pthread_create(&threads[i], NULL, accumulate, &counts[i]));
  for (int i = 0; i < SY_COUNT(counts); i++) pthread_join(threads[i], NULL);
}

// Each shape gets its own executable and its own size of buffer, in no order.
static void many_shapes_leave_the_heap_flat(void) {
  enum { SHAPES = 10000, SETTLED = 500 };
  int64_t settled = 0;
  for (int64_t i = 1; i <= SHAPES; i++) {
    int64_t count = 1 + i * 7919 % 40009;
    PJRT_LoadedExecutable *program = adder(count, 0, "");
    PJRT_Buffer *a = filled(0, count, 1), *sum = NULL;
    if (!CHECK_OK(add(program, a, a, false, &sum, NULL))) abort();
    destroy(a);
    destroy(sum);
    unload(program);
    CALL(now, PJRT_Device_MemoryStats, .device = devices[0]);
    if (i == SETTLED) settled = now.pool_bytes;
    if (i == SHAPES) CHECK(now.pool_bytes == settled);
  }
}

static void trimming_gives_everything_back(void) {
  CALL(before, PJRT_Device_MemoryStats, .device = devices[0]);
  CHECK(before.bytes_in_use == 0 && before.peak_bytes_in_use >= 8 * LARGE && before.pool_bytes >= 8 * LARGE);
  CHECK(api->extension_start->type == SY_PJRT_EXTENSION_TRIM);
  ((const sy_pjrt_trim_extension *)api->extension_start)->trim(client);
  CALL(after, PJRT_Device_MemoryStats, .device = devices[0]);
  CHECK(after.pool_bytes_is_set && after.pool_bytes == 0);
}

static void a_small_launch_is_ready_on_return(void) {
  PJRT_LoadedExecutable *program = adder(SMALL, 0, "");
  PJRT_Buffer *a = filled(0, SMALL, 1), *sum = NULL;
  PJRT_Event *event = NULL;
  CHECK_OK(add(program, a, a, false, &sum, &event));
  CALL(query, PJRT_Event_IsReady, .event = event);
  CHECK(query.is_ready);
  await(event);
  destroy(sum);

  pid_t child = fork();
  if (child == 0) _exit(!CHECK_ERROR(add(program, a, a, false, &sum, NULL), SY_FAILED_PRECONDITION, "forked"));
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  destroy(a);
  unload(program);
}

int main(void) {
  api = sy_host_api();
  RUN(bad_settings_are_named);
  CALL(created, PJRT_Client_Create, .num_options = 0);
  client = created.client;
  CALL(listed, PJRT_Client_AddressableDevices, .client = client);
  devices = listed.addressable_devices;
  RUN(every_slot_answers);
  RUN(devices_describe_themselves);
  RUN(transfers_follow_strides_and_layouts);
  RUN(options_choose_the_device);
  RUN(executables_describe_themselves);
  RUN(a_deleted_buffer_has_an_event_that_fails);
  RUN(other_bytes_are_no_executable);
  RUN(a_client_spans_one_process);
  RUN(a_failed_launch_donates_nothing);
  RUN(threads_share_the_queue);
  RUN(trimming_gives_everything_back);
  RUN(many_shapes_leave_the_heap_flat);
  RUN(a_small_launch_is_ready_on_return);
  CHECK_OK(TRY(PJRT_Client_Destroy, .client = client));
  return check_summary();
}
