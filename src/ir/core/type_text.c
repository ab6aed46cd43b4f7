#include "ir/core/type_text.h"

char *sy_spell_decimal(char *at, uint64_t value) {
  char digits[20];
  int count = 0;
  do {
    digits[count++] = (char)('0' + value % 10);
    value /= 10;
  } while (value);
  while (count) *at++ = digits[--count];
  return at;
}

size_t sy_type_text(const sy_type *type, char text[SY_TYPE_TEXT]) {
  char *at = stpcpy(text, "tensor<");
  for (int i = 0; i < type->rank; i++) {
    at = sy_spell_decimal(at, (uint64_t)type->dims[i]);
    *at++ = 'x';
  }
  return (size_t)(stpcpy(stpcpy(at, sy_dtypes[type->dtype].name), ">") - text);
}
