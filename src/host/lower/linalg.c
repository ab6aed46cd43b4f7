// fft, with one step for each dimension, and the factorisations and triangular systems, with one step each.
#include <math.h>

#include "host/exec/ops/linalg.h"
#include "host/lower/ops.h"

typedef struct sy_fourier_table {
  struct sy_fourier_table *next;
  int64_t key;
  void *entries;
} sy_fourier_table;

// Returns the twiddle factors of a transform. A table is about as large as the signal, so it is made in the plan and
// never copied.
static const void *table_for(sy_compiler *c, const sy_fourier *f) {
  for (const sy_fourier_table *table = c->fourier_tables; table; table = table->next) {
    if (table->key == sy_fourier_table_key(f)) return table->entries;
  }
  sy_fourier_table *added = SY_NEW(c, sy_fourier_table, 1);
  *added = (sy_fourier_table){c->fourier_tables, sy_fourier_table_key(f), SY_KEEP(c, char, sy_fourier_table_bytes(f))};
  sy_fourier_fill_table(f, added->entries, SY_NEW(c, char, sy_fourier_filling_scratch(f)));
  c->fourier_tables = added;
  return added->entries;
}

static void emit_transform(sy_compiler *c, const sy_type *shape, int dim, int64_t length, bool inverse,
                           const sy_array_view *to, const sy_array_view *from) {
  sy_fourier *f = SY_NEW(c, sy_fourier, 1);
  *f = (sy_fourier){sy_product(dim, shape->dims),
                    length,
                    sy_product(shape->rank - dim - 1, shape->dims + dim + 1),
                    from->dtype,
                    to->dtype,
                    .inverse = inverse};
  f->table = table_for(c, f);
  int64_t groups = sy_fourier_groups(c->machine, f);
  double nanoseconds = 2 * (double)groups * (double)length * (1 + log2((double)length));
  f->groups_per_tile = sy_items_per_tile(groups, nanoseconds);
  size_t workers = f->groups_per_tile < groups ? (size_t)sy_pool_threads(c->machine->pool) : 1;
  sy_draft_step *step = sy_emit(c, sy_run_fft, f, sizeof *f, 2, 3, nanoseconds);
  step->operands[0] = to->at;
  step->operands[1] = sy_step_scratch(c, workers * sy_fourier_scratch(c->machine, f));
  step->operands[2] = from->at;
}

// Only the last dimension may be real, so a forward transform does it first, and an inverse transform does it last.
void sy_lower_fft(sy_compiler *c, const sy_node *node) {
  sy_fft_type kind = (sy_fft_type)sy_attr(node, SY_FFT_TYPE);
  sy_ints lengths = node->attrs[SY_FFT_LENGTH];
  sy_value *x = sy_operand(c, node, 0);
  bool inverse = kind == SY_IFFT || kind == SY_IRFFT;
  const sy_type *spectrum = inverse ? &x->type : &node->type;
  sy_array_view from = sy_value_dense_view(c, x, x->type.dtype);
  for (int done = 0; done < lengths.n; done++) {
    int i = inverse ? done : lengths.n - 1 - done;
    sy_array_view to = done == lengths.n - 1 ? sy_dense_destination(c, node)
                                             : sy_temporary(c, spectrum->dtype, sy_type_count(spectrum));
    emit_transform(c, spectrum, spectrum->rank - lengths.n + i, lengths.v[i], inverse, &to, &from);
    from = to;
  }
  sy_set_loaded(c, node, &from);
}

static sy_linalg_step *describe_batch(sy_compiler *c, const sy_node *node, sy_linalg_method method) {
  const sy_type *type = &node->args[0]->type;
  sy_linalg_step *s = SY_NEW(c, sy_linalg_step, 1);
  s->method = method;
  s->dtype = type->dtype;
  s->count = sy_product(type->rank - 2, type->dims);
  s->matrix = sy_row_major_access(type->dims[type->rank - 2], type->dims[type->rank - 1]);
  return s;
}

static void emit_linalg(sy_compiler *c, const sy_node *node, sy_linalg_step *s) {
  const double passes = s->method == SY_LINALG_EIGH || s->method == SY_LINALG_SVD ? 12 : 1;
  const double elements = (double)s->matrix.rows * (double)(s->matrix.columns + s->sides.columns);
  const double nanoseconds =
      (double)s->count * passes * elements * (5 + 0.03 * (double)sy_min64(s->matrix.rows, s->matrix.columns));
  s->per_tile = sy_items_per_tile(s->count, nanoseconds);
  const int64_t workers = s->per_tile < s->count ? sy_pool_threads(c->machine->pool) : 1;
  sy_address operands[SY_LINALG_OPERANDS] = {sy_temporary(c, SY_F64, workers * sy_linalg_scratch(s)).at};
  for (int i = 0; i < node->nargs; i++)
    operands[SY_LINALG_INPUTS + i] = sy_value_dense_view(c, sy_operand(c, node, i), s->dtype).at;
  for (int i = 0; i < node->nresults; i++) operands[SY_LINALG_RESULTS + i] = sy_result_if_used(c, node, i);
  sy_draft_step *step = sy_emit(c, sy_run_linalg, s, sizeof *s, SY_LINALG_INPUTS, SY_LINALG_OPERANDS, nanoseconds);
  memcpy(step->operands, operands, sizeof operands);
}

void sy_lower_factorization(sy_compiler *c, const sy_node *node, sy_linalg_method method) {
  sy_linalg_step *s = describe_batch(c, node, method);
  if (method == SY_LINALG_HOUSEHOLDER_PRODUCT) s->reflectors = sy_type_count(&node->args[1]->type) / s->count;
  if (method == SY_LINALG_SVD && node->nresults == 3) {
    const int64_t elements = sy_type_count(&node->args[0]->type);
    s->full_basis =
        sy_type_count(&node->results[1]->type) > elements || sy_type_count(&node->results[2]->type) > elements;
  }
  emit_linalg(c, node, s);
}

static sy_matrix_access upside_down(sy_matrix_access a) {
  a.first += (a.rows - 1) * a.row_stride;
  a.row_stride = -a.row_stride;
  return a;
}

// A system x a = b is solved as its transpose, and an upper triangle is read backwards as a lower one.
void sy_lower_triangular(sy_compiler *c, const sy_node *node) {
  const bool lower = sy_attr(node, SY_TRIANGLE_LOWER), solves = node->op == SY_OP_TRIANGULAR_SOLVE;
  sy_linalg_step *s = describe_batch(c, node, solves ? SY_LINALG_SOLVE : SY_LINALG_CHOLESKY);
  const bool left = solves && sy_attr(node, SY_SOLVE_LEFT);
  const bool transposed = solves ? (sy_attr(node, SY_SOLVE_TRANSPOSE) == SY_NO_TRANSPOSE) != left : !lower;
  if (transposed) s->matrix = sy_transposed_access(s->matrix);
  if (solves) {
    s->sides = sy_row_major_access(node->type.dims[node->type.rank - 2], node->type.dims[node->type.rank - 1]);
    if (!left) s->sides = sy_transposed_access(s->sides);
    s->conjugates = sy_attr(node, SY_SOLVE_TRANSPOSE) == SY_ADJOINT;
    s->unit_diagonal = sy_attr(node, SY_SOLVE_UNIT_DIAGONAL);
  }
  if (solves && lower == transposed) {
    s->matrix = sy_transposed_access(upside_down(sy_transposed_access(upside_down(s->matrix))));
    s->sides = upside_down(s->sides);
  }
  emit_linalg(c, node, s);
}
