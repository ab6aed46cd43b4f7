#include "host/exec/reduction.h"

enum { LEVELS = 4, WIDEST = 8 };

typedef struct reduction_call {
  const sy_reduction_loop *loop;
  const sy_machine *machine;
  char *const *operands;
} reduction_call;

typedef struct cascade {
  _Alignas(64) char levels[LEVELS][SY_MAX_BLOCK * WIDEST];
  _Alignas(64) char collapsed[SY_MAX_BLOCK * WIDEST];
  int counts[LEVELS];
} cascade;

// Reduces the current block to one value for each of its results, and returns those. They may lie in `room`.
static const char *collapse(const sy_reduction_loop *f, const sy_nest_cursor *at, char *room) {
  const sy_nest *nest = &f->nest;
  const char *block = at->frame.regs[nest->ports->reg];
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

static void accumulate(const sy_reduction_loop *f, cascade *totals, int level, const char *values, int64_t count) {
  char *sum = totals->levels[level];
  if (totals->counts[level]++) {
    f->across(count, sum, sum, values, NULL);
  } else {
    // NOLINTNEXTLINE(clang-analyzer-unix.cstring.UninitializedRead): a block has at least one result
    memcpy(sum, values, (size_t)(count * f->nest.ports->width));
  }
  if (totals->counts[level] < SY_CASCADE_LENGTH || level == LEVELS - 1) return;
  totals->counts[level] = 0;
  accumulate(f, totals, level + 1, sum, count);
}

static const char *reduce_blocks(const sy_reduction_loop *f, char *const *operands, int64_t blocks, sy_nest_cursor *at,
                                 cascade *totals) {
  const sy_nest *nest = &f->nest;
  memset(totals->counts, 0, sizeof totals->counts);
  for (int64_t i = 0; i < blocks; i++) {
    sy_nest_compute(nest, operands, at);
    const char *values = collapse(f, at, totals->collapsed);
    sy_position_next(nest->rank, nest->grid, at->position);
    if (blocks == 1) return values;
    accumulate(f, totals, 0, values, nest->kept_counts[at->shape]);
  }
  const char *total = NULL;
  for (int level = 0; level < LEVELS; level++) {
    char *sum = totals->levels[level];
    if (!totals->counts[level]) continue;
    if (total) f->across(nest->kept_counts[at->shape], sum, sum, total, NULL);
    total = sum;
  }
  return total;
}

static void run_tile(const void *context, int64_t tile, int worker) {
  (void)worker;
  const reduction_call *call = context;
  const sy_reduction_loop *f = call->loop;
  const sy_nest *nest = &f->nest;
  const sy_nest_port *port = nest->ports;
  int64_t chunk = tile % f->chunks, group = tile / f->chunks * f->groups_per_tile;
  int64_t first = chunk * f->length / f->chunks, blocks = (chunk + 1) * f->length / f->chunks - first;
  sy_nest_cursor at;
  cascade totals;
  sy_nest_open(nest, call->machine, call->operands, group * f->length + first, &at);
  for (int64_t left = sy_min64(f->groups_per_tile, f->groups - group); left > 0; left--) {
    char *to = call->operands[0] + chunk * f->chunk_bytes + sy_nest_port_offset(nest, port, &at);
    const char *total = reduce_blocks(f, call->operands, blocks, &at, &totals);
    if (port->kind == SY_PORT_DIRECT) {
      memcpy(to, total, (size_t)(nest->kept_counts[at.shape] * port->width));
    } else {
      sy_copy_run(&at.alone, port->copies[at.shape], to, total);
    }
  }
}

void sy_run_reduction_loop(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_reduction_loop *f = params;
  reduction_call call = {f, machine, operands};
  sy_pool_run(machine->pool, run_tile, &call, sy_ceil_div(f->groups, f->groups_per_tile) * f->chunks);
}
