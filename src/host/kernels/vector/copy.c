// Strided copies. The last two dimensions form a plane, which is cut into tiles; a task is a run of tiles.
#include <stdlib.h>

#include "host/kernels/isa.h"
#include "host/kernels/vector/routines.h"
#include "host/kernels/vector/scalar.h"

enum {
  TASK_BYTES = 1 << 17,
  TRANSPOSED_SIDE = 64,
  SHORT_LINE = 8,
  CALL_BYTES = 256,
  SMALL_COPY = TRANSPOSED_SIDE * TRANSPOSED_SIDE
};

static void swap(int64_t *values, int i, int j) {
  int64_t kept = values[i];
  values[i] = values[j];
  values[j] = kept;
}

static void swap_dims(sy_copy *copy, int i, int j) {
  swap(copy->sizes, i, j);
  swap(copy->from_strides, i, j);
  swap(copy->to_strides, i, j);
}

void sy_copy_simplify(sy_copy *copy) {
  for (int i = 1; i < copy->rank; i++) {
    for (int j = i; j > 0 && llabs(copy->to_strides[j - 1]) < llabs(copy->to_strides[j]); j--)
      swap_dims(copy, j - 1, j);
  }
  int rank = 0;
  for (int d = 0; d < copy->rank; d++) {
    int64_t size = copy->sizes[d], from = copy->from_strides[d], to = copy->to_strides[d];
    if (size == 1) continue;
    if (rank > 0 && copy->from_strides[rank - 1] == size * from && copy->to_strides[rank - 1] == size * to) {
      size *= copy->sizes[--rank];
    }
    copy->sizes[rank] = size;
    copy->from_strides[rank] = from;
    copy->to_strides[rank++] = to;
  }
  copy->rank = rank;
  // A transposition is fastest with the dimension that is contiguous in the source next to last.
  for (int d = 0; d < rank - 2 && llabs(copy->from_strides[rank - 1]) > 2; d++) {
    if (copy->from_strides[d] == 1) swap_dims(copy, d, d + 1);
  }
  // A small copy stays in the cache, so it is fastest with the fewest planes: its longest dimension goes next to last.
  for (int d = 0; d < rank - 2 && llabs(copy->from_strides[rank - 1]) < 2; d++) {
    if (sy_product(rank, copy->sizes) <= SMALL_COPY && copy->sizes[d] > copy->sizes[rank - 2])
      swap_dims(copy, d, rank - 2);
  }
}

static inline void copy_elements(size_t bytes, sy_plane plane, char *to, const char *from) {
  const int64_t size = (int64_t)bytes;
  for (int64_t row = 0; row < plane.rows; row++) {
    char *target = to + row * plane.to_row * size;
    const char *source = from + row * plane.from_row * size;
    for (int64_t i = 0; i < plane.columns; i++) {
      memcpy(target + i * plane.to_column * size, source + i * plane.from_column * size, bytes);
    }
  }
}

static void copy_tile(const sy_kernels *kernels, sy_plane plane, char *to, const char *from) {
  const int64_t bytes = plane.bytes;
  const bool lines =
      plane.to_column == 1 && plane.columns >= SHORT_LINE && (plane.from_column == 1 || plane.from_column == 0);
  // Only a long line is worth a call of memcpy or of a fill; short ones go to the vector loops.
  if ((!lines || plane.columns * bytes < CALL_BYTES) && kernels->routines->copy_plane(&plane, to, from)) return;
  if (lines) {
    sy_vector_fn fill = plane.from_column ? NULL : sy_vector_fill(kernels, plane.bytes);
    for (int64_t row = 0; row < plane.rows; row++) {
      char *target = to + row * plane.to_row * bytes;
      const char *source = from + row * plane.from_row * bytes;
      if (fill) {
        fill(plane.columns, target, source, NULL, NULL);
      } else {
        memcpy(target, source, (size_t)(plane.columns * bytes));
      }
    }
    return;
  }
  if (plane.columns < SHORT_LINE && plane.rows > plane.columns) {
    plane = (sy_plane){plane.bytes,    plane.columns,   plane.rows,  plane.from_column,
                       plane.from_row, plane.to_column, plane.to_row};
  }
  switch (bytes) {
  case 1: copy_elements(1, plane, to, from); break;
  case 2: copy_elements(2, plane, to, from); break;
  case 4: copy_elements(4, plane, to, from); break;
  case 8: copy_elements(8, plane, to, from); break;
  default: copy_elements(SY_LARGEST_ELEMENT, plane, to, from); break;
  }
}

// Tiles are counted through the outer dimensions, then down and across the plane.
typedef struct copy_job {
  const sy_kernels *kernels;
  const sy_copy *copy;
  sy_plane whole, tile;
  int64_t down, across, tiles, task_tiles;
  char *to;
  const char *from;
} copy_job;

static void copy_task(const void *context, int64_t task, SY_UNUSED int worker) {
  const copy_job *job = context;
  const sy_copy *copy = job->copy;
  sy_plane tile = job->tile;
  const int64_t first = task * job->task_tiles;
  int64_t column = first % job->across * tile.columns, row = first / job->across % job->down * tile.rows;
  int64_t index[SY_MAX_RANK] = {0}, to = 0, from = 0, rest = first / job->across / job->down;
  for (int d = copy->rank - 3; d >= 0; rest /= copy->sizes[d--]) {
    index[d] = rest % copy->sizes[d];
    to += index[d] * copy->to_strides[d];
    from += index[d] * copy->from_strides[d];
  }
  for (int64_t left = sy_min64(job->task_tiles, job->tiles - first); left > 0; left--) {
    tile.rows = sy_min64(job->tile.rows, job->whole.rows - row);
    tile.columns = sy_min64(job->tile.columns, job->whole.columns - column);
    copy_tile(job->kernels, tile, job->to + (to + row * tile.to_row + column * tile.to_column) * tile.bytes,
              job->from + (from + row * tile.from_row + column * tile.from_column) * tile.bytes);
    column += tile.columns;
    if (column < job->whole.columns) continue;
    column = 0;
    row += tile.rows;
    if (row < job->whole.rows) continue;
    row = 0;
    for (int d = copy->rank - 3; d >= 0; index[d--] = 0) {
      const bool wraps = ++index[d] == copy->sizes[d];
      to += (wraps ? 1 - copy->sizes[d] : 1) * copy->to_strides[d];
      from += (wraps ? 1 - copy->sizes[d] : 1) * copy->from_strides[d];
      if (!wraps) break;
    }
  }
}

static sy_plane plane_of(const sy_copy *copy) {
  sy_plane plane = {copy->element_bytes, 1, 1, 0, 1, 0, 1};
  const int last = copy->rank - 1;
  if (last >= SY_MAX_RANK) __builtin_unreachable();
  if (last >= 0) {
    plane.columns = copy->sizes[last];
    plane.from_column = copy->from_strides[last];
    plane.to_column = copy->to_strides[last];
  }
  if (last >= 1) {
    plane.rows = copy->sizes[last - 1];
    plane.from_row = copy->from_strides[last - 1];
    plane.to_row = copy->to_strides[last - 1];
  }
  return plane;
}

static void copy_planes(const sy_kernels *kernels, const sy_copy *copy, const sy_plane *plane, int d, char *to,
                        const char *from) {
  if (d >= copy->rank - 2) {
    copy_tile(kernels, *plane, to, from);
    return;
  }
  for (int64_t i = 0; i < copy->sizes[d]; i++) {
    copy_planes(kernels, copy, plane, d + 1, to + i * copy->to_strides[d] * plane->bytes,
                from + i * copy->from_strides[d] * plane->bytes);
  }
}

void sy_copy_run(const sy_machine *machine, const sy_copy *copy, void *to, const void *from) {
  const int64_t elements = sy_product(copy->rank, copy->sizes);
  if (elements == 0) return;
  const sy_plane whole = plane_of(copy);
  if (elements <= SMALL_COPY) {
    copy_planes(machine->kernels, copy, &whole, 0, to, from);
    return;
  }
  copy_job job = {.kernels = machine->kernels, .copy = copy, .whole = whole, .tile = whole, .to = to, .from = from};
  const bool crosses = llabs(whole.from_column) > 2 && llabs(whole.from_row) < llabs(whole.from_column);
  const int64_t area =
      crosses || whole.columns < SHORT_LINE ? TRANSPOSED_SIDE * TRANSPOSED_SIDE : TASK_BYTES / whole.bytes;
  job.tile.columns = sy_min64(whole.columns, crosses ? area / sy_min64(whole.rows, TRANSPOSED_SIDE) : area);
  job.tile.rows = sy_min64(whole.rows, area / job.tile.columns);

  job.down = sy_ceil_div(whole.rows, job.tile.rows);
  job.across = sy_ceil_div(whole.columns, job.tile.columns);
  job.tiles = elements / (whole.rows * whole.columns) * job.down * job.across;
  job.task_tiles = sy_ceil_div(TASK_BYTES, job.tile.rows * job.tile.columns * whole.bytes);
  sy_pool *pool = elements * whole.bytes < 4 * SY_SMALL_PASS ? NULL : machine->pool;
  sy_pool_run(pool, copy_task, &job, sy_ceil_div(job.tiles, job.task_tiles));
}
