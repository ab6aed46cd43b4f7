// Zero-copy buffers, which use the caller's host memory in place. That memory is never written and is no part of the
// heap, so donating such a buffer copies it.
#pragma once

#include "host/pjrt/objects.h"

// Gives the buffer the memory, and the event that tells its owner when it is no longer read.
sy_error *sy_zero_copy_begin(PJRT_Buffer *buffer, const void *elements, PJRT_Event **returned);
static inline bool sy_is_zero_copy(const sy_heap_extent *extent) { return !extent->zone; }
void sy_zero_copy_end(sy_stream *stream,
                      sy_heap_extent *extent); // after the jobs that are queued; needs the stream's lock

// The event that returns the memory has no job until the buffer is deleted, so it has calls of its own.
static inline bool sy_is_zero_copy_event(const PJRT_Event *event) { return event && event->job == UINT64_MAX; }
bool sy_zero_copy_returned(const PJRT_Event *event);
void sy_zero_copy_await(PJRT_Event *event);
sy_error *sy_zero_copy_listen(PJRT_Event *event, PJRT_Event_OnReadyCallback call, void *argument);
void sy_zero_copy_release(PJRT_Event *event);
