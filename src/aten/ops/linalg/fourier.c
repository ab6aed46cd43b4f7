// The three transforms that torch.fft, stft and istft are built on.
#include <math.h>

#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

enum { UNSCALED, BY_ROOT, BY_COUNT }; // PyTorch's fft_norm_mode

enum { MOST_DIMS = 3 }; // that one stablehlo.fft transforms

// Transforms the listed dimensions, of which the last may be the real one.
static sy_node *along(sy_node *x, sy_ints dims, sy_fft_type type, sy_ints lengths) {
  sy_list order = {0};
  for (int d = 0; d < x->type.rank; d++) {
    if (!sy_contains(dims, d)) sy_push(&order, d);
  }
  sy_extend(&order, dims.n, dims.v);
  sy_list back = sy_inverse(SY_VIEW(order));
  return sy_permute(sy_fft(sy_permute(x, SY_VIEW(order)), type, lengths), SY_VIEW(back));
}

// StableHLO's inverse has already divided by the count.
static sy_node *normalized(sy_node *y, int64_t mode, double count, bool inverse) {
  double scale = (inverse ? count : 1) / (mode == BY_COUNT ? count : mode == BY_ROOT ? sqrt(count) : 1);
  if (scale == 1) return y;
  if (!sy_is_complex(y->type.dtype)) return sy_times(y, scale);
  return sy_complex(sy_times(sy_real(y), scale), sy_times(sy_imag(y), scale));
}

// `variant` is the sy_fft_type of the last dimension in the list. The fourth argument depends on it: whether the
// transform is forward, whether it is one-sided, or the length of the real result.
static void lower_fft(sy_lowering *l, const sy_arg *a) {
  sy_fft_type type = (sy_fft_type)sy_current_op(l)->variant;
  sy_node *x = sy_read(l, &a[0]);
  sy_dtype dtype = x->type.dtype;
  SY_EXPECT(l, type == SY_RFFT ? dtype == SY_F32 || dtype == SY_F64 : sy_is_complex(dtype), "Unsupported dtype %s",
            sy_dtype_name(dtype));
  sy_ints dims = sy_ints_of(&a[1]);
  SY_EXPECT(l, sy_wrap_dims(l, dims, x->type.rank).n == dims.n && (dims.n > 0 || type == SY_FFT),
            "cannot transform the dimensions %s of a %d-D tensor", sy_show(dims).text, x->type.rank);
  bool inverse = type == SY_IRFFT || (type == SY_FFT && !sy_flag(&a[3]));
  if (type == SY_RFFT && !sy_flag(&a[3])) x = sy_cast(x, sy_complex_dtype(dtype));
  sy_list wrapped = {0}, lengths = {0};
  for (int i = 0; i < dims.n && !sy_failed(l); i++) {
    int dim = sy_wrap_dim(l, dims.v[i], x->type.rank);
    bool to_real = type == SY_IRFFT && i == dims.n - 1;
    int64_t length = to_real ? a[3].integer : x->type.dims[dim];
    SY_EXPECT(l, length > 0 && length / 2 < x->type.dims[dim], "Invalid number of data points (%" PRId64 ") specified",
              length);
    if (to_real) x = sy_slice_along(x, dim, 0, length / 2 + 1);
    sy_push(&wrapped, dim);
    sy_push(&lengths, length);
  }
  // The real dimension comes first in a forward transform, and last in an inverse one.
  for (int done = 0; done < dims.n && !sy_failed(l); done += MOST_DIMS) {
    int n = (int)sy_min64(MOST_DIMS, dims.n - done), first = inverse ? done : dims.n - done - n;
    bool to_real = type == SY_IRFFT && first + n == dims.n;
    x = along(x, (sy_ints){n, wrapped.v + first},
              to_real                        ? SY_IRFFT
              : inverse                      ? SY_IFFT
              : sy_is_complex(x->type.dtype) ? SY_FFT
                                             : SY_RFFT,
              (sy_ints){n, lengths.v + first});
  }
  sy_yield(l, normalized(x, a[2].integer, (double)sy_product(lengths.n, lengths.v), inverse));
}

const sy_aten_op sy_fourier_ops[] = {
    {"_fft_c2c", "Tensor self, int[] dim, int normalization, bool forward", lower_fft, .variant = SY_FFT},
    {"_fft_r2c", "Tensor self, int[] dim, int normalization, bool onesided", lower_fft, .variant = SY_RFFT},
    {"_fft_c2r", "Tensor self, int[] dim, int normalization, int last_dim_size", lower_fft, .variant = SY_IRFFT},
    {0},
};
