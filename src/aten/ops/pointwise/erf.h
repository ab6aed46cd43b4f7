// The error function and GELU as composites. StableHLO has no error function, so their decompositions approximate it.
#pragma once

#include "ir/core/ir.h"

// x is f32 or f64.
sy_node *sy_fused_erf(sy_node *x);
sy_node *sy_fused_gelu(sy_node *x, bool approximate);
