// The launches that wait for a program to be compiled, and all the work behind them.
//
// The caller gets a launch's results at once, as buffers that have no handle yet, and goes on to find its next new
// program. That is how programs come to be compiled side by side. A thread launches the backlog in order. Each entry
// has its place in the device's queue from the start, so waits and markers cover it like any other work.
//
// If a launch fails, its caller hears of that as of any asynchronous failure. Its results keep the error, and pass it
// on to whatever reads them.
#pragma once

#include "runtime/client/queue.h"
#include "runtime/client/runtime.h"

// The arguments that a program would donate, but which have other users.
typedef struct sy_withheld {
  size_t count;
  int64_t *places; // ascending
} sy_withheld;

// The background lock guards the fields that are not atomic.
typedef struct sy_backlog {
  struct sy_held *first, *last;
  bool has_thread;
  int64_t ceiling; // on the device's allocated bytes, from the room that it had when the backlog began
  atomic_int length;
  _Atomic int64_t weight;
} sy_backlog;

// Holds a launch back, or returns false and changes nothing. It does the latter if the launch might not find
// memory later, since the caller should hear of that at once.
bool sy_backlog_add_launch(sy_program *program, sy_buffer *const *arguments, sy_buffer *const *results,
                           const sy_withheld *kept, int64_t uploaded);
// Holds back the copy of a watched flag to `entry`, and takes that. It returns false if it did not.
bool sy_backlog_add_flag(sy_buffer *flag, sy_pending *entry);

bool sy_backlog_is_full(const sy_device *device); // the caller should wait before it adds more
int64_t sy_backlog_launched(sy_device *device);   // the queue's ticket for all that is ahead of the backlog

// These waits cannot be interrupted.
void sy_backlog_catch_up(sy_device *device);        // until all that is in the backlog now has been launched
void sy_backlog_join(sy_device *device);            // until its thread has ended
sy_error *sy_buffer_await(const sy_buffer *buffer); // until it has its handle, or returns why it never will
