// Shape rules of the Fourier transform and of the ops on triangular matrices.
#include "ir/core/shape.h"

sy_error *sy_rule_fft(sy_draft *draft) {
  sy_type *type = &draft->node.type;
  sy_fft_type kind = (sy_fft_type)sy_attr(&draft->node, SY_FFT_TYPE);
  sy_ints lengths = draft->node.attrs[SY_FFT_LENGTH];
  SY_NEED(lengths.n >= 1 && lengths.n <= 3 && lengths.n <= type->rank, "there must be 1 to 3 lengths, within the rank");
  SY_NEED(kind == SY_RFFT ? type->dtype == SY_F32 || type->dtype == SY_F64 : sy_is_complex(type->dtype),
          "RFFT takes f32 or f64, and the others take complex numbers");
  int64_t *sizes = type->dims + type->rank - lengths.n;
  for (int i = 0; i < lengths.n; i++) {
    int64_t whole = lengths.v[i], half = whole ? whole / 2 + 1 : 0;
    bool last = i == lengths.n - 1;
    SY_NEED(whole >= 0 && sizes[i] == (last && kind == SY_IRFFT ? half : whole),
            "length %" PRId64 " does not fit the operand", whole);
    sizes[i] = last && kind == SY_RFFT ? half : whole;
  }
  type->dtype = kind == SY_IRFFT ? sy_part_dtype(type->dtype) : sy_complex_dtype(type->dtype);
  return NULL;
}

sy_error *sy_rule_cholesky(sy_draft *draft) {
  const sy_type *a = &draft->node.type;
  SY_NEED(sy_is_inexact(a->dtype), "the elements must be floats or complex numbers");
  SY_NEED(a->rank >= 2 && a->dims[a->rank - 1] == a->dims[a->rank - 2], "the matrices must be square");
  return NULL;
}

sy_error *sy_rule_triangular_solve(sy_draft *draft) {
  SY_TRY(sy_rule_cholesky(draft));
  sy_node *node = &draft->node;
  sy_type expected = node->type;
  node->type = node->args[1]->type;
  int free = expected.rank - (sy_attr(node, SY_SOLVE_LEFT) ? 1 : 2);
  expected.dims[free] = node->type.dims[free];
  SY_NEED(sy_type_equal(&expected, &node->type), "the right-hand sides do not fit the matrices");
  return NULL;
}
