#include "runtime/client/wait.h"

#include <stdlib.h>

#include "base/clock.h"
#include "runtime/client/background.h"
#include "runtime/client/state.h"

struct sy_marker {
  sy_device *device;
  int64_t ticket;
  sy_stamp *stamp;
};

static _Atomic(bool (*)(void)) interrupt_check;
static _Thread_local bool ignores_interrupts;

void sy_ignore_interrupts(void) { ignores_interrupts = true; }

static atomic_int compiling;

bool sy_is_compiling(void) { return compiling > 0; }

void sy_count_compiling(int change) { compiling += change; }

void sy_set_interrupt_check(bool (*check)(void)) { interrupt_check = check; }

// The interval runs across waits, since a caller such as a backward pass may make many short ones.
bool sy_is_interrupted(void) {
  static _Thread_local int64_t last_check;
  bool (*check)(void) = interrupt_check;
  int64_t now = sy_now();
  if (!check || ignores_interrupts || now - last_check < SY_INTERRUPT_INTERVAL) return false;
  last_check = now;
  return check();
}

static sy_error *wait_until(sy_device *device, int64_t ticket, int64_t deadline) {
  SY_TRY(sy_device_check(device));
  for (bool done = device->queue.retired >= ticket; !done;) {
    done = sy_queue_advance(&device->queue, ticket, sy_min64(SY_INTERRUPT_INTERVAL, sy_max64(0, deadline - sy_now())));
    bool interrupted = sy_is_interrupted();
    if (interrupted || (!done && sy_now() >= deadline)) {
      device->abandoned = ticket;
      return interrupted ? sy_errorf(SY_CANCELLED, "interrupted while waiting for the device")
                         : sy_errorf(SY_UNAVAILABLE, "timed out while waiting for the device");
    }
    SY_TRY(sy_device_check(device));
  }
  return NULL;
}

static sy_error *wait_for(sy_device *device, int64_t ticket) { return wait_until(device, ticket, INT64_MAX); }

sy_error *sy_device_pace(sy_device *device) {
  sy_queue *queue = &device->queue;
  if (sy_queue_empty(queue)) return NULL;
  SY_TRY(sy_device_check(device));
  sy_queue_poll(queue);
  for (;;) {
    int64_t retired = queue->retired;
    bool has_room = queue->added - retired < SY_QUEUE_ALWAYS || queue->bytes < device->client->target.queue_bytes;
    if (has_room && !sy_backlog_is_full(device)) return NULL;
    SY_TRY(wait_for(device, retired + 1));
  }
}

sy_error *sy_device_wait(sy_device *device) { return wait_for(device, sy_queue_ticket(&device->queue)); }

sy_error *sy_device_wait_at_most(sy_device *device, int64_t milliseconds) {
  int64_t now = sy_now(), longest = (INT64_MAX - now) / SY_MILLISECOND;
  return wait_until(device, sy_queue_ticket(&device->queue), now + sy_min64(milliseconds, longest) * SY_MILLISECOND);
}

sy_error *sy_device_synchronize(sy_device *device) {
  SY_TRY(sy_device_wait(device));
  return sy_queue_take_failure(&device->queue, UINT64_MAX);
}

static bool has_passed(sy_device *device, int64_t ticket) {
  if (!sy_client_alive(device->client)) return true;
  sy_queue_poll(&device->queue);
  return device->queue.retired >= ticket;
}

bool sy_device_idle(sy_device *device) { return has_passed(device, sy_queue_ticket(&device->queue)); }

bool sy_device_abandoned(sy_device *device) { return !has_passed(device, device->abandoned); }

sy_error *sy_marker_create(sy_device *device, sy_marker **out) {
  SY_TRY(sy_device_check(device));
  sy_marker *marker = malloc(sizeof *marker);
  if (!marker) return sy_out_of_memory();
  marker->device = device;
  sy_error *error = sy_queue_mark(&device->queue, &marker->ticket, &marker->stamp);
  if (error) {
    free(marker);
    return error;
  }
  *out = marker;
  return NULL;
}

void sy_marker_release(sy_marker *marker) {
  if (marker) sy_stamp_release(marker->stamp);
  free(marker);
}

bool sy_marker_passed(const sy_marker *marker) { return has_passed(marker->device, marker->ticket); }

sy_error *sy_marker_synchronize(const sy_marker *marker) {
  SY_TRY(wait_for(marker->device, marker->ticket));
  return sy_queue_take_failure(&marker->device->queue, 0);
}

int64_t sy_marker_time(const sy_marker *marker) { return sy_stamp_time(marker->stamp); }
