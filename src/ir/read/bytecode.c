// The container of MLIR's bytecode: its sections, and the tables that ops refer to by index.
#include "ir/read/read.h"

#include <inttypes.h>

#include "ir/read/decode.h"

const int64_t sy_oldest_stablehlo[3] = {1, 0, 0}, sy_newest_stablehlo[3] = {1, 20, 0};

#define MAGIC "ML\xefR"
enum { MAGIC_BYTES = sizeof MAGIC - 1, VERSION = 6, LONGEST_OP_NAME = 127 };
enum { STRINGS, DIALECTS, ENCODINGS, ENCODING_SIZES, OPS, RESOURCES, RESOURCE_SIZES, VERSIONS, PROPERTIES, SECTIONS };

typedef struct dialect {
  sy_span name;
  sy_dialect id;
} dialect;

typedef struct dialects {
  int count;
  dialect *at;
} dialects;

bool sy_is_bytecode(const void *bytes, size_t size) {
  return size >= MAGIC_BYTES && memcmp(bytes, MAGIC, MAGIC_BYTES) == 0;
}

// The strings' lengths are stored in reverse order, and each includes the string's NUL.
static void read_strings(sy_cursor in) {
  sy_decoder *d = in.decoder;
  d->nstrings = sy_take_count(&in);
  d->strings = sy_decode_array(d, &d->nstrings, sizeof *d->strings);
  for (int i = d->nstrings - 1; i >= 0 && !d->error; i--) {
    int size = sy_take_count(&in);
    if (!size) SY_MALFORMED(d, "a string lacks its end");
    in.end -= size;
    d->strings[i] = (sy_span){(const char *)in.end, size - 1};
  }
}

static dialect take_dialect(sy_cursor *in, dialects known) {
  uint64_t index = sy_take_number(in);
  return sy_decode_has(in->decoder, index, known.count, "dialect") ? known.at[index] : (dialect){SY_SPAN(""), 0};
}

static dialects take_dialects(sy_cursor *in) {
  static const char *const names[SY_DIALECTS] = {"", "builtin", "vhlo", "sdy", "stablehlo"};
  dialects list = {.count = sy_take_count(in)};
  list.at = sy_decode_array(in->decoder, &list.count, sizeof *list.at);
  for (int i = 0; i < list.count && !in->decoder->error; i++) {
    bool has_version;
    list.at[i].name = sy_decode_string(in->decoder, sy_take_flagged(in, &has_version));
    if (has_version) sy_take_section(in, &(int){0});
    for (int id = 0; id < SY_DIALECTS; id++) {
      if (sy_span_is(list.at[i].name, names[id])) list.at[i].id = (sy_dialect)id;
    }
  }
  return list;
}

static sy_op_name take_op_name(sy_cursor *in, sy_span prefix) {
  sy_decoder *d = in->decoder;
  bool registered;
  sy_span name = sy_decode_string(d, sy_take_flagged(in, &registered));
  int length = prefix.length + 1 + name.length;
  if (length > LONGEST_OP_NAME) SY_MALFORMED(d, "an op's name has more than %d bytes", LONGEST_OP_NAME);
  char *text = sy_decode_array(d, &length, 1);
  if (!text) return (sy_op_name){SY_SPAN(""), NULL};
  memcpy(text, prefix.text, (size_t)prefix.length);
  text[prefix.length] = '.';
  memcpy(text + prefix.length + 1, name.text, (size_t)name.length);
  sy_span whole = {text, length};
  return (sy_op_name){whole, registered ? sy_op_properties(whole) : NULL};
}

// The entries of this table and of the next are grouped by dialect.
static void read_op_names(sy_cursor in, dialects known) {
  sy_decoder *d = in.decoder;
  d->nops = sy_take_count(&in);
  d->ops = sy_decode_array(d, &d->nops, sizeof *d->ops);
  for (int i = 0; i < d->nops && !d->error;) {
    dialect group = take_dialect(&in, known);
    for (int left = sy_take_count(&in); left && sy_decode_has(d, (uint64_t)i, d->nops, "op name"); left--) {
      d->ops[i++] = take_op_name(&in, group.name);
    }
  }
}

static void find_encodings(sy_cursor sizes, sy_cursor encodings, dialects known) {
  sy_decoder *d = sizes.decoder;
  d->nattrs = sy_take_count(&sizes);
  d->ntypes = sy_take_count(&sizes);
  int count = d->nattrs + d->ntypes;
  d->attrs = sy_decode_array(d, &count, sizeof *d->attrs);
  if (!d->attrs) return;
  d->types = d->attrs + d->nattrs;
  for (int i = 0; i < count && !d->error;) {
    dialect group = take_dialect(&sizes, known);
    for (int left = sy_take_count(&sizes); left && sy_decode_has(d, (uint64_t)i, count, "encoding"); left--) {
      bool custom;
      sy_cursor bytes = sy_take_bytes(&encodings, sy_take_flagged(&sizes, &custom));
      d->attrs[i++] = (sy_encoded){
          .at = bytes.at, .size = (int)(bytes.end - bytes.at), .dialect = (uint8_t)group.id, .is_text = !custom};
    }
  }
}

static void find_properties(sy_cursor in) {
  sy_decoder *d = in.decoder;
  d->nproperties = in.at < in.end ? sy_take_count(&in) : 0;
  d->properties = sy_decode_array(d, &d->nproperties, sizeof *d->properties);
  for (int i = 0; i < d->nproperties && !d->error; i++) d->properties[i] = sy_take_bytes(&in, sy_take_number(&in));
}

// The first groups of resources belong to external tools. The dialects' groups follow, and only their entries have
// numbers that an attribute can refer to.
static void find_resources(sy_cursor sizes, sy_cursor resources) {
  enum { ENTRY_BYTES = 3 }; // at least
  sy_decoder *d = sizes.decoder;
  int most = (int)(sizes.end - sizes.at) / ENTRY_BYTES, foreign = sizes.at < sizes.end ? sy_take_count(&sizes) : 0;
  d->resources = sy_decode_array(d, &most, sizeof *d->resources);
  for (int group = 0; sizes.at < sizes.end && !d->error; group++) {
    sy_take_number(&sizes); // whose it is
    for (int left = sy_take_count(&sizes); left && !d->error; left--) {
      sy_take_number(&sizes); // its name
      sy_cursor resource = sy_take_bytes(&resources, sy_take_number(&sizes));
      if (sy_take_byte(&sizes)) resource.end = resource.at; // a bool or a string, which no attribute can use
      if (group >= foreign && !d->error) d->resources[d->nresources++] = resource;
    }
  }
}

static void read_header(sy_cursor *in) {
  sy_decoder *d = in->decoder;
  sy_take_bytes(in, MAGIC_BYTES);
  uint64_t version = sy_take_number(in);
  if (version != VERSION) {
    sy_decode_fail(d, sy_errorf(SY_UNIMPLEMENTED,
                                "MLIR's bytecode of version %" PRIu64 " is not supported: StableHLO 1 has version %d",
                                version, VERSION));
  }
  while (sy_take_byte(in)) continue; // the producer's name
}

sy_error *sy_decode_bytecode(sy_arena *arena, const void *bytes, size_t size, const sy_source_op **out) {
  if (!sy_is_bytecode(bytes, size)) return sy_errorf(SY_INVALID, "the program is not MLIR's bytecode");
  if (size > SY_MAX_PROGRAM) return sy_errorf(SY_INVALID, "a program must have 1 to %d bytes", SY_MAX_PROGRAM);
  sy_decoder d = {.arena = arena, .start = bytes};
  sy_cursor in = {&d, d.start, d.start + size}, sections[SECTIONS];
  for (int id = 0; id < SECTIONS; id++) sections[id] = (sy_cursor){&d, in.end, in.end};
  read_header(&in);
  for (unsigned seen = 0; in.at < in.end && !d.error;) {
    int id;
    sy_cursor section = sy_take_section(&in, &id);
    if (!sy_decode_has(&d, (uint64_t)id, SECTIONS, "kind of section")) break;
    if (seen >> id & 1) SY_MALFORMED(&d, "section %d comes twice", id);
    seen |= 1U << id;
    sections[id] = section;
  }
  read_strings(sections[STRINGS]);
  dialects known = take_dialects(&sections[DIALECTS]);
  read_op_names(sections[DIALECTS], known);
  find_encodings(sections[ENCODING_SIZES], sections[ENCODINGS], known);
  find_properties(sections[PROPERTIES]);
  find_resources(sections[RESOURCE_SIZES], sections[RESOURCES]);
  *out = sy_decode_ops(sections[OPS]);
  return d.error;
}

static sy_error *read_bytecode(const void *bytes, size_t size, bool keeps_kernels, sy_module **out) {
  sy_arena arena = {0};
  const sy_source_op *module_op = NULL;
  sy_error *error = sy_decode_bytecode(&arena, bytes, size, &module_op);
  if (!error) error = sy_import(module_op, keeps_kernels, out);
  sy_arena_destroy(&arena);
  return error;
}

sy_error *sy_read_program(const void *bytes, size_t size, sy_module **out) {
  return sy_is_bytecode(bytes, size) ? read_bytecode(bytes, size, false, out) : sy_read_text(bytes, size, out);
}

sy_error *sy_read_exported(const void *bytes, size_t size, sy_module **out) {
  if (!sy_is_bytecode(bytes, size)) return sy_errorf(SY_INVALID, "an exported function must be MLIR bytecode");
  return read_bytecode(bytes, size, true, out);
}
