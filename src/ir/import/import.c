// Walks the ops of a region and finds the handler of each.
#include "ir/import/import.h"

#include "ir/core/attrs.h"
#include "ir/core/module.h"
#include "ir/core/narrow.h"

bool sy_import_charge(sy_importer *im, int64_t work) {
  im->work += work;
  if (im->work > SY_MAX_IMPORT) SY_IMPORT_FAIL(im, SY_INVALID, "the program is too large once its calls are inlined");
  return sy_import_ok(im);
}

void *sy_import_zalloc(sy_importer *im, int64_t count, size_t size) {
  if (!sy_import_charge(im, count / 8)) return NULL;
  void *memory = sy_arena_zalloc(&im->arena, (size_t)count * size);
  if (!memory) sy_module_fail(im->module, sy_out_of_memory());
  return memory;
}

static bool drop_prefix(sy_span *name, sy_span prefix) {
  if (name->length <= prefix.length || memcmp(name->text, prefix.text, (size_t)prefix.length) != 0) return false;
  *name = (sy_span){name->text + prefix.length, name->length - prefix.length};
  return true;
}

sy_span sy_import_name(const sy_source_op *op) {
  sy_span name = op->name;
  if (drop_prefix(&name, SY_SPAN("stablehlo.")) || drop_prefix(&name, SY_SPAN("func."))) return name;
  // The version suffix is dropped. Versions of an op differ only in their attributes, which are looked up by name.
  if (drop_prefix(&name, SY_SPAN("vhlo.")) && name.length > 3 && memcmp(name.text + name.length - 3, "_v", 2) == 0) {
    name.length -= 3;
  }
  return name;
}

static bool is_named(sy_span name, const char *text) {
  return name.length && *name.text == *text && sy_span_is(name, text);
}

static const sy_handler *find_handler(sy_span name, bool custom) {
  static const sy_handler *const lists[] = {sy_device_handlers, sy_control_handlers, sy_pointwise_handlers,
                                            sy_array_handlers,  sy_random_handlers,  sy_custom_handlers};
  for (int i = 0; i < SY_COUNT(lists); i++) {
    for (const sy_handler *handler = lists[i]; handler->name; handler++) {
      if ((*handler->name == '@') == custom && is_named(name, handler->name + custom)) return handler;
    }
  }
  return NULL;
}

static sy_op find_op(sy_span name) {
  int op = 0;
  while (op < SY_OP_COUNT && !(sy_ops[op].name && is_named(name, sy_ops[op].name))) op++;
  return (sy_op)op;
}

void sy_site_return(sy_site *site, int count, sy_node *const *results) {
  if (!SY_SITE_NEED(site, count == site->nresults, "the op has %d results", count)) return;
  for (int i = 0; i < count; i++) site->results[i] = results[i];
}

void sy_import_identity(sy_site *site) { sy_site_return(site, site->nargs, site->args); }

static bool has_counts(const sy_site *site, int nargs, int nresults, int nregions) {
  return SY_SITE_NEED(site, nargs < 0 || nargs == site->nargs, "the op takes %d operands", nargs) &&
         SY_SITE_NEED(site, nresults < 0 || nresults == site->nresults, "the op has %d results", nresults) &&
         SY_SITE_NEED(site, nregions < 0 || nregions == site->op->nregions, "the op has %d regions", nregions);
}

// Puts the op's line and name in front of the module's error, unless an op nested inside it has already done so.
static void blame(sy_importer *im, const sy_source_op *op, sy_span name) {
  if (im->blamed) return;
  im->blamed = true;
  sy_error **error = &im->module->error;
  const char *message = sy_error_message(*error); // a shape rule's starts with the name
  bool named = strncmp(message, name.text, (size_t)name.length) == 0 && strlen(message) > (size_t)name.length &&
               message[name.length] == '(';
  if (!named) *error = sy_error_context(*error, "%.*s", SY_SHOW(op->name));
  if (op->line) *error = sy_error_context(*error, "line %d", op->line);
}

static void run_handler(sy_site *site, const sy_handler *handler, sy_op op) {
  if (handler && has_counts(site, handler->nargs, handler->nresults, handler->nregions)) handler->import(site);
  if (!handler && has_counts(site, sy_ops[op].arity, -1, sy_op_has_region(op))) {
    sy_node key = sy_site_key(site, op);
    sy_site_intern(site, &key);
  }
  bool moves = handler ? handler->moves : sy_ops[op].traits & SY_MOVES;
  for (int i = 0; i < site->nresults && sy_import_ok(site->im); i++) {
    const sy_narrow *narrow = site->types[i]->narrow;
    if (narrow && !moves && site->results[i]->type.dtype == narrow->holder) {
      site->results[i] = sy_narrow_round(narrow, site->results[i]);
    }
  }
}

static void import_op(sy_importer *im, const sy_source_op *op, sy_span name) {
  sy_site site = {.im = im, .op = op, .func = im->scope->func};
  bool custom = is_named(name, "custom_call");
  if (custom) name = sy_site_string(&site, "call_target_name");
  const sy_handler *handler = find_handler(name, custom);
  if (custom && im->keeps_kernels && is_named(name, sy_kernel_handler.name)) handler = &sy_kernel_handler;
  sy_op own = handler || custom ? SY_OP_COUNT : find_op(name);
  if (!handler && own == SY_OP_COUNT) {
    SY_IMPORT_FAIL(im, SY_UNIMPLEMENTED, "%s '%.*s' is not supported", custom ? "the target" : "op", SY_SHOW(name));
    return;
  }
  sy_values args = sy_import_operands(im, op);
  sy_leaves types = sy_import_leaves(im, op->nresults, op->results);
  site.nargs = args.count;
  site.args = args.at;
  site.nresults = types.count;
  site.types = types.at;
  site.results = sy_import_zalloc(im, types.count, sizeof(sy_node *));
  if (!sy_import_charge(im, 1 + op->attrs.count / 8)) return;
  int64_t work = im->work, nodes = site.func->nnodes;
  run_handler(&site, handler, own);
  // Ops nested inside this one have already been charged for the nodes that they made.
  if (!sy_import_charge(im, sy_max64(0, site.func->nnodes - nodes - (im->work - work)))) return;
  sy_import_bind(im, op->nresults, op->results, (sy_values){site.nresults, site.results});
}

sy_values sy_import_inline(sy_importer *im, const sy_source_region *region, sy_values args) {
  if (im->depth == SY_MAX_CALLS)
    SY_IMPORT_FAIL(im, SY_INVALID, "calls and regions nest more than %d deep", SY_MAX_CALLS);
  sy_import_bind(im, region->nparams, region->params, args);
  im->depth++;
  const sy_source_op *op = region->first;
  for (; op && op->next && sy_import_ok(im); op = op->next) {
    sy_span name = sy_import_name(op);
    import_op(im, op, name);
    if (!sy_import_ok(im)) blame(im, op, name);
  }
  im->depth--;
  if (op && (sy_span_is(sy_import_name(op), "return") || sy_span_is(op->name, "sdy.return"))) {
    return sy_import_operands(im, op);
  }
  SY_IMPORT_FAIL(im, SY_INVALID, "a region must end with a return");
  return (sy_values){0};
}

sy_error *sy_import(const sy_source_op *module_op, bool keeps_kernels, sy_module **out) {
  sy_importer im = {.module_op = module_op, .keeps_kernels = keeps_kernels};
  SY_TRY(sy_module_create(&im.module));
  sy_import_symbols(&im);
  sy_import_main(&im);
  sy_map_clear(&im.symbols, NULL);
  sy_arena_destroy(&im.arena);
  sy_error *error = sy_module_check(im.module);
  if (error) {
    sy_module_destroy(im.module);
  } else {
    *out = im.module;
  }
  return error;
}
