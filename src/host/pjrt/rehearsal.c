#include "host/pjrt/rehearsal.h"

#include <inttypes.h>

#include "host/passes/pipeline.h"
#include "ir/core/build.h"
#include "ir/core/placement.h"

int64_t sy_rehearsed_bytes(const PJRT_Device *device, const sy_type *type) {
  const sy_chip *chip = device->client->settings.chip;
  return chip ? sy_min64(sy_chip_padded_bytes(chip, type), SY_MAX_BYTES) : sy_type_bytes(type);
}

static sy_error *admit(const PJRT_Device *device, const char *what, int64_t bytes) {
  const sy_settings *settings = &device->client->settings;
  if (!settings->chip || bytes <= settings->chip_memory - device->in_use) return NULL;
  return sy_errorf(SY_EXHAUSTED,
                   "out of memory on rehearsed %s device %d (SYSTOLIC_CHIP): cannot allocate %" PRId64
                   " bytes for %s, with %" PRId64 " of %" PRId64 " in use, padding included",
                   settings->chip->name, device->description.id, bytes, what, device->in_use, settings->chip_memory);
}

sy_error *sy_rehearse_buffer(const PJRT_Buffer *buffer) { return admit(buffer->device, "a buffer", buffer->footprint); }

static sy_error *admit_launch(PJRT_Device *device, int64_t results, int64_t scratch) {
  SY_TRY(admit(device, scratch ? "a program's results and scratch" : "a program's results", results + scratch));
  device->peak_in_use = sy_max64(device->peak_in_use, device->in_use + results + scratch);
  return NULL;
}

static int64_t add_array(int64_t sum, const PJRT_Device *device, const sy_type *type) {
  return sy_min64(sum + sy_rehearsed_bytes(device, type), INT64_MAX / 2);
}

sy_error *sy_rehearse_launch(PJRT_Device *device, const sy_plan *plan, PJRT_Buffer *const *arguments) {
  if (!device->client->settings.chip) return NULL;
  int64_t bytes = 0;
  for (int i = 0; i < plan->nresults; i++) bytes = add_array(bytes, device, &plan->results[i]);
  for (int i = 0; i < plan->nparams; i++) {
    if (plan->donations[i] >= 0 && arguments[i]->donated) bytes -= arguments[i]->footprint;
  }
  return admit_launch(device, bytes, plan->slab_bytes);
}

// The cores of a replica are taken to share its scratch evenly.
sy_error *sy_rehearse_spmd(const sy_spmd *spmd, const sy_plan *plan) {
  if (!spmd->devices[0]->client->settings.chip) return NULL;
  const sy_placement *placement = &spmd->placement;
  int64_t bytes = 0;
  for (int i = 0; i < plan->nresults; i++) {
    sy_type part =
        sy_sharding_part(sy_sharding_at(placement->results, i), &plan->results[i], placement->cores, 0, NULL);
    bytes = add_array(bytes, spmd->devices[0], &part);
  }
  for (int i = 0; i < spmd->ndevices; i++) {
    SY_TRY(admit_launch(spmd->devices[i], bytes, plan->slab_bytes / placement->cores));
  }
  return NULL;
}

static int precision_place(const sy_node *node) { return node->op == SY_OP_DOT ? SY_DOT_PRECISION : SY_CONV_PRECISION; }

static bool is_rounded(const sy_node *node) {
  return (node->op == SY_OP_DOT || node->op == SY_OP_CONVOLUTION) && node->args[0]->type.dtype == SY_F32 &&
         node->args[1]->type.dtype == SY_F32 && sy_attr(node, precision_place(node)) == SY_PRECISION_DEFAULT;
}

static bool rounds(const sy_func *func) {
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    if (is_rounded(node) || (node->body && rounds(node->body))) return true;
    for (int i = 0; i < node->nregions; i++) {
      if (rounds(node->regions[i])) return true;
    }
  }
  return false;
}

static void *reserve(sy_module *module, int count) {
  void *pointers = sy_arena_zalloc(sy_module_arena(module), ((size_t)count + 1) * sizeof(void *));
  if (!pointers) sy_module_fail(module, sy_out_of_memory());
  return pointers;
}

static const sy_func *copy_func(sy_func *to, const sy_func *from);

static sy_node *copy_node(sy_func *to, const sy_node *node, sy_node *const *copies) {
  static const int64_t exact = SY_PRECISION_HIGHEST;
  sy_node key = *node, **args = (sy_node **)reserve(to->module, node->nargs);
  const sy_func **regions = (const sy_func **)reserve(to->module, node->nregions);
  if (!args || !regions) return sy_func_placeholder(to);
  for (int i = 0; i < node->nargs; i++) {
    args[i] = copies[node->args[i]->id];
    if (is_rounded(node)) args[i] = sy_convert(sy_reduce_precision(args[i], 8, 7), SY_BF16);
  }
  for (int i = 0; i < node->nregions; i++) regions[i] = copy_func(sy_func_create(to->module), node->regions[i]);
  key.args = args;
  if (node->nregions) key.regions = regions;
  if (node->body) key.body = copy_func(sy_func_create(to->module), node->body);
  // The operands are already rounded, so the product runs at the highest precision and adds no error of its own. A
  // composite is renamed so that its decomposition runs, because its kernel would skip the rounding.
  if (is_rounded(node)) key.attrs[precision_place(node)] = (sy_ints){1, &exact};
  if (node->op == SY_OP_COMPOSITE && node->body && rounds(node->body)) key.name = "systolic.rehearsed";
  return sy_intern(to, &key);
}

static const sy_func *copy_func(sy_func *to, const sy_func *from) {
  sy_module *module = to->module;
  sy_node **copies = (sy_node **)reserve(module, from->nnodes), **results = (sy_node **)reserve(module, from->nresults);
  if (!copies || !results) return to;
  for (int i = 0; i < from->nparams; i++) copies[from->params[i]->id] = sy_parameter(to, &from->params[i]->type);
  for (int id = 0; id < from->nnodes; id++) {
    if (copies[id]) continue;
    const sy_node *node = from->nodes[id], *copy = copy_node(to, node, copies);
    if (sy_module_failed(module)) return to;
    for (int i = 0; i < node->nresults; i++) copies[node->results[i]->id] = copy->results[i];
  }
  for (int i = 0; i < from->nresults; i++) results[i] = copies[from->results[i]->id];
  sy_func_return(to, from->nresults, results);
  for (int i = 0; i < from->nparams && !sy_module_failed(module); i++) {
    if (from->aliases[i] >= 0) sy_func_donate(to->params[i], from->aliases[i]);
  }
  return to;
}

sy_error *sy_rehearse_plan(const PJRT_Client *client, sy_module *module, sy_plan **out) {
  const sy_machine *machine = &client->stream.machine;
  if (!client->settings.chip || !rounds(sy_module_main(module))) return sy_plan_create(machine, module, out);
  sy_module *rounded = NULL;
  SY_TRY(sy_module_create(&rounded));
  *sy_module_placement(rounded) = *sy_module_placement(module);
  copy_func(sy_module_main(rounded), sy_module_main(module));
  sy_error *error = sy_plan_create(machine, rounded, out);
  sy_module_destroy(rounded);
  return error;
}
