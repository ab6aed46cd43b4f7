// Memory for an engine's own copy of weights whose source may change or vanish. If the system has no room for them,
// it is the mapping of a temporary file without a name, whose pages the kernel can drop and read again.
#pragma once

#include "engine/state.h"

typedef struct sy_private_memory {
  sy_lender *mapping; // the creator releases it, and it lasts while any holding has a part of it
  char *next;
} sy_private_memory;

int64_t sy_private_bytes(const sy_weight *weight); // what one weight takes of it, padding included
sy_error *sy_private_create(int64_t bytes, sy_private_memory *out);
// Gives the next part to a holding that has no lender, and its address to the caller to fill. The part's pages go back
// to the system with its last reader.
sy_error *sy_private_take(sy_private_memory *memory, const sy_weight *weight, sy_holding *holding, char **out);
