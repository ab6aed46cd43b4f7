// Reads attributes, and brings StableHLO's own into the flat form of source.h.
#include "ir/core/attrs.h"
#include "ir/read/scan.h"

// Gives the value of a new entry, or NULL on failure.
static sy_source_attr *add(sy_scanner *s, sy_source_entries *to, sy_span name) {
  sy_source_entry *entries = sy_scan_grow(s, (void *)to->at, to->count, sizeof *entries);
  sy_source_attr *value = sy_scan_zalloc(s, sizeof *value);
  if (!entries || !value) return NULL;
  entries[to->count++] = (sy_source_entry){name, value};
  to->at = entries;
  return value;
}

static void add_integer(sy_scanner *s, sy_source_entries *to, const char *name, int64_t integer) {
  sy_source_attr *value = add(s, to, sy_span_of(name));
  if (value) *value = (sy_source_attr){.kind = SY_ATTR_INTEGER, .integer = integer};
}

// A role that is left out stays at -1, which the shape rule refuses.
static void scan_conv_part(sy_scanner *s, const sy_conv_part *part, sy_source_entries *to) {
  int64_t dims[SY_MAX_RANK + 2];
  memset(dims, -1, sizeof dims);
  int rank = 0;
  sy_expect(s, "[");
  for (; sy_more(s, rank, "]"); rank++) {
    const char *letter = memchr(part->letters, sy_peek(s), 2);
    s->at += letter != NULL;
    int64_t spatial = letter ? 0 : sy_scan_int(s);
    if (rank == SY_MAX_RANK || spatial < 0 || spatial >= SY_MAX_RANK) {
      SY_SCAN_FAIL(s, "a convolution's dimension is out of range");
      break;
    }
    dims[letter ? letter - part->letters : spatial + 2] = rank;
  }
  sy_expect(s, part->after);
  for (int i = 0; i < 2; i++) add_integer(s, to, part->fields[i], dims[i]);
  sy_source_attr *list = add(s, to, sy_span_of(part->fields[2]));
  if (!list) return;
  list->kind = SY_ATTR_LIST;
  for (int i = 2; i < rank; i++) add_integer(s, &list->entries, "", dims[i]);
}

static void scan_value(sy_scanner *s, sy_source_attr *out, int depth);

static void scan_list(sy_scanner *s, const char *close, sy_source_attr *out, int depth) {
  out->kind = SY_ATTR_LIST;
  for (int i = 0; sy_more(s, i, close); i++) scan_value(s, add(s, &out->entries, SY_SPAN("")), depth + 1);
}

static void scan_entries(sy_scanner *s, const char *close, sy_source_entries *to, int depth);

// If the next value is one of StableHLO's structs, adds each of its fields as an attribute and returns true.
static bool scan_struct(sy_scanner *s, sy_source_entries *to) {
  if (!sy_accept(s, "#stablehlo.")) return false;
  if (sy_accept(s, "conv<")) {
    if (sy_accept(s, "raw")) {
      scan_entries(s, ">", to, 1);
    } else {
      for (int i = 0; i < SY_COUNT(sy_conv_parts); i++) scan_conv_part(s, &sy_conv_parts[i], to);
    }
  } else if (sy_accept(s, "channel_handle<")) {
    sy_expect(s, "handle =");
    add_integer(s, to, "channel_id", sy_scan_int(s));
    sy_expect(s, ", type =");
    add_integer(s, to, "channel_type", sy_scan_int(s));
    sy_expect(s, ">");
  } else if (sy_accept(s, "dot<") || sy_accept(s, "gather<") || sy_accept(s, "scatter<") ||
             sy_accept(s, "dot_algorithm<")) {
    scan_entries(s, ">", to, 1);
  } else {
    s->at -= strlen("#stablehlo.");
    return false;
  }
  return true;
}

static void scan_entries(sy_scanner *s, const char *close, sy_source_entries *to, int depth) {
  for (int i = 0; sy_more(s, i, close); i++) {
    sy_span name = sy_scan_key(s);
    if (!sy_accept(s, "=")) {
      add(s, to, name);
    } else if (depth || !scan_struct(s, to)) {
      scan_value(s, add(s, to, name), depth + 1);
    }
  }
}

static void scan_value(sy_scanner *s, sy_source_attr *out, int depth) {
  if (depth > SY_MAX_DEPTH) SY_SCAN_FAIL(s, "attributes nest more than %d deep", SY_MAX_DEPTH);
  if (!out || !sy_scan_ok(s)) return;
  char first = sy_peek(s);
  bool truth = sy_accept(s, "true");
  if (truth || sy_accept(s, "false")) {
    *out = (sy_source_attr){.kind = SY_ATTR_INTEGER, .integer = truth};
  } else if (first == '-' || (first >= '0' && first <= '9')) {
    sy_scan_number(s, out);
  } else if (first == '"' || sy_accept(s, "@")) {
    *out = (sy_source_attr){.kind = SY_ATTR_STRING, .text = sy_scan_key(s)};
    sy_skip_value(s); // a string's type, or the rest of a nested symbol
  } else if (sy_accept(s, "#stablehlo<")) {
    sy_scan_word(s);
    *out = (sy_source_attr){.kind = SY_ATTR_STRING, .text = sy_scan_word(s)};
    sy_expect(s, ">");
  } else if (sy_accept(s, "[")) {
    scan_list(s, "]", out, depth);
  } else if (sy_accept(s, "array<")) {
    sy_scan_word(s);
    sy_accept(s, ":");
    scan_list(s, ">", out, depth);
  } else if (sy_accept(s, "{")) {
    out->kind = SY_ATTR_DICTIONARY;
    scan_entries(s, "}", &out->entries, depth);
  } else if (sy_accept(s, "dense<")) {
    s->at--;
    sy_scan_dense(s, out);
  } else {
    out->text.text = s->at;
    sy_skip_value(s);
    out->text.length = (int)(s->at - out->text.text);
  }
}

void sy_scan_attrs(sy_scanner *s, sy_source_entries *attrs) {
  sy_expect(s, "{");
  scan_entries(s, "}", attrs, 0);
}
