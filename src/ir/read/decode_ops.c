// The ops, regions and values of MLIR's bytecode.
#include <inttypes.h>

#include "ir/read/decode.h"
#include "ir/read/read.h"

enum {
  HAS_NOTES = 1, // attributes that are not the op's own
  HAS_RESULTS = 2,
  HAS_OPERANDS = 4,
  HAS_SUCCESSORS = 8,
  HAS_REGIONS = 16,
  HAS_USE_ORDERS = 32,
  HAS_PROPERTIES = 64,
};
enum { SECTION_OF_OPS = 4, MOST_PROPERTIES = 20, MOST_NOTES = 64 };

// The values of a region. Their numbers continue after those of the enclosing region, unless the region is isolated.
typedef struct frame {
  const struct frame *outer;
  uint64_t first;
  int count, defined, depth;
  sy_source_value *values;
} frame;

// Gives the next *count values of the region, or makes *count 0.
static sy_source_value *define(sy_decoder *d, frame *f, int *count) {
  if (*count > f->count - f->defined) SY_MALFORMED(d, "a region has more values than it says");
  if (d->error) *count = 0;
  f->defined += *count;
  return *count ? &f->values[f->defined - *count] : NULL;
}

static sy_source_value *take_operand(sy_cursor *in, const frame *f) {
  uint64_t number = sy_take_number(in);
  while (number < f->first) f = f->outer;
  if (number - f->first < (uint64_t)f->defined) return &f->values[number - f->first];
  SY_MALFORMED(in->decoder, "value %" PRIu64 " is not defined before its use", number);
  return NULL;
}

// Bytecode may record the order of each value's uses. That does not affect the program, so it is skipped.
static void skip_use_orders(sy_cursor *in, int nvalues) {
  for (int left = nvalues > 1 ? sy_take_count(in) : 1; left && !in->decoder->error; left--) {
    if (nvalues > 1) sy_take_number(in);
    for (uint64_t uses = sy_take_number(in) >> 1; uses && !in->decoder->error; uses--) sy_take_number(in);
  }
}

// An op that has no properties is known by its name alone, and the importer looks that up.
static void check_known(sy_decoder *d, const sy_op_name *op, bool has_properties) {
  sy_span name = op->name;
  bool is_vhlo = name.length > 5 && memcmp(name.text, "vhlo.", 5) == 0;
  bool is_first_version = is_vhlo && memcmp(name.text + name.length - 3, "_v1", 3) == 0;
  if (op->properties || (!has_properties && (!is_vhlo || is_first_version))) return;
  const int64_t *old = sy_oldest_stablehlo, *new = sy_newest_stablehlo;
  sy_decode_fail(d, sy_errorf(SY_UNIMPLEMENTED,
                              "op '%.*s' is not supported: bytecode must be in the VHLO dialect, for StableHLO %" PRId64
                              ".%" PRId64 " to %" PRId64 ".%" PRId64,
                              SY_SHOW(name), old[0], old[1], new[0], new[1]));
}

// An op's attributes are its properties, followed by the attributes that are not its own.
static sy_source_entries take_properties(sy_cursor *in, const char *names, sy_source_entries notes) {
  sy_decoder *d = in->decoder;
  uint64_t index = sy_take_number(in);
  if (notes.count > MOST_NOTES) SY_MALFORMED(d, "an op has more than %d attributes of other dialects", MOST_NOTES);
  if (!names || !sy_decode_has(d, index, d->nproperties, "list of properties")) return notes;
  sy_cursor stored = d->properties[index];
  sy_source_entry own[MOST_PROPERTIES];
  int nown = 0;
  for (const char *end; (end = strchr(names, ' ')); names = end + 1) {
    bool optional = *names == '?', present = true;
    uint64_t attr = optional ? sy_take_flagged(&stored, &present) : sy_take_number(&stored);
    sy_span name = {names + optional, (int)(end - names) - optional};
    if (present) own[nown++] = (sy_source_entry){name, sy_decode_attr(d, attr)};
  }
  if (stored.at != stored.end) SY_MALFORMED(d, "an op has more properties than it should");
  int count = nown + notes.count;
  sy_source_entry *all = sy_decode_array(d, &count, sizeof *all);
  for (int i = 0; i < count; i++) all[i] = i < nown ? own[i] : notes.at[i - nown];
  return (sy_source_entries){count, all};
}

static void take_region(sy_cursor *in, frame *f, sy_source_region *region);

static void take_regions(sy_cursor *in, const frame *f, sy_source_op *op) {
  sy_decoder *d = in->decoder;
  bool isolated;
  uint64_t count = sy_take_flagged(in, &isolated);
  sy_cursor section = *in;
  if (isolated) {
    int id;
    section = sy_take_section(in, &id);
    if (id != SECTION_OF_OPS) SY_MALFORMED(d, "an isolated region is not in a section of ops");
    in = &section;
  }
  if (count > (uint64_t)(in->end - in->at)) SY_MALFORMED(d, "an op has fewer regions than it says");
  if (f->depth >= SY_MAX_DEPTH) {
    sy_decode_fail(d, sy_errorf(SY_INVALID, "regions nest more than %d deep", SY_MAX_DEPTH));
  }
  op->nregions = (int)count;
  sy_source_region *regions = sy_decode_array(d, &op->nregions, sizeof *regions);
  op->regions = regions;
  for (int i = 0; i < op->nregions && !d->error; i++) {
    frame inner = {.outer = f, .first = isolated ? 0 : f->first + (uint64_t)f->count, .depth = f->depth + 1};
    take_region(in, &inner, &regions[i]);
  }
}

static void take_op(sy_cursor *in, frame *f, sy_source_op *op) {
  sy_decoder *d = in->decoder;
  uint64_t index = sy_take_number(in);
  if (!sy_decode_has(d, index, d->nops, "op name")) return;
  const sy_op_name *kind = &d->ops[index];
  op->name = kind->name;
  uint8_t parts = sy_take_byte(in);
  check_known(d, kind, parts & HAS_PROPERTIES);
  sy_take_number(in); // its location
  if (parts & HAS_NOTES) {
    const sy_source_attr *notes = sy_decode_attr(d, sy_take_number(in));
    if (notes->kind != SY_ATTR_DICTIONARY) SY_MALFORMED(d, "an op's attributes are not a dictionary");
    op->attrs = notes->entries;
  }
  if (parts & HAS_PROPERTIES) op->attrs = take_properties(in, kind->properties, op->attrs);

  op->nresults = parts & HAS_RESULTS ? sy_take_count(in) : 0;
  op->results = define(d, f, &op->nresults);
  for (int i = 0; i < op->nresults; i++) op->results[i].type = sy_decode_type(d, sy_take_number(in));
  op->nargs = parts & HAS_OPERANDS ? sy_take_count(in) : 0;
  sy_source_value **args = sy_decode_array(d, &op->nargs, sizeof(sy_source_value *));
  op->args = args;
  for (int i = 0; i < op->nargs && !d->error; i++) args[i] = take_operand(in, f);

  if (parts & HAS_SUCCESSORS) {
    sy_decode_fail(d, sy_errorf(SY_UNIMPLEMENTED, "op '%.*s' is not supported: it branches", SY_SHOW(op->name)));
  }
  if (parts & HAS_USE_ORDERS) skip_use_orders(in, op->nresults);
  if (parts & HAS_REGIONS) take_regions(in, f, op);
}

static void take_block(sy_cursor *in, frame *f, sy_source_region *region) {
  sy_decoder *d = in->decoder;
  bool has_params;
  uint64_t nops = sy_take_flagged(in, &has_params);
  if (has_params) {
    region->nparams = sy_take_count(in);
    region->params = define(d, f, &region->nparams);
    for (int i = 0; i < region->nparams; i++) {
      bool has_location;
      region->params[i].type = sy_decode_type(d, sy_take_flagged(in, &has_location));
      if (has_location) sy_take_number(in);
    }
    if (sy_take_byte(in)) skip_use_orders(in, region->nparams);
  }
  for (const sy_source_op **link = &region->first; nops; nops--) {
    sy_source_op *op = sy_decode_array(d, &(int){1}, sizeof *op);
    if (!op) return;
    *link = op;
    link = &op->next;
    take_op(in, f, op);
  }
}

static void take_region(sy_cursor *in, frame *f, sy_source_region *region) {
  sy_decoder *d = in->decoder;
  uint64_t nblocks = sy_take_number(in);
  if (!nblocks) return;
  if (nblocks > 1) sy_decode_fail(d, sy_errorf(SY_UNIMPLEMENTED, "a region of several blocks is not supported"));
  f->count = sy_take_count(in);
  f->values = sy_decode_array(d, &f->count, sizeof *f->values);
  take_block(in, f, region);
  if (f->defined != f->count) SY_MALFORMED(d, "a region has fewer values than it says");
}

const sy_source_op *sy_decode_ops(sy_cursor section) {
  sy_source_region top = {0};
  take_block(&section, &(frame){0}, &top);
  if (!top.first || top.first->next) SY_MALFORMED(section.decoder, "it must hold one module");
  return top.first;
}
