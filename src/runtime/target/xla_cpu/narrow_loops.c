// XLA's CPU plugin widens a whole array of bf16 or fp8 to slice or update it, which harms a loop in these ways:
//
// - Each update passes over the whole array. So an array that changes is carried as integers.
// - An array that does not change is widened once, before the loop, where that would otherwise fuse with a slice and
//   cost only the slice. So it passes through a barrier, and seems to change.
//
// Also, a loop that touches under a kilobyte becomes one kernel, which cannot multiply bf16. So small factors are
// widened.
#include "runtime/target/xla_cpu/narrow_loops.h"

#include "ir/core/build.h"
#include "ir/core/control.h"
#include "ir/core/copy.h"
#include "ir/core/module.h"
#include "runtime/target/xla_cpu/in_place.h"

enum { SMALL_FACTORS_BYTES = 4096 };

static bool is_narrow(const sy_node *x) { return sy_cpu_widens(x->type.dtype); }

static bool carries_bits(const sy_node *loop, int place) {
  return loop->nargs > 1 && is_narrow(loop->args[place]) && !sy_while_keeps(loop, place);
}

static bool is_from_bits(const sy_node *x) {
  return x->op == SY_OP_BITCAST && is_narrow(x) && x->args[0]->type.dtype == sy_bits_dtype(x->type.dtype);
}

static sy_node *bits_of(sy_node *x) {
  return is_from_bits(x) ? x->args[0] : sy_bitcast(x, sy_bits_dtype(x->type.dtype));
}

static sy_node *rewrite_node(sy_node_copy *copy) {
  const sy_node *node = copy->original;
  sy_node **args = copy->args;
  if (node->op == SY_OP_BITCAST && is_from_bits(args[0])) return sy_bitcast(bits_of(args[0]), node->type.dtype);
  if ((node->op == SY_OP_DYNAMIC_SLICE || node->op == SY_OP_DYNAMIC_UPDATE_SLICE) && is_from_bits(args[0])) {
    for (int i = 0; i < node->nargs && is_narrow(args[i]); i++) args[i] = bits_of(args[i]);
    return sy_bitcast(sy_intern(copy->into, &copy->key), node->type.dtype);
  }
  if (node->op == SY_OP_DOT && node->type.dtype == SY_F32 &&
      sy_type_bytes(&args[0]->type) + sy_type_bytes(&args[1]->type) <= SMALL_FACTORS_BYTES) {
    for (int i = 0; i < 2; i++) args[i] = sy_convert(args[i], SY_F32);
  }
  return NULL;
}

// The `user` of these two callbacks is the loop.

static sy_node *declare_carried(void *loop, sy_func *into, const sy_node *original) {
  sy_type type = original->type;
  if (carries_bits(loop, (int)sy_attr(original, SY_INDEX))) type.dtype = sy_bits_dtype(type.dtype);
  return sy_bitcast(sy_parameter(into, &type), original->type.dtype);
}

static sy_node *return_carried(void *loop, int index, sy_node *value) {
  if (!is_narrow(value)) return value;
  return carries_bits(loop, index) ? bits_of(value) : sy_optimization_barrier(1, &value);
}

static const sy_func *copy_region(const sy_node *loop, int number) {
  static const sy_rewrite rewrite = {declare_carried, rewrite_node, return_carried, false};
  const sy_func *region = loop->regions[number];
  return sy_func_copy(region, sy_func_create(region->module), &rewrite, (void *)loop);
}

sy_node *sy_narrow_loop(sy_func *into, const sy_node *key) {
  sy_node **initial = (sy_node **)sy_module_zalloc(into->module, (size_t)key->nargs * sizeof(sy_node *));
  if (sy_module_failed(into->module)) return sy_func_placeholder(into);
  for (int i = 0; i < key->nargs; i++) initial[i] = carries_bits(key, i) ? bits_of(key->args[i]) : key->args[i];
  const sy_func *condition = copy_region(key, SY_WHILE_CONDITION);
  return sy_while(key->nargs, initial, condition, copy_region(key, SY_WHILE_BODY));
}
