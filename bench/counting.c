// Turns the host plugin into one that counts the multiply-adds of its integer tiles, for integers.py. The linker sends
// each tile's callers here.
#include <stdatomic.h>

#include "host/kernels/table.h"

__attribute__((visibility("default"))) _Atomic int64_t integer_products;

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
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
