#include "host/exec/ops/indexing.h"

#include "host/exec/index.h"

enum { BATCH = 1024 };

// Steps through the indices in batches, each of which lies in one row of the walk's last dimension.
typedef struct walker {
  const sy_index_walk *walk;
  const char *indices;
  int64_t position[SY_MAX_RANK], left;
  // The batch. Window i lies at operand + offsets[i] in the operand, and at other + i * step in the other array.
  int64_t count, operand, other, step;
  int64_t first_index; // where the batch's indices start
  int64_t offsets[BATCH];
  bool outside[BATCH]; // whether an index had to be clamped
} walker;

static void start_walking(walker *at, const sy_index_walk *w, const char *indices, int64_t first, int64_t count) {
  at->walk = w;
  at->indices = indices;
  at->left = count;
  at->count = at->first_index = 0;
  at->step = w->other_strides[w->rank - 1];
  sy_position_set(w->rank, w->sizes, first, at->position);
}

// It is inlined, so that a constant type leaves no test in the loop.
__attribute__((always_inline)) static inline void add_component(walker *at, sy_dtype dtype, int k) {
  const sy_index_walk *w = at->walk;
  const char *element = at->indices + (at->first_index + k * w->component_stride) * w->index_bytes;
  const int64_t apart = w->index_strides[w->rank - 1] * w->index_bytes, limit = w->limits[k], scale = w->scales[k];
  for (int64_t i = 0, count = at->count; i < count; i++, element += apart) {
    int64_t index = sy_load_index(dtype, element);
    if (__builtin_expect((uint64_t)index > (uint64_t)limit, 0)) {
      at->outside[i] = true;
      index = index < 0 ? 0 : limit;
    }
    at->offsets[i] = (k ? at->offsets[i] : 0) + index * scale;
  }
}

static void locate_windows(walker *at) {
  const sy_index_walk *w = at->walk;
  memset(at->outside, 0, (size_t)at->count);
  if (w->ncomponents == 0) memset(at->offsets, 0, (size_t)at->count * sizeof *at->offsets);
  for (int k = 0; k < w->ncomponents; k++) {
    if (w->index_dtype != SY_I32) {
      add_component(at, w->index_dtype, k);
    } else if (k == 0) {
      add_component(at, SY_I32, 0);
    } else {
      add_component(at, SY_I32, k);
    }
  }
  const int64_t apart = w->operand_strides[w->rank - 1];
  for (int64_t i = 0; apart && i < at->count; i++) at->offsets[i] += i * apart;
}

// Returns false at the end. Rows that share their indices also share their offsets.
static bool next_batch(walker *at) {
  const sy_index_walk *w = at->walk;
  const int last = w->rank - 1;
  if (at->left == 0) return false;
  const int64_t count = sy_min64(sy_min64(BATCH, at->left), w->sizes[last] - at->position[last]);
  const int64_t first_index = sy_position_offset(w->rank, at->position, w->index_strides);
  const bool known = count == at->count && first_index == at->first_index;
  at->count = count;
  at->first_index = first_index;
  at->operand = sy_position_offset(w->rank, at->position, w->operand_strides);
  at->other = sy_position_offset(w->rank, at->position, w->other_strides);
  if (!known) locate_windows(at);
  at->left -= count;
  at->position[last] += count - 1;
  sy_position_next(w->rank, w->sizes, at->position);
  return true;
}

// `bytes` is the size of a contiguous window, or 0.
__attribute__((always_inline)) static inline void move_windows(const walker *at, const sy_machine *machine,
                                                               char *operand, char *other, bool scatters,
                                                               size_t bytes) {
  const int64_t width = at->walk->window.element_bytes, step = at->step * width;
  operand += at->operand * width;
  other += at->other * width;
  for (int64_t i = 0, count = at->count; i < count; i++, other += step) {
    if (scatters && at->outside[i]) continue;
    char *window = operand + at->offsets[i] * width, *to = scatters ? window : other, *from = scatters ? other : window;
    if (bytes) {
      memcpy(to, from, bytes);
    } else {
      sy_copy_run(machine, &at->walk->window, to, from);
    }
  }
}

__attribute__((always_inline)) static inline void move_batch(const walker *at, const sy_machine *machine, char *operand,
                                                             char *other, bool scatters) {
  const size_t bytes = (size_t)(at->walk->run * at->walk->window.element_bytes);
  switch (bytes) {
  case 1: move_windows(at, machine, operand, other, scatters, 1); break;
  case 2: move_windows(at, machine, operand, other, scatters, 2); break;
  case 4: move_windows(at, machine, operand, other, scatters, 4); break;
  case 8: move_windows(at, machine, operand, other, scatters, 8); break;
  default: move_windows(at, machine, operand, other, scatters, bytes);
  }
}

typedef struct gather_call {
  const sy_index_walk *windows;
  sy_machine alone;
  char *const *operands; // the result, the operand, the indices
} gather_call;

static void gather_tile(const void *context, int64_t tile, int worker) {
  (void)worker;
  const gather_call *call = context;
  const sy_index_walk *w = call->windows;
  walker at;
  start_walking(&at, w, call->operands[2], tile * w->per_tile, sy_min64(w->per_tile, w->count - tile * w->per_tile));
  while (next_batch(&at)) move_batch(&at, &call->alone, call->operands[1], call->operands[0], false);
}

void sy_run_gather(const sy_machine *machine, const void *params, char *const *operands) {
  gather_call call = {params, {machine->kernels, NULL}, operands};
  sy_pool_run(machine->pool, gather_tile, &call, sy_ceil_div(call.windows->count, call.windows->per_tile));
}

static void combine_run(const sy_scatter_step *s, char *const *operands, int64_t to, int64_t from, int64_t n,
                        sy_frame *frame) {
  for (int i = 0; i < s->n; i++) {
    frame->regs[i] = operands[i] + to * s->widths[i];
    frame->regs[s->n + i] = operands[s->n + i] + from * s->widths[i];
  }
  bool straight = s->n == 1 && s->routine.nvectors > 0;
  if (straight) frame->regs[s->routine.results[0]] = frame->regs[0];
  sy_routine_run(&s->routine, frame, n);
  for (int i = 0; i < s->n && !straight; i++) {
    memmove(frame->regs[i], frame->regs[s->routine.results[i]], (size_t)(n * s->widths[i]));
  }
}

static void combine_window(const sy_scatter_step *s, char *const *operands, int64_t to, int64_t from, sy_frame *frame) {
  const sy_copy *window = &s->windows.window;
  int last = window->rank - 1;
  bool has_rows = last >= 0 && window->from_strides[last] == 1 && window->to_strides[last] == 1;
  int outer = has_rows ? last : window->rank;
  int64_t length = has_rows ? window->sizes[last] : 1;
  int64_t position[SY_MAX_RANK];
  sy_position_set(outer, window->sizes, 0, position);
  do {
    int64_t row_to = to + sy_position_offset(outer, position, window->to_strides);
    int64_t row_from = from + sy_position_offset(outer, position, window->from_strides);
    for (int64_t i = 0; i < length; i += s->routine.block) {
      combine_run(s, operands, row_to + i, row_from + i, sy_min64(s->routine.block, length - i), frame);
    }
  } while (sy_position_next(outer, window->sizes, position) >= 0);
}

#define DEFINE_ADD_ELEMENTS(name, T)                                          \
  static void name(const walker *at, char *const *operands) {                 \
    typedef T element;                                                        \
    element *to = (element *)operands[0] + at->operand;                       \
    const element *from = (const element *)operands[1] + at->other;           \
    for (int64_t i = 0, count = at->count, step = at->step; i < count; i++) { \
      if (!at->outside[i]) to[at->offsets[i]] += from[i * step];              \
    }                                                                         \
  }

DEFINE_ADD_ELEMENTS(add_f32, float)
DEFINE_ADD_ELEMENTS(add_i32, uint32_t)
DEFINE_ADD_ELEMENTS(add_i64, uint64_t)

static void combine_batch(const sy_scatter_step *s, const walker *at, char *const *operands, sy_frame *frame) {
  for (int64_t i = 0; i < at->count; i++) {
    const int64_t to = at->operand + at->offsets[i], from = at->other + i * at->step;
    if (at->outside[i]) continue;
    if (s->primitive) {
      char *window = operands[0] + to * s->widths[0];
      s->primitive(s->windows.run, window, window, operands[1] + from * s->widths[0], NULL);
    } else {
      combine_window(s, operands, to, from, frame);
    }
  }
}

void sy_run_scatter(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_scatter_step *s = params;
  sy_frame frame;
  if (s->kind == SY_SCATTER_COMBINES) sy_routine_open_region(&s->routine, s->constants, &frame, s->routine.block);
  walker at;
  start_walking(&at, &s->windows, operands[s->n + s->n], 0, s->windows.count);
  while (next_batch(&at)) {
    switch (s->kind) {
    case SY_SCATTER_OVERWRITES: move_batch(&at, machine, operands[0], operands[1], true); break;
    case SY_SCATTER_ADDS_F32: add_f32(&at, operands); break;
    case SY_SCATTER_ADDS_I32: add_i32(&at, operands); break;
    case SY_SCATTER_ADDS_I64: add_i64(&at, operands); break;
    case SY_SCATTER_COMBINES: combine_batch(s, &at, operands, &frame); break;
    }
  }
}
