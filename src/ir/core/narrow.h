// Element types that have no sy_dtype. Inside a program a wider type stands in for each, and holds its values exactly.
#pragma once

#include "ir/core/ir.h"

typedef enum sy_narrow_kind {
  SY_NARROW_INTEGER,
  SY_NARROW_IEEE,   // with infinities and NaN
  SY_NARROW_FINITE, // with neither
  SY_NARROW_FNUZ,   // the bits of -0 are its NaN, and it has no infinity
  SY_NARROW_POWER,  // only powers of two, and all ones for NaN
} sy_narrow_kind;

typedef struct sy_narrow {
  const char *name;
  sy_dtype holder;
  sy_narrow_kind kind;
  int bits, mantissa_bits, bias;
} sy_narrow;

const sy_narrow *sy_narrow_find(const char *name, int length); // by MLIR's name; NULL if there is none
double sy_narrow_value(const sy_narrow *type, unsigned bits);
// Wraps or rounds x, which has the holder's type, to the values of the narrow one.
sy_node *sy_narrow_round(const sy_narrow *type, sy_node *x);
