// The attributes and types of MLIR's bytecode. Each starts with a code, whose meaning is its dialect's.
#include <stdio.h>

#include "ir/read/decode.h"

static const sy_source_attr no_attr = {.text = {"", 0}};
static const sy_source_type no_type = {.name = {"", 0}};

typedef enum form {
  UNKNOWN,
  TEXT,     // the index of a string
  ATTR,     // the index of an attribute
  OPTIONAL, // the same with a flag for whether there is one
  FLAGGED,  // the same with that flag before it
  TYPE,
  BYTE,
  UNSIGNED,
  SIGNED,
  DOUBLE,
  WORD,   // the number of an enum's word
  NUMBER, // a type, and an integer or a float of it
  DENSE,  // a type, and the bytes of the elements
  STORED, // a type, and the index of a resource with those bytes
  ARRAY,  // an element type, a count, and the bytes
  ATTRS,
  SIGNEDS,
  DICTIONARY,
} form;

// An attribute with named fields is decoded to a dictionary of them, and any other to its one field.
typedef struct layout {
  struct field {
    form form;
    const char *name;
  } fields[4];
  const char *words[6];
} layout;

// clang-format off
#define ONE(what) {.fields = {{what, NULL}}}
#define FIELDS(...) {.fields = {__VA_ARGS__}}
#define ENUM(...) {.fields = {{WORD, NULL}}, .words = {__VA_ARGS__}}

static const layout builtin_attrs[] = {
    [0] = ONE(ATTRS),
    [1] = ONE(DICTIONARY),
    [2] = ONE(TEXT),
    [4] = ONE(ATTR), // a symbol
    [6] = ONE(TYPE),
    [8] = ONE(NUMBER),
    [9] = ONE(NUMBER),
    [16] = ONE(STORED),
    [17] = ONE(ARRAY),
    [18] = ONE(DENSE),
};

static const layout vhlo_attrs[] = {
    [1] = ONE(ATTRS),
    [2] = ONE(UNSIGNED), // a bool
    [3] = ENUM("EQ", "NE", "GE", "GT", "LE", "LT"),
    [4] = ENUM("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"),
    [5] = ONE(UNSIGNED), // a custom call's API version
    [6] = ONE(DICTIONARY),
    [7] = ENUM("FFT", "IFFT", "RFFT", "IRFFT"),
    [8] = ONE(NUMBER),
    [9] = ONE(NUMBER),
    [10] = FIELDS({SIGNEDS, "output_tuple_indices"}, {SIGNED, "operand_index"}, {SIGNEDS, "operand_tuple_indices"}),
    [11] = ENUM("DEFAULT", "HIGH", "HIGHEST"),
    [12] = ENUM("DEFAULT", "THREE_FRY", "PHILOX"),
    [13] = ENUM(NULL, "UNIFORM", "NORMAL"),
    [14] = ONE(TEXT),
    [15] = ONE(DENSE),
    [16] = ENUM(NULL, "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
    [17] = ONE(TYPE),
    [19] = ENUM("DEFAULT", "HIGHEST", "TOLERANCE"),
    [20] = FIELDS({DOUBLE, "atol"}, {DOUBLE, "rtol"}, {SIGNED, "ulps"}, {ATTR, "mode"}),
    [21] = FIELDS({SIGNED, "pre_size"}, {SIGNED, "size"}),
    [22] = FIELDS({ATTR, "name"}, {FLAGGED, "sub_axis"}),
    [23] = FIELDS({ATTR, "mesh"}, {ATTR, "axes"}), // replica groups
    [24] = FIELDS({ATTR, "name"}, {SIGNED, "size"}),
    [25] = FIELDS({ATTR, "axes"}, {OPTIONAL, "device_ids"}),
};

static const layout sdy_attrs[] = {
    [0] = ONE(ATTRS),                                                 // manual axes
    [1] = FIELDS({TEXT, "name"}, {SIGNED, "size"}),                   // an axis of a mesh
    [2] = FIELDS({ATTRS, "axes"}, {SIGNEDS, "device_ids"}),           // a mesh
    [3] = FIELDS({SIGNED, "pre_size"}, {SIGNED, "size"}),             // a part of an axis
    [4] = FIELDS({TEXT, "name"}, {OPTIONAL, "sub_axis"}),             // a use of an axis
    [5] = FIELDS({ATTRS, "axes"}, {BYTE, "closed"}),                  // a dimension's sharding, less its priority
    [6] = FIELDS({ATTR, "mesh"}, {ATTRS, "dims"}, {ATTRS, "replicated"}), // an array's
    [7] = ONE(ATTRS),                                                 // one of those for each value
    [15] = FIELDS({ATTR, "mesh"}, {ATTRS, "dims"}, {ATTRS, "replicated"}, {ATTRS, "unreduced"}),
    [16] = ONE(ATTRS),
};

// A type that is none of these shapes is known by its name alone.
typedef enum shape { NAMED, INTEGER, COMPLEX, TENSOR, TUPLE, TOKEN } shape;

typedef struct type_layout {
  const char *name;
  shape shape;
} type_layout;

#define NAME(text) {text, NAMED}

static const type_layout builtin_types[] = {
    [0] = {"", INTEGER}, [1] = NAME("index"), [2] = NAME("function"), [3] = NAME("bf16"), [4] = NAME("f16"),
    [5] = NAME("f32"), [6] = NAME("f64"), [9] = {"complex", COMPLEX}, [12] = NAME("none"), [13] = {"", TENSOR},
    [14] = NAME("tensor with bounds"), [15] = {"tuple", TUPLE}, [18] = NAME("tensor of unknown rank"),
    [22] = NAME("f8E5M2"), [23] = NAME("f8E4M3"), [24] = NAME("f8E4M3FN"), [25] = NAME("f8E5M2FNUZ"),
    [26] = NAME("f8E4M3FNUZ"), [27] = NAME("f8E4M3B11FNUZ"), [28] = NAME("f8E3M4"), [29] = NAME("f4E2M1FN"),
    [30] = NAME("f6E2M3FN"), [31] = NAME("f6E3M2FN"), [32] = NAME("f8E8M0FNU"),
};

static const type_layout vhlo_types[] = {
    [0] = NAME("i1"), [1] = {"complex", COMPLEX}, [2] = NAME("bf16"), [3] = NAME("f16"), [4] = NAME("f32"),
    [5] = NAME("f64"), [6] = NAME("f8E4M3FN"), [7] = NAME("f8E5M2"), [8] = NAME("function"), [9] = NAME("index"),
    [10] = NAME("i4"), [11] = NAME("i8"), [12] = NAME("i16"), [13] = NAME("i32"), [14] = NAME("i64"),
    [15] = NAME("ui4"), [16] = NAME("ui8"), [17] = NAME("ui16"), [18] = NAME("ui32"), [19] = NAME("ui64"),
    [20] = {"", TENSOR}, [21] = NAME("tensor with bounds"), [22] = {"token", TOKEN}, [23] = {"tuple", TUPLE},
    [24] = NAME("quantised"), [25] = NAME("tensor of unknown rank"), [26] = NAME("witness"),
    [27] = NAME("f8E4M3FNUZ"), [28] = NAME("f8E5M2FNUZ"), [29] = NAME("f8E4M3B11FNUZ"), [30] = NAME("quantised"),
    [31] = NAME("i2"), [32] = NAME("ui2"), [33] = NAME("none"), [34] = NAME("tf32"), [35] = NAME("f8E4M3"),
    [36] = NAME("f8E3M4"), [37] = NAME("f4E2M1FN"), [38] = NAME("f6E2M3FN"), [39] = NAME("f6E3M2FN"),
    [40] = NAME("f8E8M0FNU"), [41] = NAME("buffer"), [42] = NAME("future"),
};

static const type_layout stablehlo_types[] = {{"token", TOKEN}}; // as Shardy's ops have it

#define TABLE(rows) rows, SY_COUNT(rows)

static const struct {
  const layout *attrs;
  uint64_t nattrs;
  const type_layout *types;
  uint64_t ntypes;
} layouts[SY_DIALECTS] = {
    [SY_BUILTIN] = {TABLE(builtin_attrs), TABLE(builtin_types)},
    [SY_VHLO] = {TABLE(vhlo_attrs), TABLE(vhlo_types)},
    [SY_SDY] = {TABLE(sdy_attrs), NULL, 0},
    [SY_STABLEHLO] = {NULL, 0, TABLE(stablehlo_types)},
};
// clang-format on

static const void *keep(sy_decoder *d, const void *data, size_t bytes, const void *otherwise) {
  void *copy = sy_decode_array(d, &(int){1}, bytes);
  return copy ? memcpy(copy, data, bytes) : otherwise;
}

static const sy_source_attr *keep_attr(sy_decoder *d, sy_source_attr attr) {
  return keep(d, &attr, sizeof attr, &no_attr);
}

static const sy_source_attr *integer_attr(sy_decoder *d, int64_t value) {
  return keep_attr(d, (sy_source_attr){.kind = SY_ATTR_INTEGER, .integer = value});
}

static const sy_source_attr *string_attr(sy_decoder *d, sy_span text) {
  return keep_attr(d, (sy_source_attr){.kind = SY_ATTR_STRING, .text = text});
}

static const sy_source_attr *take_attr(sy_cursor *in) { return sy_decode_attr(in->decoder, sy_take_number(in)); }
static const sy_source_type *take_type(sy_cursor *in) { return sy_decode_type(in->decoder, sy_take_number(in)); }

static sy_span take_element_name(sy_cursor *in) {
  const sy_source_type *type = take_type(in);
  if (type->kind != SY_SOURCE_OTHER) SY_MALFORMED(in->decoder, "expected an element type");
  return in->decoder->error ? no_type.name : type->name;
}

// A number of up to eight bits is stored as one byte, and a wider one as a varint.
static const sy_source_attr *take_scalar(sy_cursor *in, sy_span element) {
  sy_source_type type = sy_source_tensor(sy_span_is(element, "index") ? SY_SPAN("i64") : element, 0, NULL);
  sy_dtype dtype = type.tensor.dtype;
  if (type.kind != SY_SOURCE_TENSOR || type.narrow || sy_is_complex(dtype)) return &no_attr;
  int64_t bits = sy_dtype_bytes(dtype) == 1 ? sy_take_byte(in) : sy_take_signed(in);
  if (!sy_is_float(dtype)) return integer_attr(in->decoder, sy_load_int(dtype, &bits));
  return keep_attr(in->decoder, (sy_source_attr){.kind = SY_ATTR_FLOAT, .real = sy_load_double(dtype, &bits)});
}

static const sy_source_attr *take_elements(sy_cursor *in, const sy_source_type *type, uint64_t alignment) {
  sy_decoder *d = in->decoder;
  sy_cursor raw = sy_take_aligned(in, sy_take_number(in), alignment);
  sy_source_attr dense = {0};
  if (!d->error) sy_decode_fail(d, sy_source_dense(d->arena, type, raw.at, (size_t)(raw.end - raw.at), &dense));
  return keep_attr(d, dense);
}

static const sy_source_attr *take_array(sy_cursor *in) {
  sy_span element = take_element_name(in);
  sy_source_type type = sy_source_tensor(element, 1, &(int64_t){sy_take_count(in)});
  return take_elements(in, keep(in->decoder, &type, sizeof type, &no_type), 1);
}

static const sy_source_attr *take_stored(sy_cursor *in) {
  const sy_source_type *type = take_type(in);
  uint64_t index = sy_take_number(in);
  if (!sy_decode_has(in->decoder, index, in->decoder->nresources, "resource")) return &no_attr;
  // A resource can be read only once. Otherwise a small program could have one large resource unpacked again and again.
  sy_cursor *resource = &in->decoder->resources[index];
  if (resource->at == resource->end) SY_MALFORMED(in->decoder, "a resource has no data, or is used with two types");
  return take_elements(resource, type, sy_take_number(resource));
}

static const sy_source_attr *take_list(sy_cursor *in, form list) {
  sy_decoder *d = in->decoder;
  int count = sy_take_count(in);
  sy_source_entry *entries = sy_decode_array(d, &count, sizeof *entries);
  for (int i = 0; i < count && !d->error; i++) {
    const sy_source_attr *name = list == DICTIONARY ? take_attr(in) : &no_attr;
    if (list == DICTIONARY && name->kind != SY_ATTR_STRING) SY_MALFORMED(d, "a dictionary's key is not a string");
    entries[i] = (sy_source_entry){name->text, list == SIGNEDS ? integer_attr(d, sy_take_signed(in)) : take_attr(in)};
  }
  sy_attr_kind kind = list == DICTIONARY ? SY_ATTR_DICTIONARY : SY_ATTR_LIST;
  return keep_attr(d, (sy_source_attr){.kind = kind, .entries = {count, entries}});
}

static const sy_source_attr *take_word(sy_cursor *in, const layout *of) {
  uint64_t number = sy_take_number(in);
  if (number < SY_COUNT(of->words) && of->words[number]) return string_attr(in->decoder, sy_span_of(of->words[number]));
  SY_MALFORMED(in->decoder, "an enum has an unknown value");
  return &no_attr;
}

// NULL for an optional one that is absent.
static const sy_source_attr *take_field(sy_cursor *in, const layout *of, form field) {
  sy_decoder *d = in->decoder;
  switch (field) {
  case UNKNOWN: break;
  case TEXT: return string_attr(d, sy_decode_string(d, sy_take_number(in)));
  case ATTR: return take_attr(in);
  case OPTIONAL: {
    bool present;
    uint64_t index = sy_take_flagged(in, &present);
    return present ? sy_decode_attr(d, index) : NULL;
  }
  case FLAGGED: return sy_take_number(in) ? take_attr(in) : NULL;
  case TYPE: return keep_attr(d, (sy_source_attr){.text = take_type(in)->name});
  case BYTE: return integer_attr(d, sy_take_byte(in));
  case UNSIGNED: return integer_attr(d, (int64_t)sy_take_number(in));
  case SIGNED: return integer_attr(d, sy_take_signed(in));
  case DOUBLE: return take_scalar(in, SY_SPAN("f64"));
  case WORD: return take_word(in, of);
  case NUMBER: return take_scalar(in, take_element_name(in));
  case DENSE: return take_elements(in, take_type(in), 1);
  case STORED: return take_stored(in);
  case ARRAY: return take_array(in);
  case ATTRS:
  case SIGNEDS:
  case DICTIONARY: return take_list(in, field);
  }
  return &no_attr;
}

static sy_span text_of(const sy_encoded *e) { return (sy_span){(const char *)e->at, e->size ? e->size - 1 : 0}; }

static const void *decode_attr(sy_cursor *in, const sy_encoded *e) {
  sy_decoder *d = in->decoder;
  if (e->is_text) return keep_attr(d, (sy_source_attr){.text = text_of(e)});
  uint64_t code = e->dialect == SY_FOREIGN ? 0 : sy_take_number(in);
  if (code >= layouts[e->dialect].nattrs) return &no_attr;
  const layout *of = &layouts[e->dialect].attrs[code];
  if (!of->fields[0].name) return take_field(in, of, of->fields[0].form);
  sy_source_entry found[SY_COUNT(of->fields)];
  int count = 0;
  for (int i = 0; i < SY_COUNT(of->fields) && of->fields[i].name; i++) {
    found[count] = (sy_source_entry){sy_span_of(of->fields[i].name), take_field(in, of, of->fields[i].form)};
    count += found[count].value != NULL;
  }
  sy_source_entries entries = {count, keep(d, found, (size_t)count * sizeof *found, NULL)};
  return keep_attr(d, (sy_source_attr){.kind = SY_ATTR_DICTIONARY, .entries = entries});
}

static sy_span take_integer_name(sy_cursor *in) {
  enum { UNSIGNED_INTEGER = 2 };
  uint64_t width_and_sign = sy_take_number(in);
  char name[32] = {0};
  int length = snprintf(name, sizeof name, "%s%llu", (width_and_sign & 3) == UNSIGNED_INTEGER ? "ui" : "i",
                        (unsigned long long)(width_and_sign >> 2));
  const char *kept = keep(in->decoder, name, sizeof name, NULL);
  return kept ? (sy_span){kept, length} : no_type.name;
}

static sy_source_type take_tensor(sy_cursor *in) {
  int64_t dims[SY_MAX_RANK] = {0};
  int rank = sy_take_count(in);
  for (int i = 0; i < rank && !in->decoder->error; i++) dims[i % SY_MAX_RANK] = sy_take_signed(in);
  return sy_source_tensor(take_element_name(in), rank, dims);
}

static void take_members(sy_cursor *in, sy_source_type *tuple) {
  tuple->kind = SY_SOURCE_TUPLE;
  tuple->nmembers = sy_take_count(in);
  const sy_source_type **members = sy_decode_array(in->decoder, &tuple->nmembers, sizeof(sy_source_type *));
  for (int i = 0; i < tuple->nmembers; i++) members[i] = take_type(in);
  tuple->members = members;
}

static const void *decode_type(sy_cursor *in, const sy_encoded *e) {
  uint64_t code = e->is_text || e->dialect == SY_FOREIGN ? UINT64_MAX : sy_take_number(in);
  type_layout of = code < layouts[e->dialect].ntypes ? layouts[e->dialect].types[code] : (type_layout){0};
  sy_source_type type = {.name = e->is_text ? text_of(e) : sy_span_of(of.name ? of.name : "unknown")};
  switch (of.shape) {
  case NAMED: break;
  case INTEGER: type.name = take_integer_name(in); break;
  case COMPLEX: {
    sy_span part = take_element_name(in);
    if (sy_span_is(part, "f32")) type.name = SY_SPAN("complex<f32>");
    if (sy_span_is(part, "f64")) type.name = SY_SPAN("complex<f64>");
    break;
  }
  case TENSOR: type = take_tensor(in); break;
  case TUPLE: take_members(in, &type); break;
  case TOKEN: type.kind = SY_SOURCE_TOKEN; break;
  }
  return keep(in->decoder, &type, sizeof type, &no_type);
}

// An entry that was decoded before adds its whole height to the depth. The limit on depth also stops an entry that
// contains itself.
static const void *decode_once(sy_decoder *d, sy_encoded *e, const void *(*decode)(sy_cursor *, const sy_encoded *)) {
  if (d->depth + (e->decoded ? e->height : 1) > SY_MAX_DEPTH) {
    sy_decode_fail(d, sy_errorf(SY_INVALID, "attributes or types nest more than %d deep", SY_MAX_DEPTH));
    return NULL;
  }
  int beside = d->height;
  if (!e->decoded) {
    d->depth++;
    d->height = 0;
    e->decoded = decode(&(sy_cursor){d, e->at, e->at + e->size}, e);
    e->height = (uint8_t)(d->height + 1);
    d->depth--;
  }
  d->height = (int)sy_max64(beside, e->height);
  return d->error ? NULL : e->decoded;
}

const sy_source_attr *sy_decode_attr(sy_decoder *d, uint64_t index) {
  bool known = sy_decode_has(d, index, d->nattrs, "attribute");
  const sy_source_attr *attr = known ? decode_once(d, &d->attrs[index], decode_attr) : NULL;
  return attr ? attr : &no_attr;
}

const sy_source_type *sy_decode_type(sy_decoder *d, uint64_t index) {
  bool known = sy_decode_has(d, index, d->ntypes, "type");
  const sy_source_type *type = known ? decode_once(d, &d->types[index], decode_type) : NULL;
  return type ? type : &no_type;
}
