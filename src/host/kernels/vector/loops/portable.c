#include "host/kernels/simd/portable.h"

#define ROUTINES sy_routines_portable
#include "host/kernels/vector/loops/all.h"
