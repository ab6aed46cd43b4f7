// Finds ops by name, in an index that is built once and kept.
#include "engine/ops/ops.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/engine.h"

enum { MOST_OPS = 1024, LONGEST_NAME = 80 };

#define PREFIX "aten::"

static sy_engine_op ops[MOST_OPS];
static char labels[MOST_OPS][sizeof PREFIX + LONGEST_NAME];
static int nops;

// Copies the first of some names, and gives the rest.
static const char *take_name(const char *names, char *name) {
  size_t length = strcspn(names, " ");
  (void)snprintf(name, LONGEST_NAME, "%.*s", (int)length, names);
  return names + length + (names[length] == ' ');
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const sy_engine_op *)a)->name, ((const sy_engine_op *)b)->name);
}

static sy_engine_op *find(const char *name) {
  return bsearch(&(sy_engine_op){.name = name}, ops, (size_t)nops, sizeof *ops, by_name);
}

static void add_rows(const sy_engine_row *rows) {
  for (const sy_engine_row *row = rows; row->names; row++) {
    for (const char *names = row->names; *names && nops < MOST_OPS; nops++) {
      char *name = stpcpy(labels[nops], PREFIX);
      names = take_name(names, name);
      ops[nops] = (sy_engine_op){name, labels[nops], row, .is_view = rows == sy_view_rows};
    }
  }
}

static void build_index(void) {
  const sy_engine_row *tables[] = {sy_lowered_rows, sy_number_rows,  sy_view_rows,       sy_factory_rows,
                                   sy_layer_rows,   sy_product_rows, sy_arrangement_rows};
  for (int i = 0; i < SY_COUNT(tables); i++) add_rows(tables[i]);
  qsort(ops, (size_t)nops, sizeof *ops, by_name);
  const sy_aten_op *lowering = NULL;
  for (int i = 0; (lowering = sy_aten_op_at(i)); i++) {
    for (const char *names = lowering->names; *names;) {
      char name[LONGEST_NAME];
      names = take_name(names, name);
      sy_engine_op *op = find(name);
      if (op) op->lowering = lowering;
    }
  }
}

static void need_index(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, build_index);
}

// "add_.Tensor" is a form of "add.Tensor", and "__iand__.Tensor" of "__and__.Tensor".
static const sy_engine_op *functional_form(const char *name) {
  size_t length = strcspn(name, ".");
  if (length == 0 || name[length - 1] != '_' || strlen(name) >= LONGEST_NAME) return NULL;
  int dropped = strncmp(name, "__i", 3) == 0 ? 2 : (int)length - 1;
  char functional[LONGEST_NAME];
  (void)snprintf(functional, sizeof functional, "%.*s%s", dropped, name, name + dropped + 1);
  const sy_engine_op *op = find(functional);
  return op && strchr("TX", op->row->letters[0]) ? op : NULL;
}

sy_form sy_form_named(const char *name) {
  need_index();
  const sy_engine_op *op = find(name);
  return op ? (sy_form){op, false} : (sy_form){functional_form(name), true};
}

const char *sy_engine_op_letters(const char *name) {
  const sy_engine_op *op = sy_form_named(name).op;
  return op ? op->row->letters : NULL;
}

const char *sy_engine_op_at(int index) {
  need_index();
  return index >= 0 && index < nops ? ops[index].name : NULL;
}
