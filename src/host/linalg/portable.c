// The dense loops for any processor.
#define LANES 2
#define TILE_ROWS 4
#define LOOPS sy_dense_loops_portable
#include "host/linalg/vector_loops.h"
