// How each op's attributes are named and spelled. Interning, the printer and the reader all follow this table.
#pragma once

#include "ir/core/ir.h"

enum { SY_LONGEST_ATTR = 2 * SY_MAX_RANK }; // integers in one attribute

typedef enum sy_form {
  // One integer.
  SY_FORM_I64,          // 3 : i64
  SY_FORM_I32,          // 3 : i32
  SY_FORM_NUMBER,       // 3
  SY_FORM_BOOL,         // true
  SY_FORM_ENUM,         // #stablehlo<comparison_direction LT>
  SY_FORM_COMPARE_TYPE, // #stablehlo<comparison_type TOTALORDER>
  SY_FORM_PRECISION,    // [#stablehlo<precision HIGH>, #stablehlo<precision HIGH>]
  SY_FORM_CHANNEL,      // #stablehlo.channel_handle<handle = 3, type = 1>, unless it is 0
  SY_FORM_UNIT,         // unit, unless it is 0
  // A list of integers.
  SY_FORM_ARRAY,   // array<i64: 1, 2>
  SY_FORM_LIST,    // [1, 2]
  SY_FORM_PAIRS,   // dense<[[1, 2]]> : tensor<1x2xi64>
  SY_FORM_MATRIX,  // the same with any number of columns, which comes first in the list; it may be long
  SY_FORM_LAYOUTS, // [dense<[1, 0]> : tensor<2xindex>, ...], from the layouts of all operands or results in a row
  SY_FORM_ALIASES, // [#stablehlo.output_operand_alias<...>, ...], from pairs of a result and an operand
  // Three lists, from `place` on.
  SY_FORM_CONV, // #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>
  // No place of their own.
  SY_FORM_STRUCT,        // #stablehlo.dot<field = ..., field = ...>
  SY_FORM_VALUE,         // sy_node.data
  SY_FORM_NAME,          // sy_node.name
  SY_FORM_SETTINGS,      // sy_node.settings
  SY_FORM_BYTES,         // sy_node.bytes_attrs, each under its own name
  SY_FORM_DECOMPOSITION, // sy_node.body
  SY_FORM_HINT,          // never printed: it has no effect on the result, or the importer folds it into the operands
} sy_form;

// An enum of the dialect. The words end with NULL.
typedef struct sy_enum_info {
  const char *name;
  const char *words[7];
} sy_enum_info;

// A list of these ends with one that has no name.
typedef struct sy_attr_info {
  const char *name;
  sy_form form;
  int place;
  int64_t absent; // the default of a single integer
  const sy_enum_info *choices;
  const char *struct_name;
  const struct sy_attr_info *fields;
} sy_attr_info;

const sy_attr_info *sy_op_attrs(sy_op op);
bool sy_op_has_region(sy_op op);

static inline bool sy_form_is_single(sy_form form) { return form < SY_FORM_ARRAY; }
static inline int sy_form_places(sy_form form) { return form == SY_FORM_CONV ? 3 : form < SY_FORM_CONV; }

extern const sy_enum_info sy_compare_type_enum, sy_precision_enum;
enum { SY_SIGNED_COMPARISON = 3 }; // its place in the first of those

// The letters for the first two dimensions of a convolution's input, kernel and output, and what follows each.
typedef struct sy_conv_part {
  const char *letters, *after;
  const char *fields[3]; // the names of those two dimensions and of the spatial ones, where they stand by themselves
} sy_conv_part;

extern const sy_conv_part sy_conv_parts[3];
