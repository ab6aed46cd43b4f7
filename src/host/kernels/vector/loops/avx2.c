#include "host/kernels/simd/avx2.h"

#define ROUTINES sy_routines_avx2
#include "host/kernels/vector/loops/all.h"
