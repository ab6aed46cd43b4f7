// The runtime's own threads, which compile programs and launch the backlog. Each ends when it has no more work, so an
// idle process has none.
//
// XLA crashes if the process exits under a compile. So an exit tells these threads to give up their remaining work, and
// waits for them before any handler or destructor runs.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

enum { SY_INTERRUPT_INTERVAL = 50 * SY_MILLISECOND }; // how often a wait asks whether it should give up

// One lock guards the state of all these threads. It is never held while a plugin compiles or launches.
void sy_background_lock(void);
void sy_background_unlock(void); // after a change that somebody may be waiting for
void sy_background_leave(void);  // unlocks without waking anybody

// This waits, with the lock, until the state may have changed.
void sy_background_wait(int64_t nanoseconds);
// This needs the lock too. It returns false if no thread can be had, or at exit. The name has at most 15 letters.
bool sy_background_start(const char *name, void (*work)(void *user), void *user);

bool sy_background_is_stopping(void);
