// Layer norm, RMS norm and softmax.
#include "host/kernels/norm/moments.h"

// Moves the center of each row whose variance has cancelled to its mean, and returns whether there was none.
static bool run_moments(const sy_routines *routines, const sy_block *run, bool centered, float *centers,
                        sy_moments *moments) {
  float first[SY_NORM_ROWS] = {0}, second[SY_NORM_ROWS] = {0};
  bool all_sound = true;
  routines->row_sums(first, second, centers, run);
  for (int64_t i = 0; i < run->rows; i++) {
    const double count = (double)run->columns;
    bool sound = true;
    moments[i] = centered ? sy_moments_around(count, centers[i], first[i], second[i], &sound)
                          : (sy_moments){count, 0, second[i]};
    if (!sound) centers[i] = (float)moments[i].mean;
    all_sound &= sound;
  }
  return all_sound;
}

void sy_row_moments(const sy_routines *routines, const sy_block *in, bool centered, sy_moments *moments) {
  if (in->columns == 0) memset(moments, 0, (size_t)in->rows * sizeof *moments);
  for (int64_t start = 0; start < in->columns; start += SY_NORM_RUN) {
    const sy_block run = sy_block_part(*in, 0, in->rows, start, sy_min64(SY_NORM_RUN, in->columns - start));
    float centers[SY_NORM_ROWS] = {0};
    sy_moments later[SY_NORM_ROWS], *part = start ? later : moments;
    if (!run_moments(routines, &run, centered, centers, part)) run_moments(routines, &run, centered, centers, part);
    for (int64_t i = 0; start && i < run.rows; i++) moments[i] = sy_moments_merged(moments[i], part[i]);
  }
}

typedef struct rows_job {
  const sy_routines *routines;
  const sy_rowwise *rows;
  const sy_norm_operands *operands;
  char *scratch;
  int64_t count, task_rows;
} rows_job;

static bool is_softmax(const sy_rowwise *rows) { return rows->op == SY_ROW_SOFTMAX || rows->op == SY_ROW_SAFE_SOFTMAX; }

static int64_t softmax_pitch(const sy_rowwise *rows) {
  return sy_round_up(rows->length, SY_MOST_LANES) * SY_FLOAT_BYTES;
}

static int64_t worker_bytes(const sy_rowwise *rows) {
  return is_softmax(rows) ? sy_rows_together(rows->length) * softmax_pitch(rows) : 0;
}

static sy_pool *pool_for(const sy_machine *machine, const sy_rowwise *rows) {
  int64_t count = sy_product(rows->rank, rows->sizes);
  return count < 2 || count * rows->length < SY_SMALL_PASS ? NULL : machine->pool;
}

static void run_together(const rows_job *job, int64_t first, sy_block in, int worker) {
  const sy_rowwise *rows = job->rows;
  const sy_norm_operands *operands = job->operands;
  sy_row_map maps[SY_NORM_ROWS];
  sy_norm_affine affine = {maps, .out_dtype = rows->out_dtype};
  if (is_softmax(rows)) {
    char *powers = job->scratch + worker * worker_bytes(rows);
    for (int64_t i = 0; i < in.rows; i++) {
      float sum =
          (float)job->routines->exponentials((float *)(powers + i * softmax_pitch(rows)), in.data + i * in.row_stride,
                                             in.dtype, in.columns, rows->op == SY_ROW_SAFE_SOFTMAX);
      maps[i] = (sy_row_map){.scale = sum == 0 ? 0 : 1 / sum};
    }
    in = (sy_block){powers, SY_F32, in.rows, in.columns, softmax_pitch(rows), SY_FLOAT_BYTES};
  } else {
    sy_moments moments[SY_NORM_ROWS];
    sy_row_moments(job->routines, &in, rows->op == SY_ROW_LAYER_NORM, moments);
    for (int64_t i = 0; i < in.rows; i++) maps[i] = sy_standardising(moments[i], rows->epsilon, operands, first + i);
    affine = (sy_norm_affine){
        maps, NULL, operands->weight, operands->bias, rows->out_dtype, rows->weight_dtype, rows->bias_dtype};
  }
  job->routines->affine(&affine, (char *)operands->out + first * rows->length * sy_dtype_bytes(rows->out_dtype), &in);
}

static void run_task(const void *context, int64_t task, int worker) {
  const rows_job *job = context;
  const sy_rowwise *rows = job->rows;
  const int64_t bytes = sy_dtype_bytes(rows->dtype), together = sy_rows_together(rows->length);
  const int64_t end = sy_min64(job->count, (task + 1) * job->task_rows);
  int last = rows->rank - 1;
  while (last > 0 && rows->sizes[last] == 1) last--;
  sy_block in = {NULL, rows->dtype, 1, rows->length, last < 0 ? 0 : rows->strides[last] * bytes, bytes};
  for (int64_t row = task * job->task_rows; row < end; row += in.rows) {
    int64_t offset = 0, rest = row;
    for (int d = last; d >= 0; rest /= rows->sizes[d--]) offset += rest % rows->sizes[d] * rows->strides[d];
    in.data = (const char *)job->operands->in + offset * bytes;
    if (last >= 0) in.rows = sy_min64(sy_min64(together, end - row), rows->sizes[last] - row % rows->sizes[last]);
    run_together(job, row, in, worker);
  }
}

size_t sy_rowwise_scratch(const sy_machine *machine, const sy_rowwise *rows) {
  return (size_t)(worker_bytes(rows) * sy_pool_threads(pool_for(machine, rows)));
}

void sy_rowwise_run(const sy_machine *machine, const sy_rowwise *rows, const sy_norm_operands *operands,
                    void *scratch) {
  const rows_job job = {machine->kernels->routines,
                        rows,
                        operands,
                        scratch,
                        sy_product(rows->rank, rows->sizes),
                        sy_ceil_div(SY_NORM_TASK_SIZE, sy_max64(1, rows->length))};
  sy_pool_run(pool_for(machine, rows), run_task, &job, sy_ceil_div(job.count, job.task_rows));
}
