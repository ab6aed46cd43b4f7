// Waits for a device's work. These waits can be interrupted, so they are made with no lock held.
//
// One that is interrupted fails with SY_CANCELLED. The work itself goes on, so every buffer still gets its contents.
#pragma once

#include "runtime/client/runtime.h"

// Sets the function that a waiting thread calls every 50 ms to learn whether it should stop waiting.
void sy_set_interrupt_check(bool (*check)(void));
bool sy_is_interrupted(void);    // runs that check, for other waits and for long work
void sy_ignore_interrupts(void); // for a thread of our own, which is never interrupted from then on

// Sets a function that is called before each download, for PyTorch's sync debug mode. Its error fails the download.
void sy_set_download_check(sy_error *(*check)(void));

// Whether a caller's own thread is in a compile, which cannot be interrupted. XLA crashes if the process exits under
// one, so an exit should wait while this is true. The runtime does that by itself for its own threads.
bool sy_is_compiling(void);
void sy_count_compiling(int change); // 1 before a plugin compiles or loads a program, and -1 afterwards

sy_error *sy_device_pace(sy_device *device); // waits while too much is in flight; call it before launching
sy_error *sy_device_wait(sy_device *device); // for all launches, whose failures stay to be reported
sy_error *sy_device_wait_at_most(sy_device *device, int64_t milliseconds); // the same, or fails with SY_UNAVAILABLE
// Also returns a failure of any thread's asynchronous work that has not been reported yet, once.
sy_error *sy_device_synchronize(sy_device *device);
bool sy_device_idle(sy_device *device);
bool sy_device_abandoned(sy_device *device); // the work for which a wait was interrupted or timed out still goes on

// The point in a device's work that its launches so far have reached.
typedef struct sy_marker sy_marker;

sy_error *sy_marker_create(sy_device *device, sy_marker **out);
void sy_marker_release(sy_marker *marker);
bool sy_marker_passed(const sy_marker *marker);
sy_error *sy_marker_synchronize(const sy_marker *marker); // also reports a failure of this thread's work
int64_t sy_marker_time(const sy_marker *marker);          // when it was passed, in nanoseconds
