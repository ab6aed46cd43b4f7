// The inside of an sy_context. Everything here is called with its lock held.
#pragma once

#include <pthread.h>

#include "aten/program/cache.h"
#include "aten/record/recording.h"
#include "aten/record/space.h"

// A scalar on the device, kept because programs are given the same few again and again.
typedef struct sy_scalar_slot {
  sy_buffer *buffer;
  uint64_t bits;
} sy_scalar_slot;

enum { SY_SCALAR_SLOT_BITS = 10 };

typedef struct sy_tally {
  struct sy_tally *next;
  const char *name;
  int64_t count;
} sy_tally;

struct sy_context {
  sy_device *device;
  pthread_mutex_t lock;
  sy_cache recipes;
  sy_recording pending; // the calls that were deferred
  sy_tally *compiled;
  uint64_t calls;
  sy_space key, offsets, cells, numbers; // of the call that was last looked up
  sy_space buffers;
  sy_scalar_slot scalars[1 << SY_SCALAR_SLOT_BITS];
};

// Takes the lock for a call that may launch. It first waits until the device has room, since no wait may hold the lock.
sy_error *sy_context_enter(sy_context *context);

// Closes a lowering for the context's device, and counts a new program under `name`, which must outlive the context.
sy_error *sy_compile(sy_context *context, sy_lowering *l, const char *name, sy_recipe **out);

typedef enum sy_lookup {
  SY_FIND_PROGRAM,
  SY_FIND_MOVABLE, // a program for which the offsets of views are inputs from the first call on
  SY_FIND_SIGNATURE,
} sy_lookup;

// The recipe for a request, from the cache or newly lowered. It is borrowed until the next lookup.
sy_error *sy_find_recipe(sy_context *context, const sy_request *request, sy_lookup lookup, sy_recipe **out);
// The key of some tensors by themselves, without the types of their buffers, in context->key. It gives each cell its
// slot, as a lookup does.
sy_error *sy_key_tensors(sy_context *context, int count, const sy_tensor *tensors, size_t *bytes);
int64_t *sy_key_contents(int64_t *key, const sy_cell *cell); // takes up to SY_MAX_RANK + 1 words
sy_scalar sy_random_key(uint64_t seed, uint64_t draw);

sy_error *sy_launch(sy_context *context, const sy_recipe *recipe, const sy_feed *feed);
// Two parts of that: the element that a number becomes, and giving the outputs of a launch to their cells.
uint64_t sy_input_bits(const sy_input *input, const sy_scalar *number);
void sy_hand_over(const sy_context *context, const sy_recipe *recipe, const sy_feed *feed, sy_buffer **outputs);
// Describes the recipe's results and, unless it asks for a resize, creates their cells.
sy_error *sy_prepare_results(const sy_recipe *recipe, sy_results *out);
void sy_discard_results(sy_results *results);
// Finds the program of one call and launches it.
sy_error *sy_run_request(sy_context *context, const sy_request *request, sy_lookup lookup, sy_results *out);
// The same for a call that is not an ATen op: `lower` gets the arguments as they are.
sy_error *sy_run_own(sy_context *context, const char *name, sy_lower_fn lower, int nargs, sy_arg *args,
                     sy_results *out);

bool sy_ends_run(const sy_recording *pending, const sy_call *next); // whether to flush before deferring `next`
// Launches the deferred calls. If some of them cannot run, the cells that those write are lost, and the rest still run.
sy_error *sy_flush(sy_context *context);
// Makes the cell's buffer what its tensors should see, so that it can be read or replaced.
sy_error *sy_settle(sy_context *context, const sy_cell *cell);
// Gives a cell that has contents a buffer of another type with the same bytes.
sy_error *sy_retype(sy_context *context, sy_cell *cell, const sy_type *type);
// Copies a partial view into a new cell, in its packed layout.
sy_error *sy_pack_view(sy_context *context, const sy_tensor *tensor, sy_cell **out);
