// Chooses the loop for the sums of taps, and cuts the work into tasks. No two tasks write the same element.

#include "host/kernels/isa.h"
#include "host/kernels/vector/routines.h"

// Rows are moved into lanes if there are enough of them, if they are short enough for the cache, and if the taps read
// a good part of them.
enum { FEWEST_ROWS = 6, LONGEST_ROWS = 1 << 14, SPARSE_READING = 8 };
enum { TASK_TERMS = 1 << 16, TRANSPOSED_COLUMNS = 256 };

static bool in_lanes(const sy_tap_sums *s) {
  return s->inner == 1 && s->outer >= FEWEST_ROWS && s->inputs + s->outputs <= LONGEST_ROWS &&
         s->inputs <= SPARSE_READING * s->width * s->outputs;
}

static size_t lanes_scratch(const sy_tap_sums *s) {
  return in_lanes(s) ? (size_t)(s->inputs + s->outputs) * SY_MOST_LANES * sizeof(float) : 0;
}

size_t sy_tap_sums_scratch(const sy_machine *machine, const sy_tap_sums *sums) {
  return lanes_scratch(sums) * (size_t)sy_pool_threads(machine->pool);
}

// A task takes `rows` entries of the outer dimension, and a part of the outputs or, if transposed, of the inner ones.
typedef struct taps_job {
  const sy_routines *routines;
  const sy_tap_sums *sums;
  const sy_tap_operands *operands;
  char *scratch;
  int64_t rows, extent, part;
} taps_job;

static void taps_task(const void *context, int64_t task, int worker) {
  const taps_job *job = context;
  const sy_tap_sums *s = job->sums;
  const int64_t parts = sy_ceil_div(job->extent, job->part), row = task / parts * job->rows;
  const int64_t rows = sy_min64(job->rows, s->outer - row), start = task % parts * job->part;
  sy_tap_operands operands = *job->operands;
  operands.in += row * (s->transposed ? s->outputs : s->inputs) * s->inner;
  operands.out += row * (s->transposed ? s->inputs : s->outputs) * s->inner;
  if (in_lanes(s)) {
    job->routines->taps_in_lanes(s, operands, rows, job->scratch + lanes_scratch(s) * (size_t)worker);
  } else {
    job->routines->taps(s, operands, rows, (sy_interval){start, sy_min64(job->part, job->extent - start)});
  }
}

void sy_tap_sums_run(const sy_machine *machine, const sy_tap_sums *sums, const sy_tap_operands *operands,
                     void *scratch) {
  taps_job job = {machine->kernels->routines, sums, operands, scratch, .extent = sums->outputs};
  const int64_t terms = sums->width * sums->outputs * sums->inner;
  job.rows = sy_ceil_div(TASK_TERMS, terms);
  if (in_lanes(sums)) {
    job.rows = job.routines->lanes;
    job.part = job.extent;
  } else if (sums->transposed) {
    job.extent = sums->inner;
    job.part = TRANSPOSED_COLUMNS;
  } else {
    if (sums->inner == 1) job.rows = sy_max64(job.rows, FEWEST_ROWS); // they share the loading of the taps
    job.part = sy_ceil_div(TASK_TERMS, sums->width * sums->inner);
  }
  const int64_t tasks = sy_ceil_div(sums->outer, job.rows) * sy_ceil_div(job.extent, job.part);
  sy_pool_run(terms * sums->outer < SY_SMALL_PASS ? NULL : machine->pool, taps_task, &job, tasks);
}
