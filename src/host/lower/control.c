// while, case and callbacks, each as one step. exec/control.h says how they run.
//
// A carried value is offered to each region as a donated argument is. An operand that is only read stays where it lies,
// with its strides; if it is still lazy, it is computed once, before the step.
#include "host/exec/control.h"
#include "host/core/nested.h"
#include "host/lower/ops.h"
#include "host/scalar/translate.h"

// The number of iterations is unknown. This estimate is high enough to keep a loop off the caller's thread.
static const double LOOP_NANOSECONDS = 1e6;

static int updated_operand(const sy_node *choice, int result);

// The parameter of which x is an updated version, or -1.
static int updated_parameter(const sy_node *x) {
  while (x->op != SY_OP_PARAMETER) {
    int operand = x->op == SY_OP_RESULT ? (int)sy_attr(x, SY_INDEX) : 0;
    if (x->op == SY_OP_RESULT) x = x->args[0];
    if (x->op == SY_OP_CASE) {
      operand = updated_operand(x, operand);
    } else if (x->op != SY_OP_DYNAMIC_UPDATE_SLICE && x->op != SY_OP_SCATTER && x->op != SY_OP_WHILE) {
      return -1;
    }
    if (operand < 0) return -1;
    x = x->args[operand];
  }
  return (int)sy_attr(x, SY_INDEX);
}

// The operand that some branch hands on as this result, changed in parts or not at all, or -1.
static int updated_operand(const sy_node *choice, int result) {
  for (int i = 0; i < choice->nregions; i++) {
    int parameter = updated_parameter(choice->regions[i]->results[result]);
    if (parameter >= 0) return 1 + parameter;
  }
  return -1;
}

const int *sy_carried_operands(sy_compiler *c, const sy_node *node) {
  int *carried = SY_NEW(c, int, node->nresults);
  bool *taken = SY_NEW(c, bool, node->nargs);
  for (int i = 0; i < node->nresults; i++) {
    const sy_type *type = &node->results[i]->type;
    int operand = node->op == SY_OP_CASE ? updated_operand(node, i) : sy_while_keeps(node, i) ? -1 : i;
    bool fits = operand >= 0 && !taken[operand] && sy_type_equal(type, &node->args[operand]->type);
    carried[i] = fits && sy_type_count(type) > 0 ? operand : -1;
    if (carried[i] >= 0) taken[operand] = true;
  }
  return carried;
}

typedef struct builder {
  sy_compiler *c;
  const sy_node *node;
  int ncarried, nresults, noperands;
  int *results;          // the carried ones, then the others that are computed
  int *carried_as;       // for each operand, its place among those plus one, or 0
  sy_array_view *inputs; // for each operand that is only read, as the regions see it
  sy_address *operands;  // of the step
} builder;

static int add_operand(builder *b, sy_address at) {
  b->operands[b->noperands] = at;
  return b->noperands++;
}

static void list_results(builder *b) {
  sy_compiler *c = b->c;
  const sy_node *node = b->node;
  const int *carried = sy_carried_operands(c, node);
  for (int i = 0; i < node->nresults; i++) {
    if (carried[i] < 0) continue;
    const sy_array_view *destination = sy_fact_of(c, node->results[i])->destination;
    sy_start_update(c, node, destination, sy_operand(c, node, carried[i])->expr);
    sy_set_loaded(c, node->results[i], destination);
    add_operand(b, destination->at);
    b->results[b->ncarried++] = i;
    b->carried_as[carried[i]] = b->ncarried;
  }
  b->nresults = b->ncarried;
  b->noperands += b->ncarried;
  for (int i = 0; i < node->nresults && node->op == SY_OP_CASE; i++) {
    if (carried[i] >= 0 || sy_type_count(&node->results[i]->type) == 0) continue;
    sy_array_view destination = sy_dense_destination(c, node->results[i]);
    sy_set_loaded(c, node->results[i], &destination);
    add_operand(b, destination.at);
    b->results[b->nresults++] = i;
  }
}

// Makes x an operand that the regions only read, and returns it as they see it. A constant needs no slot.
static sy_array_view pass_input(builder *b, sy_value *x) {
  sy_value one = sy_value_reshape(x, SY_NO_INTS);
  sy_array_view view = sy_value_view(b->c, x->expr->uniform ? &one : x, sy_stored_dtype(x));
  if (!view.at.allocation->constant || view.at.shifts)
    view.at = sy_slot_view(b->c, add_operand(b, view.at), &x->type).at;
  return view;
}

static const sy_plan *compile_region(const builder *b, int number) {
  sy_compiler *c = b->c;
  sy_func func = *b->node->regions[number];
  int skipped = b->node->nargs - func.nparams;
  bool tests = b->node->op == SY_OP_WHILE && number == SY_WHILE_CONDITION;
  sy_array_view *params = SY_NEW(c, sy_array_view, func.nparams), *results = SY_NEW(c, sy_array_view, b->nresults + 1);
  if (tests) {
    results[0] = sy_slot_view(c, SY_FLOW_CARRIED + 2 * b->ncarried, &func.results[0]->type);
  } else {
    sy_node **computed = SY_NEW(c, sy_node *, b->nresults);
    for (int i = 0; i < b->nresults; i++) {
      computed[i] = func.results[b->results[i]];
      results[i] = sy_slot_view(c, SY_FLOW_CARRIED + b->ncarried + i, &computed[i]->type);
    }
    func.nresults = b->nresults;
    func.results = computed;
  }
  for (int i = 0; i < func.nparams; i++) {
    int place = b->carried_as[skipped + i] - 1;
    params[i] = place < 0 ? b->inputs[skipped + i] : sy_slot_view(c, SY_FLOW_CARRIED + place, &func.params[i]->type);
    if (place >= 0 && !tests) sy_offer_argument(&params[i], &results[place]);
  }
  bool was_inside = c->in_control_flow;
  c->in_control_flow = true;
  const sy_plan *plan = sy_compile_inner(c, &func, params, results, SY_FLOW_SLAB);
  c->in_control_flow = was_inside;
  return plan;
}

// A value that every region updates in place is its own spare.
static void add_spares(builder *b, sy_control_flow *flow) {
  int64_t *bytes = SY_KEEP(b->c, int64_t, b->ncarried);
  for (int i = 0; i < b->ncarried; i++) {
    bytes[i] = sy_type_bytes(&b->node->results[b->results[i]]->type);
    bool in_place = true;
    for (int k = b->node->op == SY_OP_WHILE ? SY_WHILE_BODY : 0; k < flow->nplans; k++) {
      in_place &= flow->plans[k]->reuses[i] >= 0;
    }
    b->operands[SY_FLOW_CARRIED + b->ncarried + i] =
        in_place ? b->operands[SY_FLOW_CARRIED + i] : sy_step_scratch(b->c, (size_t)bytes[i]);
  }
  flow->bytes = bytes;
}

// A loop over scalars is one step of bytecode. Its operands are the carried values, and then those that it only reads.
static void lower_scalar_loop(sy_compiler *c, const sy_node *node) {
  const int *carried = sy_carried_operands(c, node);
  sy_loop_operand *operands = SY_NEW(c, sy_loop_operand, node->nargs);
  sy_address *addresses = SY_NEW(c, sy_address, node->nargs);
  int count = 0;
  for (int i = 0; i < node->nargs; i++) {
    if (carried[i] < 0) continue;
    const sy_array_view *destination = sy_fact_of(c, node->results[i])->destination;
    sy_start_update(c, node, destination, sy_operand(c, node, i)->expr);
    sy_set_loaded(c, node->results[i], destination);
    addresses[operands[i].place = count++] = destination->at;
  }
  const int nwritten = count;
  for (int i = 0; i < node->nargs; i++) {
    sy_value *x = sy_operand(c, node, i);
    if (carried[i] >= 0 || !x->expr) continue;
    addresses[operands[i].place = count++] = sy_value_strided_view(c, x, x->type.dtype, operands[i].strides).at;
    sy_value_of(c, node->results[i])->expr = x->expr;
  }
  const sy_bytecode *program = sy_translate_scalar_loop(c, node, operands);
  sy_draft_step *step = sy_emit(c, sy_run_bytecode, program, sizeof *program, nwritten, count, LOOP_NANOSECONDS);
  memcpy(step->operands, addresses, (size_t)count * sizeof *addresses);
}

void sy_lower_control(sy_compiler *c, const sy_node *node) {
  bool loops = node->op == SY_OP_WHILE;
  if (loops && sy_is_scalar_loop(c, node)) {
    lower_scalar_loop(c, node);
    return;
  }
  builder b = {c,
               node,
               .noperands = SY_FLOW_CARRIED,
               .results = SY_NEW(c, int, node->nresults),
               .carried_as = SY_NEW(c, int, node->nargs),
               .inputs = SY_NEW(c, sy_array_view, node->nargs),
               .operands = SY_NEW(c, sy_address, SY_FLOW_CARRIED + 2 * node->nresults + node->nargs + 1)};
  list_results(&b);
  int selector = loops ? add_operand(&b, sy_step_scratch(c, 1)) : b.noperands;
  int nwritten = b.noperands;
  if (!loops) add_operand(&b, sy_value_view(c, sy_operand(c, node, 0), SY_I32).at);
  for (int i = !loops; i < node->nargs; i++) {
    sy_value *x = sy_operand(c, node, i);
    if (b.carried_as[i] || !x->expr) continue;
    b.inputs[i] = pass_input(&b, x);
    if (loops) sy_value_of(c, node->results[i])->expr = x->expr;
  }

  const sy_plan **plans = SY_KEEP(c, const sy_plan *, node->nregions);
  int64_t slab_bytes = 0;
  double nanoseconds = loops ? LOOP_NANOSECONDS : 0;
  for (int i = 0; i < node->nregions; i++) {
    plans[i] = compile_region(&b, i);
    slab_bytes = sy_max64(slab_bytes, plans[i]->slab_bytes);
    if (plans[i]->nanoseconds > nanoseconds) nanoseconds = plans[i]->nanoseconds;
  }
  sy_control_flow *flow = SY_NEW(c, sy_control_flow, 1);
  *flow = (sy_control_flow){.plans = plans, .nplans = node->nregions, .ncarried = b.ncarried, .selector = selector};
  add_spares(&b, flow);
  b.operands[SY_FLOW_SLAB] = sy_step_scratch(c, (size_t)slab_bytes);
  b.operands[SY_FLOW_PEERS] = sy_peers_address(c);
  sy_draft_step *step = sy_emit_tabled(c, flow, sizeof *flow, nwritten, b.noperands, b.operands, nanoseconds);
  step->next_plan = loops ? sy_next_of_while : sy_next_of_case;
}

void sy_lower_callback(sy_compiler *c, const sy_node *node) {
  int nwritten = SY_CALLBACK_RESULTS + node->nresults;
  sy_address *operands = SY_NEW(c, sy_address, nwritten + node->nargs);
  for (int i = 0; i < node->nargs; i++) {
    sy_value *x = sy_operand(c, node, i);
    if (x->expr) operands[nwritten + i] = sy_value_dense_view(c, x, x->type.dtype).at;
  }
  for (int i = 0; i < node->nresults; i++) {
    if (sy_type_count(&node->results[i]->type) == 0) continue;
    sy_array_view destination = sy_dense_destination(c, node->results[i]);
    sy_set_loaded(c, node->results[i], &destination);
    operands[SY_CALLBACK_RESULTS + i] = destination.at;
  }
  sy_callback_site *call = SY_NEW(c, sy_callback_site, 1);
  *call = (sy_callback_site){(int64_t)sy_node_setting(node, "id", 0), node->nresults};
  sy_emit_tabled(c, call, sizeof *call, nwritten, nwritten + node->nargs, operands, 0)->run = sy_run_callback;
  c->owner->calls_back = true;
}
