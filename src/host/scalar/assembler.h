// Writing bytecode: registers, instructions, and lazy expressions of one element.
//
// An expression is turned into instructions when a register is first asked for it, so an unused element costs nothing.
// Its `index` then holds that register. A register is written by one instruction, unless it is a target of
// sy_assign_registers or of a store.
#pragma once

#include "host/exec/bytecode.h"
#include "host/fusion/expr.h"

enum { SY_MOST_SCALAR_INSTRUCTIONS = 4096 };

typedef struct sy_assembler {
  sy_compiler *c;
  bool failed; // the loop cannot be bytecode; calls may go on, and their results do not matter
  int ncode, nregisters;
  sy_scalar_instruction code[SY_MOST_SCALAR_INSTRUCTIONS];
  sy_scalar_register initial[SY_MOST_SCALAR_REGISTERS];
  bool constant[SY_MOST_SCALAR_REGISTERS];
  bool addressed[SY_MOST_SCALAR_REGISTERS]; // it is also read or written through an address, so it cannot be renamed
} sy_assembler;

void sy_assembler_reset(sy_assembler *a);
int sy_new_register(sy_assembler *a);
int sy_constant_register(sy_assembler *a, const void *bytes, size_t size);
// Appends an instruction, and returns its place. The second gives it a new register to write, and returns that.
int sy_assemble(sy_assembler *a, sy_opcode opcode, int out, int first, int second, int third, int64_t number);
int sy_assemble_value(sy_assembler *a, sy_opcode opcode, int first, int second, int third, int64_t number);
void sy_jump_here(sy_assembler *a, int jump); // sets the target of an earlier jump to the next instruction

// Of an instruction that comes in four widths, the one for this type.
static inline sy_opcode sy_opcode_for(sy_opcode narrowest, sy_dtype dtype) {
  return (sy_opcode)(narrowest + __builtin_ctz((unsigned)sy_dtype_bytes(dtype)));
}

int sy_register_of(sy_assembler *a, sy_expr *x);
sy_expr *sy_expr_of_register(sy_assembler *a, int reg, sy_dtype dtype);

// Moves all the values into their targets at once. Where it can, it makes the instruction that computes a value, at or
// after `since`, write the target itself.
void sy_assign_registers(sy_assembler *a, int since, int count, const int *targets, sy_expr *const *values);
