// A stamp records the time at which a PJRT event became ready. Unlike the event, it can be shared between threads and
// waited for with a time limit.
#pragma once

#include "runtime/pjrt/api.h"

typedef struct sy_stamp sy_stamp;

// The event stays the caller's. A NULL one is ready now.
sy_error *sy_stamp_create(const PJRT_Api *api, PJRT_Event *event, sy_stamp **out);
// A stamp for an event that does not exist yet, which sy_stamp_attach gives it later. NULL without memory.
sy_stamp *sy_stamp_promise(const PJRT_Api *api);
void sy_stamp_attach(sy_stamp *stamp, PJRT_Event *event);
sy_stamp *sy_stamp_retain(sy_stamp *stamp);
void sy_stamp_release(sy_stamp *stamp);

int64_t sy_stamp_time(sy_stamp *stamp);                   // on sy_now's clock; 0 until the event is ready
bool sy_stamp_wait(sy_stamp *stamp, int64_t nanoseconds); // whether the event is ready by then
// Raises the time of a ready stamp to `earliest` if it is less, and returns the time.
int64_t sy_stamp_postpone(sy_stamp *stamp, int64_t earliest);
