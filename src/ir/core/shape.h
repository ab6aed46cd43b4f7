// Shape rules. Each checks an op against the StableHLO specification, fills in its defaults and works out its type.
#pragma once

#include <inttypes.h>

#include "ir/core/ir.h"

typedef struct sy_draft {
  sy_node node;
  int64_t scratch[2 * SY_MAX_RANK]; // holds attributes that the rule rewrote
} sy_draft;

// Makes the checked, canonical form of `key`, which still points into the key's memory.
sy_error *sy_infer(sy_func *func, const sy_node *key, sy_draft *draft);
sy_type sy_result_type(const sy_node *node, int index);

#define SY_NEED(condition, ...)                                  \
  do {                                                           \
    if (!(condition)) return sy_errorf(SY_INVALID, __VA_ARGS__); \
  } while (0)

// A rule finds the type of the first operand in node.type, unless the key has a say in it. No integer in an attribute
// is larger than SY_MAX_BYTES, so a few can be added safely.
typedef sy_error *sy_rule(sy_draft *draft);
sy_rule sy_rule_broadcast, sy_rule_reshape, sy_rule_transpose, sy_rule_slice, sy_rule_reverse, sy_rule_pad;
sy_rule sy_rule_concatenate, sy_rule_dynamic_slice, sy_rule_dynamic_update;
sy_rule sy_rule_gather, sy_rule_scatter;
sy_rule sy_rule_reduce, sy_rule_reduce_window, sy_rule_sort, sy_rule_dot, sy_rule_convolution;
sy_rule sy_rule_fft, sy_rule_cholesky, sy_rule_triangular_solve;
sy_rule sy_rule_while, sy_rule_case, sy_rule_custom_call;
sy_rule sy_rule_replica_id, sy_rule_collective, sy_rule_permute, sy_rule_sharding, sy_rule_manual;
sy_type sy_manual_result_type(const sy_node *node, int index);

typedef uint32_t sy_dim_set;

static inline bool sy_has_dim(sy_dim_set set, int64_t dim) { return set >> dim & 1; }
static inline bool sy_is_scalar(const sy_node *x, sy_dtype dtype) { return !x->type.rank && x->type.dtype == dtype; }

bool sy_is_plain_name(const char *name); // of a composite or a setting, which go into the text as they are

// Adds dimensions to a set. Each must be below `rank` and not yet in it.
sy_error *sy_take_dims(sy_ints dims, int rank, sy_dim_set *set, const char *what);
sy_error *sy_need_dim(int64_t dim, int rank);
sy_error *sy_need_length(sy_ints list, int length, const char *what);
// The same, after replacing an empty list with `length` copies of `fill`, which is 0 or 1.
sy_error *sy_fill_list(sy_ints *list, int length, int fill, const char *what);
// Appends the sizes of `from` that are not in `except` to `to`.
sy_error *sy_append_dims(sy_type *to, const sy_type *from, sy_dim_set except);
// The length of `size` elements that lie `step` apart. Anything past SY_MAX_BYTES comes out as a little past it.
int64_t sy_dilated(int64_t size, int64_t step);
// Checks that `count` operands have equal sizes, and that the body combines two scalars of each into one.
sy_error *sy_need_combiner(sy_node *node, int count);
