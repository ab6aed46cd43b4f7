// Reads XLA's mhlo.sharding attribute, which is a string such as "{devices=[2,1,2]<=[4] last_tile_dim_replicate}".
#pragma once

#include "ir/core/placement.h"
#include "ir/import/source.h"

// Fills in a zeroed sharding. The array must be replicated, or tiled over the cores in ascending order.
sy_error *sy_read_sharding(sy_span text, sy_sharding *out);
