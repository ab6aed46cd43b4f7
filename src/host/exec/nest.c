#include "host/exec/nest.h"

static void fill_iota(const sy_copy *box, int64_t first, char *out) {
  int outer = box->rank ? box->rank - 1 : 0;
  int64_t length = box->rank ? box->sizes[outer] : 1, step = box->from_strides[outer];
  int64_t position[SY_MAX_RANK] = {0};
  do {
    int64_t value = first + sy_position_offset(outer, position, box->from_strides);
    if (box->element_bytes == sizeof(int32_t)) {
      for (int64_t i = 0; i < length; i++) ((int32_t *)out)[i] = (int32_t)(value + i * step);
    } else {
      for (int64_t i = 0; i < length; i++) ((int64_t *)out)[i] = value + i * step;
    }
    out += length * box->element_bytes;
  } while (sy_position_next(outer, box->sizes, position) >= 0);
}

// Adds a number to each value. A register's size is a multiple of these vectors, so the last one may run past `count`.
static void advance_iota(char *values, int64_t count, int64_t by) {
  typedef uint32_t words __attribute__((vector_size(SY_LARGEST_ELEMENT), may_alias));
  const char *end = values + count * (int64_t)sizeof(uint32_t);
  for (; values < end; values += sizeof(words)) *(words *)values += (uint32_t)by;
}

void sy_nest_open(const sy_nest *nest, const sy_machine *machine, char *const *operands, int64_t block,
                  sy_nest_cursor *at) {
  at->alone = (sy_machine){machine->kernels, NULL};
  sy_position_set(nest->rank, nest->grid, block, at->position);
  sy_routine_open(&nest->routine, &at->frame);
  for (int i = nest->nstores; i < nest->nports; i++) {
    if (nest->ports[i].kind == SY_PORT_UNIFORM) at->frame.regs[nest->ports[i].reg] = operands[i];
    at->held[i] = INT64_MIN;
  }
  sy_routine_prepare(&nest->routine, &at->frame, nest->counts[0]);
}

void sy_nest_compute(const sy_nest *nest, char *const *operands, sy_nest_cursor *at) {
  at->shape = 0;
  for (int k = 0; k < 2 && nest->ragged[k] >= 0; k++) {
    at->shape |= (at->position[nest->ragged[k]] == nest->grid[nest->ragged[k]] - 1) << k;
  }
  for (int i = nest->nstores; i < nest->nports; i++) {
    const sy_nest_port *port = &nest->ports[i];
    if (port->kind == SY_PORT_UNIFORM) continue;
    int64_t offset = sy_nest_port_offset(nest, port, at);
    char **reg = &at->frame.regs[port->reg];
    if (port->kind == SY_PORT_DIRECT) {
      *reg = operands[i] + offset;
    } else if (at->held[i] != offset * SY_BLOCK_SHAPES + at->shape) {
      const int64_t before = at->held[i], now = at->held[i] = offset * SY_BLOCK_SHAPES + at->shape;
      if (port->kind != SY_PORT_IOTA) {
        sy_copy_run(&at->alone, port->copies[at->shape], *reg, operands[i] + offset);
      } else if (before != INT64_MIN && (now - before) % SY_BLOCK_SHAPES == 0 && port->width == sizeof(uint32_t)) {
        advance_iota(*reg, nest->counts[at->shape], (now - before) / SY_BLOCK_SHAPES);
      } else {
        fill_iota(port->copies[at->shape], port->start + offset, *reg);
      }
    }
  }
  sy_routine_run(&nest->routine, &at->frame, nest->counts[at->shape]);
}

typedef struct loop_call {
  const sy_store_loop *loop;
  const sy_machine *machine;
  char *const *operands;
} loop_call;

static void store_block(const sy_nest *nest, int nwrites, char *const *operands, sy_nest_cursor *at) {
  for (int i = 0; i < nwrites; i++) {
    const sy_nest_port *port = &nest->ports[i];
    char *to = operands[i] + sy_nest_port_offset(nest, port, at);
    if (port->kind == SY_PORT_DIRECT) {
      memcpy(to, at->frame.regs[port->reg], (size_t)(nest->counts[at->shape] * port->width));
    } else {
      sy_copy_run(&at->alone, port->copies[at->shape], to, at->frame.regs[port->reg]);
    }
  }
}

static void run_tile(const void *context, int64_t tile, int worker) {
  (void)worker;
  const loop_call *call = context;
  const sy_store_loop *l = call->loop;
  const sy_nest *nest = &l->nest;
  int64_t first = tile * l->blocks_per_tile;
  sy_nest_cursor at;
  sy_nest_open(nest, call->machine, call->operands, first, &at);
  for (int64_t left = sy_min64(l->blocks_per_tile, l->blocks - first); left > 0; left--) {
    if (!l->nwrites) at.frame.regs[nest->ports->reg] = call->operands[0] + sy_nest_port_offset(nest, nest->ports, &at);
    sy_nest_compute(nest, call->operands, &at);
    store_block(nest, l->nwrites, call->operands, &at);
    sy_position_next(nest->rank, nest->grid, at.position);
  }
}

void sy_run_store_loop(const sy_machine *machine, const void *params, char *const *operands) {
  loop_call call = {params, machine, operands};
  if (call.loop->tiles == 1) {
    run_tile(&call, 0, 0);
  } else {
    sy_pool_run(machine->pool, run_tile, &call, call.loop->tiles);
  }
}

void sy_run_plain_copy(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_plain_copy *plain = params;
  if (plain->same_layout && operands[0] == operands[1]) return;
  if (plain->bytes) {
    memcpy(operands[0], operands[1], plain->bytes);
  } else {
    sy_copy_run(machine, &plain->copy, operands[0], operands[1]);
  }
}
