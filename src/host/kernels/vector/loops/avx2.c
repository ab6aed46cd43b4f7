// The vector routines, compiled for AVX2.
#include "host/kernels/simd/avx2.h"
// The loops need the vector layer first.
#include "host/kernels/vector/loops/all.h"
