// A short list of integers by value, for building sizes and dimension numbers.
#pragma once

#include "ir/core/ir.h"

// A list holds more than any type's rank, so the builders refuse one that has overflowed.
typedef struct sy_list {
  int n;
  int64_t v[2 * SY_MAX_RANK + 2];
} sy_list;

#define SY_VIEW(list) ((sy_ints){(list).n, (list).v})

static inline void sy_push(sy_list *list, int64_t value) {
  if (list->n < SY_COUNT(list->v)) list->v[list->n++] = value;
}

static inline void sy_extend(sy_list *list, int count, const int64_t *values) {
  for (int i = 0; i < count; i++) sy_push(list, values[i]);
}

static inline sy_list sy_list_of(sy_ints ints) {
  sy_list list = {0};
  sy_extend(&list, ints.n, ints.v);
  return list;
}

// Returns from, from + 1, ..., to - 1.
static inline sy_list sy_range(int from, int to) {
  sy_list list = {0};
  for (int i = from; i < to; i++) sy_push(&list, i);
  return list;
}

static inline sy_list sy_repeated(int count, int64_t value) {
  sy_list list = {0};
  for (int i = 0; i < count; i++) sy_push(&list, value);
  return list;
}

// Returns 0, ..., rank - 1 without `dim`.
static inline sy_list sy_all_but(int rank, int dim) {
  sy_list list = {0};
  for (int i = 0; i < rank; i++) {
    if (i != dim) sy_push(&list, i);
  }
  return list;
}

static inline bool sy_contains(sy_ints ints, int64_t value) {
  for (int i = 0; i < ints.n; i++) {
    if (ints.v[i] == value) return true;
  }
  return false;
}

static inline bool sy_ints_equal(sy_ints a, sy_ints b) {
  return a.n == b.n && (a.n == 0 || memcmp(a.v, b.v, (size_t)a.n * sizeof *a.v) == 0);
}

static inline sy_list sy_inverse(sy_ints permutation) {
  sy_list inverse = {.n = permutation.n};
  for (int i = 0; i < permutation.n; i++) inverse.v[permutation.v[i]] = i;
  return inverse;
}
