#include "ir/scan.h"

void sy_scan_fail(sy_scanner *s, sy_error *error) {
  if (!error) return;
  int line = 1;
  const char *end = sy_scan_ok(s) ? s->at : s->start; // only the first failure is kept
  for (const char *at = s->start; at < end; at++) line += *at == '\n';
  sy_module_fail(s->module, sy_error_context(error, "line %d", line));
  s->at = s->end;
}

static bool is_at(const sy_scanner *s, const char *text) {
  const char *at = s->at;
  while (*text && at < s->end && *at == *text) at++, text++;
  return !*text;
}

char sy_peek(sy_scanner *s) {
  for (; s->at < s->end; s->at++) {
    if (*s->at == '/' && is_at(s, "//")) {
      const char *newline = memchr(s->at, '\n', (size_t)(s->end - s->at));
      s->at = newline ? newline : s->end - 1;
    } else if (*s->at != ' ' && *s->at != '\n' && *s->at != '\t' && *s->at != '\r') {
      return *s->at;
    }
  }
  return 0;
}

bool sy_accept(sy_scanner *s, const char *token) {
  if (sy_peek(s) != *token || !is_at(s, token)) return false;
  s->at += strlen(token);
  return true;
}

static void fail_expecting(sy_scanner *s, const char *what) {
  if (!sy_scan_ok(s)) {
    s->at = s->end;
    return;
  }
  int shown = 0;
  while (shown < 24 && shown < s->end - s->at && s->at[shown] >= ' ' && s->at[shown] <= '~') shown++;
  SY_SCAN_FAIL(s, "expected %s, found '%.*s'%s", what, shown, s->at, s->at == s->end ? " at the end of the text" : "");
}

void sy_expect(sy_scanner *s, const char *tokens) {
  sy_peek(s);
  for (const char *next = tokens; *next; next++) {
    if (*next == ' ') {
      sy_peek(s);
    } else if (s->at < s->end && *s->at == *next) {
      s->at++;
    } else {
      fail_expecting(s, tokens);
      return;
    }
  }
}

bool sy_more(sy_scanner *s, int index, const char *close) {
  if (sy_accept(s, close)) return false;
  if (!sy_peek(s) || (index && !sy_accept(s, ","))) fail_expecting(s, close);
  return sy_scan_ok(s);
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_word_part(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' || c == '$' || c == '.';
}

sy_span sy_scan_word(sy_scanner *s) {
  sy_peek(s);
  const char *first = s->at;
  while (s->at < s->end && is_word_part(*s->at)) s->at++;
  sy_span word = {first, (int)(s->at - first)};
  if (!word.length) fail_expecting(s, "a name");
  return word;
}

sy_span sy_scan_string(sy_scanner *s) {
  sy_expect(s, "\"");
  const char *first = s->at;
  while (s->at < s->end && *s->at != '"' && *s->at != '\n') s->at += *s->at == '\\' && s->end - s->at > 1 ? 2 : 1;
  sy_span string = {first, (int)(s->at - first)};
  if (is_at(s, "\"")) {
    s->at++;
  } else {
    fail_expecting(s, "a closing quote");
  }
  return string;
}

sy_span sy_scan_key(sy_scanner *s) { return sy_peek(s) == '"' ? sy_scan_string(s) : sy_scan_word(s); }

int64_t sy_scan_int(sy_scanner *s) {
  bool negative = sy_accept(s, "-");
  if (!is_digit(sy_peek(s))) fail_expecting(s, "an integer");
  int64_t value = 0;
  while (s->at < s->end && is_digit(*s->at)) {
    if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *s->at++ - '0', &value)) {
      SY_SCAN_FAIL(s, "the integer is too large");
      return 0;
    }
  }
  return negative ? -value : value;
}

static sy_dtype scan_dtype(sy_scanner *s) {
  char first = sy_peek(s);
  for (int dtype = SY_DTYPE_COUNT - 1; dtype >= 0; dtype--) { // backwards, to try i16 before i1
    if (*sy_dtypes[dtype].name == first && sy_accept(s, sy_dtypes[dtype].name)) return (sy_dtype)dtype;
  }
  fail_expecting(s, "a static size or a known element type");
  return SY_F32;
}

sy_type sy_scan_type(sy_scanner *s) {
  sy_type type = {0};
  sy_expect(s, "tensor<");
  while (is_digit(sy_peek(s))) {
    if (type.rank == SY_MAX_RANK) {
      SY_SCAN_FAIL(s, "a type has more than %d dimensions", SY_MAX_RANK);
      break;
    }
    type.dims[type.rank++] = sy_scan_int(s);
    sy_expect(s, "x");
  }
  type.dtype = scan_dtype(s);
  sy_expect(s, ">");
  sy_scan_fail(s, sy_type_check(&type));
  return sy_scan_ok(s) ? type : (sy_type){0};
}

// Passes one string, arrow or character, and returns how many brackets that opens: 1, 0 or -1.
static int skip_token(sy_scanner *s) {
  char c = sy_peek(s);
  if (!c) {
    fail_expecting(s, "a closing bracket");
  } else if (c == '"') {
    sy_scan_string(s);
  } else if (is_word_part(c)) {
    sy_scan_word(s);
  } else if (c != '-' || !sy_accept(s, "->")) {
    s->at++;
  }
  return (c == '(' || c == '[' || c == '{' || c == '<') - (c == ')' || c == ']' || c == '}' || c == '>');
}

void sy_skip_group(sy_scanner *s) {
  int depth = skip_token(s);
  if (depth != 1) fail_expecting(s, "an opening bracket");
  while (depth > 0 && s->at < s->end) depth += skip_token(s);
  if (depth > 0) fail_expecting(s, "a closing bracket");
}

void sy_skip_value(sy_scanner *s) {
  for (char c = sy_peek(s); c && !strchr(",)]}>", c); c = sy_peek(s)) {
    if (strchr("([{<", c)) {
      sy_skip_group(s);
    } else {
      skip_token(s);
    }
  }
}

void sy_skip_location(sy_scanner *s) {
  if (sy_accept(s, "loc")) sy_skip_group(s);
}
