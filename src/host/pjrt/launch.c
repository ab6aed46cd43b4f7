// Launching a program. A launch checks its arguments, allocates its results and its slab, and only then donates and
// runs or queues. If the memory does not suffice, it fails with the sizes and donates nothing.
#include <stdlib.h>

#include "base/clock.h"
#include "host/pjrt/packed.h"
#include "host/pjrt/rehearsal.h"
#include "host/pjrt/spmd.h"
#include "host/pjrt/zero_copy.h"

// Handing a program to the stream's thread and hearing back costs tens of microseconds, so shorter ones run at once.
enum { INLINE_NANOSECONDS = 100000, INLINE_SLOTS = 64 };

typedef struct launch {
  PJRT_Executable *executable;
  const sy_plan *plan;
  int nparams, nresults;
  PJRT_Device *device;
  sy_stream *stream;
  PJRT_Buffer *const *arguments;
  PJRT_Buffer **results;
  sy_heap_extent *slab;
} launch;

typedef struct queued_launch {
  sy_job job;
  PJRT_Executable *executable;
  const sy_pjrt_kernel_observer *observer;
  char *slots[];
} queued_launch;

// The plan's own slots are followed by its packed weights, and then by those of them that this launch has to make.
static int count_slots(const sy_plan *plan) { return plan->nparams + plan->nresults + 1 + 2 * plan->npackings; }

static void run(const sy_plan *plan, const sy_machine *machine, char *const *slots,
                const sy_pjrt_kernel_observer *observer) {
  char *const *packed = slots + plan->nparams + plan->nresults + 1;
  sy_plan_pack(plan, machine, slots, packed + plan->npackings);
  for (int i = 0; i < plan->nsteps; i++) {
    const int64_t start = observer ? sy_now() : 0;
    sy_plan_run_step(plan, i, machine, slots, packed);
    if (observer) observer->ran(observer->user, sy_plan_step_name(plan, i), start, sy_now());
  }
}

static void run_queued(sy_job *job, const sy_machine *machine) {
  queued_launch *queued = (queued_launch *)job;
  run(queued->executable->plan, machine, queued->slots, queued->observer);
  sy_host_executable_release(queued->executable);
}

static sy_error *check_arguments(const launch *l) {
  for (int i = 0; i < l->nparams; i++) {
    SY_TRY(sy_host_check_argument(l->arguments[i], i, l->device, l->plan->params[i].dtype, l->executable->bytes[i]));
  }
  return NULL;
}

static sy_error *mark_donations(const launch *l, const PJRT_ExecuteOptions *options) {
  uint64_t number = ++l->device->client->launches;
  for (int i = 0; i < l->nparams; i++) {
    PJRT_Buffer *buffer = l->arguments[i];
    bool donated = l->plan->donations[i] >= 0 && !sy_host_is_withheld(options, i);
    if (buffer->launch == number && (donated || buffer->donated)) {
      return sy_errorf(SY_INVALID, "argument %d is passed twice, and donated", i);
    }
    buffer->launch = number;
    buffer->donated = donated;
  }
  return NULL;
}

// The argument whose memory the result takes over, or NULL.
static PJRT_Buffer *donor_of(const launch *l, int result) {
  int argument = l->plan->reuses[result];
  PJRT_Buffer *donor = argument >= 0 && argument < l->nparams ? l->arguments[argument] : NULL;
  bool shared = donor && donor->extent && (sy_is_zero_copy(donor->extent) || donor->extent->holds);
  return donor && donor->donated && !shared ? donor : NULL;
}

static void drop_results(const launch *l, int count) {
  for (int i = 0; i < count; i++) {
    sy_host_buffer_vacate(l->results[i]);
    free(l->results[i]);
    l->results[i] = NULL;
  }
}

static sy_error *abandon(const launch *l, int nresults, bool exhausted) {
  drop_results(l, nresults);
  if (!exhausted) return sy_out_of_memory();
  int64_t bytes = l->plan->slab_bytes;
  for (int i = 0; i < l->nresults; i++) {
    int64_t more = donor_of(l, i) ? 0 : l->executable->bytes[l->nparams + i];
    bytes += sy_min64(more, INT64_MAX - bytes);
  }
  return sy_host_exhausted(l->stream, l->plan->slab_bytes ? "a program's results and scratch" : "a program's results",
                           bytes);
}

static sy_error *allocate(launch *l) {
  const sy_plan *plan = l->plan;
  for (int i = 0; i < l->nresults; i++) {
    l->results[i] = sy_host_buffer_new(l->device, &plan->results[i], l->executable->bytes[l->nparams + i]);
    if (!l->results[i]) return abandon(l, i, false);
    if (!donor_of(l, i) && !sy_host_buffer_allocate(l->results[i])) return abandon(l, i + 1, true);
  }
  if (plan->slab_bytes == 0) return NULL;
  l->slab = sy_client_allocate(l->device->client, plan->slab_bytes);
  return l->slab ? NULL : abandon(l, l->nresults, true);
}

// Lists the memory that job `number` is about to use, and hands donated memory on.
static void bind(const launch *l, uint64_t number, char **slots) {
  for (int i = 0; i < l->nparams; i++) {
    l->arguments[i]->extent->fence = number;
    *slots++ = l->arguments[i]->extent->data;
  }
  for (int i = 0; i < l->nresults; i++) {
    PJRT_Buffer *result = l->results[i], *donor = donor_of(l, i);
    if (donor) {
      result->extent = donor->extent;
      donor->extent = NULL;
    }
    result->job = result->extent->fence = number;
    *slots++ = result->extent->data;
  }
  *slots++ = l->slab ? l->slab->data : NULL;
  if (l->slab) l->slab->fence = number;
  if (l->plan->npackings)
    sy_find_packed_weights(l->device->client, l->plan, l->arguments, number, slots, slots + l->plan->npackings);
}

static sy_error *start(launch *l, const PJRT_LoadedExecutable_Execute_Args *args) {
  const PJRT_ExecuteOptions *options = args->options;
  sy_stream *stream = l->stream;
  SY_TRY(check_arguments(l));
  if (l->executable->donates) SY_TRY(mark_donations(l, options));
  SY_TRY(sy_rehearse_launch(l->device, l->plan, l->arguments));
  int nslots = count_slots(l->plan);
  bool calls_back = l->plan->calls_back;
  bool at_once =
      !calls_back && l->plan->nanoseconds < INLINE_NANOSECONDS && nslots <= INLINE_SLOTS && sy_stream_idle(stream);
  queued_launch *queued = at_once ? NULL : malloc(sizeof *queued + (size_t)nslots * sizeof(char *));
  sy_error *error = at_once || queued ? allocate(l) : sy_out_of_memory();
  if (error) {
    free(queued);
    return error;
  }
  const sy_pjrt_kernel_observer *observer = (const sy_pjrt_kernel_observer *)sy_pjrt_extension(
      options ? options->extension_start : NULL, SY_PJRT_EXTENSION_KERNELS, sizeof *observer);
  if (queued) {
    *queued = (queued_launch){{run_queued, NULL}, l->executable, observer};
    atomic_fetch_add(&l->executable->references, 1);
    bind(l, stream->submitted + !calls_back, queued->slots);
    if (calls_back) {
      error = sy_run_calling_back(&queued->job, args);
    } else {
      sy_stream_submit(stream, &queued->job);
    }
  } else {
    char *slots[INLINE_SLOTS];
    bind(l, stream->submitted, slots);
    run(l->plan, &stream->machine, slots, observer);
  }
  if (l->slab) sy_heap_free(&stream->heap, l->slab, sy_stream_completed(stream));
  for (int i = 0; i < l->nparams && l->executable->donates; i++) {
    if (l->arguments[i]->donated) sy_host_buffer_vacate(l->arguments[i]);
  }
  if (error) {
    drop_results(l, l->nresults);
  } else if (args->device_complete_events) {
    *args->device_complete_events = at_once || calls_back ? &sy_ready_event : sy_event_for(stream, stream->submitted);
  }
  return error;
}

sy_error *sy_host_execute(PJRT_LoadedExecutable_Execute_Args *args) {
  PJRT_LoadedExecutable *loaded = args->executable;
  const sy_plan *plan = loaded->executable->plan;
  PJRT_Device *device = args->execute_device ? args->execute_device : loaded->device;
  if (atomic_load(&loaded->deleted)) return sy_errorf(SY_FAILED_PRECONDITION, "the executable has been deleted");
  if (loaded->executable->spmd) return sy_spmd_execute(loaded->executable, args);
  if (device->client != loaded->device->client) return sy_errorf(SY_INVALID, "the device belongs to another client");
  if (args->num_devices != 1 || args->num_args != (size_t)plan->nparams) {
    return sy_errorf(SY_INVALID, "the program takes %d arguments on one device, not %zu on %zu", plan->nparams,
                     args->num_args, args->num_devices);
  }
  launch l = {.executable = loaded->executable,
              .plan = plan,
              .nparams = plan->nparams,
              .nresults = plan->nresults,
              .device = device,
              .stream = sy_stream_of(device),
              .arguments = plan->nparams ? args->argument_lists[0] : NULL,
              .results = plan->nresults ? args->output_lists[0] : NULL};
  SY_TRY(sy_stream_enter(l.stream));
  sy_error *error = start(&l, args);
  sy_stream_leave(l.stream);
  return error;
}
