// The state of one replay of a graph, and the helpers with which an op calls other ops.
//
// The first error is kept in the player. After it, every call does nothing and returns a tensor of rank 0, so calls
// can be nested without checks.
#pragma once

#include <inttypes.h>

#include "aten/program/growable.h"
#include "aten/program/lowering.h"
#include "aten/record/capture.h"
#include "base/arena.h"
#include "base/map.h"
#include "engine/ops/table.h"

struct sy_player {
  sy_context *context;
  sy_capture *capture;
  sy_dtype default_float;
  sy_precisions precisions;
  const sy_engine_row *row; // of the op that is playing, or NULL for a lowering
  sy_arena arena;
  int ncells;
  sy_growable cells; // every cell that was made; they are held until the replay ends
  sy_map copied;     // by address, the cells of which a view had to be a copy
  sy_error *error;
};

sy_term sy_refuse(sy_player *p, sy_code code, const char *format, ...) SY_PRINTF(3);
sy_term sy_refuse_for(sy_player *p, sy_error *error); // consumes the error

#define SY_REQUIRE(p, condition, ...) \
  if (!(condition)) return sy_refuse(p, SY_INVALID, __VA_ARGS__)

// A file may hold anything for such a parameter, and the op does not see it.
static inline bool sy_is_ignored(const sy_param *param) {
  return param->type == SY_PARAM_BINDING || param->role == SY_ROLE_UNUSED;
}

// Checks the arguments against the op's declaration, and plays it. Those that are left out are none.
sy_term sy_play(sy_player *p, sy_op_form form, int count, const sy_term *args);
#define SY_PLAY(p, name, ...)                                                                   \
  sy_play(p, sy_op_form_named(name), (int)(sizeof((sy_term[]){__VA_ARGS__}) / sizeof(sy_term)), \
          (sy_term[]){__VA_ARGS__})
sy_term sy_play_other(sy_player *p, const sy_term *a); // plays the row's `other` op with these arguments
sy_term sy_play_lowering(sy_player *p, const sy_aten_op *op, const sy_term *a);
sy_term sy_item(sy_player *p, sy_term tuple, int64_t index);

void *sy_player_alloc(sy_player *p, int64_t count, size_t each); // zeroed; NULL on failure
sy_term sy_player_hold(sy_player *p,
                       const sy_tensor *tensor); // consumes the errors cell, and copies its sizes and strides
sy_term sy_player_empty(sy_player *p, sy_dtype dtype, sy_ints sizes, sy_ints order); // a new tensor; order may be empty
sy_term sy_view_of(sy_player *p, const sy_term *base, sy_ints sizes, sy_ints strides, int64_t offset);

sy_term sy_term_ints(sy_player *p, sy_ints ints);
sy_list sy_wholes(const sy_term *term); // of a list, one integer or none; a long list is cut, but is still too long
int sy_dim(sy_player *p, int64_t dim, int rank); // from the end if it is negative; rank 0 has the dimension 0
sy_list sy_broadcast_together(sy_player *p, sy_ints a, sy_ints b);

static inline sy_ints sy_term_sizes(const sy_term *x) { return sy_sizes(&x->tensor); }
static inline sy_term sy_reshaped(sy_player *p, sy_term x, sy_ints sizes) {
  return SY_PLAY(p, "reshape", x, sy_term_ints(p, sizes));
}
static inline sy_term sy_expanded(sy_player *p, sy_term x, sy_ints sizes) {
  return SY_PLAY(p, "broadcast_to", x, sy_term_ints(p, sizes));
}
static inline sy_term sy_permuted(sy_player *p, sy_term x, sy_ints order) {
  return SY_PLAY(p, "permute", x, sy_term_ints(p, order));
}
