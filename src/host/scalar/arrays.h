// Arrays in bytecode. A small one is a list of lazy scalars, so a static move only rearranges that list. A large one
// stays in memory, where small windows of it can be read, and written in place.
#pragma once

#include "host/scalar/assembler.h"

enum { SY_SMALL_ARRAY = 16 };

typedef struct sy_scalar_memory {
  int address; // a register
  sy_dtype dtype;
  int64_t strides[SY_MAX_RANK]; // in bytes
  bool writable;
  int version; // grows with each write
} sy_scalar_memory;

typedef struct sy_scalar_array {
  const sy_type *type;
  sy_expr **elements; // if it is small
  sy_scalar_memory *memory;
  int version; // the one that this array is; using it after a later write makes the assembler fail
} sy_scalar_array;

static inline bool sy_is_small(const sy_type *type) { return sy_type_count(type) <= SY_SMALL_ARRAY; }

sy_scalar_array sy_small_array(sy_assembler *a, const sy_type *type); // the caller sets the elements
// Row-major memory, with elements `spacing` bytes apart.
sy_scalar_memory *sy_dense_memory(sy_assembler *a, int address, const sy_type *type, int64_t spacing);
sy_scalar_array sy_array_in_memory(sy_assembler *a, const sy_type *type, sy_scalar_memory *memory); // loads a small one
void sy_store_small_array(sy_assembler *a, const sy_scalar_array *x, const sy_scalar_memory *memory);
void sy_require_current(sy_assembler *a, const sy_scalar_array *x);

// A box in an array. A start that is NULL is 0, and the others are clamped so that the box lies inside.
typedef struct sy_scalar_window {
  sy_expr *starts[SY_MAX_RANK];
  int64_t sizes[SY_MAX_RANK];
} sy_scalar_window;

// The window's elements are in row-major order. Writing returns the changed array.
void sy_read_window(sy_assembler *a, const sy_scalar_array *x, const sy_scalar_window *window, sy_expr **elements);
sy_scalar_array sy_write_window(sy_assembler *a, const sy_scalar_array *x, const sy_scalar_window *window,
                                sy_expr *const *elements);

// The element of x at a position.
sy_expr *sy_scalar_element(sy_assembler *a, const sy_scalar_array *x, const int64_t *position);
