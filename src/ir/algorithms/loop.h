// Loops inside a program, for work whose number of steps or whose temporaries must not grow with the operands.
//
// A loop's body is a function of its own, and sees a value from outside only through sy_loop_carry.
#pragma once

#include "ir/algorithms/nodes.h"

enum { SY_MAX_CARRIED = 10 }; // with the counter

// A loop under construction. It runs while its counter, an i32 scalar, is not negative.
typedef struct sy_loop {
  sy_func *outside, *body;
  sy_node *counter;
  int count;
  sy_node *initial[SY_MAX_CARRIED], *current[SY_MAX_CARRIED], *next[SY_MAX_CARRIED];
  sy_node *node; // once it has ended
} sy_loop;

sy_loop sy_loop_repeat(sy_func *outside, int64_t iterations); // the counter goes down to 0
sy_loop sy_loop_count_down(sy_node *first, int64_t step);
// Begins a loop that runs at most `iterations` times, counting down to 0. It does not run at all if no element of
// `pending` is true.
sy_loop sy_loop_begin(sy_node *pending, int iterations);
void sy_loop_continue(sy_loop *loop, sy_node *pending); // ends the loop after this iteration unless an element is true

sy_node *sy_loop_carry(sy_loop *loop, sy_node *initial); // returns the value in the body, constant unless set
void sy_loop_set(sy_loop *loop, const sy_node *carried, sy_node *next);
void sy_loop_end(sy_loop *loop);
sy_node *sy_loop_result(const sy_loop *loop, const sy_node *carried); // after sy_loop_end

// Compares each element's index along `dim` with an integer scalar.
sy_node *sy_compare_index(const sy_node *x, int dim, sy_direction direction, sy_node *step);
// Sets entry `step` of each vector in a batch. `entries` has one element for each vector.
sy_node *sy_set_entry(sy_node *vectors, sy_node *step, sy_node *entries);

// A loop over `length` rows, one block at a time from the last block to the first. The last block is moved back so that
// it ends with the rows, and may overlap the one before it. The counter is the first row that belongs to this block
// alone.
typedef struct sy_blocks {
  sy_loop loop;
  int64_t length, rows;
  sy_node *start; // the first row that the block takes
} sy_blocks;

sy_blocks sy_blocks_begin(sy_func *outside, int64_t length, int64_t rows); // rows <= length <= INT32_MAX
sy_node *sy_blocks_take(sy_blocks *blocks, sy_node *whole, int dim);
sy_node *sy_blocks_put(sy_blocks *blocks, sy_node *part, int dim); // gives the whole, as a carried value
