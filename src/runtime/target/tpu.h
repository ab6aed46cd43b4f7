// Replaces the ops that libtpu refuses, or would lay out wastefully, by others that compute the same.
//
// These rewrites follow from reading XLA, JAX and TorchTPU. Their results are tested on the host plugin.
#pragma once

#include "ir/core/ir.h"

// Builds in `into`, an empty function of any module, what `func` computes.
void sy_rewrite_for_tpu(const sy_func *func, sy_func *into);
