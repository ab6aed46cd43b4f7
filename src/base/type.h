// The type of an array: an element type and static sizes, in row-major order.
#pragma once

#include "base/dtype.h"
#include "base/util.h"

enum { SY_MAX_RANK = 16 };

typedef struct sy_type {
  sy_dtype dtype;
  int rank;
  int64_t dims[SY_MAX_RANK];
} sy_type;

static inline int64_t sy_type_count(const sy_type *type) { return sy_product(type->rank, type->dims); }
static inline int64_t sy_type_bytes(const sy_type *type) { return sy_type_count(type) * sy_dtype_bytes(type->dtype); }

static inline bool sy_same_dims(const sy_type *a, const sy_type *b) {
  return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0;
}

static inline bool sy_type_equal(const sy_type *a, const sy_type *b) {
  return a->dtype == b->dtype && sy_same_dims(a, b);
}
