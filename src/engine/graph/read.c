// Reads a graph. After the first failure every word reads as 0, so every list that follows is empty.
#include "engine/graph/graph.h"

#include <inttypes.h>

enum { MAX_PORTS = 4096, MAX_CALLS = 1 << 20, WORD = 8 };

_Static_assert(SY_MAX_INPUTS >= 20 && SY_MAX_TENSOR_RANK >= 15, "version 1 allows as many arguments and dimensions");

// These numbers are the format's, and never change.
enum { NONE, VALUE, INTEGER, FLOAT, BOOL, STRING, LIST, DTYPE, FORMAT, COMPLEX };
static const sy_format formats[] = {SY_CONTIGUOUS, SY_PRESERVE_FORMAT, SY_CHANNELS_LAST, SY_CHANNELS_LAST};
static const struct {
  sy_dtype dtype;
  const char *name;
} dtypes[] = {
    [1] = {SY_BOOL, "bool"},           [2] = {SY_I8, "int8"},
    [3] = {SY_I16, "int16"},           [4] = {SY_I32, "int32"},
    [5] = {SY_I64, "int64"},           [6] = {SY_U8, "uint8"},
    [7] = {SY_U16, "uint16"},          [8] = {SY_U32, "uint32"},
    [9] = {SY_U64, "uint64"},          [10] = {SY_F8E4M3FN, "float8_e4m3fn"},
    [11] = {SY_F8E5M2, "float8_e5m2"}, [12] = {SY_F16, "float16"},
    [13] = {SY_BF16, "bfloat16"},      [14] = {SY_F32, "float32"},
    [15] = {SY_F64, "float64"},        [16] = {SY_C64, "complex64"},
    [17] = {SY_C128, "complex128"},
};

int sy_engine_dtype_number(sy_dtype dtype) {
  for (int number = 1; number < SY_COUNT(dtypes); number++) {
    if (dtypes[number].dtype == dtype) return number;
  }
  return 0;
}

bool sy_engine_dtype_from(int64_t number, sy_dtype *out) {
  bool known = number >= 1 && number < SY_COUNT(dtypes);
  if (known) *out = dtypes[number].dtype;
  return known;
}

const char *sy_engine_dtype_name(sy_dtype dtype) {
  int number = sy_engine_dtype_number(dtype);
  return number ? dtypes[number].name : sy_dtypes[dtype].name;
}

bool sy_is_utf8(const char *text, size_t length) {
  static const uint32_t least[] = {1, 0x80, 0x800, 0x10000};
  const unsigned char *at = (const unsigned char *)text, *end = at + length;
  while (at < end) {
    int more = *at < 0x80 ? 0 : *at < 0xe0 ? 1 : *at < 0xf0 ? 2 : 3;
    if ((*at & 0xc0) == 0x80 || *at > 0xf4 || more >= end - at) return false;
    uint32_t point = *at++ & (more ? 0x3fU >> more : 0x7fU);
    for (int i = 0; i < more; i++, at++) {
      if ((*at & 0xc0) != 0x80) return false;
      point = point << 6 | (*at & 0x3fU);
    }
    if (point < least[more] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000)) return false;
  }
  return true;
}

typedef struct reader {
  const char *start, *at, *end;
  sy_graph *graph;
  int nvalues; // so far
  sy_error *error;
} reader;

static bool need(reader *r, bool condition, const char *fault) {
  if (!condition && !r->error) {
    r->error = sy_errorf(SY_INVALID, "the graph is malformed at byte %td: %s", r->at - r->start, fault);
  }
  return !r->error;
}

static int64_t read_word(reader *r) {
  int64_t word = 0;
  if (!need(r, r->end - r->at >= WORD, "it ends too soon")) return 0;
  memcpy(&word, r->at, WORD);
  r->at += WORD;
  return word;
}

static int read_below(reader *r, int limit, const char *fault) {
  int64_t word = read_word(r);
  return need(r, word >= 0 && word < limit, fault) ? (int)word : 0;
}

static double read_double(reader *r) {
  int64_t word = read_word(r);
  double value = 0;
  memcpy(&value, &word, sizeof value);
  return value;
}

// Reads a count, and gives room for that many. Each takes at least a word, which bounds what a short graph can ask for.
static void *read_room(reader *r, int limit, const char *what, size_t each, int *count) {
  int64_t word = read_word(r);
  if (word > limit && !r->error) {
    r->error = sy_errorf(SY_INVALID, "the graph has %" PRId64 " %s, and the limit is %d", word, what, limit);
  }
  bool fits = need(r, word >= 0 && word <= (r->end - r->at) / WORD, "a list is longer than the graph");
  void *room = fits ? sy_arena_zalloc(&r->graph->arena, (size_t)word * each) : NULL;
  if (fits && !room) r->error = sy_out_of_memory();
  *count = room ? (int)word : 0;
  return room;
}

static const char *read_text(reader *r) {
  int64_t length = read_word(r);
  if (!need(r, length >= 0 && length <= r->end - r->at, "a text is longer than the graph")) return "";
  if (!need(r, sy_is_utf8(r->at, (size_t)length), "a text is not UTF-8")) return "";
  char *text = sy_arena_zalloc(&r->graph->arena, (size_t)length + 1);
  if (!text) {
    r->error = sy_out_of_memory();
    return "";
  }
  memcpy(text, r->at, (size_t)length);
  r->at += sy_round_up(length, WORD);
  return text;
}

static sy_dtype read_dtype(reader *r) {
  sy_dtype dtype = SY_F32;
  need(r, sy_engine_dtype_from(read_word(r), &dtype), "a dtype is unknown");
  return dtype;
}

static void read_dimensions(reader *r, sy_engine_info *info) {
  sy_dimension *dimensions = read_room(r, MAX_PORTS, "dimensions", sizeof *dimensions, &info->ndimensions);
  for (int i = 0; i < info->ndimensions; i++) {
    dimensions[i].name = read_text(r);
    dimensions[i].min = read_word(r);
    dimensions[i].max = read_word(r);
    need(r, dimensions[i].min >= 0 && dimensions[i].min <= dimensions[i].max, "the range of a dimension is empty");
  }
  info->dimensions = dimensions;
}

static bool is_moderate(int64_t value) { return value >= -SY_MAX_ELEMENTS && value <= SY_MAX_ELEMENTS; }

static void read_port(reader *r, bool output, sy_port *port) {
  port->name = read_text(r);
  port->dtype = read_dtype(r);
  sy_extent *sizes = read_room(r, SY_MAX_TENSOR_RANK, "dimensions in a tensor", sizeof *sizes, &port->rank);
  for (int d = 0; d < port->rank; d++) {
    int64_t dimension = read_word(r), scale = read_word(r), offset = read_word(r);
    bool sound = dimension == -1 ? scale == 0 && offset >= (output ? -1 : 0)
                                 : dimension >= 0 && dimension < r->graph->info.ndimensions && (output || scale >= 1);
    if (need(r, sound && is_moderate(scale) && is_moderate(offset), "a size is invalid"))
      sizes[d] = (sy_extent){(int)dimension, scale, offset};
  }
  port->sizes = sizes;
}

static void read_inputs(reader *r, sy_engine_info *info) {
  bool used[MAX_PORTS] = {false};
  sy_port *inputs = read_room(r, MAX_PORTS, "inputs", sizeof *inputs, &info->ninputs);
  for (int i = 0; i < info->ninputs; i++) {
    read_port(r, false, &inputs[i]);
    for (int d = 0; d < inputs[i].rank; d++) {
      if (inputs[i].sizes[d].dimension >= 0) used[inputs[i].sizes[d].dimension] = true;
    }
  }
  for (int i = 0; i < info->ndimensions; i++) need(r, used[i], "a dimension is in the size of no input");
  info->inputs = inputs;
}

static void read_weight(reader *r, sy_weight *weight) {
  weight->names = (const char **)read_room(r, SY_MAX_ITEMS, "names for a weight", sizeof(char *), &weight->nnames);
  need(r, weight->nnames > 0, "a weight has no name");
  for (int i = 0; i < weight->nnames; i++) weight->names[i] = read_text(r);
  sy_type type = {.dtype = read_dtype(r)};
  type.rank = read_below(r, SY_MAX_TENSOR_RANK + 1, "a weight has too many dimensions");
  for (int d = 0; d < type.rank; d++) type.dims[d] = read_word(r);
  if (need(r, sy_sizes_allowed((sy_ints){type.rank, type.dims}), "a weight's size is invalid")) weight->type = type;
}

static void read_weights(reader *r, sy_engine_info *info) {
  sy_weight *weights = read_room(r, MAX_CALLS, "weights", sizeof *weights, &info->nweights);
  for (int i = 0; i < info->nweights && !r->error; i++) {
    read_weight(r, &weights[i]);
    info->weight_bytes += sy_type_bytes(&weights[i].type);
    need(r, info->weight_bytes <= SY_MAX_BYTES, "the weights are too large");
  }
  info->weights = weights;
}

static void read_ops(reader *r, sy_graph *graph) {
  sy_graph_op *ops = read_room(r, MAX_PORTS, "ops", sizeof *ops, &graph->nops);
  for (int i = 0; i < graph->nops; i++) {
    ops[i].name = read_text(r);
    ops[i].form = sy_op_form_named(ops[i].name);
  }
  graph->ops = ops;
}

static int read_value(reader *r) { return read_below(r, r->nvalues, "a value is used before it is made"); }

static sy_term read_item(reader *r, int64_t tag) {
  switch (tag) {
  case NONE: return SY_NONE;
  case VALUE: return (sy_term){SY_TERM_REFERENCE, .value = read_value(r)};
  case INTEGER: return sy_term_int(read_word(r));
  case FLOAT: return sy_term_real(read_double(r));
  case BOOL: return sy_term_bool(read_below(r, 2, "a bool is neither 0 nor 1"));
  default: need(r, false, tag == LIST ? "a list holds a list" : "an argument has an unknown tag"); return SY_NONE;
  }
}

static sy_term read_argument(reader *r) {
  int64_t tag = read_word(r);
  if (tag == STRING) return (sy_term){SY_TERM_TEXT, .text = read_text(r)};
  if (tag == DTYPE) return sy_term_dtype(read_dtype(r));
  if (tag == FORMAT) return sy_term_format(formats[read_below(r, SY_COUNT(formats), "a memory format is unknown")]);
  if (tag == COMPLEX) {
    sy_term term = sy_term_real(read_double(r));
    term.number.dtype = SY_C128;
    term.number.imaginary = read_double(r);
    return term;
  }
  if (tag != LIST) return read_item(r, tag);
  int count = 0;
  sy_term *items = read_room(r, SY_MAX_ITEMS, "items in a list", sizeof *items, &count);
  for (int i = 0; i < count; i++) items[i] = read_item(r, read_word(r));
  return sy_term_list(count, items);
}

static void read_calls(reader *r, sy_graph *graph) {
  sy_graph_call *calls = read_room(r, MAX_CALLS, "calls", sizeof *calls, &graph->info.ncalls);
  for (int i = 0; i < graph->info.ncalls; i++, r->nvalues++) {
    int op = read_below(r, graph->nops, "a call's op is not in the list of ops");
    if (r->error) return;
    sy_term *args = read_room(r, SY_MAX_INPUTS, "arguments in a call", sizeof *args, &calls[i].nargs);
    for (int a = 0; a < calls[i].nargs; a++) args[a] = read_argument(r);
    calls[i].op = &graph->ops[op];
    calls[i].args = args;
  }
  graph->calls = calls;
}

static void read_outputs(reader *r, sy_graph *graph) {
  sy_port *outputs = read_room(r, MAX_PORTS, "outputs", sizeof *outputs, &graph->info.noutputs);
  int *values = sy_arena_zalloc(&graph->arena, (size_t)graph->info.noutputs * sizeof *values);
  if (!values && !r->error) r->error = sy_out_of_memory();
  for (int i = 0; values && i < graph->info.noutputs; i++) {
    read_port(r, true, &outputs[i]);
    values[i] = read_value(r);
  }
  graph->info.outputs = outputs;
  graph->output_values = values;
}

sy_error *sy_graph_read(const void *bytes, size_t count, sy_graph *out) {
  if (count > SY_MAX_GRAPH_BYTES) {
    return sy_errorf(SY_INVALID, "the graph has %zu bytes, and the limit is %d", count, SY_MAX_GRAPH_BYTES);
  }
  reader r = {bytes, bytes, (const char *)bytes + count, .graph = out};
  sy_engine_info *info = &out->info;
  need(&r, count % WORD == 0, "it is not made of whole words");
  info->version = SY_ENGINE_VERSION;
  info->metadata = read_text(&r);
  const char *body = r.at;
  out->default_float = read_dtype(&r);
  need(&r, sy_is_float(out->default_float) && sy_dtype_bytes(out->default_float) > 1, "the default dtype is no float");
  read_dimensions(&r, info);
  read_inputs(&r, info);
  read_weights(&r, info);
  read_ops(&r, out);
  r.nvalues = info->ndimensions + info->ninputs + info->nweights;
  read_calls(&r, out);
  read_outputs(&r, out);
  if (!need(&r, r.at == r.end, "more follows its end")) return r.error;
  out->body_bytes = (size_t)(r.end - body);
  out->body = sy_arena_copy(&out->arena, body, out->body_bytes);
  return out->body ? NULL : sy_out_of_memory();
}
