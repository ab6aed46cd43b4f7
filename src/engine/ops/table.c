// Finds ops by name, in an index that is built once and kept.
#include "engine/ops/table.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/engine.h"

enum { MAX_OWN_OPS = 512, MAX_OPS = 2048 };

static sy_schema own_schemas[MAX_OWN_OPS];
static sy_engine_op ops[MAX_OPS]; // sorted by name
static int nown, nops;

static int by_name(const void *a, const void *b) {
  return strcmp(((const sy_engine_op *)a)->schema->name, ((const sy_engine_op *)b)->schema->name);
}

static int compare_name(const void *name, const void *op) {
  return strcmp(name, ((const sy_engine_op *)op)->schema->name);
}

static const sy_engine_op *find_among(const char *name, int count) {
  return bsearch(name, ops, (size_t)count, sizeof *ops, compare_name);
}

static void add(sy_engine_op op) {
  if (op.schema->count >= 0 && nops < MAX_OPS) ops[nops++] = op;
}

static void add_rows(const sy_engine_row *rows) {
  for (const sy_engine_row *row = rows; row->names; row++) {
    for (const char *names = row->names; *names && nown < MAX_OWN_OPS; nown++) {
      names = sy_schema_parse(names, row->declaration, &own_schemas[nown]);
      add((sy_engine_op){&own_schemas[nown], row, .is_view = rows == sy_view_rows});
    }
  }
}

// A row of the engine's own takes precedence over a lowering of the same name.
static void build_index(void) {
  const sy_engine_row *tables[] = {sy_number_rows, sy_view_rows,    sy_factory_rows,
                                   sy_layer_rows,  sy_product_rows, sy_arrangement_rows};
  for (int i = 0; i < SY_COUNT(tables); i++) add_rows(tables[i]);
  qsort(ops, (size_t)nops, sizeof *ops, by_name);
  int with_rows = nops;
  for (int i = 0; sy_aten_op_at(i); i++) {
    const sy_aten_op *lowering = sy_aten_op_at(i);
    if (!find_among(lowering->schema->name, with_rows)) add((sy_engine_op){lowering->schema, .lowering = lowering});
  }
  qsort(ops, (size_t)nops, sizeof *ops, by_name);
}

static void need_index(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, build_index);
}

// "add_.Tensor" is a form of "add.Tensor", and "__iand__.Tensor" of "__and__.Tensor".
static const sy_engine_op *functional_form(const char *name) {
  size_t length = strcspn(name, ".");
  char functional[sizeof own_schemas->qualified_name];
  if (length == 0 || name[length - 1] != '_' || strlen(name) >= sizeof functional) return NULL;
  int dropped = strncmp(name, "__i", 3) == 0 ? 2 : (int)length - 1;
  (void)snprintf(functional, sizeof functional, "%.*s%s", dropped, name, name + dropped + 1);
  const sy_engine_op *op = find_among(functional, nops);
  if (!op || op->schema->params[0].written) return NULL;
  sy_param_type self = op->schema->params[0].type;
  return self == SY_PARAM_TENSOR || self == SY_PARAM_TENSOR_OR_SCALAR ? op : NULL;
}

sy_op_form sy_op_form_named(const char *name) {
  need_index();
  const sy_engine_op *op = find_among(name, nops);
  return op ? (sy_op_form){op, false} : (sy_op_form){functional_form(name), true};
}

const sy_schema *sy_engine_op_named(const char *name) {
  const sy_engine_op *op = sy_op_form_named(name).op;
  return op ? op->schema : NULL;
}

const sy_schema *sy_engine_op_at(int index) {
  need_index();
  return index >= 0 && index < nops ? ops[index].schema : NULL;
}
