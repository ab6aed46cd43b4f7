// Runs the deferred eager calls as one program, whose results are the cells that a tensor still refers to. The caller
// holds the context's lock.
#pragma once

#include "aten/launch/context.h"

// Returns whether the pending calls should be launched before `next` is deferred.
bool sy_ends_run(const sy_context *context, const sy_call *next);
// Launches the deferred calls. If some of them cannot run, the cells that those write are lost, and the rest still run.
sy_error *sy_flush(sy_context *context);
// Launches any deferred call that uses the cell, so that its buffer can be read or replaced.
sy_error *sy_flush_cell(sy_context *context, const sy_cell *cell);
