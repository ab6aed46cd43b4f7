#include "host/exec/ops/indexing.h"

#include "host/exec/index.h"

typedef struct walker {
  int64_t position[SY_MAX_RANK];
  int64_t index, operand, other; // offsets in elements, before the index is applied
} walker;

static void place_walker(const sy_index_walk *w, walker *at) {
  at->index = sy_position_offset(w->rank, at->position, w->index_strides);
  at->operand = sy_position_offset(w->rank, at->position, w->operand_strides);
  at->other = sy_position_offset(w->rank, at->position, w->other_strides);
}

static inline void advance(const sy_index_walk *w, walker *at) {
  int last = w->rank - 1;
  if (last < 0) return;
  if (sy_position_next(w->rank, w->sizes, at->position) != last) {
    place_walker(w, at);
    return;
  }
  at->index += w->index_strides[last]; // NOLINT(clang-analyzer-security.ArrayBound): at most SY_MAX_RANK
  at->operand += w->operand_strides[last];
  at->other += w->other_strides[last];
}

// Sets *offset to the window's place in the operand. False if an index had to be clamped.
static inline bool locate(const sy_index_walk *w, const walker *at, const char *indices, int64_t *offset) {
  bool inside = true;
  *offset = at->operand;
  for (int k = 0; k < w->ncomponents; k++) {
    int64_t index = sy_load_index(w->index_dtype, indices + (at->index + k * w->component_stride) * w->index_bytes);
    int64_t clamped = sy_clamp_index(index, w->limits[k]);
    inside &= clamped == index;
    *offset += clamped * w->scales[k];
  }
  return inside;
}

static inline void copy_window(const sy_index_walk *w, const sy_machine *machine, char *to, const char *from) {
  int64_t bytes = w->run * w->window.element_bytes;
  switch (bytes) {
  case 0: sy_copy_run(machine, &w->window, to, from); break;
  case 2: memcpy(to, from, 2); break;
  case 4: memcpy(to, from, 4); break;
  case 8: memcpy(to, from, 8); break;
  default: memcpy(to, from, (size_t)bytes);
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
  int64_t width = w->window.element_bytes;
  walker at;
  sy_position_set(w->rank, w->sizes, tile * w->per_tile, at.position);
  place_walker(w, &at);
  for (int64_t left = sy_min64(w->per_tile, w->count - tile * w->per_tile); left > 0; left--, advance(w, &at)) {
    int64_t offset;
    locate(w, &at, call->operands[2], &offset);
    copy_window(w, &call->alone, call->operands[0] + at.other * width, call->operands[1] + offset * width);
  }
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

void sy_run_scatter(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_scatter_step *s = params;
  const sy_index_walk *w = &s->windows;
  const char *indices = operands[s->n + s->n];
  sy_frame frame;
  if (!s->overwrites) sy_routine_open_region(&s->routine, s->constants, &frame, s->routine.block);
  walker at = {0};
  for (int64_t left = w->count; left > 0; left--, advance(w, &at)) {
    int64_t offset;
    if (!locate(w, &at, indices, &offset)) continue;
    if (s->overwrites) {
      copy_window(w, machine, operands[0] + offset * s->widths[0], operands[1] + at.other * s->widths[0]);
    } else {
      combine_window(s, operands, offset, at.other, &frame);
    }
  }
}
