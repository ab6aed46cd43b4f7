#include "aten/ops/common/tables.h"

const sy_aten_op *sy_aten_op_at(int index) {
#define SY_TABLE_ADDRESS(name) name,
  static const sy_aten_op *const tables[] = {SY_OP_TABLES(SY_TABLE_ADDRESS)};
#undef SY_TABLE_ADDRESS
  for (int t = 0; t < SY_COUNT(tables); t++) {
    for (const sy_aten_op *op = tables[t]; op->names; op++) {
      if (index-- == 0) return op;
    }
  }
  return NULL;
}
