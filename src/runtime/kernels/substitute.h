// Puts a target's own kernels into a module that the lowerings have built.
#pragma once

#include "runtime/kernels/attention.h"

typedef struct sy_substitution {
  const sy_target *target;
  const sy_attention_kernel *kernel; // NULL leaves attention as it is
  bool interprets;                   // see sy_kernel_builder
  // Decides for each attention whether the kernel serves it. `obstacle` says why the kernel cannot, or is NULL.
  bool (*admit)(void *user, const sy_attention_call *call, const char *obstacle);
  void *user;
} sy_substitution;

// Also expands the calls of exported.h. `*out` is NULL if the module has nothing to replace. Otherwise it is a new
// module, which must not outlive the old one.
sy_error *sy_substitute_kernels(const sy_module *module, const sy_substitution *substitution, sy_module **out);

bool sy_calls_exported(const sy_func *func); // whether it calls a function that JAX has exported
