// The values of a graph, and the arguments of its calls.
#pragma once

#include "aten/aten.h"
#include "aten/tensor/layout.h"

enum { SY_MAX_ITEMS = 4096 };
#define SY_MAX_ELEMENTS (INT64_C(1) << 40) // of a tensor, with empty dimensions counted as 1

typedef enum sy_term_kind {
  SY_TERM_NONE,
  SY_TERM_TENSOR,
  SY_TERM_NUMBER,
  SY_TERM_LIST, // or a tuple
  SY_TERM_TEXT,
  SY_TERM_DTYPE,
  SY_TERM_FORMAT,
  SY_TERM_REFERENCE, // an argument in the graph that names a value
  SY_TERM_UNKNOWN,   // the value of a call that was refused
} sy_term_kind;

// Why a tensor may not be written.
typedef enum sy_guard { SY_WRITABLE, SY_GIVEN, SY_COPIED_VIEW } sy_guard;

typedef struct sy_term {
  sy_term_kind kind;
  sy_guard guard;
  union {
    sy_tensor tensor;
    sy_scalar number;
    sy_dtype dtype;
    sy_format format;
    int value;
    const char *text;
    struct {
      int count;
      const struct sy_term *items;
    };
  };
} sy_term;

#define SY_NONE ((sy_term){.kind = SY_TERM_NONE})

static inline sy_term sy_term_int(int64_t value) {
  return (sy_term){SY_TERM_NUMBER, .number = {.dtype = SY_I64, .weak = true, .integer = value}};
}
static inline sy_term sy_term_bool(bool value) {
  return (sy_term){SY_TERM_NUMBER, .number = {.dtype = SY_BOOL, .weak = true, .integer = value}};
}
static inline sy_term sy_term_real(double value) {
  return (sy_term){SY_TERM_NUMBER, .number = {.dtype = SY_F64, .weak = true, .real = value}};
}
static inline sy_term sy_term_dtype(sy_dtype dtype) { return (sy_term){SY_TERM_DTYPE, .dtype = dtype}; }
static inline sy_term sy_term_format(sy_format format) { return (sy_term){SY_TERM_FORMAT, .format = format}; }
static inline sy_term sy_term_list(int count, const sy_term *items) {
  return (sy_term){SY_TERM_LIST, .count = count, .items = items};
}

static inline bool sy_is_none(const sy_term *term) { return term->kind == SY_TERM_NONE; }
static inline bool sy_is_whole(const sy_term *term) {
  return term->kind == SY_TERM_NUMBER && !sy_is_inexact(term->number.dtype);
}
static inline int64_t sy_whole(const sy_term *term) { return term->number.integer; }
static inline int64_t sy_whole_or(const sy_term *term, int64_t absent) {
  return sy_is_none(term) ? absent : sy_whole(term);
}
static inline double sy_real_of(const sy_term *term) {
  return sy_is_whole(term) ? (double)sy_whole(term) : term->number.real;
}

static inline bool sy_sizes_allowed(sy_ints sizes) {
  int64_t count = 1;
  for (int d = 0; d < sizes.n; d++) {
    if (sizes.v[d] < 0 || sizes.v[d] > SY_MAX_ELEMENTS / count) return false;
    count *= sy_max64(sizes.v[d], 1);
  }
  return sizes.n <= SY_MAX_TENSOR_RANK;
}
