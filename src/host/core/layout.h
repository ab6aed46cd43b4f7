// Where the elements of an array lie in memory, whatever its shape.
//
// A layout maps the row-major position of an element to an offset. It is a list of factors, each a size and a stride,
// from the outermost in. It does not know the array's dimensions, so a reshape leaves it alone, and one dimension may
// span several factors. No factor has size 1 and no two neighbours could be merged, so equal mappings have equal
// layouts. An empty array has no layout.
#pragma once

#include "ir/core/ir.h"

typedef struct sy_layout {
  int n;
  int64_t sizes[SY_MAX_RANK], strides[SY_MAX_RANK];
} sy_layout;

sy_layout sy_layout_line(int64_t size, int64_t stride);
bool sy_layout_push(sy_layout *layout, int64_t size, int64_t stride); // a new innermost factor; false if it is full
bool sy_layout_append(sy_layout *layout, const sy_layout *inner);
bool sy_layout_equal(const sy_layout *a, const sy_layout *b);
bool sy_layout_is_permutation(const sy_layout *layout); // it fills a dense array, in any order

static inline bool sy_layout_is_dense(const sy_layout *layout) {
  return layout->n == 0 || (layout->n == 1 && layout->strides[0] == 1);
}

// These three take sizes with the layout's own product, and fail where a size would cut a factor unevenly.
bool sy_layout_split(const sy_layout *layout, sy_ints dims, sy_layout *parts); // one part for each dimension
bool sy_layout_fit(const sy_layout *layout, sy_ints dims, int64_t *strides);   // one stride for each dimension
bool sy_layout_refine(const sy_layout *layout, int *rank, int64_t *axes);      // cuts the axes until the layout fits

// Keeps `size` elements from `start`, `step` apart, and adds the place of the first to *offset. False if no layout
// describes them.
bool sy_layout_narrow(sy_layout *layout, int64_t start, int64_t size, int64_t step, int64_t *offset);
