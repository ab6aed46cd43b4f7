// Matrix products. Each accumulates in the compute type and is rounded once, after its bias.
#include "aten/ops/linalg/matmul.h"

#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

// Appends the sizes of x's free dimensions to `sizes`, and returns where each dimension of x lies in the array of all
// the terms.
static sy_list place_dims(const sy_node *x, sy_ints batch, sy_ints contracted, sy_list *sizes) {
  sy_list places = {.n = x->type.rank};
  for (int i = 0; i < contracted.n; i++) places.v[contracted.v[i]] = i;
  for (int i = 0; i < batch.n; i++) places.v[batch.v[i]] = contracted.n + i;
  for (int d = 0; d < x->type.rank; d++) {
    if (sy_contains(batch, d) || sy_contains(contracted, d)) continue;
    places.v[d] = sizes->n;
    sy_push(sizes, x->type.dims[d]);
  }
  return places;
}

// A TPU's compiler has no dot_general of 64-bit integers, but it can multiply and add them.
static sy_node *sum_of_products(sy_node *a, sy_node *b, const sy_dot_dims *dims) {
  sy_list sizes = {0}, summed = sy_range(0, dims->lhs_contract.n);
  for (int i = 0; i < summed.n; i++) sy_push(&sizes, a->type.dims[dims->lhs_contract.v[i]]);
  for (int i = 0; i < dims->lhs_batch.n; i++) sy_push(&sizes, a->type.dims[dims->lhs_batch.v[i]]);
  sy_list left = place_dims(a, dims->lhs_batch, dims->lhs_contract, &sizes);
  sy_list right = place_dims(b, dims->rhs_batch, dims->rhs_contract, &sizes);
  a = sy_broadcast(a, SY_VIEW(sizes), SY_VIEW(left));
  return sy_reduce_by(SY_OP_ADD, sy_mul(a, sy_broadcast(b, SY_VIEW(sizes), SY_VIEW(right))), SY_VIEW(summed));
}

sy_dtype sy_product_dtype(sy_lowering *l, sy_dtype operands, const sy_arg *out_dtype) {
  sy_dtype result = sy_dtype_or(out_dtype, operands);
  if (result == operands || (result == SY_F32 && sy_is_half(operands))) return result;
  sy_fail(l, SY_INVALID, "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs, but got %s for %s",
          sy_dtype_name(result), sy_dtype_name(operands));
  return operands;
}

sy_factor sy_as_stored_factor(sy_node *matrix, int inner) {
  if (matrix->op != SY_OP_TRANSPOSE) return (sy_factor){matrix, inner};
  return (sy_factor){matrix->args[0], (int)matrix->attrs[SY_DIMS].v[inner]};
}

// Returns the product in the compute type, at the precision that suits a result of the given type.
static sy_node *contract_for(sy_lowering *l, sy_node *a, sy_node *b, const sy_dot_dims *dims, sy_dtype result) {
  sy_dtype dtype = a->type.dtype;
  if (dtype != b->type.dtype) {
    return sy_fail(l, SY_INVALID, "expected both operands to have the same dtype, but got %s and %s",
                   sy_dtype_name(dtype), sy_dtype_name(b->type.dtype));
  }
  if (dtype == SY_BOOL) return sy_fail(l, SY_INVALID, "not implemented for 'Bool'");
  bool fit = dims->lhs_batch.n == 0 || a->type.dims[0] == b->type.dims[0];
  for (int i = 0; i < dims->lhs_contract.n; i++) {
    fit = fit && a->type.dims[dims->lhs_contract.v[i]] == b->type.dims[dims->rhs_contract.v[i]];
  }
  if (!fit) {
    return sy_fail(l, SY_INVALID, "mat1 and mat2 shapes cannot be multiplied (%s and %s)", sy_show(sy_dims(a)).text,
                   sy_show(sy_dims(b)).text);
  }
  if (dtype == SY_I64 || dtype == SY_U64) return sum_of_products(a, b, dims);
  return sy_dot(a, b, dims, sy_compute_dtype(dtype), sy_precision_for(l, result));
}

static sy_node *contract(sy_lowering *l, sy_node *a, sy_node *b, const sy_dot_dims *dims) {
  return contract_for(l, a, b, dims, a->type.dtype);
}

// A row's `variant` holds the ranks of the two operands as its decimal digits.
enum { DOT = 11, MV = 21, MM = 22, BMM = 33 };

static sy_node *product(sy_lowering *l, const sy_arg *a, const sy_arg *b, sy_dtype result) {
  int ranks = sy_current_op(l)->variant, left = ranks / 10, right = ranks % 10;
  if (sy_sizes_of(a).n != left || sy_sizes_of(b).n != right) {
    return sy_fail(l, SY_INVALID, "expected %d-D and %d-D tensors, but got %d-D and %d-D", left, right,
                   sy_sizes_of(a).n, sy_sizes_of(b).n);
  }
  sy_ints batch = ranks == BMM ? SY_INTS(0) : SY_NO_INTS;
  sy_dot_dims dims = {batch, batch, SY_INTS(left - 1), SY_INTS(batch.n)};
  return contract_for(l, sy_read(l, a), sy_read(l, b), &dims, result);
}

static void lower_product(sy_lowering *l, const sy_arg *a) {
  sy_dtype result = sy_product_dtype(l, sy_dtype_of(&a[0]), &a[2]);
  sy_yield(l, sy_cast(product(l, &a[0], &a[1], result), result));
}

static void lower_conjugate_product(sy_lowering *l, const sy_arg *a) {
  sy_arg conjugate = a[0];
  conjugate.conjugated = !conjugate.conjugated;
  sy_yield(l, sy_cast(product(l, &conjugate, &a[1], sy_dtype_of(&a[0])), sy_dtype_of(&a[0])));
}

static sy_node *scaled(sy_lowering *l, sy_node *x, const sy_arg *factor) {
  return !factor || sy_is_fixed_at(factor, 1) ? x : sy_mul(x, sy_read_as(l, factor, x->type.dtype));
}

// With a factor of 0 the addend is not read, so that a NaN in it does not reach the result.
static void yield_sum(sy_lowering *l, sy_node *y, sy_dtype operands, sy_dtype dtype, const sy_arg *addend,
                      const sy_arg *factor) {
  if (sy_given(addend)) {
    SY_EXPECT(l, sy_dtype_of(addend) == dtype || sy_dtype_of(addend) == operands,
              "expected the bias to have dtype %s, but got %s", sy_dtype_name(dtype),
              sy_dtype_name(sy_dtype_of(addend)));
    if (!factor || !sy_is_fixed_at(factor, 0)) {
      y = sy_add(y, sy_expand_checked(l, scaled(l, sy_read_as(l, addend, y->type.dtype), factor), sy_dims(y)));
    }
  }
  sy_yield(l, sy_cast(y, dtype));
}

static void lower_add_product(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[1]);
  yield_sum(l, scaled(l, product(l, &a[1], &a[2], dtype), &a[4]), dtype, dtype, &a[0], &a[3]);
}

static void lower_add_product_as(sy_lowering *l, const sy_arg *a) {
  sy_dtype operands = sy_dtype_of(&a[1]), result = sy_product_dtype(l, operands, &a[3]);
  yield_sum(l, scaled(l, product(l, &a[1], &a[2], result), &a[5]), operands, result, &a[0], &a[4]);
}

static void lower_add_summed_products(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, sy_sizes_of(&a[1]).n == 3 && sy_sizes_of(&a[2]).n == 3, "expected 3-D batches");
  sy_dot_dims dims = {.lhs_contract = SY_INTS(0, 2), .rhs_contract = SY_INTS(0, 1)};
  sy_node *y = contract(l, sy_read(l, &a[1]), sy_read(l, &a[2]), &dims);
  yield_sum(l, scaled(l, y, &a[4]), sy_dtype_of(&a[1]), sy_dtype_of(&a[1]), &a[0], &a[3]);
}

static void lower_linear(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_read(l, &a[0]), *weight = sy_read(l, &a[1]);
  SY_EXPECT(l, x->type.rank >= 1 && (weight->type.rank == 1 || weight->type.rank == 2),
            "expected an input of at least 1-D and a 1-D or 2-D weight, but got %d-D and %d-D", x->type.rank,
            weight->type.rank);
  sy_dot_dims dims = {.lhs_contract = SY_INTS(x->type.rank - 1), .rhs_contract = SY_INTS(weight->type.rank - 1)};
  yield_sum(l, contract(l, x, weight, &dims), x->type.dtype, x->type.dtype, &a[2], NULL);
}

static void lower_linear_backward(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_conj(sy_read(l, &a[0])), *gradient = sy_read(l, &a[1]), *weight = sy_conj(sy_read(l, &a[2]));
  SY_EXPECT(l, x->type.rank >= 1 && weight->type.rank >= 1, "expected tensors of at least 1-D");
  const int64_t *wanted = a[3].ints;
  sy_list rows = sy_range(0, x->type.rank - 1), features = sy_range(rows.n, gradient->type.rank);
  sy_list outputs = sy_range(0, weight->type.rank - 1);
  sy_dot_dims to_input = {.lhs_contract = SY_VIEW(features), .rhs_contract = SY_VIEW(outputs)};
  sy_dot_dims to_weight = {.lhs_contract = SY_VIEW(rows), .rhs_contract = SY_VIEW(rows)};
  sy_yield(l, wanted[0] ? sy_cast(contract(l, gradient, weight, &to_input), x->type.dtype) : NULL);
  sy_yield(l, wanted[1] ? sy_cast(contract(l, gradient, x, &to_weight), x->type.dtype) : NULL);
  sy_node *wide = sy_widen(gradient);
  sy_yield(l, wanted[2] ? sy_cast(sy_reduce_by(SY_OP_ADD, wide, SY_VIEW(rows)), x->type.dtype) : NULL);
}

const sy_aten_op sy_matmul_ops[] = {
    {"dot", "Tensor self, Tensor tensor", lower_product, .variant = DOT, .contracts = true},
    {"vdot", "Tensor self, Tensor other", lower_conjugate_product, .variant = DOT, .contracts = true},
    {"mv", "Tensor self, Tensor vec", lower_product, .variant = MV, .contracts = true},
    {"mm", "Tensor self, Tensor mat2", lower_product, .variant = MM, .contracts = true},
    {"mm.dtype", "Tensor self, Tensor mat2, ScalarType out_dtype", lower_product, .variant = MM, .contracts = true},
    {"bmm", "Tensor self, Tensor mat2", lower_product, .variant = BMM, .contracts = true},
    {"bmm.dtype", "Tensor self, Tensor mat2, ScalarType out_dtype", lower_product, .variant = BMM, .contracts = true},
    {"addmv", "Tensor self, Tensor mat, Tensor vec, multiplier Scalar beta, multiplier Scalar alpha", lower_add_product,
     MV, .contracts = true},
    {"addmm", "Tensor self, Tensor mat1, Tensor mat2, multiplier Scalar beta, multiplier Scalar alpha",
     lower_add_product, MM, .contracts = true},
    {"baddbmm", "Tensor self, Tensor batch1, Tensor batch2, multiplier Scalar beta, multiplier Scalar alpha",
     lower_add_product, BMM, .contracts = true},
    {"addmm.dtype",
     "Tensor self, Tensor mat1, Tensor mat2, ScalarType out_dtype, multiplier Scalar beta, multiplier Scalar alpha",
     lower_add_product_as, MM, .contracts = true},
    {"baddbmm.dtype",
     "Tensor self, Tensor batch1, Tensor batch2, ScalarType out_dtype, multiplier Scalar beta, "
     "multiplier Scalar alpha",
     lower_add_product_as, BMM, .contracts = true},
    {"addbmm", "Tensor self, Tensor batch1, Tensor batch2, multiplier Scalar beta, multiplier Scalar alpha",
     lower_add_summed_products, .contracts = true},
    {"linear", "Tensor input, Tensor weight, Tensor? bias", lower_linear, .contracts = true},
    {"linear_backward",
     "Tensor self, Tensor grad_output, Tensor weight, bool[] output_mask -> (Tensor, Tensor, Tensor)",
     lower_linear_backward, .contracts = true},
    {0},
};
