// fft, with one step for each dimension, and cholesky and triangular_solve.
#include <math.h>

#include "host/exec/ops/linalg.h"
#include "host/kernels/fft.h"
#include "host/lower/ops.h"

typedef struct sy_fourier_table {
  struct sy_fourier_table *next;
  int64_t length;
  const sy_phasor *phasors;
} sy_fourier_table;

// Returns the twiddle factors for one length. A table is larger than the signal, so it is made in the plan and never
// copied.
static const sy_phasor *table_for(sy_compiler *c, int64_t length) {
  for (const sy_fourier_table *table = c->fourier_tables; table; table = table->next) {
    if (table->length == length) return table->phasors;
  }
  sy_phasor *phasors = SY_KEEP(c, sy_phasor, sy_fourier_table_count(length));
  sy_fourier_fill_table(length, phasors, SY_NEW(c, sy_phasor, sy_fourier_scratch_count(length) - 2 * length));
  sy_fourier_table *added = SY_NEW(c, sy_fourier_table, 1);
  *added = (sy_fourier_table){c->fourier_tables, length, phasors};
  c->fourier_tables = added;
  return phasors;
}

static void emit_transform(sy_compiler *c, const sy_type *shape, int dim, int64_t length, bool inverse,
                           const sy_array_view *to, const sy_array_view *from) {
  int64_t scratch_count = sy_fourier_scratch_count(length);
  sy_fourier *f = SY_NEW(c, sy_fourier, 1);
  *f = (sy_fourier){sy_product(dim, shape->dims),
                    length,
                    sy_product(shape->rank - dim - 1, shape->dims + dim + 1),
                    from->dtype,
                    to->dtype,
                    inverse,
                    .table = table_for(c, length)};
  int64_t lines = f->outer * f->inner;
  double nanoseconds = (double)lines * (double)scratch_count * (1 + log2((double)length));
  f->lines_per_tile = sy_items_per_tile(lines, nanoseconds);
  int64_t workers = f->lines_per_tile < lines ? sy_pool_threads(c->machine->pool) : 1;
  sy_draft_step *step = sy_emit(c, sy_run_fft, f, sizeof *f, 2, 3, nanoseconds);
  step->operands[0] = to->at;
  step->operands[1] = sy_step_scratch(c, (size_t)(workers * scratch_count) * sizeof(sy_phasor));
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

static sy_matrix_lines lines_of(const sy_type *type, bool columns, bool backward) {
  int64_t height = type->dims[type->rank - 2], width = type->dims[type->rank - 1];
  sy_matrix_lines all = {columns ? width : height, height * width, 0, columns ? 1 : width, columns ? width : 1};
  if (backward) {
    all.first = ((columns ? height : width) - 1) * all.step;
    all.step = -all.step;
  }
  return all;
}

// A system x a = b is solved as its transpose, and an upper triangle is read backwards as a lower one.
void sy_lower_triangular(sy_compiler *c, const sy_node *node) {
  const sy_type *type = &node->args[0]->type;
  bool lower = sy_attr(node, SY_TRIANGLE_LOWER);
  sy_triangular_step *s = SY_NEW(c, sy_triangular_step, 1);
  *s = (sy_triangular_step){type->dtype, sy_product(type->rank - 2, type->dims), .order = type->dims[type->rank - 1],
                            .matrix = lines_of(type, !lower, false), .factors = node->op == SY_OP_CHOLESKY};
  if (!s->factors) {
    bool left = sy_attr(node, SY_SOLVE_LEFT),
         transposed = (sy_attr(node, SY_SOLVE_TRANSPOSE) == SY_NO_TRANSPOSE) != left;
    bool backward = lower == transposed;
    s->matrix = lines_of(type, transposed, backward);
    if (backward) {
      s->matrix.first = s->matrix.size - 1;
      s->matrix.apart = -s->matrix.apart;
    }
    s->sides = lines_of(&node->type, left, backward);
    s->conjugates = sy_attr(node, SY_SOLVE_TRANSPOSE) == SY_ADJOINT;
    s->unit_diagonal = sy_attr(node, SY_SOLVE_UNIT_DIAGONAL);
  }
  double nanoseconds = (double)sy_type_count(&node->type) * (20 + 0.1 * (double)sy_triangular_line(s));
  s->per_tile = sy_items_per_tile(s->count, nanoseconds);
  int64_t workers = s->per_tile < s->count ? sy_pool_threads(c->machine->pool) : 1;
  sy_array_view result = sy_dense_destination(c, node);
  sy_address operands[4] = {result.at,
                            sy_step_scratch(c, (size_t)(workers * sy_triangular_scratch(s)) * sizeof(double))};
  for (int i = 0; i < node->nargs; i++) operands[2 + i] = sy_value_dense_view(c, sy_operand(c, node, i), s->dtype).at;
  sy_draft_step *step = sy_emit(c, sy_run_triangular, s, sizeof *s, 2, 2 + node->nargs, nanoseconds);
  memcpy(step->operands, operands, (size_t)step->noperands * sizeof *operands);
  sy_set_loaded(c, node, &result);
}
