// Decodes the regions and ops of MLIR's generic form into a source tree.
#include "ir/core/type_text.h"
#include "ir/read/read.h"
#include "ir/read/scan.h"

// What a name stands for: a parameter, or some of an op's results.
typedef struct definition {
  sy_span name;
  int count;
  sy_source_value *values;
  const bool *visible; // until its region ends
} definition;

typedef struct reader {
  sy_scanner s;
  sy_map names;
  int depth, line;
  const char *counted; // the place that `line` is for
} reader;

static sy_span scan_value_name(sy_scanner *s) {
  sy_expect(s, "%");
  return sy_scan_word(s);
}

static definition *find(const reader *r, sy_span name) {
  definition *found = sy_map_find(&r->names, name.text, (size_t)name.length);
  return found && *found->visible ? found : NULL;
}

static void define(reader *r, definition *d) {
  if (find(r, d->name)) SY_SCAN_FAIL(&r->s, "%%%.*s is defined twice", SY_SHOW(d->name));
  if (sy_scan_ok(&r->s)) sy_scan_fail(&r->s, sy_map_put(&r->names, d->name.text, (size_t)d->name.length, d));
}

static void read_operands(reader *r, sy_source_op *op) {
  sy_scanner *s = &r->s;
  sy_source_value **args = NULL;
  sy_expect(s, "(");
  while (sy_more(s, op->nargs, ")")) {
    if (!(args = sy_scan_grow(s, (void *)args, op->nargs, sizeof(sy_source_value *)))) return;
    sy_span name = scan_value_name(s);
    int64_t index = sy_accept(s, "#") ? sy_scan_int(s) : 0;
    const definition *found = find(r, name);
    if (!found || index < 0 || index >= found->count) {
      SY_SCAN_FAIL(s, "%%%.*s names no such value in this region", SY_SHOW(name));
      return;
    }
    args[op->nargs++] = &found->values[index];
    op->args = args;
  }
}

// Checks a declared type against the value's. Only tensors are compared here, and the importer checks the other types.
static void check_type(sy_scanner *s, const sy_source_type *declared, const sy_source_type *actual) {
  bool tensors = declared->kind == SY_SOURCE_TENSOR && actual->kind == SY_SOURCE_TENSOR;
  if (declared == actual || !tensors || sy_type_equal(&declared->tensor, &actual->tensor)) return;
  char said[SY_TYPE_TEXT], has[SY_TYPE_TEXT];
  sy_type_text(&declared->tensor, said);
  sy_type_text(&actual->tensor, has);
  SY_SCAN_FAIL(s, "a value of %s is declared as %s", has, said);
}

static void read_signature(sy_scanner *s, sy_source_op *op) {
  sy_expect(s, ": (");
  int seen = 0;
  for (; sy_more(s, seen, ")"); seen++) {
    const sy_source_type *type = sy_scan_type(s);
    if (seen < op->nargs) check_type(s, type, op->args[seen]->type);
  }
  if (seen != op->nargs) SY_SCAN_FAIL(s, "expected %d types, found %d", op->nargs, seen);
  sy_expect(s, "->");
  bool bracketed = sy_accept(s, "(");
  while (bracketed ? sy_more(s, op->nresults, ")") : !op->nresults) {
    if (!(op->results = sy_scan_grow(s, op->results, op->nresults, sizeof *op->results))) return;
    op->results[op->nresults++].type = sy_scan_type(s);
  }
}

static int line_here(reader *r) {
  sy_peek(&r->s);
  for (const char *at = r->counted; (at = memchr(at, '\n', (size_t)(r->s.at - at))); at++) r->line++;
  r->counted = r->s.at;
  return r->line;
}

static void read_region(reader *r, sy_source_region *region);

static void read_regions_and_attrs(reader *r, sy_source_op *op) {
  sy_scanner *s = &r->s;
  if (sy_accept(s, "<")) {
    sy_scan_attrs(s, &op->attrs);
    sy_expect(s, ">");
  }
  sy_source_region *regions = NULL;
  bool listed = sy_accept(s, "(");
  while (listed && sy_more(s, op->nregions, ")")) {
    if (!(regions = sy_scan_grow(s, regions, op->nregions, sizeof *regions))) return;
    op->regions = regions;
    read_region(r, &regions[op->nregions++]);
  }
  if (sy_peek(s) == '{') sy_scan_attrs(s, &op->attrs);
}

// Defines names for consecutive values, which must be `count` in all.
static void define_all(reader *r, int nnames, definition *names, int count, sy_source_value *values) {
  int64_t named = 0;
  for (int i = 0; i < nnames && sy_scan_ok(&r->s); i++) {
    named += names[i].count;
    if (named > count) break;
    names[i].values = values + named - names[i].count;
    define(r, &names[i]);
  }
  if (nnames && named != count) SY_SCAN_FAIL(&r->s, "the op has %d results", count);
}

static void read_op(reader *r, sy_source_op *op, const bool *visible) {
  sy_scanner *s = &r->s;
  op->line = line_here(r);
  definition *names = NULL;
  int nnames = 0;
  bool named = sy_peek(s) == '%';
  while (named && sy_more(s, nnames, "=")) {
    if (!(names = sy_scan_grow(s, names, nnames, sizeof *names))) return;
    sy_span name = scan_value_name(s);
    int64_t count = sy_accept(s, ":") ? sy_scan_int(s) : 1;
    names[nnames++] = (definition){name, (int)sy_max64(1, sy_min64(count, INT32_MAX)), NULL, visible};
  }
  if (sy_peek(s) != '"') SY_SCAN_FAIL(s, "expected an op in MLIR's generic form");
  op->name = sy_scan_string(s);
  read_operands(r, op);
  read_regions_and_attrs(r, op);
  read_signature(s, op);
  sy_skip_location(s);
  if (names) define_all(r, nnames, names, op->nresults, op->results);
}

static void read_parameters(reader *r, sy_source_region *region, const bool *visible) {
  sy_scanner *s = &r->s;
  definition *names = NULL;
  sy_scan_word(s);
  bool listed = sy_accept(s, "(");
  while (listed && sy_more(s, region->nparams, ")")) {
    names = sy_scan_grow(s, names, region->nparams, sizeof *names);
    region->params = sy_scan_grow(s, region->params, region->nparams, sizeof *region->params);
    if (!names || !region->params) return;
    names[region->nparams] = (definition){scan_value_name(s), 1, NULL, visible};
    sy_expect(s, ":");
    region->params[region->nparams++].type = sy_scan_type(s);
    sy_skip_location(s);
  }
  sy_expect(s, ":");
  if (names) define_all(r, region->nparams, names, region->nparams, region->params);
}

static void read_region(reader *r, sy_source_region *region) {
  sy_scanner *s = &r->s;
  if (r->depth == SY_MAX_DEPTH) SY_SCAN_FAIL(s, "regions nest more than %d deep", SY_MAX_DEPTH);
  bool *visible = sy_scan_zalloc(s, sizeof *visible);
  if (!visible) return;
  *visible = true;
  r->depth++;
  sy_expect(s, "{");
  if (sy_accept(s, "^")) read_parameters(r, region, visible);
  const sy_source_op **link = &region->first;
  while (!sy_accept(s, "}")) {
    sy_source_op *op = sy_scan_zalloc(s, sizeof *op);
    if (!op) break;
    read_op(r, op, visible);
    *link = op;
    link = &op->next;
  }
  r->depth--;
  *visible = false;
}

// #loc3 = loc(...)
static void skip_location_aliases(sy_scanner *s) {
  while (sy_accept(s, "#")) {
    sy_scan_word(s);
    sy_expect(s, "= loc");
    sy_skip_group(s);
  }
}

sy_error *sy_read_text(const char *text, size_t length, sy_module **out) {
  if (!length || length > SY_MAX_PROGRAM)
    return sy_errorf(SY_INVALID, "a program must have 1 to %d bytes", SY_MAX_PROGRAM);
  static const bool visible = true;
  sy_reading reading = {0};
  reader r = {.s = {text, text, text + length, &reading}, .line = 1, .counted = text};
  sy_source_op module_op = {0};
  skip_location_aliases(&r.s);
  read_op(&r, &module_op, &visible);
  skip_location_aliases(&r.s);
  if (r.s.at != r.s.end) SY_SCAN_FAIL(&r.s, "there is text after the module");
  sy_map_clear(&r.names, NULL);
  sy_map_clear(&reading.types, NULL);
  sy_error *error = reading.error ? reading.error : sy_import(&module_op, false, out);
  sy_arena_destroy(&reading.arena);
  return error;
}
