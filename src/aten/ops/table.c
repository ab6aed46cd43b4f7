// Joins the tables of all files of lowerings into one, with a row for each overload. It is built once and kept.
#include <pthread.h>

#include "aten/ops/common/tables.h"

enum { MAX_OVERLOADS = 1024 };

static sy_aten_op overloads[MAX_OVERLOADS];
static sy_schema schemas[MAX_OVERLOADS];
static int count;

static void add_row(const sy_aten_op *row) {
  for (const char *names = row->names; *names && count < MAX_OVERLOADS; count++) {
    names = sy_schema_parse(names, row->declaration, &schemas[count]);
    overloads[count] = *row;
    overloads[count].schema = &schemas[count];
  }
}

static void join_tables(void) {
#define SY_TABLE_ADDRESS(name) name,
  static const sy_aten_op *const tables[] = {SY_OP_TABLES(SY_TABLE_ADDRESS)};
#undef SY_TABLE_ADDRESS
  for (int t = 0; t < SY_COUNT(tables); t++) {
    for (const sy_aten_op *row = tables[t]; row->names; row++) add_row(row);
  }
}

const sy_aten_op *sy_aten_op_at(int index) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, join_tables);
  return index < count ? &overloads[index] : NULL;
}
