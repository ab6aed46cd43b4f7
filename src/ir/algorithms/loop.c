#include "ir/algorithms/loop.h"

#include <assert.h>

#include "ir/core/control.h"

sy_loop sy_loop_count_down(sy_node *first, int64_t step) {
  sy_loop loop = {.outside = first->func, .body = sy_func_create(first->func->module)};
  loop.counter = sy_loop_carry(&loop, first);
  loop.next[0] = sy_sub(loop.counter, sy_like_int(loop.counter, step));
  return loop;
}

sy_loop sy_loop_repeat(sy_func *outside, int64_t iterations) {
  return sy_loop_count_down(sy_splat_int(outside, SY_I32, SY_NO_INTS, iterations - 1), 1);
}

static sy_node *unless_done(sy_node *pending, sy_node *counter) {
  return sy_select(sy_reduce_all(SY_OP_OR, pending), counter, sy_like_int(counter, -1));
}

sy_loop sy_loop_begin(sy_node *pending, int iterations) {
  return sy_loop_count_down(unless_done(pending, sy_splat_int(pending->func, SY_I32, SY_NO_INTS, iterations - 1)), 1);
}

void sy_loop_continue(sy_loop *loop, sy_node *pending) { loop->next[0] = unless_done(pending, loop->next[0]); }

sy_node *sy_loop_carry(sy_loop *loop, sy_node *initial) {
  assert(loop->count < SY_MAX_CARRIED);
  int place = loop->count++;
  loop->initial[place] = initial;
  return loop->current[place] = loop->next[place] = sy_parameter(loop->body, &initial->type);
}

static int place_of(const sy_loop *loop, const sy_node *carried) {
  int place = loop->count - 1;
  while (place > 0 && loop->current[place] != carried) place--;
  return place;
}

void sy_loop_set(sy_loop *loop, const sy_node *carried, sy_node *next) { loop->next[place_of(loop, carried)] = next; }

void sy_loop_end(sy_loop *loop) {
  sy_module *module = loop->outside->module;
  sy_func *condition = sy_func_create(module);
  sy_node *counter = sy_parameter(condition, &loop->counter->type);
  for (int i = 1; i < loop->count; i++) sy_parameter(condition, &loop->initial[i]->type);
  sy_func_return(condition, 1, (sy_node *[]){sy_is(counter, SY_GE, 0)});
  sy_func_return(loop->body, loop->count, loop->next);
  loop->node = sy_while(loop->count, loop->initial, condition, loop->body);
}

sy_node *sy_loop_result(const sy_loop *loop, const sy_node *carried) {
  return loop->node->results[place_of(loop, carried)];
}

sy_node *sy_compare_index(const sy_node *x, int dim, sy_direction direction, sy_node *step) {
  sy_node *places = sy_iota_like(x, dim);
  return sy_compare(direction, places, sy_convert(step, places->type.dtype));
}

sy_node *sy_set_entry(sy_node *vectors, sy_node *step, sy_node *entries) {
  if (vectors->type.rank == 0) return vectors; // the placeholder of a failed module
  int last = vectors->type.rank - 1;
  entries = sy_broadcast_like(sy_reshape(entries, (sy_ints){last, vectors->type.dims}), vectors, SY_INTS(last));
  return sy_select(sy_compare_index(vectors, last, SY_EQ, step), entries, vectors);
}

sy_blocks sy_blocks_begin(sy_func *outside, int64_t length, int64_t rows) {
  sy_loop loop = sy_loop_count_down(sy_splat_int(outside, SY_I32, SY_NO_INTS, (length - 1) / rows * rows), rows);
  return (sy_blocks){loop, length, rows, sy_min(loop.counter, sy_like_int(loop.counter, length - rows))};
}

sy_node *sy_blocks_take(sy_blocks *blocks, sy_node *whole, int dim) {
  return sy_slice_at(sy_loop_carry(&blocks->loop, whole), dim, blocks->start, blocks->rows);
}

sy_node *sy_blocks_put(sy_blocks *blocks, sy_node *part, int dim) {
  sy_list sizes = sy_list_of(sy_dims(part));
  sizes.v[dim] = blocks->length;
  sy_node *whole = sy_loop_carry(&blocks->loop, sy_splat(blocks->loop.outside, part->type.dtype, SY_VIEW(sizes), 0));
  sy_loop_set(&blocks->loop, whole, sy_update_at(whole, dim, blocks->start, part));
  return whole;
}
