// The norms and softmax. Variance is always taken around a mean that was found first, so it does not cancel.
#include "host/kernels/scalar.h"
#include "host/kernels/table.h"

enum {
  TASK_ELEMENTS = 1 << 15,
  CACHED_RUN = 8192, // elements that are still in the L1 cache for a second pass
  BAND_POSITIONS = 128,
};

typedef struct moments {
  double count, mean, squares; // of the distances from the mean
} moments;

static moments moments_around(double count, float center, sy_sums sums) {
  double drift = sums.first / count, squares = sums.second - sums.first * drift;
  return (moments){count, center + drift, squares < 0 ? 0 : squares};
}

static moments merged(moments a, moments b) {
  if (a.count == 0) return b;
  double count = a.count + b.count, gap = b.mean - a.mean, share = b.count / count;
  return (moments){count, a.mean + gap * share, a.squares + b.squares + gap * gap * a.count * share};
}

static moments moments_of(const sy_routines *routines, const char *in, sy_dtype dtype, int64_t length) {
  moments total = {0, NAN, NAN};
  for (int64_t i = 0; i < length; i += CACHED_RUN) {
    const char *start = in + i * sy_dtype_bytes(dtype);
    const int64_t count = sy_min64(CACHED_RUN, length - i);
    float center = (float)routines->sums(start, dtype, count, 0).first / (float)count;
    total = merged(total, moments_around((double)count, center, routines->sums(start, dtype, count, center)));
  }
  return total;
}

// The map that standardises. The shift makes up for rounding the mean to f32.
static sy_affine standardising(moments m, float epsilon) {
  float center = (float)m.mean, scale = 1 / sqrtf((float)(m.squares / m.count) + epsilon);
  return (sy_affine){.center = center, .scale = scale, .shift = (float)(center - m.mean) * scale};
}

static void report(const sy_norm_operands *operands, int64_t index, const sy_affine *map) {
  if (operands->mean) operands->mean[index] = map->center;
  if (operands->rstd) operands->rstd[index] = map->scale;
}

typedef struct rows_job {
  const sy_routines *routines;
  const sy_rows *rows;
  const sy_norm_operands *operands;
  char *scratch;
  int64_t count, task_rows;
} rows_job;

static bool is_softmax(const sy_rows *rows) { return rows->op == SY_ROW_SOFTMAX || rows->op == SY_ROW_SAFE_SOFTMAX; }

static int64_t row_scratch(const sy_rows *rows) {
  return is_softmax(rows) ? sy_round_up(rows->length, SY_MOST_LANES) * SY_FLOAT_BYTES : 0;
}

static sy_pool *rows_pool(const sy_machine *machine, const sy_rows *rows) {
  int64_t count = sy_product(rows->rank, rows->sizes);
  return count < 2 || count * rows->length < SY_SMALL_PASS ? NULL : machine->pool;
}

static void run_row(const rows_job *job, int64_t row, const char *in, int worker) {
  const sy_rows *rows = job->rows;
  const sy_routines *routines = job->routines;
  sy_affine map;
  if (is_softmax(rows)) {
    float *powers = (float *)(job->scratch + worker * row_scratch(rows));
    double sum = routines->exponentials(powers, in, rows->dtype, rows->length, rows->op == SY_ROW_SAFE_SOFTMAX);
    map = (sy_affine){.scale = sum == 0 ? 0 : (float)(1 / sum), .dtype = SY_F32};
    in = (const char *)powers;
  } else {
    moments m = rows->op == SY_ROW_LAYER_NORM
                    ? moments_of(routines, in, rows->dtype, rows->length)
                    : (moments){(double)rows->length, 0, routines->sums(in, rows->dtype, rows->length, 0).second};
    map = standardising(m, rows->epsilon);
    report(job->operands, row, &map);
    map.dtype = rows->dtype;
    map.weight = job->operands->weight;
    map.weight_dtype = rows->weight_dtype;
    map.bias = job->operands->bias;
    map.bias_dtype = rows->bias_dtype;
  }
  map.out_dtype = rows->out_dtype;
  routines->affine(&map, (char *)job->operands->out + row * rows->length * sy_dtype_bytes(rows->out_dtype), in,
                   rows->length);
}

static void rows_task(const void *context, int64_t task, int worker) {
  const rows_job *job = context;
  const sy_rows *rows = job->rows;
  const int64_t first = task * job->task_rows, end = sy_min64(job->count, first + job->task_rows);
  int64_t index[SY_MAX_RANK], offset = 0, rest = first;
  for (int d = rows->rank - 1; d >= 0; rest /= rows->sizes[d--]) {
    index[d] = rest % rows->sizes[d];
    offset += index[d] * rows->strides[d];
  }
  for (int64_t row = first; row < end; row++) {
    run_row(job, row, (const char *)job->operands->in + offset * sy_dtype_bytes(rows->dtype), worker);
    for (int d = rows->rank - 1; d >= 0; index[d--] = 0) {
      offset += rows->strides[d];
      if (++index[d] < rows->sizes[d]) break;
      offset -= rows->sizes[d] * rows->strides[d];
    }
  }
}

size_t sy_rows_scratch(const sy_machine *machine, const sy_rows *rows) {
  return (size_t)(row_scratch(rows) * sy_pool_threads(rows_pool(machine, rows)));
}

void sy_rows_run(const sy_machine *machine, const sy_rows *rows, const sy_norm_operands *operands, void *scratch) {
  rows_job job = {machine->kernels->routines,
                  rows,
                  operands,
                  scratch,
                  sy_product(rows->rank, rows->sizes),
                  sy_ceil_div(TASK_ELEMENTS, rows->length + 1)};
  sy_pool_run(rows_pool(machine, rows), rows_task, &job, sy_ceil_div(job.count, job.task_rows));
}

typedef struct group_job {
  const sy_routines *routines;
  const sy_group_norm *norm;
  const sy_norm_operands *operands;
  sy_pool *pool;
  int64_t width;        // channels in a group
  int64_t bands, pitch; // channels-last: bands of positions in an image; floats in an array over the channels
  int64_t maps_at, workers_at;
  char *scratch;
} group_job;

// A group's map, with one channel's weight and bias folded in.
static sy_affine channel_map(const group_job *job, sy_affine map, int64_t channel) {
  const sy_group_norm *norm = job->norm;
  const char *weight = job->operands->weight, *bias = job->operands->bias;
  float gain =
      weight ? (float)sy_load_double(norm->weight_dtype, weight + channel * sy_dtype_bytes(norm->weight_dtype)) : 1;
  float lift = bias ? (float)sy_load_double(norm->bias_dtype, bias + channel * sy_dtype_bytes(norm->bias_dtype)) : 0;
  return (sy_affine){map.center, map.scale * gain, map.shift * gain + lift, .dtype = norm->dtype,
                     .out_dtype = norm->dtype};
}

static void channels_first_task(const void *context, int64_t task, SY_UNUSED int worker) {
  const group_job *job = context;
  const sy_group_norm *norm = job->norm;
  const int64_t plane = norm->positions * sy_dtype_bytes(norm->dtype), start = task * job->width * plane;
  const char *in = (const char *)job->operands->in + start;
  char *out = (char *)job->operands->out + start;
  const sy_affine group =
      standardising(moments_of(job->routines, in, norm->dtype, job->width * norm->positions), norm->epsilon);
  report(job->operands, task, &group);
  for (int64_t i = job->width - 1; i >= 0; i--) { // backwards, as the last channels are the likeliest to be cached
    sy_affine map = channel_map(job, group, task % norm->groups * job->width + i);
    job->routines->affine(&map, out + i * plane, in + i * plane, norm->positions);
  }
}

// Channels-last takes three rounds: the moments of each band's groups, each image's maps, and the output.

static sy_block band_of(const group_job *job, int64_t task) {
  const sy_group_norm *norm = job->norm;
  const int64_t bytes = sy_dtype_bytes(norm->dtype), first = task % job->bands * BAND_POSITIONS;
  const int64_t row = task / job->bands * norm->positions + first;
  return (sy_block){(const char *)job->operands->in + row * norm->channels * bytes,
                    norm->dtype,
                    sy_min64(BAND_POSITIONS, norm->positions - first),
                    norm->channels,
                    norm->channels * bytes,
                    bytes};
}

static void band_moments_task(const void *context, int64_t task, int worker) {
  const group_job *job = context;
  const sy_block band = band_of(job, task);
  float *centers = (float *)(job->scratch + job->workers_at) + 3 * job->pitch * worker;
  float *first = centers + job->pitch, *second = first + job->pitch;
  memset(centers, 0, 3 * (size_t)job->pitch * sizeof(float));
  job->routines->column_sums(first, second, centers, &band);
  const sy_affine averaging = {.scale = 1 / (float)band.rows, .dtype = SY_F32, .out_dtype = SY_F32};
  job->routines->affine(&averaging, centers, first, band.columns);
  memset(first, 0, 2 * (size_t)job->pitch * sizeof(float));
  job->routines->column_sums(first, second, centers, &band);
  for (int64_t group = 0; group < job->norm->groups; group++) {
    const int64_t start = group * job->width;
    sy_sums sums = {0, 0}; // around the first channel's center
    for (int64_t i = start; i < start + job->width; i++) {
      double gap = (double)centers[i] - centers[start];
      sums.first += first[i] + gap * (double)band.rows;
      sums.second += second[i] + gap * (2 * (double)first[i] + gap * (double)band.rows);
    }
    ((moments *)job->scratch)[task * job->norm->groups + group] =
        moments_around((double)(band.rows * job->width), centers[start], sums);
  }
}

// An image's centers, scales and shifts.
static float *image_maps(const group_job *job, int64_t image) {
  return (float *)(job->scratch + job->maps_at) + 3 * job->pitch * image;
}

static void image_maps_task(const void *context, int64_t image, SY_UNUSED int worker) {
  const group_job *job = context;
  const int64_t groups = job->norm->groups;
  const moments *parts = (const moments *)job->scratch + image * job->bands * groups;
  float *maps = image_maps(job, image);
  memset(maps, 0, (size_t)job->pitch * sizeof *maps);
  for (int64_t group = 0; group < groups; group++) {
    moments total = {0, NAN, NAN};
    for (int64_t band = 0; band < job->bands; band++) total = merged(total, parts[band * groups + group]);
    const sy_affine whole = standardising(total, job->norm->epsilon);
    report(job->operands, image * groups + group, &whole);
    for (int64_t i = group * job->width; i < (group + 1) * job->width; i++) {
      const sy_affine map = channel_map(job, whole, i);
      maps[i] = map.center;
      maps[job->pitch + i] = map.scale;
      maps[2 * job->pitch + i] = map.shift;
    }
  }
}

static void band_output_task(const void *context, int64_t task, SY_UNUSED int worker) {
  const group_job *job = context;
  const sy_block band = band_of(job, task);
  const float *maps = image_maps(job, task / job->bands);
  const sy_affine map = {0,          1,          0,      maps,  maps + job->pitch, maps + 2 * job->pitch,
                         band.dtype, band.dtype, SY_F32, SY_F32};
  char *out = (char *)job->operands->out + (band.data - (const char *)job->operands->in);
  for (int64_t row = 0; row < band.rows; row++) {
    job->routines->affine(&map, out + row * band.row_stride, band.data + row * band.row_stride, band.columns);
  }
}

static size_t prepare_groups(group_job *job, const sy_machine *machine) {
  const sy_group_norm *norm = job->norm;
  job->routines = machine->kernels->routines;
  job->pool = norm->batch * norm->channels * norm->positions < SY_SMALL_PASS ? NULL : machine->pool;
  job->width = norm->channels / norm->groups;
  if (!norm->channels_last || norm->channels == 0) return 0;
  job->bands = sy_ceil_div(norm->positions, BAND_POSITIONS);
  job->pitch = sy_round_up(norm->channels, SY_MOST_LANES);
  int64_t used = 0;
  sy_reserve(&used, norm->batch * job->bands * norm->groups * (int64_t)sizeof(moments));
  job->maps_at = sy_reserve(&used, 3 * job->pitch * SY_FLOAT_BYTES * norm->batch);
  job->workers_at = sy_reserve(&used, 3 * job->pitch * SY_FLOAT_BYTES * sy_pool_threads(job->pool));
  return (size_t)used;
}

size_t sy_group_norm_scratch(const sy_machine *machine, const sy_group_norm *norm) {
  group_job job = {.norm = norm};
  return prepare_groups(&job, machine);
}

void sy_group_norm_run(const sy_machine *machine, const sy_group_norm *norm, const sy_norm_operands *operands,
                       void *scratch) {
  group_job job = {.norm = norm, .operands = operands, .scratch = scratch};
  if (prepare_groups(&job, machine) == 0) {
    sy_pool_run(job.pool, channels_first_task, &job, norm->batch * norm->groups);
    return;
  }
  sy_pool_run(job.pool, band_moments_task, &job, norm->batch * job.bands);
  sy_pool_run(job.pool, image_maps_task, &job, norm->batch);
  sy_pool_run(job.pool, band_output_task, &job, norm->batch * job.bands);
}
