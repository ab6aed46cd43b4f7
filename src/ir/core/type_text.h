// Spells types and numbers as MLIR does, for the printer and for error messages.
#pragma once

#include "base/type.h"

// Writes a type such as "tensor<2x3xf32>" with a NUL after it, and returns the length.
enum { SY_TYPE_TEXT = 32 + 21 * SY_MAX_RANK };
size_t sy_type_text(const sy_type *type, char text[SY_TYPE_TEXT]);

// Writes up to 20 digits and no NUL, and returns the end. Printing a program is mostly this, and snprintf is slower.
char *sy_spell_decimal(char *at, uint64_t value);
