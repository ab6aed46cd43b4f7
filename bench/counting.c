// Turns the host plugin into one that counts the multiply-adds of its integer tiles, and those that a product's guards
// refuse, for integers.py. The linker sends each function's callers here.
#include <stdatomic.h>

#include "host/kernels/gemm/guarded.h"

__attribute__((visibility("default"))) _Atomic int64_t integer_products, refused_products;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker chooses these names
#define COUNT(tile)                                                      \
  void __real_##tile(const sy_tiles *tiles);                             \
  void __wrap_##tile(const sy_tiles *tiles) {                            \
    integer_products += tiles->rows * tiles->columns * 2 * tiles->steps; \
    __real_##tile(tiles);                                                \
  }

COUNT(sy_multiply_integers_avx2)
COUNT(sy_multiply_integers_avx2_vnni)
COUNT(sy_multiply_integers_avx512_vnni)

__typeof__(sy_integer_multiply) __real_sy_integer_multiply;
bool __wrap_sy_integer_multiply(const sy_driver *plan, const sy_pass *p, int64_t row, const sy_block *strip,
                                float allowance, sy_tiles *tiles, char *scratch) {
  bool taken = __real_sy_integer_multiply(plan, p, row, strip, allowance, tiles, scratch);
  if (!taken) refused_products += strip->rows * strip->columns * p->n.count;
  return taken;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
