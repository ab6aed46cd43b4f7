// The vector routines, compiled for Arm.
#include "host/kernels/simd/neon.h"
// The loops need the vector layer first.
#include "host/kernels/vector/loops/all.h"
