// The objects behind PJRT's handles, and the calls that the plugin offers. A PJRT_Error is an sy_error.
#pragma once

#include "host/device/settings.h"
#include "host/device/stream.h"
#include "host/exec/plan.h"
#include "ir/core/placement.h"

struct PJRT_DeviceDescription {
  int id;
  const char *kind;
  char text[160];
  PJRT_NamedValue attributes[3];
  size_t nattributes;
};

struct PJRT_Memory {
  PJRT_Device *device;
  char text[32];
};

struct PJRT_Device {
  PJRT_Client *client;
  PJRT_DeviceDescription description;
  PJRT_Memory memory;
  int64_t in_use, peak_in_use, allocations, largest_allocation;
};

// Runs the client's function number `id` on arrays as an sy_caller does. `error` comes with a message in it,
// and has room for `size` bytes. The function empties it if it succeeds, and otherwise may say why it did not.
typedef void (*sy_callback_fn)(int64_t id, char *const *operands, char *const *results, char *error, size_t size);

// The packed forms of weights that a client keeps, in the order of their last use. See packed.h.
typedef struct sy_packed_weights {
  struct sy_packed_weight *oldest, *newest;
  int64_t bytes;
  uint64_t paused_until; // no more are made before this launch, because memory was scarce
} sy_packed_weights;

struct PJRT_Client {
  sy_settings settings;
  sy_stream stream;
  uint64_t launches; // grows with each launch that donates or may keep packed weights
  sy_packed_weights packed;
  bool copies_uploads;     // it uses no host memory in place, even where the caller allows that
  sy_callback_fn callback; // NULL unless the client was created with one
  struct sy_link *links;   // the latest first
  PJRT_Device **devices;
  PJRT_Memory **memories;
  PJRT_Device chips[];
};

struct PJRT_Event {
  sy_stream *stream; // NULL for the two events that are always ready
  uint64_t job;
};

struct PJRT_Buffer {
  PJRT_Device *device;
  sy_heap_extent *extent; // NULL once deleted or donated
  uint64_t job;           // the one that fills it
  uint64_t launch;        // the last that took it as an argument, and whether that one is to consume it
  bool donated;
  int64_t bytes, footprint;        // the second is what it counts for on its device
  struct sy_packed_weight *packed; // the ways in which launches have packed it
  sy_type type;
};

#define SY_MEMORY_KIND "device"

static inline sy_stream *sy_stream_of(const PJRT_Device *device) { return &device->client->stream; }

extern PJRT_Event sy_ready_event, sy_gone_event; // the second fails: its buffer has been deleted or donated

// These need the stream's lock. An event that cannot be allocated is waited for instead, so making one cannot fail.
PJRT_Event *sy_event_for(sy_stream *stream, uint64_t job);
PJRT_Buffer *sy_host_buffer_new(PJRT_Device *device, const sy_type *type, int64_t bytes); // with no memory yet
bool sy_host_buffer_allocate(PJRT_Buffer *buffer);
void sy_host_buffer_vacate(PJRT_Buffer *buffer);
sy_error *sy_host_exhausted(sy_stream *stream, const char *what, int64_t bytes) __attribute__((returns_nonnull));

sy_error *sy_host_device_by_id(PJRT_Client *client, int64_t id, PJRT_Device **out);
void sy_host_trim(PJRT_Client *client);

#define SY_OFFERED_CALLS(X)                                                   \
  X(PJRT_Error_GetCode, sy_host_error_code)                                   \
  X(PJRT_Plugin_Initialize, sy_host_initialize)                               \
  X(PJRT_Plugin_Attributes, sy_host_plugin_attributes)                        \
  X(PJRT_Event_Destroy, sy_host_event_destroy)                                \
  X(PJRT_Event_IsReady, sy_host_event_is_ready)                               \
  X(PJRT_Event_Error, sy_host_event_error)                                    \
  X(PJRT_Event_Await, sy_host_event_await)                                    \
  X(PJRT_Event_OnReady, sy_host_event_on_ready)                               \
  X(PJRT_Client_Create, sy_host_client_create)                                \
  X(PJRT_Client_Destroy, sy_host_client_destroy)                              \
  X(PJRT_Client_PlatformName, sy_host_platform_name)                          \
  X(PJRT_Client_ProcessIndex, sy_host_process_index)                          \
  X(PJRT_Client_UpdateGlobalProcessInfo, sy_host_update_processes)            \
  X(PJRT_Client_PlatformVersion, sy_host_platform_version)                    \
  X(PJRT_Client_Devices, sy_host_devices)                                     \
  X(PJRT_Client_AddressableDevices, sy_host_addressable_devices)              \
  X(PJRT_Client_LookupDevice, sy_host_lookup_device)                          \
  X(PJRT_Client_LookupAddressableDevice, sy_host_lookup_addressable_device)   \
  X(PJRT_Client_AddressableMemories, sy_host_memories)                        \
  X(PJRT_Client_DefaultDeviceAssignment, sy_host_default_assignment)          \
  X(PJRT_DeviceDescription_Id, sy_host_description_id)                        \
  X(PJRT_DeviceDescription_ProcessIndex, sy_host_description_process)         \
  X(PJRT_DeviceDescription_Attributes, sy_host_description_attributes)        \
  X(PJRT_DeviceDescription_Kind, sy_host_description_kind)                    \
  X(PJRT_DeviceDescription_DebugString, sy_host_description_debug_string)     \
  X(PJRT_DeviceDescription_ToString, sy_host_description_string)              \
  X(PJRT_Device_GetDescription, sy_host_device_description)                   \
  X(PJRT_Device_IsAddressable, sy_host_device_is_addressable)                 \
  X(PJRT_Device_LocalHardwareId, sy_host_device_hardware_id)                  \
  X(PJRT_Device_AddressableMemories, sy_host_device_memories)                 \
  X(PJRT_Device_DefaultMemory, sy_host_device_default_memory)                 \
  X(PJRT_Device_MemoryStats, sy_host_device_memory_stats)                     \
  X(PJRT_Memory_Id, sy_host_memory_id)                                        \
  X(PJRT_Memory_Kind, sy_host_memory_kind)                                    \
  X(PJRT_Memory_Kind_Id, sy_host_memory_kind_id)                              \
  X(PJRT_Memory_DebugString, sy_host_memory_debug_string)                     \
  X(PJRT_Memory_ToString, sy_host_memory_string)                              \
  X(PJRT_Memory_AddressableByDevices, sy_host_memory_devices)                 \
  X(PJRT_Client_BufferFromHostBuffer, sy_host_upload)                         \
  X(PJRT_Buffer_ToHostBuffer, sy_host_download)                               \
  X(PJRT_Buffer_CopyToDevice, sy_host_copy_to_device)                         \
  X(PJRT_Buffer_CopyToMemory, sy_host_copy_to_memory)                         \
  X(PJRT_Buffer_Destroy, sy_host_buffer_destroy)                              \
  X(PJRT_Buffer_Delete, sy_host_buffer_delete)                                \
  X(PJRT_Buffer_IsDeleted, sy_host_buffer_is_deleted)                         \
  X(PJRT_Buffer_ReadyEvent, sy_host_buffer_ready_event)                       \
  X(PJRT_Buffer_ElementType, sy_host_buffer_element_type)                     \
  X(PJRT_Buffer_Dimensions, sy_host_buffer_dimensions)                        \
  X(PJRT_Buffer_UnpaddedDimensions, sy_host_buffer_unpadded_dimensions)       \
  X(PJRT_Buffer_DynamicDimensionIndices, sy_host_buffer_dynamic_dimensions)   \
  X(PJRT_Buffer_GetMemoryLayout, sy_host_buffer_layout)                       \
  X(PJRT_Buffer_OnDeviceSizeInBytes, sy_host_buffer_size)                     \
  X(PJRT_Buffer_Device, sy_host_buffer_device)                                \
  X(PJRT_Buffer_Memory, sy_host_buffer_memory)                                \
  X(PJRT_Buffer_IsOnCpu, sy_host_buffer_is_on_cpu)                            \
  X(PJRT_Buffer_UnsafePointer, sy_host_buffer_address)                        \
  X(PJRT_Client_Compile, sy_host_compile)                                     \
  X(PJRT_Executable_Destroy, sy_host_executable_destroy)                      \
  X(PJRT_Executable_Name, sy_host_executable_name)                            \
  X(PJRT_Executable_NumReplicas, sy_host_executable_replicas)                 \
  X(PJRT_Executable_NumPartitions, sy_host_executable_partitions)             \
  X(PJRT_Executable_NumOutputs, sy_host_executable_outputs)                   \
  X(PJRT_Executable_SizeOfGeneratedCodeInBytes, sy_host_executable_code_size) \
  X(PJRT_Executable_OutputElementTypes, sy_host_executable_output_types)      \
  X(PJRT_Executable_OutputDimensions, sy_host_executable_output_dimensions)   \
  X(PJRT_Executable_OutputMemoryKinds, sy_host_executable_output_memories)    \
  X(PJRT_Executable_OptimizedProgram, sy_host_executable_outline)             \
  X(PJRT_Executable_Fingerprint, sy_host_executable_fingerprint)              \
  X(PJRT_Executable_GetCostAnalysis, sy_host_executable_costs)                \
  X(PJRT_Executable_GetCompiledMemoryStats, sy_host_executable_memory_stats)  \
  X(PJRT_Executable_Serialize, sy_host_serialize)                             \
  X(PJRT_Executable_DeserializeAndLoad, sy_host_deserialize)                  \
  X(PJRT_LoadedExecutable_Destroy, sy_host_loaded_destroy)                    \
  X(PJRT_LoadedExecutable_GetExecutable, sy_host_loaded_executable)           \
  X(PJRT_LoadedExecutable_AddressableDevices, sy_host_loaded_devices)         \
  X(PJRT_LoadedExecutable_GetDeviceAssignment, sy_host_loaded_assignment)     \
  X(PJRT_LoadedExecutable_Delete, sy_host_loaded_delete)                      \
  X(PJRT_LoadedExecutable_IsDeleted, sy_host_loaded_is_deleted)               \
  X(PJRT_LoadedExecutable_Execute, sy_host_execute)

#define SY_DECLARE_CALL(call, function) sy_error *function(call##_Args *args);
SY_OFFERED_CALLS(SY_DECLARE_CALL)
#undef SY_DECLARE_CALL

// The devices of a program that has several. It lies in the plan's arena.
typedef struct sy_spmd {
  sy_placement placement;
  int ndevices;
  PJRT_Device **devices; // those of this process, by replica and then by core
  struct sy_link *link;  // NULL if that is all of them
  int first_replica;     // of this process
  int sharers;           // how many devices share one run of the plan: the cores of a replica, or 1
} sy_spmd;

// An executable counts its references, since queued launches and several handles share it.
struct PJRT_Executable {
  atomic_int references;
  sy_plan *plan;
  sy_spmd *spmd; // NULL for a program of one device
  bool donates;
  int64_t *bytes; // of each parameter, then of each result
  PJRT_Buffer_Type *types;
  int64_t *dims;
  size_t *ranks, *kind_sizes;
  const char **kinds;
  char fingerprint[17];
  PJRT_NamedValue costs[2];
  struct sy_serialized_program *source; // in the plan's arena
};

struct PJRT_LoadedExecutable {
  PJRT_Executable *executable;
  PJRT_Device *device;
  atomic_bool deleted;
};

// What an executable was compiled from, which is also its serialized form.
typedef struct sy_serialized_program {
  char magic[8];
  uint64_t options_bytes, code_bytes;
  char bytes[]; // the compile options, then the program
} sy_serialized_program;

#define SY_SERIALIZED_MAGIC "SyHost1"

sy_error *sy_count_flops(const sy_func *func, double *flops); // adds to *flops
void sy_describe_costs(PJRT_Executable *executable, double flops);
void sy_host_executable_release(PJRT_Executable *executable);
sy_error *sy_host_check_argument(const PJRT_Buffer *buffer, int index, const PJRT_Device *device, sy_dtype dtype,
                                 int64_t bytes);

// In place of sy_stream_submit, for a launch whose plan calls back: runs the job on this thread, and frees it. It needs
// the stream's lock, and lets go of it meanwhile. The job ends by releasing the executable; if it fails, this does.
sy_error *sy_run_calling_back(sy_job *job, const PJRT_LoadedExecutable_Execute_Args *args);

static inline PJRT_NamedValue sy_named_value(const char *name, PJRT_NamedValue_Type type, size_t size) {
  return (PJRT_NamedValue){PJRT_NamedValue_STRUCT_SIZE, NULL, name, strlen(name), type, .value_size = size};
}

static inline sy_error *sy_answer_text(const char *text, const char **out, size_t *size) {
  *out = text;
  *size = strlen(text);
  return NULL;
}
