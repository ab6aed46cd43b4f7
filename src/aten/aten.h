// Runs ATen calls on strided tensors as StableHLO programs. This header is the entrance to src/aten.
//
// Each subfolder uses only those that are listed before it:
//   tensor/   cells, and the geometry of the strided views into them
//   program/  builds one program from a call or from a recording of calls
//   ops/      the lowering of each op, by family
//   launch/   finds a call's program in the context's cache, and launches it
//   record/   records calls to run them together: deferred ops, captured graphs, tapes and replicated functions
//   call/     decides how each call runs, and moves data between the host and the device
#pragma once

#include "aten/program/op.h"
#include "runtime/client/wait.h"

// A context holds the cached programs and the deferred calls of one device. Every function that takes one is
// thread-safe. A function that waits for the device can be interrupted, as wait.h describes, and then changes nothing.
typedef struct sy_context sy_context;

sy_error *sy_context_create(sy_device *device, sy_context **out);
void sy_context_destroy(sy_context *context);
// Calls `visit` once for each overload that has compiled something, with the number of its programs.
void sy_context_visit_compiled(sy_context *context, void (*visit)(void *user, const char *name, int64_t count),
                               void *user);
// Returns the most bytes that one cache of programs should hold on this device.
int64_t sy_context_cache_bound(const sy_context *context);

sy_error *sy_context_flush(sy_context *context); // launches the deferred calls
void sy_context_trim(sy_context *context);       // drops all but the most recently used programs

// Launches or records a call. SY_UNIMPLEMENTED means that the op has no lowering for these arguments, and that nothing
// was changed.
sy_error *sy_aten_call(sy_context *context, const sy_call *call, sy_results *out);

// These two copy between a tensor and host memory in the tensor's packed layout (see sy_packed_strides).
sy_error *sy_aten_upload(sy_context *context, const sy_tensor *tensor, const void *packed);
sy_error *sy_aten_download(sy_context *context, const sy_tensor *tensor, void *packed);
// Copies a view that covers only a part of its cell into a new cell, in its packed layout.
sy_error *sy_aten_pack(sy_context *context, const sy_tensor *tensor, sy_cell **out);
// Creates a cell of another size that starts with the same bytes.
sy_error *sy_aten_resized(sy_context *context, sy_cell *cell, int64_t bytes, sy_cell **out);
// Creates a dense cell with the tensor's present elements. If the tensor is dense itself, the two cells share a buffer
// until one of them is written.
sy_error *sy_aten_snapshot(sy_context *context, const sy_tensor *tensor, sy_cell **out);
// Creates a dense cell for elements that stay in the caller's memory; see sy_buffer_borrow.
sy_error *sy_aten_borrow(sy_context *context, const sy_type *type, const void *elements, void (*release)(void *owner),
                         void *owner, sy_cell **out);
