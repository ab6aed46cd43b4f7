// The state of one compilation: its memory, and its way of failing. passes/pipeline.h gives an overview of the
// compiler.
#pragma once

#include <setjmp.h>

#include "base/map.h"
#include "host/exec/plan.h"

struct sy_compiler;
struct sy_array_view;

// A region is compiled by the same passes as the function around it. The lowerings call back into those passes through
// this table, so that they need not depend on them.
typedef struct sy_pipeline {
  void (*run_passes)(struct sy_compiler *c, const sy_func *func, const struct sy_array_view *params,
                     const struct sy_array_view *results);
  sy_error *(*create_plan)(const sy_machine *machine, sy_module *module, sy_plan **out);
} sy_pipeline;

typedef struct sy_compiler {
  const sy_pipeline *pipeline;
  const sy_machine *machine;
  sy_plan *owner; // the program's plan, whose arena holds those of its regions too
  sy_plan *plan;  // the plan that is being made
  int slab_slot;  // the slot of that plan's slab; its sy_peers are in the next slot
  // The grid of devices that each run that plan. `replicas` is 0 where collectives are not allowed.
  int replicas, cores;
  bool in_control_flow;
  sy_arena arena;
  sy_map kept;                             // what sy_keep has put into the plan, by its bytes
  struct sy_fourier_table *fourier_tables; // those in the plan, one for each length
  struct sy_assembler *assembler;          // room for the bytecode of one scalar loop, once there has been one
  struct sy_draft_step *steps, *last_step;
  struct sy_fact *facts; // for each node of the function
  const sy_node *node;   // the node that is being lowered
  int visit;             // the number of the latest walk over an expression
  sy_error *error;
  jmp_buf failure;
} sy_compiler;

// Ends the compilation with `error`. All of its memory is in arenas, so nothing leaks.
_Noreturn void sy_compiler_fail(sy_compiler *c, sy_error *error);
void *sy_compiler_alloc(sy_compiler *c, sy_arena *arena, size_t bytes);
#define SY_NEW(c, type, count) ((type *)sy_compiler_alloc(c, &(c)->arena, sizeof(type) * (size_t)(count)))
#define SY_KEEP(c, type, count) ((type *)sy_compiler_alloc(c, &(c)->owner->arena, sizeof(type) * (size_t)(count)))
// Copies the bytes into the plan. Equal contents share one copy, so the repeated blocks of a model take the memory and
// the cache lines of one block.
const void *sy_keep(sy_compiler *c, const void *data, size_t bytes);

// These end the compilation with an error unless the node has no complex numbers, or its shardings suit that many
// cores.
void sy_require_real(sy_compiler *c, const sy_node *node);
void sy_check_manual(sy_compiler *c, const sy_node *node, int cores);

static inline const char *sy_op_label(const sy_node *node) {
  return node->op == SY_OP_COMPOSITE ? node->name : sy_ops[node->op].name;
}
