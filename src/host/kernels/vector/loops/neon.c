#include "host/kernels/simd/neon.h"

#define ROUTINES sy_routines_neon
#include "host/kernels/vector/loops/all.h"
