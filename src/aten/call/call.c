// One ATen call from end to end: decide when it runs, pack small views, measure if need be, then launch or record it.
#include <math.h>

#include "aten/call/long_lists.h"
#include "aten/call/transfer.h"
#include "aten/launch/launch.h"
#include "aten/program/lowering.h"
#include "aten/program/number.h"
#include "aten/record/capture.h"
#include "aten/record/deferred.h"
#include "aten/record/record_call.h"
#include "aten/tensor/cell.h"
#include "aten/tensor/view.h"

// A call packs at most this many small views. Any others, such as those of a long list to concatenate, are read in
// place.
enum { MAX_PACKED = 8 };

typedef struct packed_views {
  int count;
  sy_cell *cells[MAX_PACKED];
  int64_t strides[MAX_PACKED][SY_MAX_RANK];
} packed_views;

static sy_error *pack_small_views(sy_context *context, const sy_call *call, packed_views *packed) {
  for (int i = 0; i < call->nargs; i++) {
    if (call->args[i].kind != SY_ARG_TENSOR) continue;
    sy_tensor *tensor = &call->args[i].tensor;
    if (call->args[i].written || !tensor->cell->buffer || tensor->cell->stale || packed->count == MAX_PACKED) continue;
    sy_view_geometry view;
    SY_TRY(sy_view_analyze(tensor, &view));
    if (!sy_view_is_packed(tensor, &view) || sy_role_at(call->op->schema, i) == SY_ROLE_STRIDED) continue;
    SY_TRY(sy_pack_view(context, tensor, &packed->cells[packed->count]));
    sy_packed_strides(tensor, packed->strides[packed->count]);
    tensor->cell = packed->cells[packed->count];
    tensor->strides = packed->strides[packed->count++];
    tensor->offset = 0;
  }
  return NULL;
}

// Decides which numbers are constants of the program, and marks the tensors that are written against the schema.
static void apply_roles(const sy_call *call) {
  for (int i = 0; i < call->ninputs; i++) {
    sy_arg *arg = &call->args[i];
    sy_role role = sy_role_at(call->op->schema, i);
    if (role == SY_ROLE_WRITTEN) arg->written = true;
    if (arg->kind != SY_ARG_SCALAR) continue;
    if (role == SY_ROLE_FIXED || role == SY_ROLE_COEFFICIENT) arg->fixed = role == SY_ROLE_FIXED;
    if (role == SY_ROLE_MULTIPLIER) arg->fixed = sy_fixed_or(arg, 0) == 0 || sy_fixed_or(arg, 0) == 1;
    if (role == SY_ROLE_EXPONENT) arg->fixed = sy_fixed_or(arg, 0) <= 3 && fmod(sy_fixed_or(arg, 0), 0.5) == 0;
  }
}

// Waits for the device without the lock, and then launches any calls that other threads have deferred meanwhile.
static sy_error *wait_unlocked(sy_context *context) {
  pthread_mutex_unlock(&context->lock);
  sy_error *error = sy_device_wait(context->device);
  pthread_mutex_lock(&context->lock);
  return error ? error : sy_flush(context);
}

// Runs the op's `measure` and waits for its counts.
static sy_error *measure(sy_context *context, const sy_call *call, sy_list *counts) {
  sy_results results;
  SY_TRY(sy_run_request(context, &(sy_lower_request){.call = call, .lower = call->op->measure}, SY_FIND_PROGRAM,
                        &results));
  if (results.count == 0) return NULL;
  const sy_buffer *buffer = results.items[0].cell->buffer;
  char elements[sizeof counts->v];
  sy_transfer *transfer = NULL;
  sy_error *error = wait_unlocked(context);
  if (!error) error = sy_buffer_download(buffer, elements, &transfer);
  if (!error) error = sy_transfer_finish(transfer);
  for (int64_t at = 0; !error && at < buffer->bytes; at += sy_dtype_bytes(buffer->type.dtype)) {
    sy_push(counts, sy_load_int(buffer->type.dtype, elements + at));
  }
  sy_cell_release(results.items[0].cell);
  return error;
}

static sy_error *run_at_once(sy_context *context, const sy_call *call, packed_views *packed, sy_results *out) {
  if (context->pending.nslots) SY_TRY(sy_flush(context));
  SY_TRY(pack_small_views(context, call, packed));
  sy_lower_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
  sy_list counts;
  if (call->op->measure) {
    counts.n = 0;
    SY_TRY(measure(context, call, &counts));
    request.measured = SY_VIEW(counts);
  }
  return sy_run_request(context, &request, SY_FIND_PROGRAM, out);
}

static sy_error *needs_data(sy_context *context, const sy_call *call, bool *out) {
  sy_recipe *signature = NULL;
  if (call->op->measure) {
    SY_TRY(sy_find_recipe(context, &(sy_lower_request){.call = call, .lower = call->op->measure}, SY_FIND_SIGNATURE,
                          &signature));
  }
  *out = signature && signature->nresults > 0;
  return NULL;
}

static sy_error *run(sy_context *context, const sy_call *call, packed_views *packed, sy_results *out) {
  if (sy_joins_in_groups(context, call)) return sy_join_in_groups(context, call, out);
  bool at_once = call->timing == SY_AT_ONCE && !call->capture;
  if (!at_once) SY_TRY(needs_data(context, call, &at_once));
  if (call->capture) {
    if (at_once) return sy_errorf(SY_FAILED_PRECONDITION, "the sizes of its result depend on data");
    return sy_record(context, sy_capture_recording(call->capture), call, out);
  }
  if (at_once) return run_at_once(context, call, packed, out);
  if (sy_ends_run(context, call)) SY_TRY(sy_flush(context));
  SY_TRY(pack_small_views(context, call, packed));
  return sy_record(context, &context->pending, call, out);
}

sy_error *sy_aten_call(sy_context *context, const sy_call *call, sy_results *out) {
  if (call->ninputs > SY_MAX_INPUTS) return sy_errorf(SY_UNIMPLEMENTED, "too many arguments");
  for (int i = 0; i < call->nargs; i++) SY_TRY(sy_rank_check(call->args[i].tensor.rank));
  SY_TRY(sy_check_numbers(call));
  apply_roles(call);
  packed_views packed;
  packed.count = 0;
  SY_TRY(sy_context_enter(context));
  sy_error *error = run(context, call, &packed, out);
  pthread_mutex_unlock(&context->lock);
  while (packed.count) sy_cell_release(packed.cells[--packed.count]);
  return error;
}
