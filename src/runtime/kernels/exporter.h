// Gets JAX's kernels as StableHLO, from a child process that runs python/systolic/pallas/exporter.py.
//
// Programs are compiled while locks are held, for which a thread that holds Python's GIL may be waiting. Calling into
// this process's interpreter could therefore deadlock. A child process also keeps JAX away from the chip, and from the
// configuration of a JAX that the user has imported. Every function is thread-safe.
#pragma once

#include "ir/core/ir.h"

// Sets the child's command line, which ends with NULL. `identity` must change whenever the child's answers could,
// because it is part of their keys in the disk cache. Both are copied. Only the first call has an effect.
sy_error *sy_exporter_configure(const char *const *command, const char *identity);
bool sy_exporter_is_configured(void);

// Gives the program for `request`, which is one line of JSON. The child is asked only if neither this process nor the
// disk cache has the answer.
sy_error *sy_exporter_get(const char *request, sy_module **out);
