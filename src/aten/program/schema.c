#include "aten/program/schema.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define ATEN "aten::"

// PyTorch's types that a lowering reads alike are still told apart when schemas are compared.
static const struct {
  const char *word;
  sy_param_type type;
} types[] = {
    {"Tensor", SY_PARAM_TENSOR},
    {"Tensor|Scalar", SY_PARAM_TENSOR_OR_SCALAR},
    {"Scalar", SY_PARAM_SCALAR},
    {"Tensor[]", SY_PARAM_TENSORS},
    {"Tensor?[]", SY_PARAM_OPTIONAL_TENSORS},
    {"float", SY_PARAM_FLOAT},
    {"float[]", SY_PARAM_FLOATS},
    {"int", SY_PARAM_INT},
    {"bool", SY_PARAM_INT},
    {"int[]", SY_PARAM_INTS},
    {"bool[]", SY_PARAM_INTS},
    {"str", SY_PARAM_STRING},
    {"ScalarType", SY_PARAM_DTYPE},
    {"MemoryFormat", SY_PARAM_FORMAT},
    {"Device", SY_PARAM_BINDING},
    {"Layout", SY_PARAM_BINDING},
    {"Generator", SY_PARAM_BINDING},
};

static const char *const roles[] = {
    [SY_ROLE_FIXED] = "fixed",
    [SY_ROLE_COEFFICIENT] = "coefficient",
    [SY_ROLE_MULTIPLIER] = "multiplier",
    [SY_ROLE_EXPONENT] = "exponent",
    [SY_ROLE_FILL] = "fill",
    [SY_ROLE_BOUND] = "bound",
    [SY_ROLE_CONDITION] = "condition",
    [SY_ROLE_WRITTEN] = "written",
    [SY_ROLE_STRIDED] = "strided",
    [SY_ROLE_UNUSED] = "unused",
};

typedef struct word {
  const char *text;
  size_t length;
} word;

static bool same_word(word a, word b) { return a.length == b.length && memcmp(a.text, b.text, a.length) == 0; }
static bool word_is(word w, const char *text) { return same_word(w, (word){text, strlen(text)}); }

// Takes the next word, and the spaces and commas after it.
static word take_word(const char **text) {
  word w = {*text, strcspn(*text, " ,")};
  *text += w.length;
  *text += strspn(*text, " ,");
  return w;
}

static bool take_suffix(word *w, char suffix) {
  bool found = w->length > 0 && w->text[w->length - 1] == suffix;
  w->length -= found;
  return found;
}

static bool has_more_params(const char *text) { return *text && strncmp(text, "->", 2) != 0; }

typedef struct spelled_param {
  sy_param param;
  word type, name;
} spelled_param;

// Returns false if the text does not start with a parameter.
static bool take_param(const char **text, spelled_param *out) {
  *out = (spelled_param){.type = take_word(text)};
  for (int role = SY_ROLE_NONE + 1; role < SY_COUNT(roles); role++) {
    if (word_is(out->type, roles[role])) out->param.role = (sy_role)role;
  }
  if (out->param.role != SY_ROLE_NONE) out->type = take_word(text);
  out->param.written = take_suffix(&out->type, '!') || out->param.role == SY_ROLE_WRITTEN;
  out->param.optional = take_suffix(&out->type, '?');
  out->name = take_word(text);
  for (int i = 0; i < SY_COUNT(types); i++) {
    if (!word_is(out->type, types[i].word)) continue;
    out->param.type = types[i].type;
    return out->name.length > 0;
  }
  return false;
}

static void parse_params(const char *text, sy_schema *out) {
  while (has_more_params(text)) {
    spelled_param next;
    if (out->count == SY_MAX_INPUTS || !take_param(&text, &next)) {
      out->count = -1;
      return;
    }
    out->params[out->count++] = next.param;
    out->has_out = next.param.written && word_is(next.name, "out");
  }
  out->has_results = strcmp(text, "-> ()") != 0;
}

const char *sy_schema_parse(const char *names, const char *declaration, sy_schema *out) {
  word name = take_word(&names);
  const char *prefix = memchr(name.text, ':', name.length) ? "" : ATEN;
  *out = (sy_schema){.name = out->qualified_name + strlen(prefix), .declaration = declaration};
  (void)snprintf(out->qualified_name, sizeof out->qualified_name, "%s%.*s", prefix, (int)name.length, name.text);
  parse_params(declaration, out);
  return names;
}

// Whether `wanted` is one of the alternatives in `choices`, which are joined by |.
static bool is_among(word wanted, word choices) {
  for (const char *at = choices.text, *end = at + choices.length; at < end;) {
    word choice = {at, strcspn(at, "|?! ,")};
    if (same_word(choice, wanted)) return true;
    at += choice.length + 1;
  }
  return false;
}

static bool param_accepts(const spelled_param *declared, const spelled_param *actual) {
  const sy_param *ours = &declared->param, *theirs = &actual->param;
  bool either = ours->type == SY_PARAM_TENSOR_OR_SCALAR && is_among(actual->type, declared->type);
  return (either || same_word(declared->type, actual->type)) && is_among(actual->name, declared->name) &&
         (ours->optional || !theirs->optional) && (ours->written == theirs->written || ours->role == SY_ROLE_WRITTEN);
}

bool sy_declaration_accepts(const char *declaration, const char *actual) {
  while (has_more_params(declaration) && has_more_params(actual)) {
    spelled_param ours, theirs;
    if (!take_param(&declaration, &ours) || !take_param(&actual, &theirs) || !param_accepts(&ours, &theirs))
      return false;
  }
  return strcmp(declaration, actual) == 0; // the results
}
