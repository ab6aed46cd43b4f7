// Group norm, in both layouts.
#include "host/kernels/norm/moments.h"
#include "host/kernels/vector/scalar.h"

enum { BAND_POSITIONS = 128 };

typedef struct group_job {
  const sy_routines *routines;
  const sy_group_norm *norm;
  const sy_norm_operands *operands;
  const sy_epilogue *epilogue; // may be NULL
  sy_pool *pool;
  int64_t width;        // channels in a group
  int64_t task_groups;  // channels-first
  int64_t bands, pitch; // channels-last: bands of positions in an image; floats in an array over the channels
  int64_t maps_at, workers_at;
  char *scratch;
} group_job;

static void load_channels(const group_job *job, float *to, const char *from, sy_dtype dtype, sy_interval channels) {
  const int64_t bytes = sy_dtype_bytes(dtype);
  job->routines->widen(to, 0, &(sy_block){from + channels.start * bytes, dtype, 1, channels.count, 0, bytes}, false);
}

// A group's map, with the weights and biases of at most SY_NORM_ROWS channels folded in.
static void channel_maps(const group_job *job, sy_row_map group, sy_interval channels, sy_row_map *maps) {
  const void *weight = job->operands->weight, *bias = job->operands->bias;
  float gains[SY_NORM_ROWS], lifts[SY_NORM_ROWS];
  if (weight) load_channels(job, gains, weight, job->norm->weight_dtype, channels);
  if (bias) load_channels(job, lifts, bias, job->norm->bias_dtype, channels);
  for (int64_t i = 0; i < channels.count; i++) {
    const float gain = weight ? gains[i] : 1;
    maps[i] = (sy_row_map){group.center, group.scale * gain, group.shift * gain + (bias ? lifts[i] : 0)};
  }
}

// Whole rows of the input, mapped to their place in the output or handed to the epilogue. Channels-last maps are f32.
static void write_rows(const group_job *job, sy_norm_affine affine, const sy_block *in, int worker) {
  const int64_t at = in->data - (const char *)job->operands->in;
  if (!job->epilogue) {
    job->routines->affine(&affine, (char *)job->operands->out + at, in);
    return;
  }
  _Alignas(SY_CACHE_LINE) float line[SY_LONGEST_ACCUMULATORS];
  const int64_t together = sy_max64(1, SY_LONGEST_ACCUMULATORS / sy_max64(1, in->columns));
  for (int64_t row = 0; row < in->rows; row += together) {
    for (int64_t column = 0; column < in->columns; column += SY_LONGEST_ACCUMULATORS) {
      const sy_block part = sy_block_part(*in, row, sy_min64(together, in->rows - row), column,
                                          sy_min64(SY_LONGEST_ACCUMULATORS, in->columns - column));
      const sy_norm_affine moved = affine.maps ? (sy_norm_affine){affine.maps + row, .out_dtype = SY_F32}
                                               : (sy_norm_affine){NULL,
                                                                  affine.centers + column,
                                                                  (const float *)affine.weight + column,
                                                                  (const float *)affine.bias + column,
                                                                  SY_F32,
                                                                  SY_F32,
                                                                  SY_F32};
      job->routines->affine(&moved, line, &part);
      const int64_t offset = at / in->column_stride + row * in->columns + column;
      job->epilogue->take(job->epilogue->context,
                          &(sy_accumulators){line, 1, part.rows * part.columns, .offset = offset}, worker);
    }
  }
}

static void normalise_group(const group_job *job, int64_t index, int worker) {
  const sy_group_norm *norm = job->norm;
  const int64_t bytes = sy_dtype_bytes(norm->dtype), plane = norm->positions * bytes,
                start = index * job->width * plane;
  const char *in = (const char *)job->operands->in + start;
  sy_moments moments;
  sy_row_moments(job->routines, &(sy_block){in, norm->dtype, 1, job->width * norm->positions, 0, bytes}, true,
                 &moments);
  const sy_row_map group = sy_standardising(moments, norm->epsilon, job->operands, index);
  for (int64_t i = 0; i < job->width; i += SY_NORM_ROWS) {
    const sy_block planes = {in + i * plane,  norm->dtype, sy_min64(SY_NORM_ROWS, job->width - i),
                             norm->positions, plane,       bytes};
    sy_row_map maps[SY_NORM_ROWS];
    channel_maps(job, group, (sy_interval){index % norm->groups * job->width + i, planes.rows}, maps);
    write_rows(job, (sy_norm_affine){maps, .out_dtype = norm->dtype}, &planes, worker);
  }
}

static void channels_first_task(const void *context, int64_t task, int worker) {
  const group_job *job = context;
  const int64_t end = sy_min64((task + 1) * job->task_groups, job->norm->batch * job->norm->groups);
  for (int64_t index = task * job->task_groups; index < end; index++) normalise_group(job, index, worker);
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

// Moves the centers of each group whose variance has cancelled to its mean, and returns whether there was none.
static bool band_moments(const group_job *job, const sy_block *band, float *centers, sy_moments *moments) {
  float *first = centers + job->pitch, *second = first + job->pitch;
  memset(first, 0, 2 * (size_t)job->pitch * sizeof(float));
  job->routines->column_sums(first, second, centers, band);
  bool all_sound = true;
  for (int64_t start = 0; start < band->columns; start += job->width, moments++) {
    double sum = 0, squares = 0;
    for (int64_t i = start; i < start + job->width; i++) sum += first[i], squares += second[i];
    bool sound = true;
    *moments = sy_moments_around((double)(band->rows * job->width), centers[start], sum, squares, &sound);
    for (int64_t i = start; !sound && i < start + job->width; i++) centers[i] = (float)moments->mean;
    all_sound &= sound;
  }
  return all_sound;
}

static void band_moments_task(const void *context, int64_t task, int worker) {
  const group_job *job = context;
  const sy_block band = band_of(job, task);
  sy_moments *moments = (sy_moments *)job->scratch + task * job->norm->groups;
  float *centers = (float *)(job->scratch + job->workers_at) + 3 * job->pitch * worker;
  memset(centers, 0, (size_t)job->pitch * sizeof(float));
  if (!band_moments(job, &band, centers, moments)) band_moments(job, &band, centers, moments);
}

// An image's centers, scales and shifts.
static float *image_maps(const group_job *job, int64_t image) {
  return (float *)(job->scratch + job->maps_at) + 3 * job->pitch * image;
}

static void image_maps_task(const void *context, int64_t image, SY_UNUSED int worker) {
  const group_job *job = context;
  const int64_t groups = job->norm->groups;
  const sy_moments *parts = (const sy_moments *)job->scratch + image * job->bands * groups;
  float *centers = image_maps(job, image), *scales = centers + job->pitch, *shifts = scales + job->pitch;
  memset(centers, 0, (size_t)job->pitch * sizeof *centers);
  for (int64_t group = 0; group < groups; group++) {
    sy_moments total = {0};
    for (int64_t band = 0; band < job->bands; band++) total = sy_moments_merged(total, parts[band * groups + group]);
    const sy_row_map whole = sy_standardising(total, job->norm->epsilon, job->operands, image * groups + group);
    for (int64_t done = 0; done < job->width; done += SY_NORM_ROWS) {
      const sy_interval channels = {group * job->width + done, sy_min64(SY_NORM_ROWS, job->width - done)};
      sy_row_map maps[SY_NORM_ROWS];
      channel_maps(job, whole, channels, maps);
      for (int64_t i = 0; i < channels.count; i++) {
        centers[channels.start + i] = maps[i].center;
        scales[channels.start + i] = maps[i].scale;
        shifts[channels.start + i] = maps[i].shift;
      }
    }
  }
}

static void band_output_task(const void *context, int64_t task, int worker) {
  const group_job *job = context;
  const sy_block band = band_of(job, task);
  const float *maps = image_maps(job, task / job->bands);
  const sy_norm_affine affine = {NULL, maps, maps + job->pitch, maps + 2 * job->pitch, band.dtype, SY_F32, SY_F32};
  write_rows(job, affine, &band, worker);
}

static size_t prepare(group_job *job, const sy_machine *machine) {
  const sy_group_norm *norm = job->norm;
  job->routines = machine->kernels->routines;
  job->pool = norm->batch * norm->channels * norm->positions < SY_SMALL_PASS ? NULL : machine->pool;
  job->width = norm->channels / norm->groups;
  job->task_groups = sy_ceil_div(SY_NORM_TASK_SIZE / 2, sy_max64(1, job->width * norm->positions));
  if (!norm->channels_last || norm->channels == 0) return 0;
  job->bands = sy_ceil_div(norm->positions, BAND_POSITIONS);
  job->pitch = sy_round_up(norm->channels, SY_MOST_LANES);
  int64_t used = 0;
  sy_reserve(&used, norm->batch * job->bands * norm->groups * (int64_t)sizeof(sy_moments));
  job->maps_at = sy_reserve(&used, 3 * job->pitch * SY_FLOAT_BYTES * norm->batch);
  job->workers_at = sy_reserve(&used, 3 * job->pitch * SY_FLOAT_BYTES * sy_pool_threads(job->pool));
  return (size_t)used;
}

size_t sy_group_norm_scratch(const sy_machine *machine, const sy_group_norm *norm) {
  group_job job = {.norm = norm};
  return prepare(&job, machine);
}

void sy_group_norm_run(const sy_machine *machine, const sy_group_norm *norm, const sy_norm_operands *operands,
                       void *scratch) {
  sy_group_norm_run_into(machine, norm, NULL, operands, scratch);
}

void sy_group_norm_run_into(const sy_machine *machine, const sy_group_norm *norm, const sy_epilogue *epilogue,
                            const sy_norm_operands *operands, void *scratch) {
  group_job job = {.norm = norm, .operands = operands, .epilogue = epilogue, .scratch = scratch};
  if (prepare(&job, machine) == 0) {
    sy_pool_run(job.pool, channels_first_task, &job, sy_ceil_div(norm->batch * norm->groups, job.task_groups));
    return;
  }
  sy_pool_run(job.pool, band_moments_task, &job, norm->batch * job.bands);
  sy_pool_run(job.pool, image_maps_task, &job, norm->batch);
  sy_pool_run(job.pool, band_output_task, &job, norm->batch * job.bands);
}
