#include "runtime/target/xla_cpu/overfusion.h"

#include "ir/core/module.h"

enum { MOST_LOOPS = 4, LONG_CHAIN = 4 };

typedef struct usage {
  int chain;                 // the most pointwise ops that can fuse in a row, up to this one
  int count;                 // of `loops`; past MOST_LOOPS it stops counting
  int loops[MOST_LOOPS + 1]; // that would compute the value, each by the id of the value that it stores
} usage;

static bool fuses(const sy_node *node) {
  if (node->op == SY_OP_CONCATENATE || node->op == SY_OP_DYNAMIC_UPDATE_SLICE) return false;
  return sy_ops[node->op].traits & (SY_POINTWISE | SY_MOVES);
}

static void add_loop(usage *u, int loop) {
  for (int i = 0; i < u->count; i++) {
    if (u->loops[i] == loop) return;
  }
  if (u->count <= MOST_LOOPS) u->loops[u->count++] = loop;
}

static void measure_chains(const sy_func *func, usage *usages) {
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    if (!fuses(node)) continue;
    for (int i = 0; i < node->nargs; i++)
      usages[id].chain = (int)sy_max64(usages[id].chain, usages[node->args[i]->id].chain);
    if (sy_ops[node->op].traits & SY_POINTWISE) usages[id].chain++;
  }
}

const bool *sy_find_overfused(const sy_func *func, sy_module *memory) {
  usage *usages = sy_module_zalloc(memory, (size_t)func->nnodes * sizeof *usages);
  bool *marks = sy_module_zalloc(memory, (size_t)func->nnodes * sizeof *marks);
  if (!usages || !marks) return NULL;
  measure_chains(func, usages);
  for (int i = 0; i < func->nresults; i++) add_loop(&usages[func->results[i]->id], func->results[i]->id);
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id];
    usage *u = &usages[id];
    marks[id] = u->count > MOST_LOOPS && u->chain >= LONG_CHAIN && sy_ops[node->op].traits & SY_POINTWISE &&
                sy_type_count(&node->type) > 0;
    if (marks[id]) *u = (usage){.count = 1, .loops = {id}};
    for (int i = 0; u->count > 0 && i < node->nargs; i++) {
      int arg = node->args[i]->id;
      for (int j = 0; j < u->count; j++) add_loop(&usages[arg], fuses(node) ? u->loops[j] : arg);
    }
  }
  return marks;
}
