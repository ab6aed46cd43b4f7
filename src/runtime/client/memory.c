// Counts a device's memory, and refuses work that it has no room for.
//
// An upload, compile or launch that is refused waits for the queued work, asks the plugin to free its cache, and is
// tried once more. XLA's CPU plugin would allocate until the kernel killed the process, so for it the runtime checks
// the machine's and the cgroups' free memory itself.
#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "runtime/client/state.h"

static int64_t raise_peak(_Atomic int64_t *peak, int64_t value) {
  int64_t seen = *peak;
  while (seen < value && !atomic_compare_exchange_weak(peak, &seen, value)) continue;
  return sy_max64(seen, value);
}

void sy_device_account(sy_device *device, int64_t bytes) {
  if (bytes) raise_peak(&device->peak_allocated, atomic_fetch_add(&device->allocated, bytes) + bytes);
}

// Under a ulimit, XLA's compiler hangs or crashes if it finds no addresses left. Each of its threads that starts takes
// a stack and an arena of malloc's, for which 128 MiB are mapped at first.
enum { COMPILER_ADDRESSES = 160 << 20 };

// The results of queued work may not have been written yet, so the system's figure does not count them.
sy_error *sy_device_admit(sy_device *device, int64_t bytes) {
  enum { STEP = 8 << 20 };
  int64_t cap = device->cap;
  if (cap && bytes && bytes > cap - device->allocated) {
    return sy_errorf(SY_EXHAUSTED,
                     "out of memory: cannot allocate %" PRId64 " bytes, with %" PRId64
                     " in use under this process's own limit of %" PRId64,
                     bytes, (int64_t)device->allocated, cap);
  }
  if (!device->client->target.overcommits || atomic_fetch_sub(&device->allowance, bytes) >= bytes) return NULL;
  int64_t queued = device->queue.bytes, available = sy_system_memory_available();
  int64_t left = available - queued - SY_MEMORY_RESERVE - bytes;
  if (left >= 0 && !sy_can_map(queued + bytes + STEP + COMPILER_ADDRESSES)) {
    return sy_errorf(SY_EXHAUSTED, "out of memory: cannot allocate %" PRId64 " bytes under a ulimit of %" PRId64, bytes,
                     sy_address_limit());
  }
  device->allowance = sy_min64(sy_max64(left, 0), STEP);
  if (left >= 0) return NULL;
  return sy_errorf(SY_EXHAUSTED,
                   "out of memory: cannot allocate %" PRId64 " bytes, with %" PRId64 " free in the system", bytes,
                   available);
}

// The plugin's own figures, which are 0 where it has none.
static sy_memory ask_plugin(const sy_device *device) {
  if (!sy_client_alive(device->client) || !SY_API_HAS(device->api, PJRT_Device_MemoryStats)) return (sy_memory){0};
  PJRT_Device_MemoryStats_Args *stats = SY_PADDED(PJRT_Device_MemoryStats_Args, .device = device->handle);
  sy_error *error = SY_CALL(device->api, PJRT_Device_MemoryStats, stats);
  if (error) {
    sy_error_release(error);
    return (sy_memory){0};
  }
  return (sy_memory){
      .allocated = stats->bytes_in_use,
      .reserved = sy_max64(stats->bytes_in_use, stats->pool_bytes_is_set ? stats->pool_bytes : 0),
      .peak_reserved = sy_max64(stats->peak_bytes_in_use_is_set ? stats->peak_bytes_in_use : 0,
                                stats->peak_pool_bytes_is_set ? stats->peak_pool_bytes : 0),
      .limit = stats->bytes_limit_is_set ? stats->bytes_limit : 0,
  };
}

sy_error *sy_device_check_room(const sy_device *device, int64_t bytes) {
  sy_memory memory = ask_plugin(device);
  if (!memory.limit || bytes <= memory.limit - memory.allocated - device->queue.bytes) return NULL;
  return sy_errorf(SY_EXHAUSTED,
                   "out of memory: cannot allocate %" PRId64 " bytes, with %" PRId64 " of %" PRId64 " in use", bytes,
                   memory.allocated, memory.limit);
}

// Half of what is free is left for scratch memory, and for the buffers that only queued work keeps alive.
int64_t sy_device_room(const sy_device *device) {
  if (device->cap || sy_address_limit() != INT64_MAX) return 0;
  const sy_memory memory = ask_plugin(device);
  int64_t available = memory.limit ? memory.limit - memory.allocated : INT64_MAX;
  if (device->client->target.overcommits) available = sy_system_memory_available() - SY_MEMORY_RESERVE;
  return sy_max64(available - device->queue.bytes, 0) / 2;
}

// The limit of a device whose memory is the system's. The survey reads several files, so it is made once.
static int64_t system_limit(void) {
  static _Atomic int64_t total;
  if (!total) total = sy_survey_memory("").total;
  return sy_min64(total, sy_address_limit());
}

void sy_device_memory(sy_device *device, sy_memory *out) {
  *out = ask_plugin(device);
  if (!out->limit && device->client->target.overcommits) out->limit = system_limit();
  out->allocated = device->allocated;
  out->peak_allocated = raise_peak(&device->peak_allocated, out->allocated);
  out->reserved = sy_max64(out->reserved, out->allocated);
  int64_t peak = out->peak_reserved > device->plugin_peak_at_reset ? out->peak_reserved : 0;
  out->peak_reserved = raise_peak(&device->peak_reserved, sy_max64(peak, sy_max64(out->reserved, out->peak_allocated)));
}

void sy_device_reset_peaks(sy_device *device) {
  sy_memory now = ask_plugin(device);
  device->plugin_peak_at_reset = now.peak_reserved;
  device->peak_reserved = now.reserved;
  device->peak_allocated = device->allocated;
}

// The launches in the backlog were accepted without this cap, so it must not refuse them later.
void sy_device_cap_memory(sy_device *device, int64_t bytes) {
  sy_backlog_catch_up(device);
  device->cap = bytes;
}

void sy_client_trim(sy_client *client) {
  if (!sy_client_alive(client)) return;
  const sy_pjrt_trim_extension *extension =
      (const sy_pjrt_trim_extension *)sy_api_extension(client->api, SY_PJRT_EXTENSION_TRIM, sizeof *extension);
  sy_memory before;
  for (int i = 0; i < client->ndevices; i++) sy_device_memory(&client->devices[i], &before); // notes the peak
  if (extension) extension->trim(client->handle);
  sy_trim_malloc();
}

static bool recover(sy_device *device, sy_error *error, bool with_backlog) {
  if (!error || sy_error_code(error) != SY_EXHAUSTED) return false;
  sy_error_release(error);
  sy_queue_wait(&device->queue, with_backlog ? sy_queue_ticket(&device->queue) : sy_backlog_launched(device));
  sy_client_trim(device->client);
  return true;
}

bool sy_device_recover(sy_device *device, sy_error *error) { return recover(device, error, true); }

bool sy_device_recover_ahead(sy_device *device, sy_error *error) { return recover(device, error, false); }
