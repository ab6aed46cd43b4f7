// Reads numbers and the elements of constants.
#include <errno.h>
#include <locale.h>
#include <stdlib.h>

#include "ir/core/narrow.h"
#include "ir/read/scan.h"

enum { LONGEST_NUMBER = 64 };

// Copies a number out of the text, which has no NUL to stop the C library at.
static void scan_number(sy_scanner *s, char text[LONGEST_NUMBER]) {
  int length = 0;
  sy_peek(s);
  while (length < LONGEST_NUMBER - 1 && s->at < s->end && *s->at && strchr("0123456789+-.xabcdefABCDEF", *s->at)) {
    text[length++] = *s->at++;
  }
  text[length] = 0;
}

// The user's locale may have another decimal point.
static bool parse_decimal(const char *text, sy_dtype dtype, void *element) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) return false;
  char *rest;
  sy_store_double(dtype, strtod_l(text, &rest, plain), element);
  freelocale(plain);
  return rest != text && !*rest;
}

// An integer, or the bits of a float. As in MLIR, a signed type also takes the unsigned numbers of its width.
static bool parse_bits(const char *text, sy_dtype dtype, void *element) {
  bool negative = *text == '-';
  const char *digits = text + negative;
  if (*digits < '0' || *digits > '9' || (negative && !sy_is_signed(dtype))) return false;
  char *rest;
  errno = 0;
  uint64_t size = strtoull(digits, &rest, digits[1] == 'x' ? 16 : 10), bits = negative ? -size : size;
  uint64_t largest = dtype == SY_BOOL ? 1 : UINT64_MAX >> (64 - 8 * sy_dtype_bytes(dtype));
  memcpy(element, &bits, (size_t)sy_dtype_bytes(dtype));
  return !errno && !*rest && size <= (negative ? largest / 2 + 1 : largest);
}

static void parse_element(sy_scanner *s, const char *text, const sy_source_type *type, void *element) {
  sy_dtype dtype = sy_part_dtype(type->tensor.dtype);
  bool hex = strchr(text, 'x'), valid;
  if (type->narrow && hex) {
    unsigned char bits = 0;
    valid = parse_bits(text, SY_U8, &bits);
    sy_store_double(dtype, sy_narrow_value(type->narrow, bits), element);
  } else {
    valid = (sy_is_float(dtype) && !hex ? parse_decimal : parse_bits)(text, dtype, element);
  }
  if (!valid) SY_SCAN_FAIL(s, "'%s' is not a value of %s", text, sy_dtypes[dtype].name);
}

// The type comes after the number, and says how to read hex.
void sy_scan_number(sy_scanner *s, sy_source_attr *out) {
  char text[LONGEST_NUMBER], element[SY_LARGEST_ELEMENT] = {0};
  scan_number(s, text);
  sy_source_type type = {.kind = SY_SOURCE_TENSOR, .tensor = {.dtype = strchr(text, '.') ? SY_F64 : SY_I64}};
  sy_source_type given = sy_accept(s, ":") ? sy_source_tensor(sy_scan_word(s), 0, NULL) : type;
  if (given.kind == SY_SOURCE_TENSOR) type = given;
  parse_element(s, text, &type, element);
  out->kind = sy_is_float(type.tensor.dtype) ? SY_ATTR_FLOAT : SY_ATTR_INTEGER;
  out->integer = sy_load_int(type.tensor.dtype, element);
  out->real = sy_load_double(type.tensor.dtype, element);
}

static void scan_element(sy_scanner *s, const sy_source_type *type, char *element) {
  sy_dtype dtype = type->tensor.dtype;
  bool truth = sy_accept(s, "true"), pair = sy_is_complex(dtype);
  if (truth || sy_accept(s, "false")) {
    sy_store_int(dtype, truth, element);
    return;
  }
  for (int i = 0; i <= pair; i++) {
    char text[LONGEST_NUMBER];
    if (pair) sy_expect(s, i ? "," : "(");
    scan_number(s, text);
    parse_element(s, text, type, element + i * sy_dtype_bytes(dtype) / 2);
  }
  if (pair) sy_expect(s, ")");
}

static char *scan_nested(sy_scanner *s, const sy_source_type *type, int dim, char *next) {
  if (dim == type->tensor.rank) {
    scan_element(s, type, next);
    return next + sy_dtype_bytes(type->tensor.dtype);
  }
  sy_expect(s, "[");
  for (int64_t i = 0; i < type->tensor.dims[dim] && sy_scan_ok(s); i++) {
    if (i) sy_expect(s, ",");
    next = scan_nested(s, type, dim + 1, next);
  }
  sy_expect(s, "]");
  return next;
}

static int hex_digit(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  c |= 'a' - 'A';
  return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static void scan_hex(sy_scanner *s, sy_source_attr *out) {
  sy_span hex = sy_scan_string(s);
  int count = hex.length / 2 - 1, invalid = count < 0 || hex.length % 2 || memcmp(hex.text, "0x", 2) != 0;
  unsigned char *bytes = invalid ? NULL : sy_scan_zalloc(s, (size_t)count);
  const char *at = hex.text;
  for (int i = 0; bytes && i < count; i++) {
    at += 2;
    int high = hex_digit(at[0]), low = hex_digit(at[1]);
    invalid |= high < 0 || low < 0;
    bytes[i] = (unsigned char)(16 * high + low);
  }
  if (invalid || !bytes) {
    SY_SCAN_FAIL(s, "expected bytes in hex");
  } else {
    sy_scan_fail(s, sy_source_dense(&s->reading->arena, out->type, bytes, (size_t)count, out));
  }
}

static void scan_elements(sy_scanner *s, sy_source_attr *out) {
  const sy_type *type = &out->type->tensor;
  char first = sy_peek(s);
  int64_t count = sy_type_count(type);
  if (first == '>' && !count) return;
  if (first == '"') {
    scan_hex(s, out);
    return;
  }
  out->splat = first != '[';
  if (!out->splat && count > s->end - s->at) { // so that a short text cannot ask for much memory
    SY_SCAN_FAIL(s, "the constant has too few elements");
    return;
  }
  char *data = sy_scan_zalloc(s, (size_t)((out->splat ? 1 : count) * sy_dtype_bytes(type->dtype)));
  out->data = data;
  if (data) scan_nested(s, out->type, out->splat ? type->rank : 0, data);
}

// The type follows the elements in the text but is needed to read them, so they are skipped first and read afterwards.
void sy_scan_dense(sy_scanner *s, sy_source_attr *out) {
  sy_scanner inside = *s;
  sy_skip_group(s);
  inside.end = s->at;
  sy_expect(s, ":");
  const sy_source_type *type = sy_scan_type(s);
  if (!sy_scan_ok(s) || type->kind != SY_SOURCE_TENSOR) return;
  *out = (sy_source_attr){.kind = SY_ATTR_DENSE, .type = type, .data = ""};
  sy_expect(&inside, "<");
  scan_elements(&inside, out);
  sy_expect(&inside, ">");
  if (!sy_scan_ok(s)) s->at = s->end;
}
