// A callback is one step, which hands its arrays to whoever runs the plan.
#include "host/compiler/lower.h"

enum { TABLE, RESULTS }; // the operands follow

typedef struct callback {
  int64_t id, nresults;
} callback;

static void run_callback(const sy_machine *machine, const void *params, char *const *operands) {
  sy_caller *caller = (sy_caller *)machine;
  const callback *call = params;
  caller->call(caller, call->id, operands + RESULTS + call->nresults, operands + RESULTS);
}

void sy_lower_callback(sy_compiler *c, const sy_node *node) {
  int nwritten = RESULTS + node->nresults;
  sy_address *operands = SY_NEW(c, sy_address, nwritten + node->nargs);
  for (int i = 0; i < node->nargs; i++) {
    sy_value *x = sy_operand(c, node, i);
    if (x->expr) operands[nwritten + i] = sy_dense_view_of(c, x, x->type.dtype).at;
  }
  for (int i = 0; i < node->nresults; i++) {
    if (sy_type_count(&node->results[i]->type) == 0) continue;
    sy_view home = sy_dense_home(c, node->results[i]);
    sy_set_loaded(c, node->results[i], &home);
    operands[RESULTS + i] = home.at;
  }
  callback *call = SY_NEW(c, callback, 1);
  *call = (callback){(int64_t)sy_node_setting(node, "id", 0), node->nresults};
  sy_emit_tabled(c, call, sizeof *call, nwritten, nwritten + node->nargs, operands, 0)->run = run_callback;
  c->owner->calls_back = true;
}
