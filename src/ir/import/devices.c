// What concerns several devices: collectives, shardings, and the attributes of main's parameters and results.
#include "ir/core/collective.h"
#include "ir/core/module.h"
#include "ir/import/import.h"
#include "ir/import/tiled_sharding.h"

// With a channel and no global ids, a group has every core of its replicas, and only the sizes say how many those are.
static void name_devices(const sy_site *site, sy_node *key) {
  static const int64_t yes = 1;
  const sy_ints *attrs = key->attrs;
  if (!sy_import_ok(site->im) || !site->nargs || !attrs[SY_CHANNEL].n || sy_attr(key, SY_CHANNEL) <= 0 ||
      (attrs[SY_GLOBAL_IDS].n && sy_attr(key, SY_GLOBAL_IDS)) || attrs[SY_REPLICAS].n < 2) {
    return;
  }
  sy_rows_of_replicas given = sy_node_replicas(key);
  int64_t before = sy_type_count(&site->args[0]->type), after = sy_type_count(sy_site_type(site, 0));
  if (given.columns < 1 || given.rows < 1) return;
  int64_t cores = sy_max64(before, after) / (before && after ? sy_min64(before, after) : 1) / given.columns;
  int64_t count = given.rows * given.columns;
  int64_t *rows = cores > 1 && cores <= SY_MAX_REPLICAS / count
                      ? sy_import_zalloc(site->im, 1 + count * cores, sizeof *rows)
                      : NULL;
  if (!rows) return;
  int length = 0;
  rows[length++] = given.columns * cores;
  for (const int64_t *row = given.v; row < given.v + count; row += given.columns) {
    for (int64_t i = 0; i < rows[0]; i++) {
      rows[length++] = sy_max64(-1, sy_min64(row[i % given.columns], SY_MAX_REPLICAS)) * cores + i / given.columns;
    }
  }
  key->attrs[SY_REPLICAS] = (sy_ints){length, rows};
  key->attrs[SY_GLOBAL_IDS] = (sy_ints){1, &yes};
}

// With several operands, a collective treats each by itself.
static void import_collective(sy_site *site, sy_op op) {
  sy_node key = sy_site_key(site, op);
  key.nargs = 1;
  if (!SY_SITE_NEED(site, site->nargs == site->nresults, "the op has %d results", site->nargs)) return;
  if (op == SY_OP_ALL_GATHER || op == SY_OP_REDUCE_SCATTER) name_devices(site, &key);
  for (int i = 0; i < site->nargs; i++) {
    sy_node *x = sy_convert(site->args[i], sy_site_type(site, i)->dtype); // a region may combine in a wider type
    key.args = &x;
    site->results[i] = sy_intern(site->func, &key);
  }
}

static void import_all_reduce(sy_site *site) { import_collective(site, SY_OP_ALL_REDUCE); }
static void import_reduce_scatter(sy_site *site) { import_collective(site, SY_OP_REDUCE_SCATTER); }
static void import_all_gather(sy_site *site) { import_collective(site, SY_OP_ALL_GATHER); }
static void import_all_to_all(sy_site *site) { import_collective(site, SY_OP_ALL_TO_ALL); }
static void import_nothing(sy_site *site) { (void)site; }

const sy_handler sy_device_handlers[] = {
    {"all_reduce", import_all_reduce, -1, -1, 1, true},
    {"reduce_scatter", import_reduce_scatter, 1, 1, 1, true},
    {"all_gather", import_all_gather, -1, -1, 0, true},
    {"all_to_all", import_all_to_all, -1, -1, 0, true},
    {"sdy.manual_computation", sy_import_manual, -1, -1, 1, true},
    {"sdy.sharding_constraint", sy_import_constraint, 1, 1, 0, true},
    {"sdy.reshard", sy_import_constraint, 1, 1, 0, true},
    // These ops only say where a value is stored, and do not change it.
    {"sdy.sharding_group", import_nothing, 1, 0, 0, true},
    {"builtin.unrealized_conversion_cast", sy_import_identity, -1, -1, 0, true},
    {"@Sharding", sy_import_identity, 1, 1, 0, true},
    {0},
};

// A donor names no result. It goes to the first of its type that has none yet, if there is one.
static void donate_anywhere(sy_importer *im, sy_func *func, const bool *donors) {
  bool *taken = sy_import_zalloc(im, func->nresults, sizeof *taken);
  for (int i = 0; taken && i < func->nparams; i++) {
    if (func->aliases[i] >= 0) taken[func->aliases[i]] = true;
  }
  for (int i = 0; taken && i < func->nparams; i++) {
    if (!donors[i] || func->aliases[i] >= 0 || !sy_import_charge(im, func->nresults / 64)) continue;
    int r = 0;
    while (r < func->nresults && (taken[r] || !sy_type_equal(&func->results[r]->type, &func->params[i]->type))) r++;
    if (r == func->nresults) continue;
    sy_func_donate(func->params[i], r);
    taken[r] = true;
  }
}

// The shardings of main's parameters or results, and the donations if `donors` is not NULL.
static void import_value_attrs(const sy_site *site, const char *name, int count, sy_node *const *values, bool *donors,
                               sy_sharding **shardings) {
  const sy_source_attr *list = sy_site_attr(site, name, SY_ATTR_LIST);
  for (int i = 0; list && i < list->entries.count; i++) {
    const sy_source_attr *attrs = list->entries.at[i].value;
    if (!SY_SITE_NEED(site, attrs->kind == SY_ATTR_DICTIONARY, "%s must be dictionaries", name) ||
        !sy_import_charge(site->im, attrs->entries.count / 8)) {
      return;
    }
    const sy_source_attr *alias = donors ? sy_source_find(attrs->entries, "tf.aliasing_output") : NULL;
    const sy_source_attr *donor = donors ? sy_source_find(attrs->entries, "jax.buffer_donor") : NULL;
    const sy_source_attr *tiled = sy_source_find(attrs->entries, "mhlo.sharding");
    const sy_source_attr *meshed = sy_source_find(attrs->entries, "sdy.sharding");
    if (meshed && meshed->kind != SY_ATTR_DICTIONARY) meshed = NULL; // the text reader passes over it
    if (!alias && !donor && !tiled && !meshed) continue;
    if (!SY_SITE_NEED(site, list->entries.count == count, "%s must have an entry for each array", name)) return;
    if (alias) sy_func_donate(values[i], (int)sy_max64(-1, sy_min64(alias->integer, INT32_MAX)));
    if (donor) donors[i] = donor->integer;
    if (!tiled && !meshed) continue;
    if (!*shardings) *shardings = sy_module_zalloc(site->im->module, (size_t)count * sizeof **shardings);
    if (!*shardings) return;
    if (meshed) {
      sy_import_sharding(site->im, meshed, values[i], &(*shardings)[i]);
    } else {
      sy_module_fail(site->im->module, sy_read_sharding(tiled->text, &(*shardings)[i]));
    }
  }
}

void sy_import_placement(sy_importer *im, const sy_source_op *main_op) {
  sy_func *func = sy_module_main(im->module);
  sy_placement *placement = sy_module_placement(im->module);
  sy_site site = {.im = im, .op = main_op};
  bool *donors = sy_import_zalloc(im, func->nparams, sizeof *donors);
  if (!donors) return;
  import_value_attrs(&site, "arg_attrs", func->nparams, func->params, donors, &placement->params);
  donate_anywhere(im, func, donors);
  import_value_attrs(&site, "res_attrs", func->nresults, func->results, NULL, &placement->results);
  site.op = im->module_op;
  sy_span label = sy_site_string(&site, "systolic.label");
  if (label.length) memcpy(placement->label, label.text, (size_t)sy_min64(label.length, SY_LABEL_BYTES - 1));
}
