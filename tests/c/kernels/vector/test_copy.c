#include "support.h"

static const sy_dtype WIDTHS[] = {SY_U8, SY_U16, SY_U32, SY_U64, SY_C128};

static void check(array from, array to) {
  sy_copy copy = {.element_bytes = sy_dtype_bytes(from.dtype), .rank = from.rank};
  const size_t bytes = (size_t)copy.element_bytes, span = (size_t)(to.end - to.start);
  memcpy(copy.sizes, from.sizes, sizeof from.sizes);
  memcpy(copy.from_strides, from.strides, sizeof from.strides);
  memcpy(copy.to_strides, to.strides, sizeof to.strides);
  sy_copy_simplify(&copy);
  for (char *word = from.start; word < from.end; word += 8) memcpy(word, &(uint64_t){random_bits()}, 8);
  for (int64_t i = 0; i < from.count; i++) memcpy(array_at(&to, i), array_at(&from, i), bytes);
  char *expected = malloc(span);
  memcpy(expected, to.start, span);
  for (int t = 0; table(t); t++) {
    for (int p = 0; p < POOLS; p++) {
      memset(to.start, 0xff, span);
      sy_copy_run(&(sy_machine){table(t), pool(p)}, &copy, to.data, from.data);
      CHECK(memcmp(to.start, expected, span) == 0);
    }
  }
  free(expected);
  array_free(&from), array_free(&to);
}

static void check_transposition(sy_dtype dtype, int64_t rows, int64_t columns) {
  const int64_t sizes[] = {2, rows, columns};
  check(array_new(dtype, 3, sizes, (int[]){0, 2, 1}, DENSE), array_new(dtype, 3, sizes, NULL, DENSE));
}

static void transpositions_with_every_tail(void) {
  for (int rows = 1; rows <= 34; rows++) {
    for (int columns = 1; columns <= 34; columns++)
      check_transposition(WIDTHS[1 + (rows + columns) % 2], rows, columns);
  }
}

static void large_transpositions(void) {
  for (int i = 0; i < SY_COUNT(WIDTHS); i++) check_transposition(WIDTHS[i], 150, 270);
  for (int side = 2; side <= 3; side++) {
    check_transposition(SY_U16, 40001, side);
    check_transposition(SY_U32, side, 20001);
  }
}

static void any_strides(void) {
  for (int i = 0; i < 1200; i++) {
    const int rank = (int)random_between(0, ARRAY_RANK);
    int64_t sizes[ARRAY_RANK];
    int from[ARRAY_RANK], to[ARRAY_RANK];
    for (int d = 0; d < rank; d++) sizes[d] = random_between(i % 40 != 0, d < 2 ? 80 / rank / rank + 1 : 4);
    random_order(rank, from), random_order(rank, to);
    check(array_new(WIDTHS[i % 5], rank, sizes, from, (layout)random_between(DENSE, REPEATING)),
          array_new(WIDTHS[i % 5], rank, sizes, i % 2 ? from : to, (layout)random_between(DENSE, SCATTERED)));
  }
}

static void long_lines(void) {
  for (int i = 0; i < 8; i++) {
    const int64_t sizes[] = {i % 2 ? 2 : 900, i % 2 ? 70001 : 100};
    check(array_new(SY_U32, 2, sizes, NULL, (layout)(i / 2)), array_new(SY_U32, 2, sizes, NULL, DENSE));
  }
}

static void contiguous_dimensions_merge(void) {
  sy_copy copy = {4, 4, {3, 1, 5, 7}, {1, 99, 21, 3}, {1, 0, 21, 3}};
  sy_copy_simplify(&copy);
  CHECK(copy.rank == 1 && copy.sizes[0] == 105 && copy.from_strides[0] == 1 && copy.to_strides[0] == 1);
}

int main(void) {
  RUN(transpositions_with_every_tail);
  RUN(large_transpositions);
  RUN(any_strides);
  RUN(long_lines);
  RUN(contiguous_dimensions_merge);
  return check_summary();
}
