// The vector routines, compiled for any processor.
#include "host/kernels/simd/portable.h"
// The loops need the vector layer first.
#include "host/kernels/vector/loops/all.h"
