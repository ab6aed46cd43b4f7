// Keeps XLA from rounding a program differently than it is written.
#pragma once

#include "ir/core/ir.h"
#include "runtime/target/target.h"

// Builds in `into`, an empty function of any module, what `func` computes. For XLA's CPU plugin this pass also applies
// xla_cpu/narrow_loops.h and xla_cpu/overfusion.h, since they concern the same regions.
void sy_keep_accuracy(sy_target_kind target, const sy_func *func, sy_func *into);
