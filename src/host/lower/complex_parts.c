// The ops that split a complex array into its parts, and join them again. The parts are strided views of the array.
#include "host/lower/ops.h"

static sy_array_view view_of_part(sy_array_view view, bool imaginary) {
  view.dtype = sy_part_dtype(view.dtype);
  if (imaginary) view.at.offset += sy_dtype_bytes(view.dtype);
  for (int i = 0; i < view.layout.n; i++) view.layout.strides[i] *= 2;
  return view;
}

void sy_lower_part(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0);
  sy_array_view part = view_of_part(sy_value_view(c, x, x->type.dtype), node->op == SY_OP_IMAG);
  sy_set_loaded(c, node, &part);
}

// The operands of x if it is that op on parts of the given type, and otherwise NULL.
static sy_expr *const *operands_of(const sy_compiler *c, const sy_expr *x, sy_op op, sy_dtype part) {
  return x->kind == SY_EXPR_CALL && x->fn == sy_vector_arithmetic(c->machine->kernels, op, part) ? x->args : NULL;
}

// Whether the two views are the parts of one complex array. If so, *whole is that array.
static bool join_parts(const sy_array_view *real, const sy_array_view *imaginary, sy_array_view *whole) {
  if ((real->dtype != SY_F32 && real->dtype != SY_F64) || imaginary->dtype != real->dtype) return false;
  *whole = *real;
  whole->dtype = sy_complex_dtype(real->dtype);
  for (int i = 0; i < whole->layout.n; i++) {
    if (whole->layout.strides[i] % 2) return false;
    whole->layout.strides[i] /= 2;
  }
  const sy_array_view expected = view_of_part(*whole, true);
  return imaginary->at.allocation == expected.at.allocation && sy_same_offset(&imaginary->at, &expected.at) &&
         sy_layout_equal(&imaginary->layout, &expected.layout);
}

// The load of a complex array of this type if the two expressions load its parts, and otherwise NULL.
static sy_expr *joined_load(sy_compiler *c, const sy_expr *real, const sy_expr *imaginary, sy_dtype dtype) {
  sy_array_view whole;
  const bool loads = real->kind == SY_EXPR_LOAD && imaginary->kind == SY_EXPR_LOAD;
  return loads && join_parts(real->view, imaginary->view, &whole) && whole.dtype == dtype ? sy_expr_load(c, &whole)
                                                                                          : NULL;
}

// A product of two complex arrays that are in memory, as in a rotary embedding, is faster without splitting them into
// parts. This returns that product if the parts are ac - bd and ad + bc, and otherwise NULL.
static sy_expr *product_of_loads(sy_compiler *c, const sy_expr *real, const sy_expr *imaginary, sy_dtype dtype) {
  const sy_dtype part = sy_part_dtype(dtype);
  sy_expr *const *difference = operands_of(c, real, SY_OP_SUBTRACT, part);
  sy_expr *const *sum = operands_of(c, imaginary, SY_OP_ADD, part);
  if (!difference || !sum) return NULL;
  sy_expr *const *terms[4];
  for (int i = 0; i < 4; i++) {
    terms[i] = operands_of(c, i < 2 ? difference[i] : sum[i - 2], SY_OP_MULTIPLY, part);
    if (!terms[i]) return NULL;
  }
  sy_expr *const *ac = terms[0], *const *bd = terms[1], *const *ad = terms[2], *const *bc = terms[3];
  if (ad[0] != ac[0] || ad[1] != bd[1] || bc[0] != bd[0] || bc[1] != ac[1]) return NULL;
  sy_expr *factors[] = {joined_load(c, ac[0], bd[0], dtype), joined_load(c, ac[1], bd[1], dtype)};
  if (!factors[0] || !factors[1]) return NULL;
  return sy_expr_call(c, sy_vector_arithmetic(c->machine->kernels, SY_OP_MULTIPLY, dtype), dtype, 2, factors);
}

bool sy_store_complex_product(sy_compiler *c, const sy_array_view places[2], sy_expr *const parts[2]) {
  sy_array_view whole;
  sy_expr *product =
      join_parts(places, places + 1, &whole) ? product_of_loads(c, parts[0], parts[1], whole.dtype) : NULL;
  if (product) sy_emit_store(c, &whole, product);
  return product != NULL;
}

void sy_lower_pair(sy_compiler *c, const sy_node *node) {
  const sy_array_view whole = sy_dense_destination(c, node);
  const sy_array_view places[] = {view_of_part(whole, false), view_of_part(whole, true)};
  sy_expr *parts[] = {sy_operand(c, node, 0)->expr, sy_operand(c, node, 1)->expr};
  if (!sy_store_complex_product(c, places, parts)) sy_emit_stores(c, 2, places, parts);
  sy_set_loaded(c, node, &whole);
}
