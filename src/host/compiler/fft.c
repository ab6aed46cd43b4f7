// fft: one step for each dimension.
#include "host/kernels/fft.h"

#include <math.h>

#include "host/compiler/lower.h"

typedef struct sy_fourier_table {
  struct sy_fourier_table *next;
  int64_t length;
  const sy_phasor *phasors;
} sy_fourier_table;

// A table is larger than the signal, so it is made in its place and never copied.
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

static void run_fft(const sy_machine *machine, const void *params, char *const *operands) {
  sy_fourier_run(machine->pool, params, operands[0], operands[2], (sy_phasor *)operands[1]);
}

static void emit_transform(sy_compiler *c, const sy_type *shape, int dim, int64_t length, bool inverse,
                           const sy_view *to, const sy_view *from) {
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
  sy_step *step = sy_emit(c, run_fft, f, sizeof *f, 2, 3, nanoseconds);
  step->operands[0] = to->at;
  step->operands[1] = sy_scratch(c, (size_t)(workers * scratch_count) * sizeof(sy_phasor));
  step->operands[2] = from->at;
}

// The last dimension is the one that may be real, so it goes first on the way there and last on the way back.
void sy_lower_fft(sy_compiler *c, const sy_node *node) {
  sy_fft_type kind = (sy_fft_type)sy_attr(node, SY_FFT_TYPE);
  sy_ints lengths = node->attrs[SY_FFT_LENGTH];
  sy_value *x = sy_operand(c, node, 0);
  bool inverse = kind == SY_IFFT || kind == SY_IRFFT;
  const sy_type *spectrum = inverse ? &x->type : &node->type;
  sy_view from = sy_dense_view_of(c, x, x->type.dtype);
  for (int done = 0; done < lengths.n; done++) {
    int i = inverse ? done : lengths.n - 1 - done;
    sy_view to =
        done == lengths.n - 1 ? sy_dense_home(c, node) : sy_temporary(c, spectrum->dtype, sy_type_count(spectrum));
    emit_transform(c, spectrum, spectrum->rank - lengths.n + i, lengths.v[i], inverse, &to, &from);
    from = to;
  }
  sy_set_loaded(c, node, &from);
}
