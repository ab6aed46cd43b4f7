// How a strided view lies in its cell, in terms that StableHLO can express.
#pragma once

#include "aten/tensor/tensor.h"

typedef enum sy_view_kind {
  SY_VIEW_EMPTY,
  SY_VIEW_WHOLE,     // every element of the cell, once
  SY_VIEW_GRID,      // a slice of the cell, reshaped to `extents`
  SY_VIEW_WINDOW,    // the same, of the `window` elements from the offset on
  SY_VIEW_SCATTERED, // anything else, overlapping windows for one
} sy_view_kind;

typedef struct sy_view_axis {
  int64_t size, stride; // of the view
  int64_t extent, unit; // of the grid: `stride` is a multiple of `unit`, the grid's own stride
} sy_view_axis;

typedef struct sy_view_geometry {
  sy_view_kind kind;
  int64_t count;  // distinct indices, not counting dimensions of stride 0
  int64_t length; // whole elements in the cell
  int64_t window;
  // Unless the view is empty or whole, these are its dimensions by falling stride, merged where possible. A grid may
  // end in an axis of size 1.
  int naxes;
  sy_view_axis axes[SY_MAX_RANK];
} sy_view_geometry;

// Fails if the view reaches past the end of its cell.
sy_error *sy_view_analyze(const sy_tensor *tensor, sy_view_geometry *out);

static inline bool sy_view_is_partial(sy_view_kind kind) { return kind > SY_VIEW_WHOLE; }

// A small partial view is packed by a program of its own. Its consumer's program then does not depend on what it was
// taken from, such as a scheduler's table with one entry for each step.
static inline bool sy_view_is_packed(const sy_tensor *tensor, const sy_view_geometry *view) {
  return sy_view_is_partial(view->kind) && view->count <= 1024 && !sy_is_complex(tensor->dtype);
}
