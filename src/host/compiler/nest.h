// A loop nest that runs a routine block by block. Pointwise groups and reductions are both built on it.
//
// A block is a box of elements. At most two axes are cut into pieces of more than one, so blocks come in at most four
// shapes. An operand whose part of a block is contiguous is used where it lies; others are copied through the frame.
#pragma once

#include "host/compiler/routine.h"

enum { SY_BLOCK_SHAPES = 4 };

typedef enum sy_port_kind { SY_PORT_UNIFORM, SY_PORT_DIRECT, SY_PORT_COPIED, SY_PORT_IOTA } sy_port_kind;

// How one operand of the step meets its cell.
typedef struct sy_port {
  sy_port_kind kind;
  int cell, width;
  int64_t start;        // IOTA: its first value
  const int64_t *jumps; // from one block to the next along each axis, in bytes (IOTA: in values)
  const sy_copy *copies[SY_BLOCK_SHAPES];
} sy_port;

typedef struct sy_nest {
  sy_routine routine;
  int rank, nkept;           // the axes that a reduction keeps come first
  int64_t grid[SY_MAX_RANK]; // blocks along each axis
  int ragged[2];             // the axes whose last block is short, or -1
  int64_t counts[SY_BLOCK_SHAPES], kept_counts[SY_BLOCK_SHAPES];
  bool along_rows; // a reduction's block holds its reduced axes innermost, not outermost
  int nstores, nports;
  const sy_port *ports; // the stores, then the routine's inputs
  double nanoseconds;
} sy_nest;

typedef struct sy_cursor {
  sy_frame frame;
  sy_machine alone;
  int64_t position[SY_MAX_RANK];
  int shape;
  int64_t held[SY_MAX_OPERANDS]; // for each copied input, which block is in its register
} sy_cursor;

// Plans *nest and emits a step that has its ports as operands. A store with strides of 0 makes it a reduction, which
// takes one root. Each root has the type of its store. The step's parameters are the `bytes` that start with *nest.
sy_step *sy_nest_emit(sy_compiler *c, sy_nest *nest, size_t bytes, int nstores, const sy_view *to,
                      sy_expr *const *roots, sy_step_fn run);

void sy_nest_open(const sy_nest *nest, const sy_machine *machine, char *const *operands, int64_t block, sy_cursor *at);
void sy_nest_compute(const sy_nest *nest, char *const *operands, sy_cursor *at); // the block at the cursor

static inline int64_t sy_port_offset(const sy_nest *nest, const sy_port *port, const sy_cursor *at) {
  return sy_position_offset(nest->rank, at->position, port->jumps);
}
