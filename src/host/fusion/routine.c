#include "host/fusion/routine.h"

enum { LINE = 64, PREFERRED_BYTES = 24 * 1024, PREFERRED_BLOCK = 256 };

typedef struct frame_area {
  int width; // bytes for each element, or 0 for one scalar
  bool busy;
  int32_t place;
} frame_area;

typedef struct builder {
  sy_compiler *c;
  sy_routine routine;
  sy_exprs nodes;
  int *reg;      // for each node: the register that holds it
  int *splat;    // for each uniform node: the register that holds a block of it, or 0
  int *last_use; // for each node: the last node that reads it
  int *area_of;
  frame_area *areas;
  sy_instruction *code;
  int nareas, ncode;
} builder;

static int width_of(const sy_expr *x) { return sy_dtype_bytes(x->dtype); }

static int new_reg(builder *b, int width) {
  int chosen = 0;
  while (chosen < b->nareas && (b->areas[chosen].busy || b->areas[chosen].width != width)) chosen++;
  if (chosen == b->nareas) b->nareas++;
  b->areas[chosen] = (frame_area){.width = width, .busy = true};
  b->area_of[b->routine.nregs] = chosen;
  return b->routine.nregs++;
}

static void add_instruction(builder *b, sy_vector_fn fn, int out, const int *args) {
  b->code[b->ncode++] = (sy_instruction){fn, (uint16_t)out, (uint16_t)args[0], (uint16_t)args[1], (uint16_t)args[2]};
}

static void add_inputs(builder *b, sy_exprs *inputs) {
  sy_exprs all = {.v = SY_NEW(b->c, sy_expr *, inputs->n + b->nodes.n)};
  for (int i = 0; i < b->nodes.n; i++) b->reg[i] = -1;
  for (int i = 0; i < inputs->n + b->nodes.n; i++) {
    sy_expr *x = i < inputs->n ? inputs->v[i] : b->nodes.v[i - inputs->n];
    bool used = x->visit == b->c->visit;
    if (x->kind == SY_EXPR_CALL || (used && b->reg[x->index] >= 0)) continue;
    int reg = new_reg(b, x->uniform || x->kind == SY_EXPR_INPUT ? 0 : width_of(x));
    if (used) b->reg[x->index] = reg;
    all.v[all.n++] = x;
  }
  *inputs = all;
}

static void add_scalars(builder *b) {
  for (int i = 0; i < b->nodes.n; i++) {
    const sy_expr *x = b->nodes.v[i];
    if (x->kind != SY_EXPR_CALL || !x->uniform) continue;
    int args[3] = {0};
    for (int k = 0; k < x->nargs; k++) args[k] = b->reg[x->args[k]->index];
    b->reg[i] = new_reg(b, 0);
    add_instruction(b, x->fn, b->reg[i], args);
  }
  b->routine.nscalars = b->ncode;
}

// A uniform value that the vector instructions need is repeated over a block once, and stays there for all blocks.
static void add_fills(builder *b) {
  for (int i = 0; i < b->nodes.n; i++) {
    const sy_expr *x = b->nodes.v[i];
    if (!x->uniform || !b->last_use[i]) continue;
    b->splat[i] = new_reg(b, width_of(x));
    add_instruction(b, sy_vector_fill(b->c->machine->kernels, width_of(x)), b->splat[i], (int[3]){b->reg[i]});
  }
  b->routine.nfills = b->ncode - b->routine.nscalars;
}

static int block_reg(const builder *b, const sy_expr *x) { return (x->uniform ? b->splat : b->reg)[x->index]; }

static void add_vectors(builder *b) {
  for (int i = 0; i < b->nodes.n; i++) {
    const sy_expr *x = b->nodes.v[i];
    if (x->kind != SY_EXPR_CALL || x->uniform) continue;
    int args[3] = {0};
    for (int k = 0; k < x->nargs; k++) {
      const sy_expr *arg = x->args[k];
      args[k] = block_reg(b, arg);
      bool spent = arg->kind == SY_EXPR_CALL && !arg->uniform && b->last_use[arg->index] == i;
      if (spent) b->areas[b->area_of[args[k]]].busy = false;
    }
    b->reg[i] = new_reg(b, width_of(x));
    add_instruction(b, x->fn, b->reg[i], args);
    b->routine.cost += x->cost * (width_of(x) > 4 ? 2 : 1);
    b->routine.nvectors++;
  }
}

// Places the areas in the frame, and returns the bytes that they take. Areas lie a cache line apart, so that equal
// positions in them fall into different cache sets.
static int64_t lay_out(builder *b, int64_t block) {
  int64_t bytes = 0;
  for (frame_area *r = b->areas; r < b->areas + b->nareas; r++) {
    if (!r->width) continue;
    r->place = (int32_t)bytes;
    bytes += sy_round_up(r->width * block, SY_LARGEST_ELEMENT) + (block >= LINE ? LINE : 0);
  }
  for (frame_area *r = b->areas; r < b->areas + b->nareas; r++) {
    if (r->width) continue;
    r->place = (int32_t)bytes;
    bytes += SY_LARGEST_ELEMENT;
  }
  return bytes;
}

static void place_areas(builder *b) {
  sy_routine *routine = &b->routine;
  if (routine->nregs > SY_MAX_REGISTERS) {
    sy_compiler_fail(b->c,
                     sy_errorf(SY_UNIMPLEMENTED, "one op has more than %d intermediate values", SY_MAX_REGISTERS));
  }
  routine->block = SY_MAX_BLOCK;
  while (lay_out(b, routine->block) > (routine->block > PREFERRED_BLOCK ? PREFERRED_BYTES : SY_FRAME_BYTES)) {
    routine->block /= 2;
  }
  int32_t *places = SY_NEW(b->c, int32_t, routine->nregs);
  for (int i = 0; i < routine->nregs; i++) places[i] = b->areas[b->area_of[i]].place;
  routine->places = sy_keep(b->c, places, (size_t)routine->nregs * sizeof *places);
}

sy_routine sy_routine_build(sy_compiler *c, int nroots, sy_expr *const *roots, sy_exprs *inputs) {
  // With several roots, storing one must not change another, as it could if that were a bare input.
  sy_expr **ends = SY_NEW(c, sy_expr *, nroots);
  for (int i = 0; i < nroots; i++) {
    bool bare = nroots > 1 && roots[i]->kind != SY_EXPR_CALL;
    ends[i] = bare ? sy_expr_bitcast(c, roots[i], roots[i]->dtype) : roots[i];
  }
  builder b = {.c = c, .nodes = sy_expr_nodes(c, nroots, ends)};
  int n = b.nodes.n;
  b.reg = SY_NEW(c, int, n);
  b.splat = SY_NEW(c, int, n);
  b.last_use = SY_NEW(c, int, n);
  b.area_of = SY_NEW(c, int, 2 * n + inputs->n);
  b.areas = SY_NEW(c, frame_area, 2 * n + inputs->n);
  b.code = SY_NEW(c, sy_instruction, 2 * n);
  for (int i = 0; i < n; i++) {
    const sy_expr *x = b.nodes.v[i];
    for (int k = 0; k < x->nargs && k < SY_COUNT(x->args) && !x->uniform; k++) b.last_use[x->args[k]->index] = i;
  }
  for (int i = 0; i < nroots; i++) b.last_use[ends[i]->index] = n;
  add_inputs(&b, inputs);
  add_scalars(&b);
  add_fills(&b);
  add_vectors(&b);
  place_areas(&b);
  int *results = SY_NEW(c, int, nroots);
  for (int i = 0; i < nroots; i++) results[i] = block_reg(&b, ends[i]);
  b.routine.results = sy_keep(c, results, (size_t)nroots * sizeof *results);
  b.routine.code = sy_keep(c, b.code, (size_t)b.ncode * sizeof *b.code);
  return b.routine;
}
