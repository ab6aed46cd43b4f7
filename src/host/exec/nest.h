// A loop nest that runs a routine block by block. Pointwise loops and reductions are both built on it.
//
// A block is a box of up to 1,024 elements. At most two axes are cut into pieces of more than one element, so blocks
// come in at most four shapes. An operand whose part of a block is contiguous is used where it lies, and any other is
// copied through the frame.
#pragma once

#include "host/exec/index.h"
#include "host/exec/routine.h"

enum { SY_BLOCK_SHAPES = 4 };

typedef enum sy_nest_port_kind { SY_PORT_UNIFORM, SY_PORT_DIRECT, SY_PORT_COPIED, SY_PORT_IOTA } sy_nest_port_kind;

// How one operand of the step gets into its register, or out of it.
typedef struct sy_nest_port {
  sy_nest_port_kind kind;
  int reg, width;
  int64_t start;        // IOTA: its first value
  const int64_t *jumps; // from one block to the next along each axis, in bytes (IOTA: in values)
  const sy_copy *copies[SY_BLOCK_SHAPES];
} sy_nest_port;

typedef struct sy_nest {
  sy_routine routine;
  int rank, nkept;           // the axes that a reduction keeps come first
  int64_t grid[SY_MAX_RANK]; // blocks along each axis
  int ragged[2];             // the axes whose last block is short, or -1
  int64_t counts[SY_BLOCK_SHAPES], kept_counts[SY_BLOCK_SHAPES];
  bool along_rows; // a reduction's block holds its reduced axes innermost, not outermost
  int nstores, nports;
  const sy_nest_port *ports; // the stores, then the routine's inputs
  double nanoseconds;
} sy_nest;

typedef struct sy_nest_cursor {
  sy_frame frame;
  sy_machine alone;
  int64_t position[SY_MAX_RANK];
  int shape;
  int64_t held[SY_MAX_STEP_OPERANDS]; // for each copied input, which block is in its register
} sy_nest_cursor;

void sy_nest_open(const sy_nest *nest, const sy_machine *machine, char *const *operands, int64_t block,
                  sy_nest_cursor *at);
void sy_nest_compute(const sy_nest *nest, char *const *operands, sy_nest_cursor *at); // the block at the cursor

static inline int64_t sy_nest_port_offset(const sy_nest *nest, const sy_nest_port *port, const sy_nest_cursor *at) {
  return sy_position_offset(nest->rank, at->position, port->jumps);
}

// A pointwise loop. The operands of its step are those of the ports.
typedef struct sy_store_loop {
  sy_nest nest;
  int64_t blocks, blocks_per_tile, tiles;
  int nwrites; // stores to make after each block: none if the routine's last instruction writes the one store itself
} sy_store_loop;

void sy_run_store_loop(const sy_machine *machine, const void *params, char *const *operands);

// A copy from operand 1 to operand 0.
typedef struct sy_plain_copy {
  sy_copy copy;
  bool same_layout;
  size_t bytes; // if it is one short run
} sy_plain_copy;

void sy_run_plain_copy(const sy_machine *machine, const void *params, char *const *operands);
