// Lazy values: a type and an expression. A slice, transpose or broadcast only changes the layouts of the expression's
// loads, and a reshape changes nothing.
//
// A value goes to memory when it is a result, when a kernel reads it, when a broadcast would repeat its work, when its
// expression has too many nodes, when a view would cut its layout unevenly, or when too many loops would compute it.
#pragma once

#include "host/core/traits.h"
#include "host/fusion/loop.h"

// A select of three of the largest expressions has fewer than SY_MAX_STEP_OPERANDS leaves.
enum { SY_LARGEST_EXPRESSION = 240 };

typedef struct sy_value {
  sy_type type;
  sy_expr *expr; // NULL if the array is empty
} sy_value;

// One dimension of a move's result: `size` entries of the operand's dimension `dim`, or a broadcast if that is -1.
typedef struct sy_pick {
  int dim;
  int64_t start, size, step;
  const sy_array_view *index; // if not NULL, the start is read from here at run time
} sy_pick;

typedef struct sy_move {
  sy_type from;
  int rank;
  sy_pick picks[SY_MAX_RANK];
} sy_move;

sy_move sy_move_none(const sy_type *from);
sy_move sy_move_transpose(const sy_type *from, sy_ints permutation);
sy_move sy_move_slice(const sy_type *from, int dim, int64_t start, int64_t size, int64_t step);
bool sy_move_view(sy_compiler *c, sy_array_view *view, const sy_move *move); // cannot fail if the view fits move->from
sy_value sy_value_move(sy_compiler *c, sy_value *x, const sy_move *move);
sy_value sy_value_reshape(const sy_value *x, sy_ints dims);
sy_value sy_value_load(sy_compiler *c, const sy_type *type, const sy_array_view *view);

// These bring a value into memory, in the given type. Apart from the first, they emit a step only if they must. Once a
// value has been stored in its own type, its later users load it from there.
sy_array_view sy_materialize(sy_compiler *c, sy_value *x, sy_dtype dtype); // always into a new dense array
sy_array_view sy_value_view(sy_compiler *c, sy_value *x, sy_dtype dtype);
sy_array_view sy_value_dense_view(sy_compiler *c, sy_value *x, sy_dtype dtype);
sy_array_view sy_value_strided_view(sy_compiler *c, sy_value *x, sy_dtype dtype,
                                    int64_t *strides); // one for each dimension
// A temporary for x, with its dimensions in the order of the first whole array that x reads.
sy_array_view sy_temporary_as_read(sy_compiler *c, const sy_value *x, sy_dtype dtype);
sy_dtype sy_stored_dtype(const sy_value *x); // its type, or the narrower one that it is in memory with

void sy_limit_size(sy_compiler *c, sy_value *x, int limit); // stores x if its expression has more nodes
