#include "host/kernels/simd/avx512.h"

#define ROUTINES sy_routines_avx512
#include "host/kernels/vector/loops/all.h"
