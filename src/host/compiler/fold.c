// Reductions by one of the operators that have a vector primitive, fused with the expression that they read.
//
// Each block is collapsed to one value for each result in it. Those go into a cascade of accumulators, so the rounding
// error of a sum grows with the logarithm of its length. How the work is cut depends on the sizes alone.
#include "host/compiler/lower.h"
#include "host/compiler/nest.h"

enum { LEVELS = 4, LEVEL_LENGTH = 32, WIDEST = 8, CHUNK_ELEMENTS = 1 << 16, MOST_CHUNKS = 64 };

typedef struct fold {
  sy_nest nest;
  sy_vector_fn along, across;      // the operator over a row, and between two rows
  int64_t groups, groups_per_tile; // a group is the blocks that make the same results
  int64_t length;                  // blocks in a group
  int64_t chunks, chunk_bytes;     // the groups are cut into chunks, each with results of its own
} fold;

typedef struct fold_call {
  const fold *fold;
  const sy_machine *machine;
  char *const *operands;
} fold_call;

typedef struct cascade {
  _Alignas(64) char levels[LEVELS][SY_MAX_BLOCK * WIDEST];
  _Alignas(64) char collapsed[SY_MAX_BLOCK * WIDEST];
  int counts[LEVELS];
} cascade;

// Gives one value for each result of the block.
static const char *collapse(const fold *f, const sy_cursor *at, char *room) {
  const sy_nest *nest = &f->nest;
  const char *block = at->frame.cells[nest->ports->cell];
  int64_t width = nest->ports->width, results = nest->kept_counts[at->shape];
  int64_t length = nest->counts[at->shape] / results;
  if (length == 1) return block;
  if (nest->along_rows) {
    for (int64_t i = 0; i < results; i++, block += length * width) {
      memcpy(room + i * width, block + (length - 1) * width, (size_t)width);
      f->along(length - 1, room + i * width, block, NULL, NULL);
    }
    return room;
  }
  for (int64_t row = results * width; length > 1; length /= 2, block = room) {
    f->across(length / 2 * results, room, block, block + length / 2 * row, NULL);
    if (length % 2) f->across(results, room, room, block + (length - 1) * row, NULL);
  }
  return room;
}

static void accumulate(const fold *f, cascade *sums, int level, const char *values, int64_t count) {
  char *sum = sums->levels[level];
  if (sums->counts[level]++) {
    f->across(count, sum, sum, values, NULL);
  } else {
    // NOLINTNEXTLINE(clang-analyzer-unix.cstring.UninitializedRead): a block has at least one result
    memcpy(sum, values, (size_t)(count * f->nest.ports->width));
  }
  if (sums->counts[level] < LEVEL_LENGTH || level == LEVELS - 1) return;
  sums->counts[level] = 0;
  accumulate(f, sums, level + 1, sum, count);
}

static const char *fold_blocks(const fold *f, char *const *operands, int64_t blocks, sy_cursor *at, cascade *sums) {
  const sy_nest *nest = &f->nest;
  memset(sums->counts, 0, sizeof sums->counts);
  for (int64_t i = 0; i < blocks; i++) {
    sy_nest_compute(nest, operands, at);
    const char *values = collapse(f, at, sums->collapsed);
    sy_position_next(nest->rank, nest->grid, at->position);
    if (blocks == 1) return values;
    accumulate(f, sums, 0, values, nest->kept_counts[at->shape]);
  }
  const char *total = NULL;
  for (int level = 0; level < LEVELS; level++) {
    char *sum = sums->levels[level];
    if (!sums->counts[level]) continue;
    if (total) f->across(nest->kept_counts[at->shape], sum, sum, total, NULL);
    total = sum;
  }
  return total;
}

static void run_tile(const void *context, int64_t tile, int worker) {
  (void)worker;
  const fold_call *call = context;
  const fold *f = call->fold;
  const sy_nest *nest = &f->nest;
  const sy_port *port = nest->ports;
  int64_t chunk = tile % f->chunks, group = tile / f->chunks * f->groups_per_tile;
  int64_t first = chunk * f->length / f->chunks, blocks = (chunk + 1) * f->length / f->chunks - first;
  sy_cursor at;
  cascade sums;
  sy_nest_open(nest, call->machine, call->operands, group * f->length + first, &at);
  for (int64_t left = sy_min64(f->groups_per_tile, f->groups - group); left > 0; left--) {
    char *to = call->operands[0] + chunk * f->chunk_bytes + sy_port_offset(nest, port, &at);
    const char *total = fold_blocks(f, call->operands, blocks, &at, &sums);
    if (port->kind == SY_PORT_DIRECT) {
      memcpy(to, total, (size_t)(nest->kept_counts[at.shape] * port->width));
    } else {
      sy_copy_run(&at.alone, port->copies[at.shape], to, total);
    }
  }
}

static void run_fold(const sy_machine *machine, const void *params, char *const *operands) {
  const fold *f = params;
  fold_call call = {f, machine, operands};
  sy_pool_run(machine->pool, run_tile, &call, sy_ceil_div(f->groups, f->groups_per_tile) * f->chunks);
}

sy_expr *sy_fold(sy_compiler *c, sy_op op, sy_expr *x, int64_t results, int64_t length, const sy_view *home) {
  sy_dtype dtype = sy_compute_dtype(x->dtype);
  x = sy_expr_as(c, x, dtype);
  if (length == 1) return x;
  sy_view out = home && home->dtype == dtype && home->layout.n < SY_MAX_RANK ? *home : sy_temporary(c, dtype, results);
  sy_view spread = out;
  sy_layout_push(&spread.layout, length, 0);
  fold *f = SY_NEW(c, fold, 1);
  f->along = sy_vector_fold(c->machine->kernels, op, dtype);
  f->across = sy_vector_arithmetic(c->machine->kernels, op, dtype);
  const sy_nest *nest = &f->nest;
  sy_step *step = sy_nest_emit(c, &f->nest, sizeof *f, 1, &spread, &x, run_fold);
  f->groups = sy_product(nest->nkept, nest->grid);
  f->length = sy_product(nest->rank - nest->nkept, nest->grid + nest->nkept);
  f->groups_per_tile = sy_items_per_tile(f->groups, nest->nanoseconds);
  f->chunks = 1;
  if (sy_layout_is_dense(&out.layout)) {
    int64_t wanted = sy_min64(MOST_CHUNKS / f->groups, f->length * nest->counts[0] / CHUNK_ELEMENTS);
    f->chunks = sy_max64(1, sy_min64(wanted, f->length / LEVEL_LENGTH));
  }
  if (f->chunks == 1) return sy_expr_load(c, &out);

  // Too few groups to feed the threads: each chunk gives partial results, and a second fold joins them.
  f->groups_per_tile = 1;
  f->chunk_bytes = results * sy_dtype_bytes(dtype);
  sy_view partial = sy_temporary(c, dtype, f->chunks * results);
  step->operands[0] = partial.at;
  partial.layout = sy_layout_line(results, 1);
  sy_layout_push(&partial.layout, f->chunks, results);
  return sy_fold(c, op, sy_expr_load(c, &partial), results, f->chunks, &out);
}
