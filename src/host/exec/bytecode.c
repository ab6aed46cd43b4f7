#include "host/exec/bytecode.h"

#include <math.h>

#include "host/exec/index.h"

// Each instruction jumps to the next one by itself, which gives the branch predictor one site for each.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a statement
#define NEXT(distance) goto *labels[(i += (distance))->opcode]

#define COMPUTE(name, result, operand, value)                                                      \
  name##_##operand : {                                                                             \
    __attribute__((unused)) const __typeof__(r->operand) x = r[i->a].operand, y = r[i->b].operand; \
    r[i->out].result = (__typeof__(r->result))(value);                                             \
    NEXT(1);                                                                                       \
  }

#define TRANSFER(width)                                                            \
  move_##width : r[i->out].width = r[i->a].width;                                  \
  NEXT(1);                                                                         \
  select_##width : r[i->out].width = r[r[i->a].u8 ? i->b : i->c].width;            \
  NEXT(1);                                                                         \
  load_##width : memcpy(&r[i->out], r[i->a].address + i->number, sizeof r->width); \
  NEXT(1);                                                                         \
  store_##width : memcpy(r[i->a].address + i->number, &r[i->b], sizeof r->width);  \
  NEXT(1);

#define COMPUTE_LABEL(name, result, operand, value) [SY_BYTECODE_##name##_##operand] = &&name##_##operand,
#define TRANSFER_LABELS(width)                                                                  \
  [SY_BYTECODE_MOVE_##width] = &&move_##width, [SY_BYTECODE_SELECT_##width] = &&select_##width, \
  [SY_BYTECODE_LOAD_##width] = &&load_##width, [SY_BYTECODE_STORE_##width] = &&store_##width,

// The formatter does not understand labels as values.
// clang-format off
void sy_run_bytecode(const sy_machine *machine, const void *params, char *const *operands) {
  (void)machine;
  static const void *const labels[] = {
      [SY_BYTECODE_RETURN] = &&finish,
      [SY_BYTECODE_JUMP] = &&jump,
      [SY_BYTECODE_JUMP_IF] = &&jump_if,
      [SY_BYTECODE_JUMP_IF_LESS] = &&jump_if_less,
      [SY_BYTECODE_JUMP_UNLESS_EQUAL] = &&jump_unless_equal,
      [SY_BYTECODE_CALL] = &&call,
      [SY_BYTECODE_OPERAND] = &&operand_address,
      [SY_BYTECODE_REGISTER] = &&register_address,
      [SY_BYTECODE_INDEX_I32] = &&index_i32,
      [SY_BYTECODE_INDEX_I64] = &&index_i64,
      SY_SCALAR_WIDTHS(TRANSFER_LABELS)
      SY_COMPUTING_INSTRUCTIONS(COMPUTE_LABEL)
  };
  const sy_bytecode *program = params;
  const sy_scalar_instruction *i = program->code;
  sy_scalar_register r[SY_MOST_SCALAR_REGISTERS];
  memcpy(r, program->initial, (size_t)program->nregisters * sizeof *r);
  NEXT(0);
jump:
  NEXT(i->number);
jump_if:
  if (r[i->a].u8) NEXT(i->number);
  NEXT(1);
jump_if_less:
  if (r[i->a].i32 < r[i->b].i32) NEXT(i->number);
  NEXT(1);
jump_unless_equal:
  if (r[i->a].i32 != r[i->b].i32) NEXT(i->number);
  NEXT(1);
call:
  i->fn(1, &r[i->out], &r[i->a], &r[i->b], &r[i->c]);
  NEXT(1);
operand_address:
  r[i->out].address = operands[i->number];
  NEXT(1);
register_address:
  r[i->out].address = (char *)&r[i->number];
  NEXT(1);
index_i32:
  r[i->out].address = r[i->a].address + i->number * sy_clamp_index(r[i->b].i32, r[i->c].i64);
  NEXT(1);
index_i64:
  r[i->out].address = r[i->a].address + i->number * sy_clamp_index(r[i->b].i64, r[i->c].i64);
  NEXT(1);
  SY_SCALAR_WIDTHS(TRANSFER)
  SY_COMPUTING_INSTRUCTIONS(COMPUTE)
finish:;
}
// clang-format on
