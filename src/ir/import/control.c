// Functions, calls, composites, loops and branches, callbacks, and the ops that only bundle or order values.
#include "ir/core/control.h"

#include "ir/core/module.h"
#include "ir/core/narrow.h"
#include "ir/core/shape.h"
#include "ir/import/import.h"

enum { LONGEST_SYMBOL = 4096 };

typedef struct symbol {
  const sy_source_op *op;
  const sy_func *func; // once it is built as a function of its own
  bool active, draws;  // the second is set if `func` has an rng op
} symbol;

void sy_import_symbols(sy_importer *im) {
  if (!sy_span_is(im->module_op->name, "builtin.module") || im->module_op->nregions != 1) {
    SY_IMPORT_FAIL(im, SY_INVALID, "a program must be a builtin.module");
    return;
  }
  for (const sy_source_op *op = im->module_op->regions[0].first; op; op = op->next) {
    if (!sy_import_charge(im, 1 + op->attrs.count / 8)) return;
    sy_site site = {.im = im, .op = op};
    sy_span name = sy_site_string(&site, "sym_name");
    symbol *entry = sy_import_zalloc(im, 1, sizeof *entry);
    if (!entry ||
        !SY_SITE_NEED(&site, name.length && name.length <= LONGEST_SYMBOL, "%.*s needs a sym_name of 1 to %d bytes",
                      SY_SHOW(op->name), LONGEST_SYMBOL) ||
        !SY_SITE_NEED(&site, !sy_map_find(&im->symbols, name.text, (size_t)name.length),
                      "function '%.*s' is defined twice", SY_SHOW(name))) {
      return;
    }
    entry->op = op;
    sy_module_fail(im->module, sy_map_put(&im->symbols, name.text, (size_t)name.length, entry));
  }
}

static symbol *find_symbol(sy_importer *im, sy_span name, const char *kind) {
  symbol *found = name.length ? sy_map_find(&im->symbols, name.text, (size_t)name.length) : NULL;
  if (!found) SY_IMPORT_FAIL(im, SY_INVALID, "there is no %s '%.*s'", kind, SY_SHOW(name));
  return sy_import_ok(im) ? found : NULL;
}

const sy_source_op *sy_import_symbol(sy_importer *im, sy_span name) {
  const symbol *found = find_symbol(im, name, "symbol");
  return found ? found->op : NULL;
}

// Marks the function as active. NULL on failure.
static symbol *enter(sy_importer *im, sy_span name) {
  symbol *found = find_symbol(im, name, "function");
  if (!found) return NULL;
  if (found->active) SY_IMPORT_FAIL(im, SY_INVALID, "function '%.*s' uses itself", SY_SHOW(name));
  if (!sy_span_is(sy_import_name(found->op), "func") || found->op->nregions != 1) {
    SY_IMPORT_FAIL(im, SY_INVALID, "'%.*s' is not a function", SY_SHOW(name));
  }
  found->active = true;
  return sy_import_ok(im) ? found : NULL;
}

const sy_func *sy_import_function(sy_importer *im, sy_span name) {
  symbol *callee = enter(im, name);
  if (!callee) return NULL;
  int64_t draws = im->draws;
  if (!callee->func) callee->func = sy_import_closed(im, callee->op->regions);
  callee->draws |= im->draws != draws;
  callee->active = false;
  return sy_import_ok(im) ? callee->func : NULL;
}

// Refuses the types of ir/core/narrow.h in a signature. A wider type can hold their values inside a program, but not in
// the caller's buffers.
static void refuse_narrow(sy_importer *im, const sy_source_value *value, const char *who) {
  sy_leaves leaves = sy_import_leaves(im, 1, value);
  for (int i = 0; i < leaves.count; i++) {
    const sy_narrow *narrow = leaves.at[i]->narrow;
    if (narrow) SY_IMPORT_FAIL(im, SY_UNIMPLEMENTED, "%s cannot take or return %s", who, narrow->name);
  }
}

void sy_import_main(sy_importer *im) {
  const symbol *entry = enter(im, SY_SPAN("main"));
  if (!entry) return;
  const sy_source_region *region = entry->op->regions;
  sy_func *func = sy_module_main(im->module);
  sy_values results = sy_import_region(im, region, func, NULL);
  sy_func_return(func, results.count, results.at);
  if (!sy_import_ok(im)) return;
  const sy_source_op *last = region->first;
  while (last->next) last = last->next;
  for (int i = 0; i < region->nparams; i++) refuse_narrow(im, &region->params[i], "main");
  for (int i = 0; i < last->nargs; i++) refuse_narrow(im, last->args[i], "main");
  if (sy_import_ok(im)) sy_import_placement(im, entry->op);
}

static void inline_function(sy_site *site, sy_span name) {
  symbol *callee = enter(site->im, name);
  if (!callee) return;
  sy_values results = sy_import_inline(site->im, callee->op->regions, (sy_values){site->nargs, site->args});
  callee->active = false;
  sy_site_return(site, results.count, results.at);
}

static void import_call(sy_site *site) { inline_function(site, sy_site_string(site, "callee")); }

// The name with a NUL, or NULL if our text could not hold it as it is.
static const char *plain_name(sy_importer *im, sy_span name) {
  char *text = name.length && name.length <= LONGEST_SYMBOL ? sy_import_zalloc(im, name.length + 1, 1) : NULL;
  if (!text) return NULL;
  memcpy(text, name.text, (size_t)name.length);
  return strlen(text) == (size_t)name.length && sy_is_plain_name(text) ? text : NULL;
}

// The decomposition fully defines the op, so it is safe to drop any attribute that a node cannot hold.
static void import_composite(sy_site *site) {
  sy_importer *im = site->im;
  sy_span callee = sy_site_string(site, "decomposition");
  sy_node key = sy_site_key(site, SY_OP_COMPOSITE);
  key.name = plain_name(im, sy_site_string(site, "name"));
  if (!key.name || !strchr(key.name, '.') || !site->nresults) {
    inline_function(site, callee);
    return;
  }
  const sy_source_attr *attrs = sy_site_attr(site, "composite_attributes", SY_ATTR_DICTIONARY);
  int count = attrs ? (int)sy_min64(attrs->entries.count, SY_MAX_SETTINGS) : 0;
  sy_setting *settings = sy_import_zalloc(im, count, sizeof *settings);
  for (int i = 0; settings && i < count; i++) {
    const sy_source_attr *value = attrs->entries.at[i].value;
    const char *name = plain_name(im, attrs->entries.at[i].name);
    if (name && value->kind == SY_ATTR_FLOAT) settings[key.nsettings++] = (sy_setting){name, value->real};
    if (name && value->kind == SY_ATTR_INTEGER) settings[key.nsettings++] = (sy_setting){name, (double)value->integer};
  }
  key.settings = settings;
  key.body = sy_import_function(im, callee);
  const symbol *decomposition = find_symbol(im, callee, "function");
  if (decomposition && (decomposition->draws || (key.body && sy_state(key.body)->has_side_effect))) {
    inline_function(site, callee); // equal nodes are merged, and each use must draw or call back for itself
  } else {
    sy_site_intern(site, &key);
  }
}

static sy_values join(sy_importer *im, sy_values first, int count, sy_node *const *more) {
  sy_values all = {0, sy_import_zalloc(im, (int64_t)first.count + count, sizeof(sy_node *))};
  for (int i = 0; all.at && i < first.count + count; i++) {
    all.at[all.count++] = i < first.count ? first.at[i] : more[i - first.count];
  }
  return all;
}

// Builds the regions of a loop or a choice, which have `own` parameters each, and gives the values that they capture.
static sy_values import_regions(sy_site *site, int own, sy_func **funcs, sy_values *results) {
  sy_importer *im = site->im;
  sy_closure closure = {0};
  for (int i = 0; i < site->op->nregions && sy_import_ok(im); i++) {
    const sy_source_region *region = &site->op->regions[i];
    SY_SITE_NEED(site, sy_import_leaves(im, region->nparams, region->params).count == own,
                 "region %d must take %d values", i, own);
    funcs[i] = sy_func_create(im->module);
    results[i] = sy_import_region(im, region, funcs[i], &closure);
  }
  for (int i = 0; i < site->op->nregions && sy_import_ok(im); i++) {
    sy_import_take(im, funcs[i], own, &closure, closure.captured.count);
  }
  sy_map_clear(&closure.places, NULL);
  return closure.captured;
}

void sy_import_return(sy_func *func, sy_values results) {
  if (results.count) {
    sy_func_return(func, results.count, results.at);
  } else {
    sy_func_return(func, 1, (sy_node *[]){sy_import_token(func)});
  }
}

static void import_while(sy_site *site) {
  sy_func *funcs[2] = {0};
  sy_values results[2] = {0}, captured = import_regions(site, site->nargs, funcs, results);
  if (!SY_SITE_NEED(site, site->nresults == site->nargs, "the op has %d results", site->nargs)) return;
  sy_func *condition = funcs[SY_WHILE_CONDITION], *body = funcs[SY_WHILE_BODY];
  if (!condition || !body) return;
  if (!site->nargs) {
    // Such a loop matters only for its side effects. It carries a token, since a node must have a result.
    if (!sy_state(condition)->has_side_effect && !sy_state(body)->has_side_effect) return;
    sy_node *token = sy_import_token(site->func);
    captured = join(site->im, captured, 1, &token);
    for (int i = 0; i < 2; i++) sy_parameter(funcs[i], &token->type);
  }
  sy_values initial = join(site->im, (sy_values){site->nargs, site->args}, captured.count, captured.at);
  sy_values next = join(site->im, results[SY_WHILE_BODY], captured.count, body->params + site->nargs);
  sy_func_return(condition, results[SY_WHILE_CONDITION].count, results[SY_WHILE_CONDITION].at);
  sy_func_return(body, next.count, next.at);
  if (!sy_import_ok(site->im)) return;
  sy_node *loop = sy_while(initial.count, initial.at, condition, body);
  for (int i = 0; i < site->nresults && sy_import_ok(site->im); i++) {
    site->results[i] = sy_while_keeps(loop, i) ? site->args[i] : loop->results[i];
  }
}

static void choose(sy_site *site, sy_node *index) {
  int count = site->op->nregions;
  sy_func **funcs = sy_import_zalloc(site->im, count, sizeof(sy_func *));
  sy_values *results = sy_import_zalloc(site->im, count, sizeof *results);
  if (!funcs || !results) return;
  sy_values captured = import_regions(site, 0, funcs, results);
  sy_values args = join(site->im, (sy_values){1, &index}, captured.count, captured.at);
  if (!sy_import_ok(site->im)) return;
  for (int i = 0; i < count; i++) sy_import_return(funcs[i], results[i]);
  sy_node *choice = sy_case(args.count, args.at, count, (const sy_func *const *)funcs);
  if (sy_import_ok(site->im)) sy_site_return(site, results[0].count, choice->results);
}

static void import_case(sy_site *site) { choose(site, site->args[0]); }

static void import_if(sy_site *site) {
  if (SY_SITE_NEED(site, sy_is_scalar(site->args[0], SY_BOOL), "the condition must be one bool")) {
    choose(site, sy_convert(sy_not(site->args[0]), SY_I32));
  }
}

static void import_tuple_element(sy_site *site) {
  const sy_source_type *tuple = site->op->nargs == 1 ? site->op->args[0]->type : NULL;
  int64_t index = sy_site_int(site, "index", -1);
  if (!SY_SITE_NEED(site, tuple && tuple->kind == SY_SOURCE_TUPLE && index >= 0 && index < tuple->nmembers,
                    "the operand must be a tuple with that index")) {
    return;
  }
  int first = 0, count = 0;
  for (int i = 0; i <= index && sy_import_charge(site->im, 1); i++) {
    first += count;
    count = sy_import_leaves(site->im, 1, &(sy_source_value){.type = tuple->members[i]}).count;
  }
  sy_site_return(site, count, site->args + first);
}

// Side effects keep the order in which they were written, so a token has nothing to carry.
static void import_token(sy_site *site) { site->results[0] = sy_import_token(site->func); }

static void import_callback(sy_site *site) {
  int64_t id = sy_site_int(site, "systolic.id", -1);
  int count = site->nresults ? site->nresults : 1;
  sy_type *types = sy_import_zalloc(site->im, count, sizeof *types);
  if (!SY_SITE_NEED(site, id >= 0 && id < INT64_C(1) << 53, "a callback needs a systolic.id below 2^53")) return;
  for (int i = 0; i < site->op->nargs; i++) refuse_narrow(site->im, site->op->args[i], "a callback");
  for (int i = 0; i < site->op->nresults; i++) refuse_narrow(site->im, &site->op->results[i], "a callback");
  for (int i = 0; i < count; i++)
    types[i] = site->nresults ? *sy_site_type(site, i) : sy_import_token(site->func)->type;
  const sy_node *call = sy_callback(site->func, id, site->nargs, site->args, count, types);
  if (sy_import_ok(site->im)) sy_site_return(site, site->nresults, call->results);
}

const sy_handler sy_control_handlers[] = {
    {"call", import_call, -1, -1, 0, true},
    {"composite", import_composite, -1, -1, 0, true},
    {"while", import_while, -1, -1, 2, true},
    {"case", import_case, 1, -1, -1, true},
    {"if", import_if, 1, -1, 2, true},
    {"tuple", sy_import_identity, -1, -1, 0, true},
    {"get_tuple_element", import_tuple_element, -1, -1, 0, true},
    {"optimization_barrier", sy_import_identity, -1, -1, 0, true},
    {"after_all", import_token, -1, 1, 0, true},
    {"create_token", import_token, 0, 1, 0, true},
    {"@systolic.callback", import_callback, -1, -1, 0, true},
    {0},
};
