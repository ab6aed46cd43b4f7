// Reading and writing along one dimension: embedding, index_select, gather, scatter, index_add and their kin.
#include "aten/ops/common/indices.h"
#include "aten/ops/common/selection.h"
#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

static void lower_embedding(sy_lowering *l, const sy_arg *a) {
  sy_node *weight = sy_read(l, &a[0]);
  SY_EXPECT(l, weight->type.rank == 2, "'weight' must be 2-D");
  sy_yield(l, sy_take(weight, 0, sy_read_indices(l, &a[1], weight->type.dims[0], false)));
}

// The arguments self, dim and index that all of these ops start with. Tensors of rank 0 count as vectors.
typedef struct along {
  sy_node *x, *index;
  int dim;
} along;

static along read_along(sy_lowering *l, const sy_arg *a, bool wrap) {
  along it = {.x = sy_at_least_1d(sy_read(l, &a[0]))};
  it.dim = sy_wrap_dim(l, a[1].integer, it.x->type.rank);
  it.index = sy_at_least_1d(sy_read_indices(l, &a[2], it.x->type.dims[it.dim], wrap));
  return it;
}

static along read_along_vector(sy_lowering *l, const sy_arg *a, bool wrap) {
  along it = read_along(l, a, wrap);
  if (it.index->type.rank != 1) sy_fail(l, SY_INVALID, "Index is supposed to be a vector");
  return it;
}

static void lower_index_select(sy_lowering *l, const sy_arg *a) {
  along it = read_along_vector(l, a, false);
  if (sy_failed(l)) return;
  sy_node *y = sy_take(it.x, it.dim, it.index);
  sy_yield(l, sy_sizes_of(&a[0]).n ? y : sy_reshape(y, SY_NO_INTS));
}

static sy_list sizes_of_slices(const along *it) {
  sy_list sizes = sy_list_of(sy_dims(it->x));
  sizes.v[it->dim] = it->index->type.dims[0];
  return sizes;
}

// Reads a source that has one slice for each index.
static sy_node *read_slices(sy_lowering *l, const sy_arg *arg, const along *it) {
  sy_list sizes = sizes_of_slices(it);
  sy_node *source = sy_at_least_1d(sy_read_source(l, arg, it->x->type.dtype));
  if (sy_ints_equal(sy_dims(source), SY_VIEW(sizes))) return source;
  return sy_fail(l, SY_INVALID, "expected a source of size %s, but got %s", sy_show(SY_VIEW(sizes)).text,
                 sy_show(sy_dims(source)).text);
}

enum { COPY, ADD, FILL };

static void lower_index_write(sy_lowering *l, const sy_arg *a) {
  int kind = sy_current_op(l)->variant;
  along it = read_along_vector(l, a, kind == FILL);
  sy_dtype dtype = it.x->type.dtype;
  sy_list sizes = sizes_of_slices(&it);
  SY_EXPECT(l, kind != FILL || sy_sizes_of(&a[3]).n == 0, "only a 0-dimensional value tensor is supported");
  sy_node *source =
      kind == FILL ? sy_expand(sy_read_fill(l, &a[3], dtype), SY_VIEW(sizes)) : read_slices(l, &a[3], &it);
  if (kind == ADD && !sy_is_fixed_at(&a[4], 1)) {
    sy_dtype wide = sy_compute_dtype(dtype);
    source = sy_mul(sy_convert(source, wide), sy_read_as(l, &a[4], wide));
  }
  sy_selection s = sy_select_slices(it.x, it.dim, it.index);
  sy_combining how = {.op = kind == ADD ? SY_OP_ADD : SY_OP_PARAMETER};
  sy_yield(l, sy_reshape(sy_put_selected(it.x, &s, source, how), sy_sizes_of(&a[0])));
}

// Whether the index is nowhere larger than x, except along `free`.
static bool fits_within(const sy_node *index, const sy_node *x, int free) {
  bool fits = index->type.rank == x->type.rank;
  for (int d = 0; fits && d < x->type.rank; d++) fits = d == free || index->type.dims[d] <= x->type.dims[d];
  return fits;
}

static along read_along_elements(sy_lowering *l, const sy_arg *a) {
  along it = read_along(l, a, false);
  if (sy_type_count(&it.index->type) > 0 && !fits_within(it.index, it.x, it.dim)) {
    sy_fail(l, SY_INVALID, "Expected index %s to be no larger than self %s apart from dimension %d",
            sy_show(sy_dims(it.index)).text, sy_show(sy_dims(it.x)).text, it.dim);
  }
  return it;
}

static void lower_gather(sy_lowering *l, const sy_arg *a) {
  along it = read_along_elements(l, a);
  sy_yield(l, sy_reshape(sy_take_along(it.x, it.dim, it.index), sy_sizes_of(&a[2])));
}

// Reads a source that has one update for each index.
static sy_node *read_elements(sy_lowering *l, const sy_arg *arg, const along *it) {
  sy_node *source = sy_read_source(l, arg, it->x->type.dtype);
  if (sy_type_count(&it->index->type) == 0)
    return sy_splat_int(source->func, source->type.dtype, sy_dims(it->index), 0);
  source = arg->kind == SY_ARG_TENSOR ? sy_at_least_1d(source) : sy_expand(source, sy_dims(it->index));
  if (!fits_within(it->index, source, -1)) {
    return sy_fail(l, SY_INVALID, "Expected index %s to be no larger than src %s", sy_show(sy_dims(it->index)).text,
                   sy_show(sy_dims(source)).text);
  }
  sy_list zeros = sy_repeated(source->type.rank, 0);
  return sy_slice(source, SY_VIEW(zeros), sy_dims(it->index), SY_NO_INTS);
}

static void lower_scatter(sy_lowering *l, const sy_arg *a) {
  sy_op op = (sy_op)sy_current_op(l)->variant;
  if (sy_given(&a[4])) {
    SY_EXPECT(l, sy_text_is(&a[4], "add") || sy_text_is(&a[4], "multiply"),
              "reduce argument must be either add or multiply.");
    op = sy_text_is(&a[4], "add") ? SY_OP_ADD : SY_OP_MULTIPLY;
  }
  along it = read_along_elements(l, a);
  sy_yield(l, sy_reshape(sy_put_along(it.x, it.dim, it.index, read_elements(l, &a[3], &it), op), sy_sizes_of(&a[0])));
}

enum { SLICES, ELEMENTS };

// Lowers index_reduce and scatter_reduce.
static void lower_reduce_into(sy_lowering *l, const sy_arg *a) {
  bool sliced = sy_current_op(l)->variant == SLICES, mean = sy_text_is(&a[4], "mean"), with_self = sy_flag(&a[5]);
  sy_op op = mean || (!sliced && sy_text_is(&a[4], "sum")) ? SY_OP_ADD : SY_OP_MULTIPLY;
  if (sy_text_is(&a[4], "amax") || sy_text_is(&a[4], "max")) op = SY_OP_MAXIMUM;
  if (sy_text_is(&a[4], "amin") || sy_text_is(&a[4], "min")) op = SY_OP_MINIMUM;
  SY_EXPECT(l, op != SY_OP_MULTIPLY || sy_text_is(&a[4], "prod"),
            "reduce argument must be either %sprod, mean, amax or amin", sliced ? "" : "sum, ");
  along it = sliced ? read_along_vector(l, a, false) : read_along_elements(l, a);
  sy_dtype dtype = it.x->type.dtype;
  SY_EXPECT(l, mean ? dtype != SY_BOOL : !sy_is_complex(dtype) || op == SY_OP_ADD || op == SY_OP_MULTIPLY,
            "not implemented for '%s'", sy_dtype_name(dtype));
  sy_node *source = sliced ? read_slices(l, &a[3], &it) : read_elements(l, &a[3], &it);
  sy_selection s = (sliced ? sy_select_slices : sy_select_elements)(it.x, it.dim, it.index);
  sy_yield(l, sy_reshape(sy_put_selected(it.x, &s, source, (sy_combining){op, !with_self, mean}), sy_sizes_of(&a[0])));
}

static void lower_put(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_at_least_1d(sy_read(l, &a[0])), *source = sy_flatten(sy_read_source(l, &a[2], x->type.dtype));
  sy_node *index = sy_flatten(sy_read_indices(l, &a[1], sy_type_count(&x->type), true));
  SY_EXPECT_OR(SY_OUT_OF_RANGE, l, sy_same_dims(&index->type, &source->type),
               "Expected source and index to have the same number of elements");
  sy_selection s = sy_select_flat(x, x->type.rank, index);
  sy_combining how = {.op = sy_flag(&a[3]) ? SY_OP_ADD : SY_OP_PARAMETER};
  sy_yield(l, sy_reshape(sy_put_selected(x, &s, source, how), sy_sizes_of(&a[0])));
}

const sy_aten_op sy_gather_scatter_ops[] = {
    {"embedding", "Tensor weight, Tensor indices, int padding_idx, bool scale_grad_by_freq, bool sparse",
     .lower = lower_embedding},
    {"index_select", "Tensor self, int dim, Tensor index", .lower = lower_index_select},
    {"index_copy", "Tensor self, int dim, Tensor index, Tensor source", lower_index_write, .variant = COPY},
    {"index_add", "Tensor self, int dim, Tensor index, Tensor source, multiplier Scalar alpha", lower_index_write,
     .variant = ADD},
    {"index_fill.int_Scalar index_fill.int_Tensor", "Tensor self, int dim, Tensor index, fill Tensor|Scalar value",
     lower_index_write, .variant = FILL},
    {"gather", "Tensor self, int dim, Tensor index, bool sparse_grad", .lower = lower_gather},
    {"scatter.src", "Tensor self, int dim, Tensor index, Tensor src", lower_scatter, .variant = SY_OP_PARAMETER},
    {"scatter.value", "Tensor self, int dim, Tensor index, fill Scalar value", lower_scatter,
     .variant = SY_OP_PARAMETER},
    {"scatter.reduce", "Tensor self, int dim, Tensor index, Tensor src, str reduce", lower_scatter,
     .variant = SY_OP_PARAMETER},
    {"scatter.value_reduce", "Tensor self, int dim, Tensor index, fill Scalar value, str reduce", lower_scatter,
     .variant = SY_OP_PARAMETER},
    {"scatter_add", "Tensor self, int dim, Tensor index, Tensor src", lower_scatter, .variant = SY_OP_ADD},
    {"scatter_reduce.two", "Tensor self, int dim, Tensor index, Tensor src, str reduce, bool include_self",
     lower_reduce_into, .variant = ELEMENTS},
    {"index_reduce", "Tensor self, int dim, Tensor index, Tensor source, str reduce, bool include_self",
     lower_reduce_into, .variant = SLICES},
    {"put", "Tensor self, Tensor index, Tensor source, bool accumulate", .lower = lower_put},
    {0},
};
