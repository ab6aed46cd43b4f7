#include "ir/print/writer.h"

#include <stdlib.h>

#include "ir/core/attrs.h"
#include "ir/core/type_text.h"

static const char hex_digits[] = "0123456789ABCDEF";

// Lengthens the text by `count` bytes and returns where they go.
static char *extend(sy_writer *w, size_t count) {
  if (w->length + count >= w->capacity) {
    size_t capacity = 2 * w->capacity + count + 960;
    char *text = w->failed ? NULL : realloc(w->text, capacity);
    w->failed = !text;
    if (!text) return NULL;
    w->text = text;
    w->capacity = capacity;
  }
  w->length += count;
  return w->text + w->length - count;
}

void sy_write_bytes(sy_writer *w, const char *bytes, size_t count) {
  char *at = count ? extend(w, count) : NULL;
  if (at) memcpy(at, bytes, count);
}

static void write_unsigned(sy_writer *w, uint64_t value) {
  char text[20];
  sy_write_bytes(w, text, (size_t)(sy_spell_decimal(text, value) - text));
}

void sy_write_int(sy_writer *w, int64_t value) {
  if (value < 0) sy_write(w, "-");
  write_unsigned(w, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void sy_write_type(sy_writer *w, const sy_type *type) {
  char text[SY_TYPE_TEXT];
  sy_write_bytes(w, text, sy_type_text(type, text));
}

// Bytes in hex: in memory order, or as the little-endian number that they hold.
static void write_hex(sy_writer *w, const void *data, size_t count, bool as_number) {
  const unsigned char *bytes = data;
  sy_write(w, "0x");
  char *at = extend(w, 2 * count);
  for (size_t i = 0; at && i < count; i++) {
    unsigned byte = bytes[as_number ? count - 1 - i : i];
    *at++ = hex_digits[byte >> 4];
    *at++ = hex_digits[byte & 15];
  }
}

static void write_bool(sy_writer *w, bool value) { sy_write(w, value ? "true" : "false"); }

// Releases of MLIR disagree on how bools are packed in hex, so they are spelled out.
static const char *write_bools(sy_writer *w, const char *next, int rank, const int64_t *dims) {
  if (!rank) {
    write_bool(w, *next);
    return next + 1;
  }
  sy_write(w, "[");
  for (int64_t i = 0; i < dims[0]; i++) {
    sy_write_comma(w, i > 0);
    next = write_bools(w, next, rank - 1, dims + 1);
  }
  sy_write(w, "]");
  return next;
}

static void write_elements(sy_writer *w, const sy_node *node) {
  sy_dtype dtype = node->type.dtype;
  if (dtype == SY_BOOL) {
    write_bools(w, node->data, node->splat ? 0 : node->type.rank, node->type.dims);
  } else if (!node->splat || sy_is_complex(dtype)) {
    sy_write(w, "\"");
    write_hex(w, node->data, (size_t)(node->splat ? sy_dtype_bytes(dtype) : sy_type_bytes(&node->type)), false);
    sy_write(w, "\"");
  } else if (sy_is_float(dtype)) {
    write_hex(w, node->data, (size_t)sy_dtype_bytes(dtype), true);
  } else if (sy_is_unsigned(dtype)) {
    write_unsigned(w, (uint64_t)sy_load_int(dtype, node->data));
  } else {
    sy_write_int(w, sy_load_int(dtype, node->data));
  }
}

static void write_value(sy_writer *w, const sy_node *node) {
  sy_write(w, "dense<");
  if (sy_type_count(&node->type)) write_elements(w, node);
  sy_write(w, "> : ");
  sy_write_type(w, &node->type);
}

static void write_ints(sy_writer *w, const char *before, sy_ints ints, const char *after) {
  sy_write(w, before);
  for (int i = 0; i < ints.n; i++) {
    sy_write_comma(w, i);
    sy_write_int(w, ints.v[i]);
  }
  sy_write(w, after);
}

static void write_matrix(sy_writer *w, sy_ints ints, int columns) {
  sy_write(w, ints.n ? "dense<[" : "dense<");
  for (int i = 0; i < ints.n; i += columns) write_ints(w, i ? ", [" : "[", (sy_ints){columns, ints.v + i}, "]");
  sy_write(w, ints.n ? "]> : " : "> : ");
  sy_write_type(w, &(sy_type){SY_I64, 2, {ints.n / columns, columns}});
}

static void write_enum(sy_writer *w, const sy_enum_info *info, int64_t value) {
  const char *parts[] = {"#stablehlo<", info->name, " ", info->words[value], ">"};
  for (int i = 0; i < SY_COUNT(parts); i++) sy_write(w, parts[i]);
}

static void write_precision(sy_writer *w, int64_t precision) {
  for (int operand = 0; operand < 2; operand++) {
    sy_write(w, operand ? ", " : "[");
    write_enum(w, &sy_precision_enum, precision);
  }
  sy_write(w, "]");
}

static void write_conv_dims(sy_writer *w, const sy_ints *lists) {
  sy_write(w, "#stablehlo.conv<");
  for (int part = 0; part < SY_COUNT(sy_conv_parts); part++) {
    for (int dim = 0; dim < lists[part].n; dim++) {
      int role = 0;
      while (lists[part].v[role] != dim) role++;
      sy_write(w, dim ? ", " : "[");
      if (role < 2) {
        sy_write_bytes(w, sy_conv_parts[part].letters + role, 1);
      } else {
        sy_write_int(w, role - 2);
      }
    }
    sy_write(w, "]");
    sy_write(w, sy_conv_parts[part].after);
  }
}

static void write_settings(sy_writer *w, const sy_node *node) {
  sy_write(w, "{");
  for (int i = 0; i < node->nsettings; i++) {
    sy_write_comma(w, i);
    sy_write(w, node->settings[i].name);
    sy_write(w, " = ");
    write_hex(w, &node->settings[i].value, sizeof(double), true);
    sy_write(w, " : f64");
  }
  sy_write(w, "}");
}

// MLIR escapes a byte as a backslash and two hexadecimal digits.
static void write_string(sy_writer *w, const void *data, size_t size) {
  sy_write(w, "\"");
  for (const unsigned char *at = data; size; at++, size--) {
    bool plain = *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\';
    const char escaped[] = {'\\', hex_digits[*at >> 4], hex_digits[*at & 15]};
    sy_write_bytes(w, plain ? (const char *)at : escaped, plain ? 1 : sizeof escaped);
  }
  sy_write(w, "\"");
}

static void write_bytes_attrs(sy_writer *w, const sy_node *node) {
  for (int i = 0; i < node->nbytes_attrs; i++) {
    sy_write_comma(w, i);
    sy_write(w, node->bytes_attrs[i].name);
    sy_write(w, " = ");
    write_string(w, node->bytes_attrs[i].data, node->bytes_attrs[i].size);
  }
}

static void write_layouts(sy_writer *w, const sy_node *node, int place) {
  bool of_operands = place == SY_CALL_OPERAND_LAYOUTS;
  sy_write(w, "[");
  for (int i = 0, first = 0; i < (of_operands ? node->nargs : node->nresults); i++) {
    int rank = (of_operands ? node->args : node->results)[i]->type.rank;
    sy_write_comma(w, i);
    write_ints(w, rank ? "dense<[" : "dense<", (sy_ints){rank, node->attrs[place].v + first}, rank ? "]>" : ">");
    write_ints(w, " : tensor<", SY_INTS(rank), "xindex>");
    first += rank;
  }
  sy_write(w, "]");
}

// Several results count as one tuple, in which an alias names its place.
static void write_aliases(sy_writer *w, const sy_node *node, sy_ints pairs) {
  for (int i = 0; i < pairs.n; i += 2) {
    sy_write(w, i ? ", " : "[");
    write_ints(w, "#stablehlo.output_operand_alias<output_tuple_indices = [",
               (sy_ints){node->nresults > 1, pairs.v + i}, "]");
    write_ints(w, ", operand_index = ", (sy_ints){1, pairs.v + i + 1}, ", operand_tuple_indices = []>");
  }
  sy_write(w, "]");
}

// Signed is the default for signed operands, but XLA folds a comparison of constants as unsigned unless it is told.
static int64_t compare_type(const sy_attr_info *info, const sy_node *node) {
  return sy_is_signed(node->args[0]->type.dtype) ? SY_SIGNED_COMPARISON : sy_attr(node, info->place);
}

// An optional attribute is left out when it is unused, so that releases of StableHLO that predate it can read the text.
static bool is_printed(const sy_attr_info *info, const sy_node *node) {
  switch (info->form) {
  case SY_FORM_HINT: return false;
  case SY_FORM_BYTES: return node->nbytes_attrs > 0;
  case SY_FORM_ALIASES:
  case SY_FORM_LIST:
  case SY_FORM_PAIRS: return node->attrs[info->place].n > 0;
  case SY_FORM_CHANNEL:
  case SY_FORM_UNIT: return sy_attr(node, info->place) != 0;
  case SY_FORM_COMPARE_TYPE: return compare_type(info, node) != 0;
  default: return true;
  }
}

static void write_entries(sy_writer *w, const sy_attr_info *info, const sy_node *node, int callee);

static void write_struct(sy_writer *w, const sy_attr_info *info, const sy_node *node) {
  sy_write(w, "#stablehlo.");
  sy_write(w, info->struct_name);
  sy_write(w, "<");
  write_entries(w, info->fields, node, 0);
  sy_write(w, ">");
}

static void write_attr(sy_writer *w, const sy_attr_info *info, const sy_node *node, int callee) {
  sy_ints attr = node->attrs[info->place];
  switch (info->form) {
  case SY_FORM_I64: write_ints(w, "", attr, " : i64"); break;
  case SY_FORM_I32: write_ints(w, "", attr, " : i32"); break;
  case SY_FORM_NUMBER: sy_write_int(w, attr.v[0]); break;
  case SY_FORM_BOOL: write_bool(w, attr.v[0]); break;
  case SY_FORM_ENUM: write_enum(w, info->choices, attr.v[0]); break;
  case SY_FORM_COMPARE_TYPE: write_enum(w, &sy_compare_type_enum, compare_type(info, node)); break;
  case SY_FORM_PRECISION: write_precision(w, attr.v[0]); break;
  case SY_FORM_CHANNEL: write_ints(w, "#stablehlo.channel_handle<handle = ", attr, ", type = 1>"); break;
  case SY_FORM_UNIT: sy_write(w, "unit"); break;
  case SY_FORM_ARRAY: write_ints(w, attr.n ? "array<i64: " : "array<i64", attr, ">"); break;
  case SY_FORM_LIST: write_ints(w, "[", attr, "]"); break;
  case SY_FORM_PAIRS: write_matrix(w, attr, 2); break;
  case SY_FORM_MATRIX: write_matrix(w, (sy_ints){attr.n - 1, attr.v + 1}, (int)attr.v[0]); break;
  case SY_FORM_CONV: write_conv_dims(w, &node->attrs[info->place]); break;
  case SY_FORM_STRUCT: write_struct(w, info, node); break;
  case SY_FORM_VALUE: write_value(w, node); break;
  case SY_FORM_NAME: write_string(w, node->name, strlen(node->name)); break;
  case SY_FORM_BYTES: write_bytes_attrs(w, node); break;
  case SY_FORM_LAYOUTS: write_layouts(w, node, info->place); break;
  case SY_FORM_ALIASES: write_aliases(w, node, attr); break;
  case SY_FORM_SETTINGS: write_settings(w, node); break;
  case SY_FORM_DECOMPOSITION: write_ints(w, "@" SY_CALLEE_PREFIX, SY_INTS(callee), ""); break;
  case SY_FORM_HINT: break;
  }
}

static void write_entries(sy_writer *w, const sy_attr_info *info, const sy_node *node, int callee) {
  for (int count = 0; info->name; info++) {
    if (!is_printed(info, node)) continue;
    sy_write_comma(w, count++);
    if (info->form != SY_FORM_BYTES) {
      sy_write(w, info->name);
      sy_write(w, " = ");
    }
    write_attr(w, info, node, callee);
  }
}

void sy_write_attrs(sy_writer *w, const sy_node *node, int callee) {
  const sy_attr_info *info = sy_op_attrs(node->op);
  if (!info->name) return;
  sy_write(w, " {");
  write_entries(w, info, node, callee);
  sy_write(w, "}");
}
