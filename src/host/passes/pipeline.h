// The host plugin's compiler. It needs no code generator: a program becomes a list of calls to precompiled kernels.
//
// The passes run in this order, on the main function and again on each region of control flow:
//
//   rewrite the graph    inline -> expand complex -> recognise patterns    passes/
//   emit draft steps     analyze -> lower                                  lower/, using fusion/ and scalar/
//   improve the steps    coalesce -> fuse epilogues -> plan memory         passes/
//   finalize             copy the steps into the plan that exec/ runs      passes/
//
// Common subexpressions need no pass, because the IR interns its nodes as the program is read.
#pragma once

#include "host/exec/plan.h"

// Compiles the module's main function, and may add functions to the module. The plan does not refer to the module.
sy_error *sy_plan_create(const sy_machine *machine, sy_module *module, sy_plan **out);
