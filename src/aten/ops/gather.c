// Reading and writing along one dimension: embedding, index_select, gather, scatter, index_add and their kin.
#include "aten/nodes.h"
#include "aten/ops/indices.h"
#include "aten/ops/tables.h"
#include "aten/promote.h"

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

static sy_node *read_source(sy_lowering *l, const sy_arg *source, sy_dtype dtype) {
  if (source->kind != SY_ARG_TENSOR || source->tensor.dtype == dtype) return sy_read_as(l, source, dtype);
  return sy_fail(l, SY_INVALID, "expected the source to have dtype %s, but got %s", sy_dtype_name(dtype),
                 sy_dtype_name(source->tensor.dtype));
}

enum { COPY, ADD, FILL };

static void lower_index_write(sy_lowering *l, const sy_arg *a) {
  int kind = sy_current_op(l)->variant;
  along it = read_along_vector(l, a, kind == FILL);
  sy_dtype dtype = it.x->type.dtype;
  sy_list sizes = sy_list_of(sy_dims(it.x));
  sizes.v[it.dim] = it.index->type.dims[0];
  SY_EXPECT(l, kind != FILL || sy_sizes_of(&a[3]).n == 0, "only a 0-dimensional value tensor is supported");
  sy_node *source = kind == FILL ? sy_expand(sy_read_as(l, &a[3], dtype), SY_VIEW(sizes))
                                 : sy_at_least_1d(read_source(l, &a[3], dtype));
  SY_EXPECT(l, sy_ints_equal(sy_dims(source), SY_VIEW(sizes)), "expected a source of size %s, but got %s",
            sy_show(SY_VIEW(sizes)).text, sy_show(sy_dims(source)).text);
  if (kind == ADD && !sy_is_fixed_at(&a[4], 1)) {
    sy_dtype wide = sy_compute_dtype(dtype);
    source = sy_convert(sy_mul(sy_convert(source, wide), sy_read_as(l, &a[4], wide)), dtype);
  }
  sy_yield(l, sy_reshape(sy_put(it.x, it.dim, it.index, source, kind == ADD ? SY_OP_ADD : SY_OP_PARAMETER),
                         sy_sizes_of(&a[0])));
}

// Whether the index is nowhere larger than x, except along `free`.
static bool fits_within(const sy_node *index, const sy_node *x, int free) {
  bool fits = index->type.rank == x->type.rank;
  for (int d = 0; fits && d < x->type.rank; d++) fits = d == free || index->type.dims[d] <= x->type.dims[d];
  return fits;
}

// The full coordinates of the elements that gather and scatter address.
static sy_node *element_vectors(sy_lowering *l, const along *it) {
  if (!fits_within(it->index, it->x, it->dim)) {
    return sy_fail(l, SY_INVALID, "Expected index %s to be no larger than self %s apart from dimension %d",
                   sy_show(sy_dims(it->index)).text, sy_show(sy_dims(it->x)).text, it->dim);
  }
  sy_ints sizes = sy_dims(it->index);
  sy_node *coordinates[SY_MAX_RANK];
  for (int d = 0; d < sizes.n; d++) {
    coordinates[d] = d == it->dim ? it->index : sy_iota(sy_main(l), sy_index_dtype(sizes.v[d]), sizes, d);
  }
  return sy_index_vectors(sizes.n, coordinates, sizes);
}

static void lower_gather(sy_lowering *l, const sy_arg *a) {
  along it = read_along(l, a, false);
  if (sy_type_count(&it.index->type) == 0) {
    sy_yield(l, sy_splat_int(sy_main(l), it.x->type.dtype, sy_sizes_of(&a[2]), 0));
    return;
  }
  sy_list all = sy_range(0, it.x->type.rank), ones = sy_repeated(all.n, 1);
  sy_indexing indexing = {SY_NO_INTS, SY_VIEW(all), SY_VIEW(all), all.n};
  sy_yield(l, sy_reshape(sy_gather(it.x, element_vectors(l, &it), &indexing, SY_VIEW(ones)), sy_sizes_of(&a[2])));
}

static void lower_scatter(sy_lowering *l, const sy_arg *a) {
  sy_op op = (sy_op)sy_current_op(l)->variant;
  if (sy_given(&a[4])) {
    SY_EXPECT(l, sy_text_is(&a[4], "add") || sy_text_is(&a[4], "multiply"),
              "reduce argument must be either add or multiply.");
    op = sy_text_is(&a[4], "add") ? SY_OP_ADD : SY_OP_MULTIPLY;
  }
  along it = read_along(l, a, false);
  sy_node *y = it.x, *source = read_source(l, &a[3], y->type.dtype);
  if (sy_type_count(&it.index->type) > 0) {
    source = a[3].kind == SY_ARG_TENSOR ? sy_at_least_1d(source) : sy_expand(source, sy_dims(it.index));
    SY_EXPECT(l, fits_within(it.index, source, -1), "Expected index %s to be no larger than src %s",
              sy_show(sy_dims(it.index)).text, sy_show(sy_dims(source)).text);
    sy_list all = sy_range(0, y->type.rank), zeros = sy_repeated(all.n, 0);
    source = sy_slice(source, SY_VIEW(zeros), sy_dims(it.index), SY_NO_INTS);
    sy_indexing indexing = {SY_NO_INTS, SY_VIEW(all), SY_VIEW(all), all.n};
    y = sy_scatter(y, element_vectors(l, &it), source, &indexing, sy_combiner(y->func->module, op, y->type.dtype));
  }
  sy_yield(l, sy_reshape(y, sy_sizes_of(&a[0])));
}

const sy_aten_op sy_gather_ops[] = {
    {"embedding", .lower = lower_embedding},
    {"index_select", .lower = lower_index_select},
    {"index_copy", lower_index_write, .variant = COPY},
    {"index_add", lower_index_write, "....u", .variant = ADD},
    {"index_fill.int_Scalar index_fill.int_Tensor", lower_index_write, .variant = FILL},
    {"gather", .lower = lower_gather},
    {"scatter.src scatter.value scatter.reduce scatter.value_reduce", lower_scatter, .variant = SY_OP_PARAMETER},
    {"scatter_add", lower_scatter, .variant = SY_OP_ADD},
    {0},
};
