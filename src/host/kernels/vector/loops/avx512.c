// The vector routines, compiled for AVX-512.
#include "host/kernels/simd/avx512.h"
// The loops need the vector layer first.
#include "host/kernels/vector/loops/all.h"
