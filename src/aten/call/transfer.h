// The part of transfer.c that the rest of this folder uses. Its other functions are declared in aten/aten.h.
#pragma once

#include "aten/aten.h"

static inline sy_arg sy_tensor_arg(const sy_tensor *tensor, bool written) {
  return (sy_arg){.kind = SY_ARG_TENSOR, .written = written, .tensor = *tensor};
}

// The caller of these three holds the context's lock, and has brought the cells up to date.
sy_error *sy_pack_view(sy_context *context, const sy_tensor *tensor, sy_cell **out);      // as sy_aten_pack
sy_error *sy_copy_view(sy_context *context, const sy_tensor *tensor, sy_cell **out);      // into a new, row-major cell
sy_error *sy_write_view(sy_context *context, const sy_tensor *to, const sy_tensor *from); // of equal sizes
