// The PJRT client: devices, buffers, compiled programs and launches. Every call is thread-safe.
//
// In a forked child, and once the process is exiting, calls on an existing client fail and releases do no harm.
#pragma once

#include "base/error.h"
#include "base/type.h"
#include "runtime/discovery/plugin.h"

typedef struct sy_client sy_client;
typedef struct sy_device sy_device;
typedef struct sy_program sy_program;
typedef struct sy_transfer sy_transfer;
struct sy_module;

// Loads the plugin and opens all of its local devices. The library is never unloaded.
sy_error *sy_client_create(const sy_search *search, sy_client **out);
void sy_client_destroy(sy_client *client); // after its buffers and programs
const sy_plugin *sy_client_plugin(const sy_client *client);
int sy_client_device_count(const sy_client *client);
sy_device *sy_client_device(const sy_client *client, int index); // borrowed from client
void sy_client_trim(sy_client *client);                          // asks the plugin to give cached memory back

typedef struct sy_property {
  const char *name, *value;
} sy_property;

// "platform", "platform_version", "api_version", "device_kind", then the device's own attributes, all as text.
const sy_property *sy_device_properties(const sy_device *device, int *count);

typedef struct sy_memory {
  int64_t allocated, peak_allocated; // in the buffers that the client holds
  int64_t reserved, peak_reserved;   // the plugin's own figure, and never less than the above
  int64_t limit;                     // 0 if the plugin does not say
} sy_memory;

void sy_device_memory(sy_device *device, sy_memory *out);
void sy_device_reset_peaks(sy_device *device);
void sy_device_cap_memory(sy_device *device, int64_t bytes); // uploads and launches fail beyond it; 0 lifts the cap

// An immutable array on one device. While it has more than one user it is not donated.
typedef struct sy_buffer {
  sy_device *device;
  struct PJRT_Buffer *handle;
  int64_t bytes;
  sy_type type;
  int users;         // changed atomically
  bool donated;      // a launch took its memory
  bool borrowed;     // it may be the caller's memory, so it is not counted as allocated
  uint64_t suspects; // a bit for each thread whose watched flags say whether its contents are valid
  // A launch that waits for its program keeps its buffers alive without being their user; see backlog.h.
  int holds;         // changed atomically
  bool promised;     // that launch has yet to give it a handle
  sy_error *failure; // why it did not
} sy_buffer;

// The elements are dense and row-major. They are free for reuse on return.
sy_error *sy_buffer_upload(sy_device *device, const sy_type *type, const void *elements, sy_buffer **out);
// The same, but a plugin on the CPU uses them in place. `release` is called once they are no longer needed, on any
// thread, and also if this fails.
sy_error *sy_buffer_borrow(sy_device *device, const sy_type *type, const void *elements, void (*release)(void *owner),
                           void *owner, sy_buffer **out);
sy_buffer *sy_buffer_share(sy_buffer *buffer); // adds a user, and returns the buffer
void sy_buffer_release(sy_buffer *buffer);
// Starts a copy to dense row-major host memory. From then on the buffer may be released or donated.
sy_error *sy_buffer_download(const sy_buffer *buffer, void *elements, sy_transfer **out);
// Waits for the copy, which cannot be interrupted, and frees the transfer. It also reports, once, an earlier failure of
// this thread's work or of a thread in the buffer's `suspects`.
sy_error *sy_transfer_finish(sy_transfer *transfer);

// Compiles the module's main function for one device, unless a live program or one in the disk cache has the same text.
// Each new one is written to the folder that SYSTOLIC_DUMP names, with `label` in the file's name. The module is not
// kept.
sy_error *sy_program_create(sy_device *device, const struct sy_module *module, const char *label, sy_program **out);
void sy_program_release(sy_program *program);

// Queues one run; see sy_device_pace in wait.h. The caller owns the results. An argument that the program donates may
// only be released afterwards. On failure nothing was donated.
sy_error *sy_program_launch(sy_program *program, sy_buffer *const *arguments, sy_buffer **results);

// Takes a bool scalar that a launch produced. If it turns out true, the next read or synchronize fails with `code` and
// a copy of `message`. Flags that are ready are settled on the way, so few are ever held. The flag is taken even when
// this call fails.
sy_error *sy_device_watch(sy_device *device, sy_buffer *flag, sy_code code, const char *message);
void sy_buffer_suspect(sy_buffer *buffer); // marks another result of that launch, so that reading it fails too

// Counters of the whole process. The runtime keeps compiles, disk hits, launches and the transfers.
typedef enum sy_counter {
  SY_COUNT_COMPILES,
  SY_COUNT_CACHE_HITS,
  SY_COUNT_LAUNCHES,
  SY_COUNT_FALLBACKS,
  SY_COUNT_UPLOADS,
  SY_COUNT_DOWNLOADS,
  SY_COUNT_DISK_HITS, // programs loaded from the disk cache, which are not compiles
  // Each attention in a new program counts as one of these, if the target has a kernel for attention.
  SY_COUNT_ATTENTION_KERNELS,
  SY_COUNT_ATTENTION_FALLBACKS, // the plain lowering serves it
  SY_COUNTERS,
} sy_counter;

void sy_counter_bump(sy_counter counter);
int64_t sy_counter_value(sy_counter counter);
const char *sy_counter_name(sy_counter counter); // "compiles", "cache_hits", ...
