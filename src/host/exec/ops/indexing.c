#include "host/exec/ops/indexing.h"

#include "host/exec/index.h"

#define ALWAYS_INLINE __attribute__((always_inline)) static inline

enum { BATCH = 1024 };

// How a loop finds the windows of a batch.
typedef enum method {
  LISTED, // in the walker's lists
  DIRECT, // from one i32 index each
  PLAIN,  // the same, where the indices are dense and in bounds, and are the offsets of single elements themselves
} method;

// Steps through the indices in batches, each of which lies in one row of the walk's last dimension.
typedef struct walker {
  const sy_index_walk *walk;
  char *const *components;
  int64_t position[SY_MAX_RANK], left;
  int owner;
  // The batch. Window i lies at operand + offsets[i] in the operand, and at other + i * step in the other array.
  int64_t count, operand, other, step;
  const char *indices[SY_MAX_RANK]; // where each varying component starts
  method method;
  bool all_outside; // a component that does not vary had to be clamped
  int64_t offsets[BATCH];
  bool outside[BATCH]; // whether an index had to be clamped, or the window is another task's
} walker;

static int64_t tasks_of(const sy_index_walk *w) { return sy_ceil_div(w->count, w->per_tile) * w->owners; }

static void start_walking(walker *at, const sy_index_walk *w, char *const *components, int64_t task) {
  const int64_t first = task / w->owners * w->per_tile;
  at->walk = w;
  at->components = components;
  at->owner = (int)(task % w->owners);
  at->left = sy_min64(w->per_tile, w->count - first);
  at->count = 0;
  at->method = LISTED;
  for (int k = 0; k < SY_MAX_RANK; k++) at->indices[k] = NULL;
  at->step = w->other_strides[w->rank - 1];
  sy_position_set(w->rank, w->sizes, first, at->position);
}

// It is inlined, so that constant arguments leave no tests in the loop. Half of the indices may well be outside, so the
// loop has no branch for that either.
ALWAYS_INLINE void add_component(walker *at, sy_dtype dtype, int k) {
  const sy_index_component *component = &at->walk->components[k];
  const int64_t apart = component->strides[at->walk->rank - 1], limit = component->limit, scale = component->scale;
  const char *element = at->indices[k];
  for (int64_t i = 0, count = at->count; i < count; i++, element += apart) {
    const int64_t index = sy_load_index(dtype, element), clamped = sy_clamp_index(index, limit);
    at->offsets[i] += clamped * scale;
    at->outside[i] |= index != clamped;
  }
}

static void locate_windows(walker *at) {
  const sy_index_walk *w = at->walk;
  const int64_t step = w->operand_strides[w->rank - 1], count = at->count;
  for (int64_t i = 0; i < count; i++) {
    at->offsets[i] = i * step;
    at->outside[i] = false;
  }
  for (int k = 0; k < w->nvarying; k++) {
    if (w->index_dtype == SY_I32) {
      add_component(at, SY_I32, k);
    } else {
      add_component(at, w->index_dtype, k);
    }
  }
  for (int64_t i = 0; w->owners > 1 && i < count; i++)
    at->outside[i] |= (at->operand + at->offsets[i]) / w->run % w->owners != at->owner;
}

// A short row of the operand that is read in random order would miss the cache once for each line, so the walk
// prefetches the next one, a part with each batch.
static void prefetch_next_row(const walker *at, const char *operand) {
  enum { LINE = 64, LONGEST = 1 << 15 };
  const sy_index_walk *w = at->walk;
  if (at->method == LISTED || w->rank < 2 || w->run != 1 || w->components->scale != 1 || at->count < BATCH / 8) return;
  const int64_t width = w->window.element_bytes, bytes = (w->components->limit + 1) * width;
  const int64_t length = w->sizes[w->rank - 1], apart = w->operand_strides[w->rank - 2];
  if (apart == 0 || bytes > sy_min64(LONGEST, length * LINE / 4)) return;
  const int64_t end = at->position[w->rank - 1] ? at->position[w->rank - 1] : length;
  const uintptr_t row = (uintptr_t)operand + (uintptr_t)((at->operand + apart) * width); // it may lie past the end
  for (int64_t i = (end - at->count) * bytes / length; i < end * bytes / length; i += LINE)
    __builtin_prefetch((const void *)(row + (uintptr_t)i)); // NOLINT(performance-no-int-to-ptr)
}

static bool all_within(const char *indices, int64_t count, int64_t limit) {
  typedef uint32_t words __attribute__((vector_size(16), aligned(1), may_alias));
  enum { WORDS = sizeof(words) / sizeof(uint32_t) };
  if (count < WORDS) return false;
  words signs = {0};
  for (int64_t i = 0; i < count; i += WORDS) {
    const words index = *(const words *)((const uint32_t *)indices + sy_min64(i, count - WORDS));
    signs |= index | ((uint32_t)sy_min64(limit, INT32_MAX) - index);
  }
  return (signs[0] | signs[1] | signs[2] | signs[3]) <= INT32_MAX;
}

static method method_for(const walker *at) {
  const sy_index_walk *w = at->walk;
  if (w->nvarying != 1 || w->index_dtype != SY_I32 || w->owners > 1) return LISTED;
  const sy_index_component *first = w->components;
  const bool simple = w->run == 1 && first->scale == 1 && first->strides[w->rank - 1] == sizeof(int32_t) &&
                      w->operand_strides[w->rank - 1] == 0;
  return simple && all_within(at->indices[0], at->count, first->limit) ? PLAIN : DIRECT;
}

// Returns false at the end. Rows that share their varying indices also share their offsets.
static bool next_batch(walker *at) {
  const sy_index_walk *w = at->walk;
  const int last = w->rank - 1;
  if (at->left == 0) return false;
  const int64_t count = sy_min64(sy_min64(BATCH, at->left), w->sizes[last] - at->position[last]);
  bool known = count == at->count && w->owners == 1;
  at->count = count;
  at->operand = w->origin + sy_position_offset(w->rank, at->position, w->operand_strides);
  at->other = sy_position_offset(w->rank, at->position, w->other_strides);
  at->all_outside = false;
  for (int k = 0; k < w->ncomponents; k++) {
    const sy_index_component *component = &w->components[k];
    const char *element = at->components[k] + sy_position_offset(w->rank, at->position, component->strides);
    if (k < w->nvarying) {
      known = known && element == at->indices[k];
      at->indices[k] = element;
    } else {
      const int64_t index = sy_load_index(w->index_dtype, element), clamped = sy_clamp_index(index, component->limit);
      at->operand += clamped * component->scale;
      at->all_outside |= index != clamped;
    }
  }
  if (!known) at->method = method_for(at);
  if (!known && at->method == LISTED) locate_windows(at);
  at->left -= count;
  at->position[last] += count - 1;
  sy_position_next(w->rank, w->sizes, at->position);
  return true;
}

// What a loop needs to find the windows of a batch. A loop's stores cannot change this copy, so it stays in registers.
typedef struct locator {
  const walker *at;
  method method;
  const char *indices;
  int64_t apart, limit, scale, step;
} locator;

typedef struct location {
  int64_t offset;
  bool outside;
} location;

ALWAYS_INLINE locator locator_of(const walker *at, method how) {
  if (how == LISTED) return (locator){.at = at};
  const sy_index_component *first = at->walk->components;
  const int last = at->walk->rank - 1;
  return (locator){
      at, how, at->indices[0], first->strides[last], first->limit, first->scale, at->walk->operand_strides[last]};
}

ALWAYS_INLINE location locate(locator l, int64_t i) {
  if (l.method == LISTED) return (location){l.at->offsets[i], l.at->outside[i]};
  if (l.method == PLAIN) return (location){((const int32_t *)l.indices)[i], false};
  const int64_t index = sy_load_index(SY_I32, l.indices + i * l.apart), clamped = sy_clamp_index(index, l.limit);
  return (location){clamped * l.scale + i * l.step, index != clamped};
}

// `bytes` is the size of a contiguous window, or 0.
ALWAYS_INLINE void move_windows(const walker *at, method how, const sy_machine *machine, char *operand, char *other,
                                bool scatters, size_t bytes) {
  const locator l = locator_of(at, how);
  char discarded[sizeof(int64_t)]; // takes a small update that is dropped, which is cheaper than a branch
  const bool small = bytes > 0 && bytes <= sizeof discarded;
  const int64_t width = how == PLAIN ? (int64_t)bytes : at->walk->window.element_bytes, step = at->step * width;
  operand += at->operand * width;
  other += at->other * width;
  for (int64_t i = 0, count = at->count; i < count; i++, other += step) {
    const location found = locate(l, i);
    if (scatters && !small && found.outside) continue;
    char *window = operand + found.offset * width, *to = scatters ? window : other, *from = scatters ? other : window;
    if (scatters && small && how != PLAIN) to = (char *[]){to, discarded}[found.outside];
    if (bytes) {
      memcpy(to, from, bytes);
    } else {
      sy_copy_run(machine, &at->walk->window, to, from);
    }
  }
}

ALWAYS_INLINE void move_as(const walker *at, method how, const sy_machine *machine, char *operand, char *other,
                           bool scatters) {
  const size_t bytes = (size_t)(at->walk->run * at->walk->window.element_bytes);
  switch (bytes) {
  case 1: move_windows(at, how, machine, operand, other, scatters, 1); break;
  case 2: move_windows(at, how, machine, operand, other, scatters, 2); break;
  case 4: move_windows(at, how, machine, operand, other, scatters, 4); break;
  case 8: move_windows(at, how, machine, operand, other, scatters, 8); break;
  default: move_windows(at, how, machine, operand, other, scatters, bytes);
  }
}

ALWAYS_INLINE void move_batch(const walker *at, const sy_machine *machine, char *operand, char *other, bool scatters) {
  switch (at->method) {
  case LISTED: move_as(at, LISTED, machine, operand, other, scatters); break;
  case DIRECT: move_as(at, DIRECT, machine, operand, other, scatters); break;
  case PLAIN: move_as(at, PLAIN, machine, operand, other, scatters); break;
  }
}

typedef struct walk_call {
  const void *params;
  sy_machine machine; // without the pool, if the walk's own tasks use that
  char *const *operands;
} walk_call;

static void run_tasks(const sy_machine *machine, sy_task task, int64_t tasks, const void *params,
                      char *const *operands) {
  walk_call call = {params, {machine->kernels, tasks == 1 ? machine->pool : NULL}, operands};
  sy_pool_run(machine->pool, task, &call, tasks);
}

static void gather_task(const void *context, int64_t task, int worker) {
  (void)worker;
  const walk_call *call = context;
  walker at;
  start_walking(&at, call->params, call->operands + 2, task);
  while (next_batch(&at)) {
    prefetch_next_row(&at, call->operands[1]);
    move_batch(&at, &call->machine, call->operands[1], call->operands[0], false);
  }
}

void sy_run_gather(const sy_machine *machine, const void *params, char *const *operands) {
  run_tasks(machine, gather_task, tasks_of(params), params, operands);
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

ALWAYS_INLINE void add_elements(const walker *at, method how, sy_scatter_kind kind, char *const *operands) {
  const locator l = locator_of(at, how);
  void *const results = operands[0];
  const void *const updates = operands[1];
  for (int64_t i = 0, count = at->count, first = at->operand, from = at->other, step = at->step; i < count;
       i++, from += step) {
    const location found = locate(l, i);
    const int64_t to = first + found.offset;
    if (found.outside) continue;
    if (kind == SY_SCATTER_ADDS_F32) ((float *)results)[to] += ((const float *)updates)[from];
    if (kind == SY_SCATTER_ADDS_I32) ((uint32_t *)results)[to] += ((const uint32_t *)updates)[from];
    if (kind == SY_SCATTER_ADDS_I64) ((uint64_t *)results)[to] += ((const uint64_t *)updates)[from];
  }
}

ALWAYS_INLINE void add_batch(const walker *at, sy_scatter_kind kind, char *const *operands) {
  switch (at->method) {
  case LISTED: add_elements(at, LISTED, kind, operands); break;
  case DIRECT: add_elements(at, DIRECT, kind, operands); break;
  case PLAIN: add_elements(at, PLAIN, kind, operands); break;
  }
}

static void combine_batch(const sy_scatter_step *s, const walker *at, char *const *operands, sy_frame *frame) {
  const locator l = locator_of(at, at->method);
  for (int64_t i = 0; i < at->count; i++) {
    const location found = locate(l, i);
    const int64_t to = at->operand + found.offset, from = at->other + i * at->step;
    if (found.outside) continue;
    if (s->primitive) {
      char *window = operands[0] + to * s->widths[0];
      s->primitive(s->windows.run, window, window, operands[1] + from * s->widths[0], NULL);
    } else {
      combine_window(s, operands, to, from, frame);
    }
  }
}

static void scatter_task(const void *context, int64_t task, int worker) {
  (void)worker;
  const walk_call *call = context;
  const sy_scatter_step *s = call->params;
  char *const *operands = call->operands;
  sy_frame frame;
  if (s->kind == SY_SCATTER_COMBINES) sy_routine_open_region(&s->routine, s->constants, &frame, s->routine.block);
  walker at;
  start_walking(&at, &s->windows, operands + s->n + s->n, task);
  while (next_batch(&at)) {
    if (at.all_outside) continue;
    prefetch_next_row(&at, operands[0]);
    switch (s->kind) {
    case SY_SCATTER_OVERWRITES: move_batch(&at, &call->machine, operands[0], operands[1], true); break;
    case SY_SCATTER_ADDS_F32: add_batch(&at, SY_SCATTER_ADDS_F32, operands); break;
    case SY_SCATTER_ADDS_I32: add_batch(&at, SY_SCATTER_ADDS_I32, operands); break;
    case SY_SCATTER_ADDS_I64: add_batch(&at, SY_SCATTER_ADDS_I64, operands); break;
    case SY_SCATTER_COMBINES: combine_batch(s, &at, operands, &frame); break;
    }
  }
}

void sy_run_scatter(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_scatter_step *s = params;
  run_tasks(machine, scatter_task, tasks_of(&s->windows), s, operands);
}
