// The dense loops for AVX2.
#define LANES 4
#define TILE_ROWS 4
#define LOOPS sy_dense_loops_avx2
#include "host/linalg/vector_loops.h"
