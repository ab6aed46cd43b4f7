// The inside of an sy_context. Everything here is called with its lock held.
#pragma once

#include <pthread.h>

#include "aten/aten.h"
#include "aten/program/growable.h"
#include "aten/program/recording.h"
#include "base/cache.h"

// A scalar on the device. These are cached, because programs are given the same few again and again.
typedef struct sy_scalar_slot {
  sy_buffer *buffer;
  uint64_t bits;
} sy_scalar_slot;

enum { SY_SCALAR_SLOT_BITS = 10 };

typedef struct sy_compile_count {
  struct sy_compile_count *next;
  const char *name;
  int64_t count;
} sy_compile_count;

struct sy_context {
  sy_device *device;
  // Decides which calls share a program. It is the chip that SYSTOLIC_DUMP_FOR names, or else the device's target.
  const sy_target *planned_for;
  pthread_mutex_t lock;
  sy_cache recipes;
  int64_t cache_bound;  // in bytes
  sy_recording pending; // the calls that were deferred
  sy_compile_count *compiled;
  uint64_t calls;
  sy_growable key, offsets, cells, numbers; // these describe the call that was last looked up
  sy_growable buffers;
  sy_scalar_slot scalars[1 << SY_SCALAR_SLOT_BITS];
};

// Takes the lock for a call that may launch. It first waits until the device has room, since no wait may hold the lock.
sy_error *sy_context_enter(sy_context *context);

// What a program is made from.
typedef struct sy_compile_job {
  const char *name; // a new program is counted under this name, which must outlive the context
  bool eager;       // the program is a single call
  // Opens the lowering for this target and lowers the calls. It may be called twice, and fails only if it cannot open.
  sy_error *(*lower)(const void *user, const sy_target *target, sy_lowering *l);
  const void *user;
  bool in_background; // as in sy_program_source
  bool unlocks;       // the context's lock may be released during the compile, whose wait can then be interrupted
} sy_compile_job;

// Lowers and compiles a program for the context's device.
sy_error *sy_compile(sy_context *context, const sy_compile_job *job, sy_recipe **out);

// Puts a recipe into the cache under a key, in place of any other, and evicts old ones. It takes the recipe, also on
// failure. The caller may go on using the recipe until it caches another.
sy_error *sy_context_keep(sy_context *context, const void *key, size_t bytes, sy_recipe *recipe);
