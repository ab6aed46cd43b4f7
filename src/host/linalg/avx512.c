// The dense loops for AVX-512.
#define LANES 8
#define TILE_ROWS 8
#define LOOPS sy_dense_loops_avx512
#include "host/linalg/vector_loops.h"
