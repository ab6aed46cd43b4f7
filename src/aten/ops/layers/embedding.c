// The gradient of embedding, and embedding_bag with its gradients.
#include <math.h>

#include "aten/ops/common/floats.h"
#include "aten/ops/common/indices.h"
#include "aten/ops/common/selection.h"
#include "aten/ops/common/tables.h"
#include "ir/algorithms/loop.h"
#include "ir/algorithms/nodes.h"

// Reads indices into a table's rows as a vector. The padding row becomes -1, which a scatter drops.
static sy_node *read_rows(sy_lowering *l, const sy_arg *indices, int64_t rows, const sy_arg *padding) {
  sy_node *index = sy_flatten(sy_read_indices(l, indices, rows, false));
  return sy_select(sy_is(index, SY_EQ, (double)padding->integer), sy_like(index, -1), index);
}

static sy_node *take_rows(sy_node *x, sy_node *index) { return sy_take(x, 0, sy_max(index, sy_like(index, 0))); }

static sy_node *count_by(sy_node *index, int64_t count) {
  return sy_put(sy_splat_int(index->func, index->type.dtype, SY_INTS(count), 0), 0, index, sy_like(index, 1),
                SY_OP_ADD);
}

static sy_node *for_each_column(sy_node *x, const sy_node *like) { return sy_broadcast_along(x, sy_dims(like), 0); }

// Divides each row by its count, unless that is 0.
static sy_node *averaged(sy_node *totals, sy_node *counts) {
  return sy_div(totals, for_each_column(sy_convert(sy_max(counts, sy_like(counts, 1)), totals->type.dtype), totals));
}

// Returns a table of `rows` rows, each of which is the sum or the mean of the vectors that have its index.
static sy_node *sum_by(sy_node *index, int64_t rows, sy_node *vectors, bool mean, sy_dtype dtype) {
  sy_node *zeros = sy_splat(index->func, dtype, SY_INTS(rows, vectors->type.dims[1]), 0);
  sy_selection s = sy_select_slices(zeros, 0, index);
  return sy_put_selected(zeros, &s, vectors, (sy_combining){SY_OP_ADD, mean, mean});
}

// The arguments are the gradient, the indices, the number of rows, the padding row, and whether to scale by frequency.
static void lower_embedding_backward(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, a[0].tensor.rank > 0 && a[2].integer >= 0, "expected a gradient of at least 1-D, and a number of rows");
  int64_t rows = a[2].integer, width = a[0].tensor.sizes[a[0].tensor.rank - 1];
  sy_node *index = read_rows(l, &a[1], rows, &a[3]);
  sy_node *gradient = sy_reshape(sy_widen(sy_read_floats(l, &a[0])), SY_INTS(index->type.dims[0], width));
  if (!sy_failed(l)) sy_yield(l, sum_by(index, rows, gradient, sy_flag(&a[4]), sy_dtype_of(&a[0])));
}

enum { SUM, MEAN, MAX };

// A pass over the indices. One vector for each index may be far more memory than the op's operands and results take, so
// many indices are handled in a loop, one block at a time.
typedef struct pass {
  bool loops;
  sy_blocks blocks;
} pass;

enum { BLOCK_ELEMENTS = 1 << 20 };

// Begins a pass, which needs no loop if the vectors have at most `room` elements.
static pass begin_pass(const sy_node *index, int64_t width, int64_t room) {
  int64_t count = index->type.dims[0], rows = sy_max64(BLOCK_ELEMENTS / sy_max64(width, 1), 1);
  if (count <= rows || count * width <= room || count > INT32_MAX) return (pass){0};
  return (pass){true, sy_blocks_begin(index->func, count, rows)};
}

static sy_node *whole(pass *p, sy_node *x) { return p->loops ? sy_loop_carry(&p->blocks.loop, x) : x; }

static sy_node *block(pass *p, sy_node *x) { return p->loops ? sy_blocks_take(&p->blocks, x, 0) : x; }

static sy_node *places_in(const pass *p, const sy_node *x) {
  return p->loops ? sy_add(sy_iota_like(x, 0), p->blocks.start) : sy_iota_like(x, 0);
}

// Returns a block of a scatter's target rows, with -1 where the block overlaps another.
static sy_node *own_block(pass *p, sy_node *to) {
  to = block(p, to);
  if (!p->loops) return to;
  return sy_select(sy_compare(SY_GE, places_in(p, to), p->blocks.loop.counter), to, sy_like(to, -1));
}

// Ends the pass with a scatter of each block into one array.
static sy_node *end_pass(pass *p, sy_node *initial, sy_node *to, sy_node *updates, sy_op op) {
  sy_node *so_far = whole(p, initial), *next = sy_put(so_far, 0, to, updates, op);
  if (!p->loops) return next;
  sy_loop_set(&p->blocks.loop, so_far, next);
  sy_loop_end(&p->blocks.loop);
  return sy_loop_result(&p->blocks.loop, so_far);
}

// Gathers a block of the table's rows in the compute type, times their weights unless those are NULL.
static sy_node *vectors_in(pass *p, sy_node *table, sy_node *from, sy_node *weights) {
  table = whole(p, table);
  sy_node *vectors = sy_widen(take_rows(table, block(p, from)));
  return weights ? sy_mul(vectors, for_each_column(block(p, weights), vectors)) : vectors;
}

// Row `to` of the result is the sum or the mean of the table's rows `from`, each times its weight.
static sy_node *sum_rows(sy_node *table, sy_node *from, sy_node *weights, sy_node *to, int64_t rows, bool mean,
                         sy_dtype dtype) {
  int64_t width = table->type.dims[1];
  pass p = begin_pass(from, width, rows * width / 8);
  sy_node *vectors = vectors_in(&p, table, from, weights);
  if (!p.loops) return sum_by(to, rows, vectors, mean, dtype);
  sy_node *zeros = sy_splat(table->func, vectors->type.dtype, SY_INTS(rows, width), 0);
  sy_node *totals = end_pass(&p, zeros, own_block(&p, to), vectors, SY_OP_ADD);
  return sy_convert(mean ? averaged(totals, count_by(to, rows)) : totals, dtype);
}

static sy_node *read_weights(sy_lowering *l, const sy_arg *weights, const sy_node *table) {
  return sy_given(weights) ? sy_read_as(l, weights, sy_compute_dtype(table->type.dtype)) : NULL;
}

// Returns the bag of each index, or -1 if the index is padding or comes after the last bag.
static sy_node *find_bags(sy_lowering *l, const sy_arg *offsets, int64_t bags, sy_node *index) {
  int64_t count = index->type.dims[0], given = offsets->tensor.sizes[0];
  sy_node *starts = sy_read_indices(l, offsets, count + 1, false);
  sy_node *falls = sy_compare(SY_GT, sy_pad_along(starts, 0, 1, -1, 0), starts);
  sy_node *late = sy_is(sy_slice_along(starts, 0, 0, sy_min64(given, 1)), SY_NE, 0);
  sy_fail_if(l, sy_concatenate(2, (sy_node *[]){falls, late}, 0), SY_INVALID, "offsets must rise from 0");
  sy_node *bag = sy_plus(sy_scan_by(SY_OP_ADD, count_by(starts, count), 0), -1);
  return sy_select(sy_and(sy_is(index, SY_GE, 0), sy_is(bag, SY_LT, (double)bags)), bag, sy_like(bag, -1));
}

static sy_node *greatest_in_bags(sy_node *table, sy_node *index, sy_node *bag, int64_t bags) {
  pass p = begin_pass(index, table->type.dims[1], 0);
  sy_node *vectors = vectors_in(&p, table, index, NULL);
  sy_node *lowest = sy_splat(table->func, vectors->type.dtype, SY_INTS(bags, table->type.dims[1]), -INFINITY);
  return end_pass(&p, lowest, block(&p, bag), vectors, SY_OP_MAXIMUM);
}

// Returns the row of the table from which each element of each bag came, the first among equals, or -1 for an empty
// bag.
static sy_node *winners(sy_node *greatest, sy_node *table, sy_node *index, sy_node *bag) {
  int64_t count = index->type.dims[0];
  pass p = begin_pass(index, table->type.dims[1], 0);
  sy_node *vectors = vectors_in(&p, table, index, NULL), *to = block(&p, bag), *place = places_in(&p, vectors);
  sy_node *wins = sy_compare(SY_EQ, vectors, take_rows(whole(&p, greatest), to));
  sy_node *none = sy_splat_int(table->func, place->type.dtype, sy_dims(greatest), count);
  place = sy_select(sy_or(wins, sy_is_nan(vectors)), place, sy_like_int(place, count));
  return sy_take(sy_plus(sy_pad_along(sy_plus(index, 1), 0, 0, 1, 0), -1), 0,
                 end_pass(&p, none, to, place, SY_OP_MINIMUM));
}

// The arguments are the table, indices, offsets, scale_grad_by_freq, mode, sparse, the weight of each index, whether
// the offsets include the end of the last bag, and the padding row.
static void lower_bag(sy_lowering *l, const sy_arg *a) {
  int64_t mode = a[4].integer;
  sy_node *table = sy_read_floats(l, &a[0]);
  SY_EXPECT(l, table->type.rank == 2 && a[1].tensor.rank == 1 && a[2].tensor.rank == 1,
            "expected a 2-D weight, and 1-D indices and offsets");
  SY_EXPECT(l, mode >= SUM && mode <= MAX, "mode has to be one of sum, mean or max");
  SY_EXPECT(l, !sy_given(&a[6]) || (mode == SUM && sy_ints_equal(sy_sizes_of(&a[6]), sy_sizes_of(&a[1]))),
            "per_sample_weights need mode='sum', and one weight for each index");
  int64_t bags = a[2].tensor.sizes[0] - sy_flag(&a[7]);
  SY_EXPECT(l, bags >= 0, "include_last_offset: number of offset should be at least 1");
  sy_node *index = read_rows(l, &a[1], table->type.dims[0], &a[8]), *bag = find_bags(l, &a[2], bags, index);
  if (sy_failed(l)) return;
  sy_node *y, *rows = sy_slice_along(index, 0, 0, 0), *sizes = count_by(bag, bags);
  if (mode == MAX) {
    y = greatest_in_bags(table, index, bag, bags);
    rows = winners(y, table, index, bag);
    y = sy_select(sy_is(rows, SY_GE, 0), y, sy_like(y, 0));
  } else {
    y = sum_rows(table, index, read_weights(l, &a[6], table), bag, bags, mode == MEAN, table->type.dtype);
  }
  sy_dtype integer = sy_dtype_of(&a[1]);
  sy_yield(l, sy_convert(y, table->type.dtype));
  sy_yield(l, sy_convert(bag, integer));
  sy_yield(l, sy_convert(sy_pad_along(sizes, 0, 0, sy_flag(&a[7]), 0), integer));
  sy_yield(l, sy_convert(rows, integer));
}

// The arguments are the gradient, indices, offsets, the forward op's three other results, the number of rows, whether
// to scale by frequency, the mode, whether it is sparse, the weight of each index, and the padding row.
static void lower_bag_backward(sy_lowering *l, const sy_arg *a) {
  SY_SUPPORT(l, !sy_flag(&a[9]), "sparse gradients are not lowered");
  sy_node *gradient = sy_widen(sy_read_floats(l, &a[0]));
  SY_EXPECT(l, gradient->type.rank == 2 && a[6].integer >= 0, "expected a 2-D gradient, and a number of rows");
  int64_t rows = a[6].integer, bags = gradient->type.dims[0], width = gradient->type.dims[1];
  if (a[8].integer == MAX) {
    sy_node *zeros = sy_splat(gradient->func, sy_dtype_of(&a[0]), SY_INTS(rows, width), 0);
    sy_yield(l, sy_put_along(zeros, 0, sy_read_as(l, &a[5], sy_index_dtype(rows)), gradient, SY_OP_ADD));
    return;
  }
  sy_node *bag = sy_read_as(l, &a[3], sy_index_dtype(bags)), *index = read_rows(l, &a[1], rows, &a[11]);
  if (a[8].integer == MEAN) gradient = averaged(gradient, count_by(bag, bags));
  index = sy_select(sy_is(bag, SY_GE, 0), index, sy_like(index, -1));
  sy_node *weights = read_weights(l, &a[10], gradient);
  sy_yield(l, sum_rows(gradient, bag, weights, index, rows, sy_flag(&a[7]), sy_dtype_of(&a[0])));
}

// The arguments are the gradient, the table, indices, offsets, the bag of each index, the mode and the padding row.
static void lower_bag_weights_backward(sy_lowering *l, const sy_arg *a) {
  sy_node *gradient = sy_widen(sy_read_floats(l, &a[0])), *table = sy_read_floats(l, &a[1]);
  SY_EXPECT(l, gradient->type.rank == 2 && table->type.rank == 2, "expected a 2-D gradient and weight");
  sy_node *bag = sy_read_as(l, &a[4], sy_index_dtype(gradient->type.dims[0]));
  sy_node *index = read_rows(l, &a[2], table->type.dims[0], &a[6]);
  pass p = begin_pass(index, table->type.dims[1], 0);
  sy_node *vectors = vectors_in(&p, table, index, NULL);
  sy_node *totals = sy_reduce_by(SY_OP_ADD, sy_mul(vectors, vectors_in(&p, gradient, bag, NULL)), SY_INTS(1));
  if (p.loops) {
    totals = sy_blocks_put(&p.blocks, totals, 0);
    sy_loop_end(&p.blocks.loop);
    totals = sy_loop_result(&p.blocks.loop, totals);
  }
  sy_yield(l, sy_convert(sy_select(sy_is(bag, SY_GE, 0), totals, sy_like(totals, 0)), sy_dtype_of(&a[0])));
}

const sy_aten_op sy_embedding_ops[] = {
    {"embedding_dense_backward",
     "Tensor grad_output, Tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq",
     .lower = lower_embedding_backward},
    {"_embedding_bag _embedding_bag_forward_only",
     "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq, int mode, bool sparse, "
     "Tensor? per_sample_weights, bool include_last_offset, int padding_idx -> (Tensor, Tensor, Tensor, Tensor)",
     .lower = lower_bag},
    {"_embedding_bag_backward",
     "Tensor grad, Tensor indices, Tensor offsets, Tensor offset2bag, Tensor bag_size, Tensor maximum_indices, "
     "int num_weights, bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, int padding_idx",
     .lower = lower_bag_backward},
    {"_embedding_bag_per_sample_weights_backward",
     "Tensor grad, Tensor weight, Tensor indices, Tensor offsets, Tensor offset2bag, int mode, int padding_idx",
     .lower = lower_bag_weights_backward},
    {0},
};
