// A manual computation, which shard_map and pmap make.
//
// The program around it runs once, on whole arrays. The computation is one step, in which each core runs the body on
// its own shards, with scratch of its own. Cores that differ only along axes that are not manual repeat the same work.
#include "ir/core/manual.h"
#include "host/core/nested.h"
#include "host/exec/scheduler.h"
#include "host/lower/ops.h"

// Moves the factor of cut k out of its dimension, to stand after the earlier cuts and before all dimensions. With
// `back`, it undoes that.
static sy_value move_cut(sy_compiler *c, const sy_value *x, const sy_type *whole, const sy_sharding *sharding, int k,
                         bool back) {
  const sy_cut *cut = &sharding->cuts[k];
  int64_t parts = 1, outer = sy_product(cut->dim, whole->dims);
  for (const sy_cut *earlier = sharding->cuts; earlier < cut; earlier++) {
    parts *= earlier->size;
    if (earlier->dim < cut->dim) outer /= earlier->size;
  }
  int64_t inner = sy_type_count(whole) / (parts * outer * cut->size);
  sy_value box = sy_value_reshape(x, SY_INTS(parts, back ? cut->size : outer, back ? outer : cut->size, inner));
  sy_move move = sy_move_transpose(&box.type, SY_INTS(0, 2, 1, 3));
  return sy_value_move(c, &box, &move);
}

static sy_address cut_up(sy_compiler *c, sy_value *whole, const sy_sharding *sharding) {
  sy_value x = *whole;
  for (int k = 0; x.expr && k < sharding->ncuts; k++) x = move_cut(c, &x, &whole->type, sharding, k, false);
  return sy_value_dense_view(c, &x, x.type.dtype).at;
}

// Allocates the shards of a result. Cores that hold copies of a shard write them after the shards that are used.
static sy_address join(sy_compiler *c, const sy_node *result, const sy_sharding *sharding, int cores) {
  int64_t count = sy_type_count(&result->type), copies = cores / sy_sharding_parts(sharding);
  sy_array_view parts = sy_temporary(c, result->type.dtype, count * copies);
  parts.layout = sy_layout_line(count, 1);
  if (count) sy_set_loaded(c, result, &parts);
  return parts.at;
}

static int64_t part_of_core(const sy_sharding *sharding, int core) {
  int64_t part = 0;
  for (const sy_cut *cut = sharding->cuts; cut < sharding->cuts + sharding->ncuts; cut++) {
    part = part * cut->size + core / cut->stride % cut->size;
  }
  return part;
}

static const int64_t *find_offsets(sy_compiler *c, const sy_node *node, const sy_plan *plan, int cores) {
  int nvalues = plan->nparams + plan->nresults;
  int64_t *offsets = SY_KEEP(c, int64_t, (int64_t)cores *nvalues);
  for (int i = 0; i < nvalues; i++) {
    sy_sharding sharding = sy_node_sharding(node, i);
    bool is_result = i >= plan->nparams;
    int64_t bytes = sy_type_bytes(is_result ? &plan->results[i - plan->nparams] : &plan->params[i]);
    int copies[SY_MAX_REPLICAS] = {0};
    for (int core = 0; core < cores; core++) {
      int64_t part = part_of_core(&sharding, core);
      offsets[core * nvalues + i] = (part + (is_result ? copies[part]++ * sy_sharding_parts(&sharding) : 0)) * bytes;
    }
  }
  return offsets;
}

static const sy_plan *compile_body(sy_compiler *c, const sy_func *body, int cores) {
  bool was_inside = c->in_control_flow;
  c->in_control_flow = false;
  c->cores = cores;
  const sy_plan *plan = sy_compile_function(c, body);
  c->cores = 1;
  c->in_control_flow = was_inside;
  return plan;
}

void sy_lower_manual(sy_compiler *c, const sy_node *node) {
  int cores = sy_module_placement(node->func->module)->cores, nvalues = node->nargs + node->nresults;
  sy_check_manual(c, node, cores);
  sy_manual_step *m = SY_NEW(c, sy_manual_step, 1);
  m->plan = compile_body(c, node->body, cores);
  m->offsets = find_offsets(c, node, m->plan, cores);
  m->cores = cores;
  m->slab_bytes = sy_round_up(m->plan->slab_bytes, SY_SCRATCH_ALIGNMENT);
  sy_address *operands = SY_NEW(c, sy_address, SY_MANUAL_VALUES + nvalues);
  operands[SY_MANUAL_SLOTS] = sy_step_scratch(c, (size_t)cores * ((size_t)nvalues + 2) * sizeof(char *));
  operands[SY_MANUAL_SCHEDULER] = sy_step_scratch(c, sy_scheduler_bytes(cores));
  operands[SY_MANUAL_SLABS] = sy_step_scratch(c, (size_t)(sy_min64(m->slab_bytes, INT64_MAX / cores) * cores));
  operands[SY_MANUAL_PEERS] = sy_peers_address(c);
  for (int i = 0; i < nvalues; i++) {
    sy_sharding sharding = sy_node_sharding(node, i);
    if (i < node->nargs) {
      operands[SY_MANUAL_VALUES + node->nresults + i] = cut_up(c, sy_operand(c, node, i), &sharding);
    } else {
      operands[SY_MANUAL_VALUES + i - node->nargs] = join(c, node->results[i - node->nargs], &sharding, cores);
    }
  }
  sy_emit_tabled(c, m, sizeof *m, SY_MANUAL_VALUES + node->nresults, SY_MANUAL_VALUES + nvalues, operands,
                 m->plan->nanoseconds * cores)
      ->run = sy_run_manual;
  for (int i = 0; i < node->nresults; i++) {
    sy_sharding sharding = sy_node_sharding(node, node->nargs + i);
    sy_value *result = sy_value_of(c, node->results[i]), x = *result;
    for (int k = sharding.ncuts - 1; x.expr && k >= 0; k--) x = move_cut(c, &x, &result->type, &sharding, k, true);
    result->expr = x.expr;
  }
}
