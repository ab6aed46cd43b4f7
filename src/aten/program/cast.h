// PyTorch's conversions between element types, which differ from StableHLO's convert for fp8, narrow integers and bool.
#pragma once

#include "ir/core/ir.h"

sy_node *sy_cast(sy_node *x, sy_dtype dtype); // converts as Tensor.to does
