// The part of transfer.c that the rest of this folder uses. Its other functions are declared in aten/aten.h.
#pragma once

#include "aten/aten.h"

// Does what sy_aten_pack does, for a caller that holds the context's lock and has brought the cell up to date.
sy_error *sy_pack_view(sy_context *context, const sy_tensor *tensor, sy_cell **out);
