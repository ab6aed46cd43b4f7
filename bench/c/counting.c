// Turns the host plugin into one that counts the multiply-adds of its 16-bit micro-kernel, and those that a product's
// guards refuse, for integers.py. The linker sends the callers of the two wrapped functions here.
#include <stdatomic.h>

#include "host/kernels/gemm/guarded.h"

__attribute__((visibility("default"))) _Atomic int64_t integer_products, refused_products;

static const sy_ukernel *counted;

static void count_and_multiply(const sy_tiles *tiles) {
  integer_products += tiles->rows * tiles->columns * counted->kr * tiles->steps;
  counted->multiply(tiles);
}

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker chooses these names
__typeof__(sy_kernels_select) __real_sy_kernels_select;
sy_error *__wrap_sy_kernels_select(const char *cap, const sy_kernels **out) {
  static sy_kernels kernels;
  static sy_ukernel counting;
  SY_TRY(__real_sy_kernels_select(cap, out));
  counted = (*out)->ukernels[SY_GEMM_INT16];
  if (!counted) return NULL;
  counting = *counted;
  counting.multiply = count_and_multiply;
  kernels = **out;
  kernels.ukernels[SY_GEMM_INT16] = &counting;
  *out = &kernels;
  return NULL;
}

__typeof__(sy_guarded_multiply) __real_sy_guarded_multiply;
bool __wrap_sy_guarded_multiply(const sy_driver *d, const sy_gemm_pass *p, int64_t row, const sy_block *strip,
                                const char *block, const sy_tiles *tiles, char *scratch) {
  const bool taken = __real_sy_guarded_multiply(d, p, row, strip, block, tiles, scratch);
  if (!taken) refused_products += strip->rows * strip->columns * p->n.count;
  return taken;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
