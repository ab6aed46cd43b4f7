#include "host/passes/byte_dot.h"

#include "ir/core/build.h"

enum { LONGEST_INNER = 1 << 17 }; // each part is a step of the plan, so their number is bounded

static bool holds_bytes(const sy_node *x) { return x->type.dtype == SY_I8 || x->type.dtype == SY_U8; }

// What x was widened from, if that kept its values.
static sy_node *unwidened(sy_node *x) {
  if (x->op != SY_OP_CONVERT || holds_bytes(x) || !holds_bytes(x->args[0])) return x;
  return sy_is_unsigned(x->type.dtype) && !sy_is_unsigned(x->args[0]->type.dtype) ? x : x->args[0];
}

bool sy_is_byte_dot(const sy_node *node) {
  return node->op == SY_OP_DOT && node->type.dtype == SY_I32 && node->attrs[SY_DOT_LHS_CONTRACT].n == 1 &&
         node->args[0]->type.dims[node->attrs[SY_DOT_LHS_CONTRACT].v[0]] <= LONGEST_INNER &&
         sy_is_integer(node->args[0]->type.dtype) && holds_bytes(unwidened(node->args[0])) &&
         holds_bytes(unwidened(node->args[1]));
}

// A transposition is kept outermost, since a weight is widened in the order in which it is stored.
static sy_node *part_as_floats(sy_node *x, int64_t dim, int64_t first, int64_t end) {
  const sy_ints order = x->op == SY_OP_TRANSPOSE ? x->attrs[SY_DIMS] : SY_NO_INTS;
  if (order.n) {
    dim = order.v[dim];
    x = x->args[0];
  }
  int64_t start[SY_MAX_RANK] = {0};
  sy_type limit = x->type;
  start[dim] = first;
  limit.dims[dim] = end;
  x = sy_convert(sy_slice(x, (sy_ints){limit.rank, start}, (sy_ints){limit.rank, limit.dims}, SY_NO_INTS), SY_BF16);
  return order.n ? sy_transpose(x, order) : x;
}

static int64_t magnitude(const sy_node *x) { return x->type.dtype == SY_I8 ? 128 : 256; }

// DEFAULT precision loses nothing here: the one method that rounds bf16 operands keeps whole numbers this small.
sy_node *sy_expand_byte_dot(const sy_node *dot, sy_node *const *operands) {
  const sy_dot_dims dims = {dot->attrs[SY_DOT_LHS_BATCH], dot->attrs[SY_DOT_RHS_BATCH], dot->attrs[SY_DOT_LHS_CONTRACT],
                            dot->attrs[SY_DOT_RHS_CONTRACT]};
  sy_node *a = unwidened(operands[0]), *b = unwidened(operands[1]), *total = NULL;
  const int64_t inner = a->type.dims[dims.lhs_contract.v[0]], longest = (1 << 24) / (magnitude(a) * magnitude(b));
  for (int64_t first = 0; first < inner || !total; first += longest) {
    const int64_t end = sy_min64(first + longest, inner);
    sy_node *left = part_as_floats(a, dims.lhs_contract.v[0], first, end);
    sy_node *right = part_as_floats(b, dims.rhs_contract.v[0], first, end);
    sy_node *part = sy_convert(sy_dot(left, right, &dims, SY_F32, SY_PRECISION_DEFAULT), SY_I32);
    total = total ? sy_add(total, part) : part;
  }
  return total;
}
