#include "ir/read/scan.h"

void sy_scan_fail(sy_scanner *s, sy_error *error) {
  if (!error) return;
  if (sy_scan_ok(s)) {
    int line = 1;
    for (const char *at = s->start; at < s->at; at++) line += *at == '\n';
    s->reading->error = sy_error_context(error, "line %d", line);
  } else { // only the first failure is kept
    sy_error_release(error);
  }
  s->at = s->end;
}

void *sy_scan_zalloc(sy_scanner *s, size_t bytes) {
  if (!sy_scan_ok(s)) return NULL;
  void *memory = sy_arena_zalloc(&s->reading->arena, bytes);
  if (!memory) sy_scan_fail(s, sy_out_of_memory());
  return memory;
}

void *sy_scan_grow(sy_scanner *s, void *items, int count, size_t size) {
  if (count == SY_MAX_IMPORT) SY_SCAN_FAIL(s, "a list has more than %d entries", SY_MAX_IMPORT);
  if (!sy_scan_ok(s)) return NULL;
  if (count & (count - 1)) return items; // it is full at each power of two
  void *grown = sy_scan_zalloc(s, (size_t)(count ? 2 * count : 1) * size);
  return grown && items ? memcpy(grown, items, (size_t)count * size) : grown;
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

// Parses the text between the angle brackets of a tensor type.
static sy_source_type parse_tensor(sy_scanner inside) {
  int64_t dims[SY_MAX_RANK];
  int rank = 0;
  for (char c; (c = sy_peek(&inside)) == '?' || c == '*' || is_digit(c); rank++) {
    int64_t size = sy_accept(&inside, "?") || sy_accept(&inside, "*") ? -1 : sy_scan_int(&inside);
    if (rank < SY_MAX_RANK) dims[rank] = size;
    sy_expect(&inside, "x");
  }
  return sy_source_tensor((sy_span){inside.at, (int)(inside.end - inside.at)}, rank, dims);
}

static const sy_source_type *scan_type(sy_scanner *s, int depth);

static void scan_members(sy_scanner *s, sy_source_type *tuple, int depth) {
  if (depth == SY_MAX_DEPTH) SY_SCAN_FAIL(s, "tuples nest more than %d deep", SY_MAX_DEPTH);
  const sy_source_type **members = NULL;
  tuple->kind = SY_SOURCE_TUPLE;
  while (sy_more(s, tuple->nmembers, ">")) {
    if (!(members = sy_scan_grow(s, (void *)members, tuple->nmembers, sizeof(sy_source_type *)))) return;
    members[tuple->nmembers++] = scan_type(s, depth + 1);
    tuple->members = members;
  }
}

static const sy_source_type *scan_type(sy_scanner *s, int depth) {
  static const sy_source_type unknown = {0};
  sy_source_type *type;
  if (sy_accept(s, "tuple<")) {
    if ((type = sy_scan_zalloc(s, sizeof *type))) scan_members(s, type, depth);
    return type ? type : &unknown;
  }
  const char *first = s->at;
  sy_accept(s, "!");
  bool tensor = sy_span_is(sy_scan_word(s), "tensor") && is_at(s, "<");
  const char *bracket = s->at;
  if (is_at(s, "<")) sy_skip_group(s);
  sy_span text = {first, (int)(s->at - first)};
  if ((type = sy_map_find(&s->reading->types, first, (size_t)text.length))) return type;
  if (!(type = sy_scan_zalloc(s, sizeof *type))) return &unknown;
  *type =
      (sy_source_type){.kind = sy_span_is(text, "!stablehlo.token") ? SY_SOURCE_TOKEN : SY_SOURCE_OTHER, .name = text};
  if (tensor) *type = parse_tensor((sy_scanner){s->start, bracket + 1, s->at - 1, s->reading});
  sy_scan_fail(s, sy_map_put(&s->reading->types, first, (size_t)text.length, type));
  return type;
}

const sy_source_type *sy_scan_type(sy_scanner *s) { return scan_type(s, 0); }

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
