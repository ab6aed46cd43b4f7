// dot_general and the quantised linear layers, each as one call of a matmul kernel. That kernel also adds the bias,
// narrows, and writes in the result's order.
//
// A dot of i8 or u8, or of wider integers that were converted from those, goes to the 8-bit kernels and is exact.
#include "host/exec/ops/products.h"
#include "host/lower/dequantize.h"
#include "host/lower/ops.h"
#include "ir/core/composites.h"

// Rows that lie in runs shorter than this are copied together, not multiplied run by run.
enum { SHORTEST_RUN = 64 };
enum { C, A, B, BIAS, MATRICES };

sy_dtype sy_factor_dtype(const sy_value *a, const sy_value *b, sy_dtype result) {
  if (!sy_is_float(result)) return sy_dtype_bytes(result) > 4 ? SY_I64 : SY_I32;
  sy_dtype left = sy_stored_dtype(a), right = sy_stored_dtype(b);
  if (result == SY_F64 || left == SY_F64 || right == SY_F64) return SY_F64;
  return left == right && sy_is_kernel_dtype(left) ? left : SY_F32;
}

// One operand of the kernel, as its three dimensions.
typedef struct matrix {
  sy_array_view view;
  sy_layout parts[3];
  sy_encoding encoding; // if not plain, the view has the address of the blocks, and the strides of their values
  const sy_stored_weight *weight; // if not NULL, the step dequantises this, and the view gives only strides
} matrix;

static bool split(matrix *m, const sy_array_view *view, const sy_type *type) {
  m->view = *view;
  return sy_layout_split(&view->layout, sy_type_dims(type), m->parts) && m->parts[2].n <= 1;
}

static int64_t stride_of(const sy_layout *part) { return part->n ? part->strides[0] : 1; }

// Fills in the gemm's strides, or returns false if they cannot describe the matrices. The kernel takes one stride for
// the rows and two for the batch, so the outer strides of the rows may become strides of the batch.
static bool describe(const matrix *matrices, int64_t batch, int64_t rows, sy_gemm *gemm) {
  sy_matrix *described[] = {[C] = &gemm->c, [A] = &gemm->a, [B] = &gemm->b, [BIAS] = &gemm->bias};
  int count = gemm->has_bias ? MATRICES : BIAS, rank = 2;
  int64_t axes[SY_MAX_RANK] = {batch, rows};
  sy_layout outer[MATRICES], unmoved = sy_layout_line(rows, 0);
  for (int i = 0; i < count; i++) {
    outer[i] = matrices[i].parts[0];
    if (!sy_layout_append(&outer[i], i == B ? &unmoved : &matrices[i].parts[1])) return false;
    if (!sy_layout_refine(&outer[i], &rank, axes)) return false;
  }
  // A batch that shares its right factor and is evenly spaced elsewhere is just more rows.
  bool more_rows = rank == 2 && outer[B].n == 1 && outer[B].strides[0] == 0;
  for (int i = 0; i < count; i++) more_rows &= outer[i].n == 1;
  if (more_rows) axes[--rank - 1] = rows *= batch;
  if (rows == 1 && rank < SY_MAX_RANK) axes[rank++] = 1;
  int nbatches = rank - 1;
  gemm->m = axes[nbatches];
  if (nbatches > SY_GEMM_BATCH_DIMS || (gemm->m < rows && gemm->m < SHORTEST_RUN)) return false;
  for (int i = 0; i < count; i++) {
    int64_t strides[SY_MAX_RANK];
    sy_layout_fit(&outer[i], (sy_ints){rank, axes}, strides);
    *described[i] = (sy_matrix){.dtype = matrices[i].view.dtype,
                                .row_stride = i == B ? stride_of(&matrices[i].parts[1]) : strides[nbatches],
                                .column_stride = stride_of(&matrices[i].parts[2])};
    for (int d = 0; d < nbatches; d++) described[i]->batch_strides[d] = strides[d];
  }
  for (int d = 0; d < SY_GEMM_BATCH_DIMS; d++) gemm->batches[d] = d < nbatches ? axes[d] : 1;
  return true;
}

static sy_matrix transposed(sy_matrix m) {
  int64_t stride = m.row_stride;
  m.row_stride = m.column_stride;
  m.column_stride = stride;
  return m;
}

// A result whose rows are contiguous is computed as the transposed product. False if neither way suits it.
static bool orient(sy_gemm *gemm) {
  gemm->swapped = gemm->c.column_stride != 1;
  if (!gemm->swapped) return true;
  if (gemm->c.row_stride != 1 || gemm->m == 1) return false;
  sy_gemm old = *gemm;
  gemm->m = old.n;
  gemm->n = old.m;
  gemm->a = transposed(old.b);
  gemm->b = transposed(old.a);
  gemm->c = transposed(old.c);
  gemm->bias = transposed(old.bias);
  return true;
}

sy_draft_step *sy_emit_product(sy_compiler *c, const sy_product_plan *plan, double nanoseconds) {
  if (!plan) sy_compiler_fail(c, sy_out_of_memory());
  sy_draft_step *step =
      sy_emit(c, sy_run_product, plan, plan->bytes, SY_PRODUCT_LEFT, SY_PRODUCT_OPERANDS, nanoseconds);
  step->operands[SY_PRODUCT_SCRATCH] = sy_step_scratch(c, plan->scratch_bytes);
  step->product = plan;
  return step;
}

// A short product is planned for one thread.
static sy_machine machine_for(const sy_compiler *c, double nanoseconds) {
  return (sy_machine){c->machine->kernels, sy_is_worth_threads(nanoseconds) ? c->machine->pool : NULL};
}

// A product with few rows is bound by reading the right factor, which costs about as much as four rows.
static double product_nanoseconds(sy_dtype dtype, double batches, int64_t m, int64_t n, int64_t k) {
  const double each = sy_dtype_bytes(dtype) == 1 ? 0.008 : sy_is_kernel_dtype(dtype) ? 0.02 : 0.2;
  return each * batches * (double)(m + 4) * (double)n * (double)k;
}

static sy_draft_step *emit_gemm(sy_compiler *c, const sy_gemm *gemm, sy_address right, double nanoseconds) {
  const sy_machine machine = machine_for(c, nanoseconds);
  sy_draft_step *step = sy_emit_product(c, sy_gemm_prepare(&c->arena, &machine, gemm), nanoseconds);
  step->alone = !sy_is_worth_threads(nanoseconds);
  step->operands[SY_PRODUCT_RIGHT] = right;
  if (sy_is_kernel_dtype(gemm->a.dtype)) {
    sy_offer_epilogue(c, step, (sy_epilogue_hook){sy_run_product_into, gemm->c.dtype, gemm->n});
  }
  return step;
}

static bool try_gemm(sy_compiler *c, const matrix *matrices, const sy_type *type, sy_gemm gemm) {
  if (!describe(matrices, type->dims[0], type->dims[1], &gemm) || !orient(&gemm)) return false;
  const sy_stored_weight *weight = matrices[B].weight;
  gemm.b_encoding = matrices[B].encoding;
  if ((weight || gemm.b_encoding != SY_ENCODING_PLAIN) && gemm.swapped) return false;
  const double batches = (double)sy_product(SY_GEMM_BATCH_DIMS, gemm.batches);
  const double nanoseconds = product_nanoseconds(gemm.a.dtype, batches, gemm.m, gemm.n, gemm.k);
  sy_draft_step *step = weight ? sy_emit_dequantizing_matmul(c, weight, &gemm, nanoseconds)
                               : emit_gemm(c, &gemm, matrices[gemm.swapped ? A : B].view.at, nanoseconds);
  step->operands[SY_PRODUCT_OUT] = matrices[C].view.at;
  step->operands[SY_PRODUCT_LEFT] = matrices[gemm.swapped ? B : A].view.at;
  if (gemm.has_bias) step->operands[SY_PRODUCT_BIAS] = matrices[BIAS].view.at;
  return true;
}

static void take_dense(sy_compiler *c, matrix *m, sy_value *x, sy_dtype dtype) {
  sy_array_view view = sy_value_dense_view(c, x, dtype);
  split(m, &view, &x->type);
}

static void take_factor(sy_compiler *c, matrix *m, sy_value *x, sy_dtype dtype, bool right) {
  sy_array_view view = sy_value_view(c, x, dtype);
  if (!split(m, &view, &x->type) || (right && m->parts[1].n > 1)) take_dense(c, m, x, dtype);
}

// Whether the kernel can add the bias, which it can if that is in memory with one stride for each dimension.
static bool take_bias(sy_compiler *c, matrix *m, sy_value *bias, const sy_type *type) {
  if (bias->expr->kind != SY_EXPR_LOAD || !sy_is_kernel_dtype(bias->expr->dtype)) return false;
  sy_array_view view = sy_value_view(c, bias, bias->expr->dtype);
  return split(m, &view, type) && m->parts[0].n <= 1 && m->parts[1].n <= 1;
}

// Emits a product with a dense result. If the kernel's strides cannot describe the factors, it copies them: the left
// one first, which is more often the cause.
static void multiply_to_dense(sy_compiler *c, matrix *matrices, sy_value *a, sy_value *b, const sy_type *type,
                              sy_gemm gemm) {
  if (try_gemm(c, matrices, type, gemm)) return;
  if (matrices[A].parts[0].n > 1 || matrices[A].parts[1].n > 1) take_dense(c, &matrices[A], a, matrices[A].view.dtype);
  if (try_gemm(c, matrices, type, gemm)) return;
  take_dense(c, &matrices[B], b, matrices[B].view.dtype);
  if (!try_gemm(c, matrices, type, gemm)) sy_compiler_fail(c, sy_errorf(SY_INTERNAL, "dot_general: no layout fits"));
}

static bool holds_bytes(sy_dtype dtype) { return dtype == SY_I8 || dtype == SY_U8; }

// Whether the 8-bit kernels give the result. They accumulate modulo 2^32, which is right for an integer that is no
// wider, and for any type if the inner dimension is too short for a total to overflow.
static bool suits_byte_kernels(sy_dtype a, sy_dtype b, int64_t inner, sy_dtype result) {
  if (!holds_bytes(a) || !holds_bytes(b) || result == SY_BOOL) return false;
  const int64_t largest_product = (a == SY_I8 ? 128 : 255) * (b == SY_I8 ? 128 : 255);
  return (sy_is_integer(result) && sy_dtype_bytes(result) <= 4) || inner <= INT32_MAX / largest_product;
}

// `right` says how the step comes by the right factor, if that is not simply in memory.
static sy_expr *multiply(sy_compiler *c, sy_value *a, sy_value *b, matrix right, sy_dtype result,
                         sy_precision precision, sy_finish finish) {
  if (!a->expr) return finish.bias ? finish.bias->expr : sy_expr_int(c, result, 0);
  const bool bytes = suits_byte_kernels(a->type.dtype, b->type.dtype, a->type.dims[2], result);
  const sy_dtype dtype = bytes ? SY_I32 : sy_factor_dtype(a, b, result); // of the factors, unless they are bytes
  bool flexible = sy_is_kernel_dtype(dtype) && sy_is_kernel_dtype(result);
  sy_type type = sy_type_of(result, SY_INTS(a->type.dims[0], a->type.dims[1], b->type.dims[2]));
  matrix matrices[MATRICES] = {[B] = right};
  take_factor(c, &matrices[A], a, bytes ? a->type.dtype : dtype, false);
  take_factor(c, &matrices[B], b, bytes ? b->type.dtype : dtype, true);
  sy_gemm gemm = {.n = type.dims[2], .k = a->type.dims[2], .precision = precision};
  gemm.has_bias = finish.bias && flexible && take_bias(c, &matrices[BIAS], finish.bias, &type);
  bool finished = gemm.has_bias || !finish.bias;

  const sy_array_view *destination = finish.destination;
  bool in_destination = finished && destination && (flexible || (destination->dtype == dtype && dtype == result));
  if (!in_destination || !split(&matrices[C], destination, &type) || !try_gemm(c, matrices, &type, gemm)) {
    sy_dtype out = flexible && finished ? (destination ? destination->dtype : result) : sy_compute_dtype(dtype);
    sy_array_view dense = in_destination && sy_layout_is_dense(&destination->layout)
                              ? *destination
                              : sy_temporary(c, out, sy_type_count(&type));
    split(&matrices[C], &dense, &type);
    multiply_to_dense(c, matrices, a, b, &type, gemm);
  }
  sy_expr *product = sy_expr_load(c, &matrices[C].view);
  if (!flexible) product = sy_expr_as(c, product, result);
  return finished ? product : sy_expr_arithmetic(c, SY_OP_ADD, product, finish.bias->expr);
}

sy_expr *sy_matmul(sy_compiler *c, sy_value *a, sy_value *b, sy_dtype result, sy_precision precision,
                   sy_finish finish) {
  return multiply(c, a, b, (matrix){0}, result, precision, finish);
}

// An operand as [batch, free, contracted], or [batch, contracted, free] for the right one.
static sy_value as_matrices(sy_compiler *c, const sy_node *node, int side, sy_value *x) {
  sy_ints batch = node->attrs[SY_DOT_LHS_BATCH + side], contracted = node->attrs[SY_DOT_LHS_CONTRACT + side];
  int64_t free_dims[SY_MAX_RANK], order[SY_MAX_RANK], sizes[] = {1, 1, 1};
  sy_ints rest = {0, free_dims};
  for (int d = 0; d < x->type.rank; d++) {
    if (!sy_ints_contain(batch, d) && !sy_ints_contain(contracted, d)) free_dims[rest.n++] = d;
  }
  sy_ints groups[] = {batch, side ? contracted : rest, side ? rest : contracted};
  int rank = 0;
  for (int g = 0; g < 3; g++) {
    for (int i = 0; i < groups[g].n; i++) {
      order[rank++] = groups[g].v[i];
      sizes[g] *= x->type.dims[groups[g].v[i]];
    }
  }
  sy_move move = sy_move_transpose(&x->type, (sy_ints){rank, order});
  // A computed operand goes to memory in its own order, where other users find it too.
  if (x->expr && x->expr->kind != SY_EXPR_LOAD) sy_materialize(c, x, sy_stored_dtype(x));
  sy_value moved = sy_value_move(c, x, &move);
  return sy_value_reshape(&moved, (sy_ints){3, sizes});
}

// A weight of [n, k] that the step dequantises, as [1, k, n].
static sy_value as_dequantized(sy_compiler *c, sy_address at, sy_dtype dtype, int64_t n, int64_t k) {
  sy_type type = sy_type_of(dtype, SY_INTS(1, k, n));
  sy_array_view view = {.at = at, .dtype = dtype};
  sy_layout_push(&view.layout, k, 1);
  sy_layout_push(&view.layout, n, k);
  return sy_value_load(c, &type, &view);
}

// The bytes that x is a conversion of, if that is to a wider integer and keeps their values. Otherwise x itself.
static sy_value *unwidened(sy_compiler *c, sy_value *x) {
  const sy_expr *e = x->expr;
  if (!e || e->kind != SY_EXPR_CALL || !sy_is_integer(e->dtype) || holds_bytes(e->dtype)) return x;
  const sy_dtype from = e->args[0]->dtype;
  if (!holds_bytes(from) || (from == SY_I8 && sy_is_unsigned(e->dtype)) ||
      e->fn != sy_vector_convert(c->machine->kernels, from, e->dtype))
    return x;
  sy_value *bytes = SY_NEW(c, sy_value, 1);
  *bytes = (sy_value){sy_type_of(from, sy_type_dims(&x->type)), e->args[0]};
  return bytes;
}

sy_expr *sy_lower_dot(sy_compiler *c, const sy_node *node, sy_finish finish) {
  sy_stored_weight weight;
  const bool stored = sy_find_stored_weight(node, &weight);
  sy_value *x = unwidened(c, sy_operand(c, node, 0)), *y = unwidened(c, sy_operand(c, node, 1));
  if (!holds_bytes(x->type.dtype) || !holds_bytes(y->type.dtype)) {
    x = sy_operand(c, node, 0);
    y = sy_operand(c, node, 1);
  }
  const sy_type *rows = stored ? &weight.root->type : NULL;
  sy_value a = as_matrices(c, node, 0, x);
  sy_value b =
      rows ? as_dequantized(c, (sy_address){0}, rows->dtype, rows->dims[0], rows->dims[1]) : as_matrices(c, node, 1, y);
  sy_precision precision = (sy_precision)sy_attr(node, SY_DOT_PRECISION);
  return multiply(c, &a, &b, (matrix){.weight = stored ? &weight : NULL}, node->type.dtype, precision, finish);
}

void sy_lower_gguf_linear(sy_compiler *c, const sy_node *node) {
  const int64_t m = node->type.dims[0], n = node->type.dims[1], k = node->args[0]->type.dims[1];
  sy_value *x = sy_operand(c, node, 0), bias;
  if (x->expr->kind != SY_EXPR_LOAD) sy_materialize(c, x, sy_stored_dtype(x));
  sy_value a = sy_value_reshape(x, SY_INTS(1, m, k));
  sy_value b = as_dequantized(c, sy_value_dense_view(c, sy_operand(c, node, 1), SY_U8).at, node->type.dtype, n, k);
  sy_finish finish = {sy_fact_of(c, node)->destination, node->nargs == 3 ? &bias : NULL};
  if (finish.bias) {
    sy_value *row = sy_operand(c, node, 2);
    sy_value_view(c, row, sy_stored_dtype(row));
    bias = sy_value_move(
        c, row, &(sy_move){row->type, 2, {{.dim = -1, .size = m, .step = 1}, {.dim = 0, .size = n, .step = 1}}});
  }
  const matrix right = {.encoding =
                            sy_node_setting(node, "format", 0) == SY_GGUF_Q8_0 ? SY_ENCODING_Q8_0 : SY_ENCODING_Q4_K};
  const sy_precision precision = (sy_precision)sy_node_setting(node, "precision", 0);
  sy_value_of(c, node)->expr = multiply(c, &a, &b, right, node->type.dtype, precision, finish);
}

// Brings a matrix into memory with contiguous rows, and sets *stride to the distance between them.
static sy_address take_rows(sy_compiler *c, sy_value *x, sy_dtype dtype, int64_t *stride) {
  int64_t strides[2];
  const sy_array_view view = sy_value_strided_view(c, x, dtype, strides);
  *stride = strides[1] == 1 ? strides[0] : x->type.dims[1];
  return strides[1] == 1 ? view.at : sy_materialize(c, x, dtype).at;
}

void sy_lower_int8_linear(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0), *bias = node->nargs == 4 ? sy_operand(c, node, 3) : NULL;
  const sy_array_view *destination = sy_fact_of(c, node)->destination;
  int64_t strides[2];
  const bool in_destination =
      destination && sy_layout_fit(&destination->layout, sy_dims(node), strides) && strides[1] == 1;
  const sy_array_view out =
      in_destination ? *destination : sy_temporary(c, node->type.dtype, sy_type_count(&node->type));
  sy_quantized_linear linear = {.m = node->type.dims[0],
                                .n = node->type.dims[1],
                                .k = x->type.dims[1],
                                .rotation = (int64_t)sy_node_setting(node, "group", 1),
                                .dtype = sy_stored_dtype(x),
                                .bias_dtype = bias ? sy_stored_dtype(bias) : SY_F32,
                                .out_dtype = out.dtype,
                                .out_stride = in_destination ? strides[0] : node->type.dims[1],
                                .has_bias = bias};
  const sy_address left = take_rows(c, x, linear.dtype, &linear.in_stride);
  const sy_address right = take_rows(c, sy_operand(c, node, 1), SY_I8, &linear.weight_stride);
  const sy_address scales = sy_value_dense_view(c, sy_operand(c, node, 2), SY_F32).at;
  const sy_address added = bias ? sy_value_dense_view(c, bias, linear.bias_dtype).at : (sy_address){0};
  const double nanoseconds =
      product_nanoseconds(SY_I8, 1, linear.m, linear.n, linear.k) + 0.5 * (double)sy_type_count(&x->type);
  const sy_machine machine = machine_for(c, nanoseconds);
  sy_draft_step *step = sy_emit_product(c, sy_quantized_linear_prepare(&c->arena, &machine, &linear), nanoseconds);
  step->alone = !sy_is_worth_threads(nanoseconds);
  step->operands[SY_PRODUCT_OUT] = out.at;
  step->operands[SY_PRODUCT_LEFT] = left;
  step->operands[SY_PRODUCT_RIGHT] = right;
  step->operands[SY_PRODUCT_BIAS] = added;
  step->operands[SY_PRODUCT_SCALES] = scales;
  sy_offer_epilogue(c, step, (sy_epilogue_hook){sy_run_product_into, out.dtype, step->product->line});
  sy_set_loaded(c, node, &out);
}
