// Launching a program of several devices, as one job of the stream.
//
// The replicas of this process take turns, each with all the threads. The cores of a replica share memory,
// so their parts of the arguments are joined, the program runs once, and its results are cut up.
// A donated argument is released, and not reused.
#include <stdlib.h>

#include "host/exec/scheduler.h"
#include "host/pjrt/packed.h"
#include "host/pjrt/rehearsal.h"
#include "host/pjrt/spmd.h"

typedef struct job {
  sy_job base;
  PJRT_Executable *executable;
  const sy_plan *plan;
  const sy_spmd *spmd;
  int replicas, nvalues; // of this process; parameters and results
  char **parts;          // [device][value]
  char **slots;          // [replica][value, then the slab and the peers]
  void *scheduler;
  bool *stalled; // if the launch waits to hear
  char *labels;
} job;

static char **slots_of(const job *j, int replica) { return j->slots + (size_t)replica * ((size_t)j->nvalues + 2); }

static const sy_type *type_at(const sy_plan *plan, int value) {
  return value < plan->nparams ? &plan->params[value] : &plan->results[value - plan->nparams];
}

static const sy_sharding *sharding_at(const job *j, int value) { return sy_spmd_sharding(j->spmd, j->plan, value); }

static bool is_cut(const job *j, int value) { return sy_sharding_parts(sharding_at(j, value)) > 1; }

static void exchange_by_link(sy_peers *peers, int count, sy_parcel *parcels) {
  sy_link_exchange(peers->context, count, parcels);
}

static bool is_first_holder(const sy_sharding *sharding, int cores, int core) {
  sy_sharding all = sy_sharding_as_cuts(sharding, cores);
  int seat = sy_sharding_seat(sharding, core), first = 0;
  for (const sy_cut *cut = all.cuts; cut < all.cuts + all.ncuts; cut++)
    first += seat / cut->stride % cut->size * cut->stride;
  return first == seat;
}

// Copies the shards of a parameter into its whole array, or the whole array of a result into its shards.
static void move_parts(const job *j, const sy_machine *machine, int replica, int value) {
  int cores = j->spmd->sharers;
  const sy_type *type = type_at(j->plan, value);
  bool joins = value < j->plan->nparams;
  for (int core = !is_cut(j, value); core < cores && (!joins || is_cut(j, value)); core++) {
    int64_t start[SY_MAX_RANK], whole_stride = 1, part_stride = 1;
    sy_type part = sy_sharding_part(sharding_at(j, value), type, cores, core, start);
    sy_copy copy = {.element_bytes = sy_dtype_bytes(type->dtype), .rank = type->rank};
    char *whole = slots_of(j, replica)[value], *own = j->parts[(replica * cores + core) * j->nvalues + value];
    if (sy_type_count(type) == 0) return;
    if (joins && !is_first_holder(sharding_at(j, value), cores, core)) continue;
    for (int d = type->rank - 1; d >= 0; d--) {
      copy.sizes[d] = part.dims[d];
      copy.to_strides[d] = joins ? whole_stride : part_stride;
      copy.from_strides[d] = joins ? part_stride : whole_stride;
      whole += start[d] * whole_stride * copy.element_bytes;
      whole_stride *= type->dims[d];
      part_stride *= part.dims[d];
    }
    sy_copy_simplify(&copy);
    sy_copy_run(machine, &copy, joins ? whole : own, joins ? own : whole);
  }
}

static void move_values(const job *j, const sy_machine *machine, int from, int to) {
  for (int replica = 0; replica < j->replicas; replica++) {
    for (int value = from; value < to; value++) move_parts(j, machine, replica, value);
  }
}

static void run(sy_job *base, const sy_machine *machine) {
  const job *j = (const job *)base;
  if (j->spmd->link) sy_link_greet(j->spmd, j->labels);
  move_values(j, machine, 0, j->plan->nparams);
  if (j->spmd->link) {
    sy_peers peers = {j->spmd->first_replica, exchange_by_link, .context = (void *)j->spmd};
    j->slots[j->nvalues + 1] = (char *)&peers;
    sy_plan_run(j->plan, machine, j->slots);
  } else if (!sy_scheduler_run(j->plan, machine, j->replicas, j->slots, j->scheduler) && j->stalled) {
    *j->stalled = true;
  }
  move_values(j, machine, j->plan->nparams, j->nvalues);
  sy_host_executable_release(j->executable);
}

static job *create_job(PJRT_Executable *executable) {
  const sy_spmd *spmd = executable->spmd;
  size_t replicas = (size_t)(spmd->ndevices / spmd->sharers);
  size_t nvalues = (size_t)executable->plan->nparams + (size_t)executable->plan->nresults;
  size_t nparts = (size_t)spmd->ndevices * nvalues, nslots = replicas * (nvalues + 2);
  size_t scheduler_bytes = sy_scheduler_bytes((int)replicas);
  job *j = calloc(1, sizeof *j + scheduler_bytes + (nparts + nslots) * sizeof(char *) +
                         (size_t)spmd->placement.replicas * SY_LABEL_BYTES);
  if (!j) return NULL;
  *j = (job){{.run = run}, executable, executable->plan, spmd, (int)replicas, (int)nvalues, .scheduler = j + 1};
  j->parts = (char **)((char *)j->scheduler + scheduler_bytes);
  j->slots = j->parts + nparts;
  j->labels = (char *)(j->slots + nslots);
  return j;
}

static sy_error *check_arguments(const job *j, PJRT_Buffer *const *const *lists) {
  if (j->spmd->link && j->spmd->link->unlinked) return sy_errorf(SY_FAILED_PRECONDITION, "the group has been closed");
  for (int i = 0; i < j->plan->nparams; i++) {
    sy_type part = sy_spmd_part(j->spmd, j->plan, i);
    for (int d = 0; d < j->spmd->ndevices; d++) {
      SY_TRY(sy_host_check_argument(lists[d][i], i, j->spmd->devices[d], part.dtype, sy_type_bytes(&part)));
    }
  }
  return NULL;
}

// The room that one replica needs beside its arguments and results: the plan's slab, and then the values that are cut.
// With `room`, it also fills in that replica's slots.
static int64_t lay_out(const job *j, int replica, char *room) {
  int64_t used = sy_round_up(j->plan->slab_bytes, SY_SCRATCH_ALIGNMENT);
  char **slots = slots_of(j, replica);
  for (int value = 0; value < j->nvalues; value++) {
    char *of_first_core = j->parts[replica * j->spmd->sharers * j->nvalues + value];
    if (room) slots[value] = is_cut(j, value) ? room + used : of_first_core;
    if (is_cut(j, value)) used += sy_round_up(sy_type_bytes(type_at(j->plan, value)), SY_SCRATCH_ALIGNMENT);
  }
  slots[j->nvalues] = room;
  return used + SY_SCRATCH_ALIGNMENT;
}

static void abandon(int nresults, PJRT_Buffer **const *lists, int count) {
  for (int i = 0; i < count; i++) {
    PJRT_Buffer **result = &lists[i / nresults][i % nresults];
    if (*result) sy_host_buffer_vacate(*result);
    free(*result);
    *result = NULL;
  }
}

static sy_error *allocate(const job *j, sy_stream *stream, PJRT_Buffer **const *lists, sy_heap_extent **room) {
  int nresults = j->plan->nresults, count = j->spmd->ndevices * nresults;
  for (int i = 0; i < count; i++) {
    sy_type part = sy_spmd_part(j->spmd, j->plan, j->plan->nparams + i % nresults);
    PJRT_Buffer *result = sy_host_buffer_new(j->spmd->devices[i / nresults], &part, sy_type_bytes(&part));
    lists[i / nresults][i % nresults] = result;
    if (result && sy_host_buffer_allocate(result)) continue;
    abandon(nresults, lists, i + 1);
    return sy_host_exhausted(stream, "a replica's result", sy_type_bytes(&part));
  }
  int64_t bytes = sy_min64(lay_out(j, 0, NULL), INT64_MAX / 2 / j->replicas) * j->replicas;
  *room = sy_client_allocate(j->spmd->devices[0]->client, bytes);
  if (*room) return NULL;
  abandon(nresults, lists, count);
  return sy_host_exhausted(stream, "the replicas' scratch", bytes);
}

static void release_donated(const PJRT_Executable *executable, const PJRT_LoadedExecutable_Execute_Args *args) {
  for (int i = 0; i < executable->plan->nparams; i++) {
    if (executable->plan->donations[i] < 0 || sy_host_is_withheld(args->options, i)) continue;
    for (size_t d = 0; d < args->num_devices; d++) sy_host_buffer_vacate(args->argument_lists[d][i]);
  }
}

// A queued job cannot fail. So a launch whose devices might miss a collective waits for its job, to be able to report
// that.
static sy_error *submit(job *j, sy_stream *stream, const PJRT_LoadedExecutable_Execute_Args *args,
                        sy_heap_extent *room) {
  bool calls_back = j->plan->calls_back;
  uint64_t number = room->fence = stream->submitted + !calls_back;
  int nparams = j->plan->nparams;
  for (int d = 0; d < j->spmd->ndevices; d++) {
    for (int value = 0; value < j->nvalues; value++) {
      PJRT_Buffer *buffer = value < nparams ? args->argument_lists[d][value] : args->output_lists[d][value - nparams];
      if (value >= nparams) buffer->job = number;
      buffer->extent->fence = number;
      j->parts[d * j->nvalues + value] = buffer->extent->data;
    }
  }
  char *next = room->data;
  for (int replica = 0; replica < j->replicas; replica++) next += lay_out(j, replica, next);
  atomic_fetch_add(&j->executable->references, 1);
  int ndevices = j->spmd->ndevices, nresults = j->plan->nresults;
  bool waits = j->plan->may_stall && !j->spmd->link, stalled = false;
  if (waits) j->stalled = &stalled;
  sy_error *error = calls_back ? sy_run_calling_back(&j->base, args) : NULL;
  if (!calls_back) sy_stream_submit(stream, &j->base);
  sy_heap_free(&stream->heap, room, sy_stream_completed(stream));
  if (waits) sy_stream_wait(stream, number);
  if (stalled)
    error = sy_errorf(SY_INVALID, "the devices took different paths through a loop or branch, and missed a collective");
  if (error) {
    abandon(nresults, args->output_lists, ndevices * nresults);
    return error;
  }
  for (int d = 0; args->device_complete_events && d < ndevices; d++) {
    args->device_complete_events[d] = sy_event_for(stream, number);
  }
  return NULL;
}

sy_error *sy_spmd_execute(PJRT_Executable *executable, PJRT_LoadedExecutable_Execute_Args *args) {
  const sy_spmd *spmd = executable->spmd;
  if (args->num_devices != (size_t)spmd->ndevices || args->num_args != (size_t)executable->plan->nparams) {
    return sy_errorf(SY_INVALID, "the program takes %d arguments on each of %d devices, not %zu on %zu",
                     executable->plan->nparams, spmd->ndevices, args->num_args, args->num_devices);
  }
  sy_stream *stream = sy_stream_of(spmd->devices[0]);
  SY_TRY(sy_stream_enter(stream));
  job *j = create_job(executable);
  sy_heap_extent *room = NULL;
  sy_error *error = j ? check_arguments(j, args->argument_lists) : sy_out_of_memory();
  if (!error) error = sy_rehearse_spmd(spmd, executable->plan);
  if (j && !error) error = allocate(j, stream, args->output_lists, &room);
  if (room) {
    error = submit(j, stream, args, room);
    if (!error) release_donated(executable, args);
  } else {
    free(j);
  }
  sy_stream_leave(stream);
  return error;
}
