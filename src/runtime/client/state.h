// What a client and its devices hold. Only the runtime sees these fields.
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/client/backlog.h"
#include "runtime/client/compilers.h"
#include "runtime/client/queue.h"
#include "runtime/client/runtime.h"
#include "runtime/kernels/proof.h"
#include "runtime/target/target.h"
#include "runtime/target/user_options.h"

typedef enum sy_verdict { SY_UNTRIED, SY_PROVED, SY_FAILED } sy_verdict;

struct sy_device {
  sy_client *client;
  const PJRT_Api *api;
  PJRT_Device *handle;
  int id;
  int nproperties;
  sy_property *properties;
  sy_bytes description; // all the properties in one text, for the keys of the disk cache
  sy_queue queue;
  sy_backlog backlog;
  sy_compilers compilers;
  _Atomic int64_t abandoned; // the ticket of the last wait that was given up
  _Atomic int64_t allocated, peak_allocated, peak_reserved;
  _Atomic int64_t plugin_peak_at_reset; // PJRT cannot reset its own peak, so that counts only once it has passed this
  _Atomic int64_t uploaded;             // bytes since the last launch, which the next one may keep alive
  _Atomic int64_t allocated_at_trim;
  _Atomic int64_t cap;       // on `allocated` and a launch's scratch, or 0 for none
  _Atomic int64_t allowance; // what a target that overcommits may take until the system is asked again
  pthread_mutex_t programs_lock;
  sy_map programs;                               // the live ones, by the hash of their text
  sy_verdict verdicts[2][SY_ATTENTION_VARIANTS]; // on the attention kernel, and on the one in interpret mode
  atomic_bool kernel_failed;                     // the user has been told of a failure
};

struct sy_client {
  const PJRT_Api *api;
  PJRT_Client *handle;
  unsigned era;
  int ndevices;
  sy_device *devices;
  sy_arena arena;
  sy_plugin plugin;
  sy_target target;
  sy_target dump_target;       // if it is marked `dump_only`
  atomic_bool refuses_tuning;  // the plugin has refused an optional compile option
  sy_attention_mode attention; // from SYSTOLIC_ATTENTION
  sy_disk_cache disk_cache;
};

// This number grows in a forked child and at exit, where a plugin's threads or its globals are gone. A client can be
// used only in the era in which it was created.
extern atomic_uint sy_era;

static inline bool sy_client_alive(const sy_client *client) {
  return client->era == atomic_load_explicit(&sy_era, memory_order_relaxed);
}

sy_error *sy_client_gone(void);
static inline sy_error *sy_device_check(const sy_device *device) {
  return sy_client_alive(device->client) ? NULL : sy_client_gone();
}

sy_error *sy_device_describe(sy_device *device);                           // fills in its id and properties
const char *sy_device_property(const sy_device *device, const char *name); // NULL if it has none of that name

// Whether the device is a CPU, and so shares its memory with the caller.
static inline bool sy_device_is_cpu(const sy_device *device) {
  return device->client->target.kind == SY_TARGET_HOST || device->client->target.kind == SY_TARGET_XLA_CPU;
}

void sy_device_account(sy_device *device, int64_t bytes);
// Fails if new buffers of that size would make the kernel kill the process, on a device that overcommits.
sy_error *sy_device_admit(sy_device *device, int64_t bytes);
// Fails if the plugin's own figures leave no room for that many bytes beside the queued work.
sy_error *sy_device_check_room(const sy_device *device, int64_t bytes);
// If the error says that memory ran out, releases it, frees all that can be freed, and returns true for another try.
bool sy_device_recover(sy_device *device, sy_error *error);
bool sy_device_recover_ahead(sy_device *device, sy_error *error); // the same, for work that the backlog waits for
// The bytes that can safely be promised to later launches. It is 0 under a limit that only the launch itself can check.
int64_t sy_device_room(const sy_device *device);

void sy_counter_add(sy_counter counter, int64_t change);
// Counts these attention calls as plain after all, since the plugin has refused the program with their kernel.
void sy_note_retreat(sy_device *device, const char *kernel, int calls, const sy_error *refusal);

// A buffer with no handle yet, which is not accounted for. NULL without memory.
sy_buffer *sy_buffer_create(sy_device *device, const sy_type *type, int64_t bytes);
void sy_buffer_hold(sy_buffer *buffer); // for one of its users to call
void sy_buffer_unhold(sy_buffer *buffer);
sy_error *sy_buffer_start_copy(const sy_buffer *buffer, void *elements, PJRT_Event **done);
