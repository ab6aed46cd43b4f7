#include "host/core/step.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

bool sy_same_offset(const sy_address *a, const sy_address *b) {
  const sy_dynamic_offset *x = a->shifts, *y = b->shifts;
  for (; x && y; x = x->next, y = y->next) {
    if (x->index.allocation != y->index.allocation || !sy_same_offset(&x->index, &y->index) || x->dtype != y->dtype ||
        x->limit != y->limit || x->bytes != y->bytes) {
      return false;
    }
  }
  return a->offset == b->offset && x == y;
}

bool sy_same_place(const sy_draft_step *step, int a, int b) {
  return step->layouts && sy_same_offset(&step->operands[a], &step->operands[b]) &&
         sy_layout_equal(&step->layouts[a], &step->layouts[b]);
}

// Waking the pool costs some microseconds, so short steps stay on one thread.
enum { THREADED_NANOSECONDS = 20000, TILE_NANOSECONDS = 8000 };

const char *sy_step_name(sy_compiler *c, const char *format, ...) {
  char text[160];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  return memcpy(SY_NEW(c, char, strlen(text) + 1), text, strlen(text) + 1);
}

// Such as "dot_general bf16 8x64 32x64": the op, the type of its first operand and the sizes of the first two.
static const char *describe(sy_compiler *c, const sy_node *node) {
  if (node && node->op == SY_OP_RESULT) node = node->args[0];
  if (!node || node->nargs == 0) return "kernel";
  const char *op = sy_op_label(node), *dot = strrchr(op, '.');
  const char *text = sy_step_name(c, "%s %s", dot ? dot + 1 : op, sy_dtypes[node->args[0]->type.dtype].name);
  for (int i = 0; i < node->nargs && i < 2; i++) {
    const sy_type *type = &node->args[i]->type;
    for (int d = 0; d < type->rank; d++) text = sy_step_name(c, "%s%c%" PRId64, text, d ? 'x' : ' ', type->dims[d]);
  }
  return text;
}

sy_draft_step *sy_emit(sy_compiler *c, sy_step_fn run, const void *params, size_t params_bytes, int nwritten,
                       int noperands, double nanoseconds) {
  if (noperands > SY_MAX_STEP_OPERANDS) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "one op works on %d arrays, and the host plugin's limit is %d",
                                  noperands, SY_MAX_STEP_OPERANDS));
  }
  sy_draft_step *step = SY_NEW(c, sy_draft_step, 1);
  *step = (sy_draft_step){run, params, params_bytes, noperands, nwritten, .operands = SY_NEW(c, sy_address, noperands)};
  step->name = describe(c, c->node);
  if (c->last_step) {
    c->last_step->next = step;
  } else {
    c->steps = step;
  }
  c->last_step = step;
  c->plan->nanoseconds += 50 + nanoseconds;
  return step;
}

sy_draft_step *sy_emit_tabled(sy_compiler *c, const void *params, size_t params_bytes, int nwritten, int noperands,
                              sy_address *operands, double nanoseconds) {
  operands[0] = sy_step_scratch(c, (size_t)noperands * sizeof(char *));
  sy_draft_step *step = sy_emit(c, NULL, params, params_bytes, nwritten, 0, nanoseconds);
  step->noperands = noperands;
  step->operands = operands;
  step->tabled = true;
  return step;
}

sy_array_view sy_temporary(sy_compiler *c, sy_dtype dtype, int64_t count) {
  if (count > INT64_MAX / 64) sy_compiler_fail(c, sy_errorf(SY_EXHAUSTED, "an intermediate array is too large"));
  sy_allocation *allocation = SY_NEW(c, sy_allocation, 1);
  allocation->slot = c->slab_slot;
  allocation->bytes = count * sy_dtype_bytes(dtype);
  allocation->temporary = true;
  return (sy_array_view){{.allocation = allocation}, dtype, sy_layout_line(count, 1)};
}

sy_address sy_step_scratch(sy_compiler *c, size_t bytes) { return sy_temporary(c, SY_U8, (int64_t)bytes).at; }

bool sy_is_worth_threads(double nanoseconds) { return nanoseconds >= THREADED_NANOSECONDS; }

int64_t sy_items_per_tile(int64_t items, double nanoseconds) {
  if (!sy_is_worth_threads(nanoseconds)) return sy_max64(1, items);
  // Tiles grow with the step, so that each thread streams through long runs of memory.
  double tiles = nanoseconds / TILE_NANOSECONDS;
  if (tiles > 16) tiles = 16 + (tiles - 16) / 8;
  return sy_max64(1, (int64_t)((double)items / tiles));
}

void sy_offer_epilogue(sy_compiler *c, sy_draft_step *step, sy_epilogue_hook hook) {
  if (hook.line >= SY_SHORTEST_EPILOGUE_LINE) step->hook = memcpy(SY_NEW(c, sy_epilogue_hook, 1), &hook, sizeof hook);
}
