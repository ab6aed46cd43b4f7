#include "aten/ops/common/selection.h"

#include "aten/ops/common/sorting.h"
#include "aten/program/cast.h"
#include "aten/program/positions.h"

sy_node *sy_index_vectors(int count, sy_node **coordinates, sy_ints sizes) {
  sy_dtype dtype = SY_I32;
  for (int i = 0; i < count; i++) {
    if (coordinates[i]->type.dtype == SY_I64) dtype = SY_I64;
  }
  for (int i = 0; i < count; i++) {
    sy_node *whole = sy_expand(sy_convert(coordinates[i], dtype), sizes);
    coordinates[i] = sy_unsqueeze(whole, whole->type.rank);
  }
  return sy_concatenate(count, coordinates, sizes.n);
}

// The broadcast indices take the place of the indexed dimensions if those are adjacent, and otherwise come first.
sy_selection sy_select_windows(sy_ints sizes, sy_ints indexed, sy_node **coordinates, sy_ints batch) {
  bool adjacent = indexed.v[indexed.n - 1] - indexed.v[0] == indexed.n - 1;
  sy_selection s = {sy_index_vectors(indexed.n, coordinates, batch), sy_list_of(indexed),
                    .place = adjacent ? (int)indexed.v[0] : 0};
  for (int d = 0; d < sizes.n; d++) {
    if (d == s.place) sy_extend(&s.sizes, batch.n, batch.v);
    sy_push(&s.slice, sy_contains(indexed, d) ? 1 : sizes.v[d]);
    if (sy_contains(indexed, d)) continue;
    sy_push(&s.window, s.sizes.n);
    sy_push(&s.sizes, sizes.v[d]);
  }
  return s;
}

sy_selection sy_select_slices(const sy_node *x, int dim, sy_node *index) {
  return sy_select_windows(sy_dims(x), SY_INTS(dim), &index, sy_dims(index));
}

sy_selection sy_select_elements(const sy_node *x, int dim, sy_node *index) {
  sy_list all = sy_range(0, (int)sy_max64(index->type.rank, 1));
  sy_node *coordinates[SY_MAX_RANK];
  for (int d = 0; d < all.n; d++) coordinates[d] = d == dim ? index : sy_iota_like(index, d);
  return sy_select_windows(sy_dims(x), SY_VIEW(all), coordinates, sy_dims(index));
}

void sy_unravel(sy_node *places, sy_ints sizes, sy_node **coordinates) {
  for (int d = sizes.n - 1; d >= 0; d--) {
    sy_node *size = sy_like_int(places, sy_max64(sizes.v[d], 1));
    coordinates[d] = d ? sy_binary(SY_OP_REMAINDER, places, size) : places;
    places = sy_div(places, size);
  }
}

sy_selection sy_select_flat(const sy_node *x, int rank, sy_node *places) {
  sy_list leading = sy_range(0, (int)sy_max64(rank, 1));
  sy_node *coordinates[SY_MAX_RANK];
  sy_unravel(places, (sy_ints){leading.n, x->type.dims}, coordinates);
  return sy_select_windows(sy_dims(x), SY_VIEW(leading), coordinates, sy_dims(places));
}

static sy_ints batch_of(const sy_selection *s) { return (sy_ints){s->sizes.n - s->window.n, s->sizes.v + s->place}; }

static sy_indexing indexing_of(const sy_selection *s) {
  return (sy_indexing){SY_VIEW(s->window), SY_VIEW(s->indexed), SY_VIEW(s->indexed), batch_of(s).n};
}

static bool selects_nothing(const sy_node *x, const sy_selection *s) {
  return sy_type_count(&x->type) == 0 || sy_type_count(&s->vectors->type) == 0;
}

sy_node *sy_take_selected(sy_node *x, const sy_selection *s) {
  if (selects_nothing(x, s)) return sy_splat_int(x->func, x->type.dtype, SY_VIEW(s->sizes), 0);
  sy_indexing indexing = indexing_of(s);
  return sy_gather(x, s->vectors, &indexing, SY_VIEW(s->slice));
}

static sy_node *scatter(sy_node *x, const sy_selection *s, sy_node *updates, sy_op op) {
  sy_indexing indexing = indexing_of(s);
  return sy_scatter(x, s->vectors, sy_convert(updates, x->type.dtype), &indexing,
                    sy_combiner(x->func->module, op, x->type.dtype));
}

// Returns how many terms were combined into each element of x. It counts once for each window, and not for each of the
// window's elements.
static sy_node *count_terms(const sy_node *x, const sy_selection *s, bool without_self) {
  sy_list table = sy_list_of(sy_dims(x)), updates = s->sizes;
  for (int d = 0; d < table.n; d++) table.v[d] = sy_contains(SY_VIEW(s->indexed), d) ? table.v[d] : 1;
  for (int i = 0; i < s->window.n; i++) updates.v[s->window.v[i]] = 1;
  sy_dtype dtype = sy_index_dtype(sy_product(updates.n, updates.v) + 1);
  sy_node *counts = scatter(sy_splat_int(x->func, dtype, SY_VIEW(table), !without_self), s,
                            sy_splat_int(x->func, dtype, SY_VIEW(updates), 1), SY_OP_ADD);
  return sy_expand(sy_cast(sy_max(counts, sy_like(counts, 1)), x->type.dtype), sy_dims(x));
}

// Combines the updates into x, in the type of x.
static sy_node *combine(sy_node *x, const sy_selection *s, sy_node *updates, sy_combining how) {
  if (how.without_self) {
    x = scatter(x, s, sy_expand(sy_identity(x->func, how.op, x->type.dtype), SY_VIEW(s->sizes)), SY_OP_PARAMETER);
  }
  sy_node *total = scatter(x, s, updates, how.op);
  if (!how.mean) return total;
  sy_node *counts = count_terms(x, s, how.without_self), *mean = sy_div(total, counts);
  if (!sy_is_signed(x->type.dtype)) return mean;
  return sy_sub(mean, sy_convert(sy_compare(SY_GT, sy_mul(mean, counts), total), x->type.dtype));
}

// Returns, for each element of a vector, the index of the first element that equals it.
static sy_node *first_of_equals(sy_node *keys) {
  sy_indexed_values sorted = sy_sorted(keys, 0, false);
  sy_node *rank = sy_iota_like(keys, 0);
  sy_node *run = sy_scan_by(SY_OP_MAXIMUM, sy_select(sy_run_starts(sorted.values, 0), rank, sy_like(rank, 0)), 0);
  return sy_put(sy_like(rank, 0), 0, sorted.indices, sy_take(sorted.indices, 0, run), SY_OP_PARAMETER);
}

// Combines the updates in a copy of only the selected windows. Where several indices select one window, the first copy
// accumulates for them all.
static sy_node *combine_in_copy(sy_node *x, const sy_selection *s, sy_node *updates, sy_combining how) {
  int64_t strides[SY_MAX_RANK] = {0}, windows = 1;
  for (int i = s->indexed.n - 1; i >= 0; i--) {
    strides[s->indexed.v[i]] = windows;
    windows *= x->type.dims[s->indexed.v[i]];
  }
  sy_node *keys = sy_window_positions(s->vectors, SY_VIEW(s->indexed), sy_dims(x), strides, sy_index_dtype(windows));
  sy_node *first = first_of_equals(sy_flatten(keys));
  int64_t before = sy_product(s->place, s->sizes.v), count = first->type.dims[0];
  sy_ints sizes = SY_INTS(before, count, sy_product(s->sizes.n, s->sizes.v) / before / count);
  sy_node *copy = sy_reshape(sy_widen(sy_take_selected(x, s)), sizes);
  sy_selection firsts = sy_select_slices(copy, 1, first);
  copy = sy_convert(combine(copy, &firsts, sy_reshape(updates, sizes), how), x->type.dtype);
  return scatter(x, s, sy_reshape(sy_take_selected(copy, &firsts), SY_VIEW(s->sizes)), SY_OP_PARAMETER);
}

// The costs of sorting one index and of copying one element, in units of what one element costs in a pass over the
// whole array.
enum { SORT_COST = 64, COPY_COST = 8 };

sy_node *sy_put_selected(sy_node *x, const sy_selection *s, sy_node *updates, sy_combining how) {
  if (selects_nothing(x, s) || sy_module_failed(x->func->module)) return x;
  if (how.op == SY_OP_PARAMETER) return scatter(x, s, updates, how.op);
  sy_dtype dtype = x->type.dtype;
  // Narrow floats must be widened, complex numbers are stored as pairs, and a mean needs counts.
  bool needs_pass = sy_compute_dtype(dtype) != dtype || sy_is_complex(dtype) || how.mean;
  int64_t cost = SORT_COST * sy_product(batch_of(s).n, batch_of(s).v) + COPY_COST * sy_type_count(&updates->type);
  if (needs_pass && cost < sy_type_count(&x->type)) return combine_in_copy(x, s, updates, how);
  return sy_convert(combine(sy_widen(x), s, updates, how), dtype);
}

sy_node *sy_take_along(sy_node *x, int dim, sy_node *index) {
  if (sy_type_count(&index->type) == 0) return sy_splat_int(x->func, x->type.dtype, sy_dims(index), 0);
  sy_selection s = sy_select_elements(x, dim, index);
  return sy_take_selected(x, &s);
}

sy_node *sy_put_along(sy_node *x, int dim, sy_node *index, sy_node *updates, sy_op op) {
  sy_selection s = sy_select_elements(x, dim, index);
  return sy_put_selected(x, &s, updates, (sy_combining){.op = op});
}
