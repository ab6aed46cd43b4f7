// A plugin that wraps the one that AWKWARD_INNER names, writes what it is told to AWKWARD_LOG, and is as unlike a CPU
// as PJRT allows. A client that breaks a rule gets a line that starts with "fault".
//
// - Device i has the id 90 - 7 i.
// - Its arrays are column-major, and cannot be seen from the host.
// - A transfer reads or writes the host's memory only once somebody waits for it, or has asked three times.
// - AWKWARD_AGE=old gives it API 0.29's table and arguments; otherwise it is of a later API than the client's.
// - AWKWARD_PLATFORM renames its platform, AWKWARD_REFUSES is a compile option that it does not know, and
//   AWKWARD_SCRATCH is the bytes of scratch memory that it reports for every program.
// - A test that sets awkward_rewrite changes the text of each program before it is compiled.
#include <dlfcn.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/pjrt.h"
#include "base/type.h"
#include "base/wire.h"

enum { FIRST_ID = 90, ID_STEP = 7, POLLS = 3 };

static const PJRT_Api *inner;
static bool old;

// Returns the new text, which ends with a NUL and stays the function's own.
__attribute__((visibility("default"))) const char *(*awkward_rewrite)(const char *text, size_t length);

SY_PRINTF(1) static void record(const char *format, ...) {
  const char *path = getenv("AWKWARD_LOG");
  FILE *log = path ? fopen(path, "ae") : NULL;
  if (!log) return;
  va_list arguments;
  va_start(arguments, format);
  (void)vfprintf(log, format, arguments);
  va_end(arguments);
  (void)fputc('\n', log);
  (void)fclose(log);
}

#define CHECK_SIZE(name, args) \
  if ((args)->struct_size != name##_STRUCT_SIZE) record("fault: " #name " has %zu bytes", (args)->struct_size)

// Later versions of PJRT have added fields to these structs. A plugin needs room for them, with their defaults.
static void check_extended(const char *name, const void *args, size_t known) {
  static const char zeros[64];
  if (*(const size_t *)args < known + sizeof zeros || memcmp((const char *)args + known, zeros, sizeof zeros) != 0)
    record("fault: %s lacks the later fields", name);
}

#define CHECK_EXTENDED(name, args) check_extended(#name, args, sizeof(name))

static PJRT_Error *platform_name(PJRT_Client_PlatformName_Args *args) {
  const char *name = getenv("AWKWARD_PLATFORM");
  if (!name) return inner->PJRT_Client_PlatformName(args);
  args->platform_name = name;
  args->platform_name_size = strlen(name);
  return NULL;
}

static PJRT_Error *compiled_memory(PJRT_Executable_GetCompiledMemoryStats_Args *args) {
  const char *scratch = getenv("AWKWARD_SCRATCH");
  if (!scratch) return inner->PJRT_Executable_GetCompiledMemoryStats(args);
  args->temp_size_in_bytes = strtoll(scratch, NULL, 10);
  return NULL;
}

static PJRT_Error *deserialize(PJRT_Executable_DeserializeAndLoad_Args *args) {
  CHECK_EXTENDED(PJRT_Executable_DeserializeAndLoad_Args, args);
  return inner->PJRT_Executable_DeserializeAndLoad(args);
}

static void *copy_of(const void *bytes, size_t count) {
  void *copy = malloc(count + 1);
  if (!copy) abort();
  return memcpy(copy, bytes, count);
}

static int inner_id(int id) { return (FIRST_ID - id) % ID_STEP ? -1 : (FIRST_ID - id) / ID_STEP; }

static PJRT_Error *description_id(PJRT_DeviceDescription_Id_Args *args) {
  CHECK_SIZE(PJRT_DeviceDescription_Id_Args, args);
  PJRT_Error *error = inner->PJRT_DeviceDescription_Id(args);
  args->id = FIRST_ID - ID_STEP * args->id;
  return error;
}

static PJRT_Error *lookup_device(PJRT_Client_LookupDevice_Args *args) {
  args->id = inner_id(args->id);
  return inner->PJRT_Client_LookupDevice(args);
}

// Every id is one byte, so the assignment is rewritten where it stands.
static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  enum { BUILD_OPTIONS = 3, DEVICE_ASSIGNMENT = 9, COMPUTATION_DEVICES = 3, REPLICA_DEVICE_IDS = 1 };
  CHECK_SIZE(PJRT_Client_Compile_Args, args);
  CHECK_SIZE(PJRT_Program, args->program);
  const char *unknown = getenv("AWKWARD_REFUSES");
  if (unknown && memmem(args->compile_options, args->compile_options_size, unknown, strlen(unknown))) {
    record("refused %s", unknown);
    return (PJRT_Error *)sy_errorf(SY_INVALID, "No such compile option: '%s'", unknown); // as the host plugin's errors
  }
  PJRT_Client_Compile_Args own = *args;
  char *options = copy_of(args->compile_options, args->compile_options_size), text[256] = "";
  bool sound;
  sy_wire build = sy_wire_last(sy_wire_open(options, args->compile_options_size, &sound), BUILD_OPTIONS).bytes;
  sy_wire assignment = sy_wire_last(build, DEVICE_ASSIGNMENT).bytes;
  for (sy_wire_field core; sy_wire_next(&assignment, COMPUTATION_DEVICES, &core);) {
    sy_wire ids = sy_wire_last(core.bytes, REPLICA_DEVICE_IDS).bytes;
    for (unsigned char *id = (unsigned char *)ids.at; id < ids.end; id++) {
      (void)snprintf(text + strlen(text), sizeof text - strlen(text), "%c%d", id == ids.at ? ' ' : ',', *id);
      if (inner_id(*id) < 0) record("fault: there is no device %d", *id);
      *id = (unsigned char)sy_max64(0, inner_id(*id));
    }
  }
  record("compile for%s", text);
  own.compile_options = options;
  PJRT_Program program = *args->program;
  if (awkward_rewrite) {
    program.code = (char *)awkward_rewrite(program.code, program.code_size);
    program.code_size = strlen(program.code);
  }
  own.program = &program;
  PJRT_Error *error = inner->PJRT_Client_Compile(&own);
  args->executable = own.executable;
  free(options);
  return error;
}

static PJRT_Error *refuse_value(PJRT_Error_Code code, const char *message, size_t size) {
  record("store error %d: %.*s", (int)code, (int)size, message);
  return (PJRT_Error *)&old; // never looked into
}

// As the CUDA plugin's nodes do, each tells the others about itself.
static void meet(const PJRT_Client_Create_Args *args, int64_t node, int64_t nodes) {
  PJRT_CallbackError fail = refuse_value;
  char key[32], value[] = {'\0', (char)('0' + node)};
  args->kv_try_get_callback(&(PJRT_KeyValueTryGetCallback_Args){.key = "absent", .key_size = 6, &fail});
  size_t length = (size_t)snprintf(key, sizeof key, "node%" PRId64, node);
  args->kv_put_callback(&(PJRT_KeyValuePutCallback_Args){.key = key, length, value, sizeof value, &fail});
  for (int64_t other = 0; other < nodes; other++) {
    length = (size_t)snprintf(key, sizeof key, "node%" PRId64, other);
    PJRT_KeyValueGetCallback_Args get = {.key = key, .key_size = length, .timeout_in_ms = 120000, &fail};
    if (args->kv_get_callback(&get)) continue;
    record("met %.*s", (int)get.value_size - 1, get.value + 1);
    get.value_deleter_callback(get.value);
  }
}

static PJRT_Error *create(PJRT_Client_Create_Args *args) {
  CHECK_SIZE(PJRT_Client_Create_Args, args);
  int64_t node = 0, nodes = 1;
  for (const PJRT_NamedValue *o = args->create_options; o < args->create_options + args->num_options; o++) {
    CHECK_SIZE(PJRT_NamedValue, o);
    if (o->type == PJRT_NamedValue_kFloat) {
      record("option %.*s float %.2f", (int)o->name_size, o->name, o->float_value);
      continue;
    }
    bool is_list = o->type == PJRT_NamedValue_kInt64List, is_bool = o->type == PJRT_NamedValue_kBool;
    int64_t value = is_list ? o->int64_array_value[0] : is_bool ? o->bool_value : o->int64_value;
    record("option %.*s %s %" PRId64, (int)o->name_size, o->name, is_list ? "list" : is_bool ? "bool" : "int", value);
    if (strcmp(o->name, "node_id") == 0) node = value;
    if (strcmp(o->name, "num_nodes") == 0) nodes = value;
  }
  if (args->kv_get_callback) record("has a store");
  if (nodes > 1 && args->kv_get_callback) meet(args, node, nodes);
  const char *chips = getenv("SYSTOLIC_CHIPS");
  PJRT_NamedValue count = {PJRT_NamedValue_STRUCT_SIZE,
                           NULL,
                           "cpu_device_count",
                           strlen("cpu_device_count"),
                           PJRT_NamedValue_kInt64,
                           .int64_value = chips ? strtol(chips, NULL, 10) : 1,
                           1};
  PJRT_Client_Create_Args own = {PJRT_Client_Create_Args_STRUCT_SIZE, .create_options = &count, .num_options = 1};
  PJRT_Error *error = inner->PJRT_Client_Create(&own);
  args->client = own.client;
  return error;
}

// Its event is its address plus one.
typedef struct transfer {
  PJRT_Event *event;
  char *host, *aside;
  size_t bytes;
  bool is_upload, done;
  int polls;
  PJRT_Error *error;
} transfer;

static transfer *transfer_of(PJRT_Event *event) {
  return (uintptr_t)event & 1 ? (transfer *)((char *)event - 1) : NULL;
}

static PJRT_Event *delay(transfer t) { return (PJRT_Event *)((char *)copy_of(&t, sizeof t) + 1); }

static PJRT_Error *finish(transfer *t) {
  if (t->done) return NULL;
  t->done = true;
  PJRT_Error *error =
      inner->PJRT_Event_Await(&(PJRT_Event_Await_Args){PJRT_Event_Await_Args_STRUCT_SIZE, .event = t->event});
  if (!t->is_upload) memcpy(t->host, t->aside, t->bytes);
  if (memcmp(t->host, t->aside, t->bytes) != 0) record("fault: memory changed before it was uploaded");
  return error;
}

static PJRT_Error *event_await(PJRT_Event_Await_Args *args) {
  CHECK_SIZE(PJRT_Event_Await_Args, args);
  transfer *t = transfer_of(args->event);
  if (!t) return inner->PJRT_Event_Await(args);
  PJRT_Error *error = t->done ? t->error : finish(t);
  t->error = NULL;
  return error;
}

static PJRT_Error *event_is_ready(PJRT_Event_IsReady_Args *args) {
  transfer *t = transfer_of(args->event);
  if (!t) return inner->PJRT_Event_IsReady(args);
  if (++t->polls >= POLLS && !t->done) t->error = finish(t);
  args->is_ready = t->done;
  return NULL;
}

static PJRT_Error *event_on_ready(PJRT_Event_OnReady_Args *args) {
  transfer *t = transfer_of(args->event);
  if (!t) return inner->PJRT_Event_OnReady(args);
  if (!t->done) t->error = finish(t);
  args->callback(NULL, args->user_arg);
  return NULL;
}

static PJRT_Error *event_destroy(PJRT_Event_Destroy_Args *args) {
  transfer *t = transfer_of(args->event);
  if (!t) return inner->PJRT_Event_Destroy(args);
  if (!t->done) record("fault: nobody waited for a transfer");
  args->event = t->event;
  free(t->aside);
  free(t);
  return inner->PJRT_Event_Destroy(args);
}

static PJRT_Error *upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
  CHECK_SIZE(PJRT_Client_BufferFromHostBuffer_Args, args);
  if (args->device_layout) record("fault: the client chose a layout");
  bool late = args->host_buffer_semantics != PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  args->host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  PJRT_Error *error = inner->PJRT_Client_BufferFromHostBuffer(args);
  if (error || !late) return error;
  size_t bytes = (size_t)(sy_product((int)args->num_dims, args->dims) * sy_dtype_bytes(sy_dtype_from_pjrt(args->type)));
  args->done_with_host_buffer = delay((transfer){args->done_with_host_buffer, (char *)args->data,
                                                 copy_of(args->data, bytes), bytes, .is_upload = true});
  record("late upload");
  return NULL;
}

static PJRT_Error *download(PJRT_Buffer_ToHostBuffer_Args *args) {
  static const int64_t ascending[SY_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  CHECK_SIZE(PJRT_Buffer_ToHostBuffer_Args, args);
  if (!args->dst) return inner->PJRT_Buffer_ToHostBuffer(args);
  PJRT_Buffer_Dimensions_Args shape = {PJRT_Buffer_Dimensions_Args_STRUCT_SIZE, .buffer = args->src};
  inner->PJRT_Buffer_Dimensions(&shape);
  PJRT_Buffer_MemoryLayout column_major = {
      PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE, NULL, ascending, .minor_to_major_size = shape.num_dims}};
  PJRT_Buffer_ToHostBuffer_Args own = *args;
  if (!own.host_layout) own.host_layout = &column_major;
  own.dst = copy_of(memset(args->dst, 0x5a, args->dst_size), args->dst_size);
  PJRT_Error *error = inner->PJRT_Buffer_ToHostBuffer(&own);
  if (error) free(own.dst);
  if (!error) args->event = delay((transfer){own.event, args->dst, own.dst, .bytes = args->dst_size});
  return error;
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  CHECK_SIZE(PJRT_LoadedExecutable_Execute_Args, args);
  CHECK_EXTENDED(PJRT_ExecuteOptions, args->options);
  return inner->PJRT_LoadedExecutable_Execute(args);
}

// An old plugin writes only the fields that it knows.
static PJRT_Error *memory_stats(PJRT_Device_MemoryStats_Args *args) {
  CHECK_EXTENDED(PJRT_Device_MemoryStats_Args, args);
  PJRT_Device_MemoryStats_Args own = *args;
  PJRT_Error *error = inner->PJRT_Device_MemoryStats(&own);
  memcpy(args, &own, old ? offsetof(PJRT_Device_MemoryStats_Args, peak_bytes_in_use) : sizeof own);
  return error;
}

static PJRT_Error *forbidden(void *args) {
  (void)args;
  record("fault: a call that this plugin does not have");
  abort();
}

#define FORBID(name) api->name = (name *)forbidden

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void) {
  static struct {
    PJRT_Api known;
    PJRT_Error *(*later[16])(void *);
  } table;
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  static PJRT_Extension_Base unknown = {sizeof unknown, (PJRT_Extension_Type)999, NULL};
  static const char *const variables[] = {"CLOUD_TPU_TASK_ID", "TPU_VISIBLE_CHIPS", "TPU_PROCESS_BOUNDS"};
  const char *path = getenv("AWKWARD_INNER"), *age = getenv("AWKWARD_AGE");
  // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the test names it
  void *library = path ? dlopen(path, RTLD_LAZY) : NULL;
  if (!library) return NULL;
  for (int i = 0; i < SY_COUNT(variables); i++) {
    if (getenv(variables[i])) record("loaded with %s=%s", variables[i], getenv(variables[i]));
  }
  inner = ((const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi"))();
  old = age && strcmp(age, "old") == 0;
  PJRT_Api *api = memcpy(&table.known, inner, sizeof table.known);
  api->struct_size = old ? offsetof(PJRT_Api, PJRT_Executable_OutputElementTypes) : sizeof table;
  api->pjrt_api_version.minor_version = old ? 29 : 200;
  api->extension_start = old ? NULL : &unknown;
  for (size_t at = old ? api->struct_size : sizeof table.known; at < sizeof table; at += sizeof table.later[0]) {
    memcpy((char *)&table + at, (const void *)&(PJRT_Error * (*)(void *)){forbidden}, sizeof table.later[0]);
  }
  api->PJRT_Client_Create = create;
  api->PJRT_Client_PlatformName = platform_name;
  api->PJRT_Executable_DeserializeAndLoad = deserialize;
  if (!old) api->PJRT_Executable_GetCompiledMemoryStats = compiled_memory;
  api->PJRT_Client_LookupDevice = lookup_device;
  api->PJRT_DeviceDescription_Id = description_id;
  api->PJRT_Device_MemoryStats = memory_stats;
  api->PJRT_Client_Compile = compile;
  api->PJRT_LoadedExecutable_Execute = execute;
  api->PJRT_Client_BufferFromHostBuffer = upload;
  api->PJRT_Buffer_ToHostBuffer = download;
  api->PJRT_Event_Await = event_await;
  api->PJRT_Event_IsReady = event_is_ready;
  api->PJRT_Event_OnReady = event_on_ready;
  api->PJRT_Event_Destroy = event_destroy;
  FORBID(PJRT_Buffer_UnsafePointer);
  FORBID(PJRT_Buffer_OpaqueDeviceMemoryDataPointer);
  FORBID(PJRT_Buffer_IncreaseExternalReferenceCount);
  FORBID(PJRT_Client_CreateViewOfDeviceBuffer);
  return api;
}
