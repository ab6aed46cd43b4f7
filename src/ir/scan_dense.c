// Reads numbers and the elements of constants.
#include <errno.h>
#include <locale.h>
#include <stdlib.h>

#include "ir/module.h"
#include "ir/scan.h"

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

void sy_scan_element(sy_scanner *s, sy_dtype dtype, void *element) {
  if (sy_is_complex(dtype)) {
    sy_dtype part = dtype == SY_C64 ? SY_F32 : SY_F64;
    sy_expect(s, "(");
    sy_scan_element(s, part, element);
    sy_expect(s, ",");
    sy_scan_element(s, part, (char *)element + sy_dtype_bytes(part));
    sy_expect(s, ")");
    return;
  }
  bool truth = sy_accept(s, "true");
  if (truth || sy_accept(s, "false")) {
    sy_store_int(dtype, truth, element);
    return;
  }
  char text[LONGEST_NUMBER];
  scan_number(s, text);
  bool decimal = sy_is_float(dtype) && !strchr(text, 'x');
  if (!(decimal ? parse_decimal : parse_bits)(text, dtype, element)) {
    SY_SCAN_FAIL(s, "'%s' is not a value of %s", text, sy_dtypes[dtype].name);
  }
}

static char *scan_nested(sy_scanner *s, const sy_type *type, int dim, char *next) {
  if (dim == type->rank) {
    sy_scan_element(s, type->dtype, next);
    return next + sy_dtype_bytes(type->dtype);
  }
  sy_expect(s, "[");
  for (int64_t i = 0; i < type->dims[dim] && sy_scan_ok(s); i++) {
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

static void unpack_bools(sy_scanner *s, sy_node *constant, const unsigned char *bits) {
  int64_t count = sy_type_count(&constant->type);
  bool *bools = sy_module_zalloc(s->module, (size_t)count);
  for (int64_t i = 0; bools && i < count; i++) bools[i] = bits[i / 8] >> i % 8 & 1;
  constant->data = bools;
}

static void scan_hex(sy_scanner *s, sy_node *constant) {
  sy_span hex = sy_scan_string(s);
  int count = hex.length / 2 - 1, invalid = count < 0 || hex.length % 2 || memcmp(hex.text, "0x", 2) != 0;
  unsigned char *bytes = invalid ? NULL : sy_module_zalloc(s->module, (size_t)count);
  const char *at = hex.text;
  for (int i = 0; bytes && i < count; i++) {
    at += 2;
    int high = hex_digit(at[0]), low = hex_digit(at[1]);
    invalid |= high < 0 || low < 0;
    bytes[i] = (unsigned char)(16 * high + low);
  }
  const sy_type *type = &constant->type;
  constant->data = bytes;
  if (invalid || !bytes) {
    SY_SCAN_FAIL(s, "expected bytes in hex");
  } else if (type->dtype == SY_BOOL && count == sy_ceil_div(sy_type_count(type), 8)) {
    unpack_bools(s, constant, bytes);
  } else if (count != sy_type_bytes(type)) {
    constant->splat = true;
    if (count != sy_dtype_bytes(type->dtype)) SY_SCAN_FAIL(s, "%d bytes do not make up the constant", count);
  }
}

static void scan_elements(sy_scanner *s, sy_node *constant) {
  const sy_type *type = &constant->type;
  char first = sy_peek(s);
  int64_t count = sy_type_count(type);
  if (first == '>' && !count) return;
  if (first == '"') {
    scan_hex(s, constant);
    return;
  }
  constant->splat = first != '[';
  if (!constant->splat && count > s->end - s->at) { // so that a short text cannot ask for much memory
    SY_SCAN_FAIL(s, "the constant has too few elements");
    return;
  }
  char *data = sy_module_zalloc(s->module, (size_t)((constant->splat ? 1 : count) * sy_dtype_bytes(type->dtype)));
  constant->data = data;
  if (data) scan_nested(s, type, constant->splat ? type->rank : 0, data);
}

// The type comes last, but is needed first.
void sy_scan_dense(sy_scanner *s, sy_node *constant) {
  sy_expect(s, "dense");
  sy_scanner inside = *s;
  sy_skip_group(s);
  inside.end = s->at;
  sy_expect(s, ":");
  constant->type = sy_scan_type(s);
  constant->data = NULL;
  constant->splat = false;
  if (!sy_scan_ok(s)) return;
  sy_expect(&inside, "<");
  scan_elements(&inside, constant);
  sy_expect(&inside, ">");
  if (!sy_scan_ok(s)) s->at = s->end;
}
