// Shardy's meshes and shardings, as cuts, and its two ops that have them.
#include "ir/core/manual.h"
#include "ir/core/module.h"
#include "ir/import/import.h"

enum { MOST_AXES = 64 }; // of a mesh, or in one list

static const sy_source_attr *field(sy_importer *im, const sy_source_attr *of, const char *name, sy_attr_kind kind) {
  static const sy_source_attr absent = {0};
  bool searches = of->kind == SY_ATTR_DICTIONARY && sy_import_charge(im, of->entries.count / 8);
  const sy_source_attr *found = searches ? sy_source_find(of->entries, name) : NULL;
  if (found && found->kind == kind && (kind != SY_ATTR_LIST || found->entries.count <= MOST_AXES)) return found;
  SY_IMPORT_FAIL(im, SY_INVALID, "a sharding or mesh lacks a proper '%s'", name);
  return &absent;
}

static bool same_text(sy_span a, sy_span b) {
  return a.length == b.length && (!a.length || !memcmp(a.text, b.text, (size_t)a.length));
}

static const sy_source_attr *mesh_of(sy_importer *im, const sy_source_attr *sharding) {
  static const sy_source_attr absent = {0};
  const sy_source_attr *mesh = sharding->kind == SY_ATTR_DICTIONARY ? sy_source_find(sharding->entries, "mesh") : NULL;
  if (mesh && mesh->kind == SY_ATTR_STRING) {
    const sy_source_op *op = sy_import_symbol(im, mesh->text);
    mesh = op ? sy_source_find(op->attrs, "mesh") : NULL;
  }
  if (!mesh) SY_IMPORT_FAIL(im, SY_INVALID, "a sharding must have a mesh");
  return mesh ? mesh : &absent;
}

static sy_source_entries mesh_axes(sy_importer *im, const sy_source_attr *sharding) {
  return field(im, mesh_of(im, sharding), "axes", SY_ATTR_LIST)->entries;
}

// The core in each seat of the mesh, or none if they sit in order.
static sy_source_entries mesh_cores(sy_importer *im, const sy_source_attr *sharding) {
  const sy_source_attr *ids =
      mesh_axes(im, sharding).count ? sy_source_find(mesh_of(im, sharding)->entries, "device_ids") : NULL;
  return ids ? ids->entries : (sy_source_entries){0};
}

static int bounded(sy_importer *im, const sy_source_attr *of, const char *name, int most) {
  int64_t size = field(im, of, name, SY_ATTR_INTEGER)->integer;
  if (size >= 1 && size <= most) return (int)size;
  SY_IMPORT_FAIL(im, SY_INVALID, "a mesh must have 1 to %d devices, and a sub-axis must lie in its axis",
                 SY_MAX_REPLICAS);
  return 1;
}

// The last axis of a mesh has neighbouring cores.
static sy_cut find_axis(sy_importer *im, sy_source_entries axes, const sy_source_attr *use, int dim) {
  sy_span name = field(im, use, "name", SY_ATTR_STRING)->text;
  sy_cut cut = {dim, 1, 1};
  for (int i = axes.count - 1; i >= 0 && sy_import_charge(im, 1); i--) {
    cut.stride *= cut.size;
    cut.size = bounded(im, axes.at[i].value, "size", SY_MAX_REPLICAS / cut.stride);
    if (!same_text(name, field(im, axes.at[i].value, "name", SY_ATTR_STRING)->text)) continue;
    const sy_source_attr *part = sy_source_find(use->entries, "sub_axis");
    if (!part) return cut;
    int rest = cut.size / bounded(im, part, "pre_size", cut.size), size = bounded(im, part, "size", rest);
    return (sy_cut){dim, size, cut.stride * (rest / size)};
  }
  SY_IMPORT_FAIL(im, SY_INVALID, "the mesh has no axis '%.*s'", SY_SHOW(name));
  return cut;
}

static bool is_among(sy_importer *im, const sy_source_attr *use, const sy_source_attr *names) {
  sy_span name = field(im, use, "name", SY_ATTR_STRING)->text;
  for (int i = 0; i < names->entries.count; i++) {
    if (same_text(name, names->entries.at[i].value->text)) return true;
  }
  return false;
}

// Takes the cuts of these axes, or of all if `only` is NULL.
static void read_sharding(sy_importer *im, const sy_source_attr *attr, int rank, const sy_source_attr *only,
                          sy_sharding *out) {
  sy_source_entries axes = mesh_axes(im, attr), dims = field(im, attr, "dims", SY_ATTR_LIST)->entries;
  if (!sy_import_ok(im)) return;
  *out = (sy_sharding){.closed = dims.count ? 0 : UINT32_MAX};
  for (int d = 0; d < dims.count && d < rank; d++) {
    out->closed |= (uint32_t)(field(im, dims.at[d].value, "closed", SY_ATTR_INTEGER)->integer != 0) << d;
    sy_source_entries uses = field(im, dims.at[d].value, "axes", SY_ATTR_LIST)->entries;
    for (int i = 0; i < uses.count && sy_import_ok(im); i++) {
      if (only && !is_among(im, uses.at[i].value, only)) continue;
      if (sy_sharding_cut(out, rank, find_axis(im, axes, uses.at[i].value, d))) continue;
      SY_IMPORT_FAIL(im, SY_INVALID, "a sharding uses an axis twice");
    }
  }
  if (dims.count && dims.count != rank) SY_IMPORT_FAIL(im, SY_INVALID, "a sharding must have %d dimensions", rank);
}

// An unreduced value is a sum whose terms still lie on different cores. Inside a program we simply add them up early,
// but an argument or a result would have to hold the separate terms.
static void refuse_unreduced(sy_importer *im, const sy_source_attr *sharding) {
  const sy_source_attr *axes = sy_import_ok(im) ? sy_source_find(sharding->entries, "unreduced") : NULL;
  if (!axes || !axes->entries.count) return;
  SY_IMPORT_FAIL(im, SY_UNIMPLEMENTED, "the arguments and results of a program or shard_map cannot be unreduced");
}

// Reads the position of each core in a mesh that lists its cores in an order of its own. JAX makes such a mesh to move
// an array between two meshes that have the same devices in different orders.
static void read_seats(sy_importer *im, sy_source_entries cores, sy_sharding *out) {
  if (!cores.count || !sy_import_charge(im, cores.count / 8)) return;
  int *seats = sy_module_zalloc(im->module, (size_t)cores.count * sizeof *seats);
  if (!seats) return;
  memset(seats, -1, (size_t)cores.count * sizeof *seats);
  for (int seat = 0; seat < cores.count; seat++) {
    int64_t core = cores.at[seat].value->integer;
    if (core < 0 || core >= cores.count || seats[core] >= 0) {
      SY_IMPORT_FAIL(im, SY_INVALID, "a mesh must list each of its devices once");
      return;
    }
    seats[core] = seat;
  }
  out->nseats = cores.count;
  out->seats = seats;
}

void sy_import_sharding(sy_importer *im, const sy_source_attr *attr, const sy_node *value, sy_sharding *out) {
  read_sharding(im, attr, value->type.rank, NULL, out);
  if (out->ncuts) read_seats(im, mesh_cores(im, attr), out);
  refuse_unreduced(im, attr);
}

static sy_node *constrained(sy_importer *im, sy_node *x, const sy_source_attr *attr) {
  if (!x->type.rank || !mesh_axes(im, attr).count) return x;
  sy_sharding sharding = {0};
  read_sharding(im, attr, x->type.rank, NULL, &sharding);
  return sy_constrain(x, &sharding);
}

// A constraint is only a hint, so it is dropped if the reader did not decode its sharding.
void sy_import_constraint(sy_site *site) {
  const sy_source_attr *attr = sy_source_find(site->op->attrs, "sharding");
  site->results[0] =
      attr && attr->kind == SY_ATTR_DICTIONARY ? constrained(site->im, site->args[0], attr) : site->args[0];
}

static void read_manual_shardings(sy_site *site, const char *name, int count, sy_node *const *values,
                                  sy_sharding *out) {
  const sy_source_attr *list = sy_site_attr(site, name, SY_ATTR_LIST),
                       *axes = sy_site_attr(site, "manual_axes", SY_ATTR_LIST);
  if (!SY_SITE_NEED(site, list && list->entries.count == count, "%s must have %d entries", name, count) ||
      !SY_SITE_NEED(site, axes && axes->entries.count <= MOST_AXES, "manual_axes must list at most %d names",
                    MOST_AXES)) {
    return;
  }
  for (int i = 0; list && i < count; i++) {
    read_sharding(site->im, list->entries.at[i].value, values[i]->type.rank, axes, &out[i]);
    refuse_unreduced(site->im, list->entries.at[i].value);
    if (!mesh_cores(site->im, list->entries.at[i].value).count) continue;
    SY_IMPORT_FAIL(site->im, SY_UNIMPLEMENTED, "the mesh must have its devices in order");
  }
}

void sy_import_manual(sy_site *site) {
  sy_func *body = sy_func_create(site->im->module);
  sy_values results = sy_import_region(site->im, site->op->regions, body, NULL);
  sy_import_return(body, results);
  sy_sharding *shardings = sy_import_zalloc(site->im, (int64_t)site->nargs + body->nresults, sizeof *shardings);
  if (!sy_import_ok(site->im) || (!site->nresults && !sy_state(body)->has_side_effect)) return;
  read_manual_shardings(site, "in_shardings", site->nargs, site->args, shardings);
  read_manual_shardings(site, "out_shardings", results.count, body->results, shardings + site->nargs);
  const sy_node *node = sy_manual(site->func, site->nargs, site->args, shardings, body);
  if (sy_import_ok(site->im)) sy_site_return(site, results.count, node->results);
  const sy_source_attr *wishes = sy_site_attr(site, "out_shardings", SY_ATTR_LIST); // with the other axes too
  for (int i = 0; i < site->nresults && sy_import_ok(site->im); i++) {
    site->results[i] = constrained(site->im, site->results[i], wishes->entries.at[i].value);
  }
}
