// Reads an op's attributes: one by name, or all of them as the table in ops.c describes them.
#include "ir/core/attrs.h"
#include "ir/import/import.h"

// Attributes that do not change the result, or that a handler has dealt with.
static const char *const passed_over[] = {
    "result_accuracy",
    "channel_type",
    "lhs_precision_type",
    "rhs_precision_type",
    "accumulation_type",
    "lhs_component_count",
    "rhs_component_count",
    "num_primitive_operations",
    "allow_imprecise_accumulation",
    "known_expanding_dimensions",
    "known_nonexpanding_dimensions",
};

static const sy_source_attr *need_kind(const sy_site *site, const sy_source_attr *attr, const char *name,
                                       sy_attr_kind kind) {
  if (!attr || attr->kind == kind) return attr;
  SY_IMPORT_FAIL(site->im, SY_INVALID, "attribute '%s' has the wrong kind of value", name);
  return NULL;
}

const sy_source_attr *sy_site_attr(const sy_site *site, const char *name, sy_attr_kind kind) {
  return need_kind(site, sy_source_find(site->op->attrs, name), name, kind);
}

int64_t sy_site_int(const sy_site *site, const char *name, int64_t absent) {
  const sy_source_attr *attr = sy_site_attr(site, name, SY_ATTR_INTEGER);
  return attr ? attr->integer : absent;
}

sy_span sy_site_string(const sy_site *site, const char *name) {
  const sy_source_attr *attr = sy_site_attr(site, name, SY_ATTR_STRING);
  return attr ? attr->text : SY_SPAN("");
}

// The integers of a list or a tensor, after `spare` places for the caller.
static int64_t *integers(const sy_site *site, const sy_source_attr *attr, const char *name, int spare, int most,
                         int *count) {
  bool dense = attr->kind == SY_ATTR_DENSE;
  sy_dtype dtype = dense ? attr->type->tensor.dtype : SY_I64;
  int64_t length = dense ? sy_type_count(&attr->type->tensor) : attr->entries.count;
  *count = 0;
  if (!SY_SITE_NEED(site, dense ? !sy_is_inexact(dtype) : attr->kind == SY_ATTR_LIST, "%s must be integers", name) ||
      !SY_SITE_NEED(site, length <= most, "%s has more than %d entries", name, most)) {
    return NULL;
  }
  int64_t *values = sy_import_zalloc(site->im, spare + length, sizeof *values);
  if (!values) return NULL;
  for (int i = 0; i < length; i++) {
    if (dense) {
      values[spare + i] = sy_load_int(dtype, (const char *)attr->data + (attr->splat ? 0 : i * sy_dtype_bytes(dtype)));
    } else if (need_kind(site, attr->entries.at[i].value, name, SY_ATTR_INTEGER)) {
      values[spare + i] = attr->entries.at[i].value->integer;
    }
  }
  *count = spare + (int)length;
  return values;
}

static sy_ints list_of(const sy_site *site, const sy_source_attr *attr, const char *name) {
  sy_ints ints = SY_NO_INTS;
  if (attr) ints.v = integers(site, attr, name, 0, SY_LONGEST_ATTR, &ints.n);
  return ints;
}

sy_ints sy_site_ints(const sy_site *site, const char *name) {
  return list_of(site, sy_source_find(site->op->attrs, name), name);
}

static sy_ints matrix_of(const sy_site *site, const sy_source_attr *attr, const char *name) {
  if (!SY_SITE_NEED(site, attr->kind == SY_ATTR_DENSE && attr->type->tensor.rank == 2, "%s must be a matrix", name)) {
    return SY_NO_INTS;
  }
  int count;
  int64_t *values = integers(site, attr, name, 1, 2 * SY_MAX_REPLICAS, &count);
  if (values) values[0] = attr->type->tensor.dims[1];
  return (sy_ints){count, values};
}

static sy_ints conv_part(const sy_site *site, const sy_conv_part *part) {
  const sy_source_attr *spatial = sy_source_find(site->op->attrs, part->fields[2]);
  int count = 2;
  int64_t *dims = spatial ? integers(site, spatial, part->fields[2], 2, SY_MAX_RANK, &count)
                          : sy_import_zalloc(site->im, count, sizeof *dims);
  if (!dims) return SY_NO_INTS;
  for (int i = 0; i < 2; i++) dims[i] = sy_site_int(site, part->fields[i], -1);
  return (sy_ints){count, dims};
}

static int64_t choice(const sy_site *site, const sy_source_attr *attr, const sy_enum_info *info) {
  if (!need_kind(site, attr, info->name, SY_ATTR_STRING)) return 0;
  for (int value = 0; info->words[value]; value++) {
    if (sy_span_is(attr->text, info->words[value])) return value;
  }
  SY_IMPORT_FAIL(site->im, SY_INVALID, "unknown %s '%.*s'", info->name, SY_SHOW(attr->text));
  return 0;
}

static int64_t single_of(const sy_site *site, const sy_source_attr *attr, const sy_attr_info *info) {
  if (info->form == SY_FORM_UNIT && attr->kind == SY_ATTR_OTHER) return true;
  if (info->form == SY_FORM_ENUM) return choice(site, attr, info->choices);
  if (info->form == SY_FORM_COMPARE_TYPE) return choice(site, attr, &sy_compare_type_enum) == 1;
  if (info->form != SY_FORM_PRECISION) return need_kind(site, attr, info->name, SY_ATTR_INTEGER) ? attr->integer : 0;
  int64_t highest = SY_PRECISION_DEFAULT;
  if (!SY_SITE_NEED(site, attr->kind == SY_ATTR_LIST && attr->entries.count <= 2, "there must be two precisions"))
    return 0;
  for (int i = 0; i < attr->entries.count; i++) {
    highest = sy_max64(highest, choice(site, attr->entries.at[i].value, &sy_precision_enum));
  }
  return highest;
}

static void take(const sy_site *site, const sy_source_attr *attr, const sy_attr_info *info, sy_node *key) {
  if (sy_form_is_single(info->form)) {
    int64_t *value = sy_import_zalloc(site->im, 1, sizeof *value);
    if (!value) return;
    *value = single_of(site, attr, info);
    key->attrs[info->place] = (sy_ints){1, value};
  } else if (sy_form_places(info->form) == 1) {
    key->attrs[info->place] = (info->form == SY_FORM_MATRIX ? matrix_of : list_of)(site, attr, info->name);
  } else if (info->form == SY_FORM_VALUE && need_kind(site, attr, info->name, SY_ATTR_DENSE)) {
    key->type = attr->type->tensor;
    key->data = attr->data;
    key->splat = attr->splat;
    sy_import_charge(site->im, attr->splat ? 0 : sy_type_bytes(&key->type) / SY_BYTES_PER_OP);
  }
}

static const sy_attr_info *find_info(const sy_attr_info *info, sy_span name) {
  for (; info->name; info++) {
    const sy_attr_info *field = info->fields ? find_info(info->fields, name) : NULL;
    if (field) return field;
    for (int i = 0; info->form == SY_FORM_CONV && i < 9; i++) {
      if (sy_span_is(name, sy_conv_parts[i / 3].fields[i % 3])) return info;
    }
    if (!info->fields && sy_span_is(name, info->form == SY_FORM_CHANNEL ? "channel_id" : info->name)) return info;
  }
  return NULL;
}

static bool is_passed_over(sy_span name) {
  for (int i = 0; i < SY_COUNT(passed_over); i++) {
    if (sy_span_is(name, passed_over[i])) return true;
  }
  // A name with a dot belongs to another dialect. MLIR treats such attributes as discardable, and so do we.
  return name.length && memchr(name.text, '.', (size_t)sy_min64(name.length, 64));
}

// Regions that are one op on their two parameters become the module's own, so that equal reductions are one node.
static const sy_func *shared_body(const sy_func *body) {
  if (body->nparams != 2 || body->nresults != 1) return body;
  const sy_node *node = body->results[0];
  bool simple = sy_ops[node->op].traits & SY_COMMUTES && !node->type.rank && node->args[0] == body->params[0] &&
                node->args[1] == body->params[1];
  return simple ? sy_combiner(body->module, node->op, node->type.dtype) : body;
}

sy_node sy_site_key(const sy_site *site, sy_op op) {
  sy_node key = {.op = op, .nargs = site->nargs, .args = site->args};
  if (site->nresults) key.type = *sy_site_type(site, 0);
  for (int i = 0; i < site->op->attrs.count && sy_import_ok(site->im); i++) {
    const sy_source_entry *entry = &site->op->attrs.at[i];
    const sy_attr_info *info = find_info(sy_op_attrs(op), entry->name);
    if (info) {
      take(site, entry->value, info, &key);
    } else if (!is_passed_over(entry->name)) {
      SY_IMPORT_FAIL(site->im, SY_UNIMPLEMENTED, "attribute '%.*s' of %s is not supported", SY_SHOW(entry->name),
                     sy_ops[op].name);
    }
  }
  for (int i = 0; op == SY_OP_CONVOLUTION && i < SY_COUNT(sy_conv_parts); i++) {
    key.attrs[SY_CONV_INPUT_DIMS + i] = conv_part(site, &sy_conv_parts[i]);
  }
  if (sy_op_has_region(op) && site->op->nregions == 1) {
    key.body = shared_body(sy_import_closed(site->im, site->op->regions));
  }
  return key;
}

void sy_site_intern(sy_site *site, const sy_node *key) {
  const sy_node *node = sy_intern(site->func, key);
  sy_site_return(site, node->nresults, node->results);
}
