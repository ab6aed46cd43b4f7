#include "host/scalar/assembler.h"

void sy_assembler_reset(sy_assembler *a) {
  a->ncode = a->nregisters = 0;
  a->constant[sy_new_register(a)] = true; // register 0 stands for no operand
}

int sy_new_register(sy_assembler *a) {
  a->failed |= a->nregisters == SY_MOST_SCALAR_REGISTERS;
  if (a->failed) return 0;
  a->initial[a->nregisters].u64 = 0;
  a->constant[a->nregisters] = a->addressed[a->nregisters] = false;
  return a->nregisters++;
}

int sy_constant_register(sy_assembler *a, const void *bytes, size_t size) {
  const int reg = sy_new_register(a);
  memcpy(&a->initial[reg], bytes, size);
  a->constant[reg] = true;
  return reg;
}

int sy_assemble(sy_assembler *a, sy_opcode opcode, int out, int first, int second, int third, int64_t number) {
  a->failed |= a->ncode == SY_MOST_SCALAR_INSTRUCTIONS;
  if (a->failed) return 0;
  a->code[a->ncode] = (sy_scalar_instruction){(uint16_t)opcode, (uint16_t)out,   (uint16_t)first,
                                              (uint16_t)second, (uint16_t)third, .number = number};
  return a->ncode++;
}

int sy_assemble_value(sy_assembler *a, sy_opcode opcode, int first, int second, int third, int64_t number) {
  const int out = sy_new_register(a);
  sy_assemble(a, opcode, out, first, second, third, number);
  return out;
}

void sy_jump_here(sy_assembler *a, int jump) { a->code[jump].number = a->ncode - jump; }

// The types that each field of a register stands for. Wrapping instructions also serve the signed types.
enum {
  TYPE_f32 = SY_F32,
  TYPE_f64 = SY_F64,
  TYPE_i32 = SY_I32,
  TYPE_i64 = SY_I64,
  TYPE_u32 = SY_U32,
  TYPE_u64 = SY_U64,
  TYPE_u8 = SY_BOOL
};

typedef struct instruction_row {
  sy_opcode opcode;
  int what; // an op, a direction or the result's type
  sy_dtype operand;
} instruction_row;

#define ARITHMETIC_ROW(name, result, operand, value) \
  {SY_BYTECODE_##name##_##operand, SY_OP_##name, (sy_dtype)TYPE_##operand},
#define OTHER_ROW(name, result, operand, value) {SY_BYTECODE_##name##_##operand, SY_##name, (sy_dtype)TYPE_##operand},

static const instruction_row arithmetic[] = {SY_ARITHMETIC_INSTRUCTIONS(ARITHMETIC_ROW)};
static const instruction_row comparisons[] = {SY_COMPARISON_INSTRUCTIONS(OTHER_ROW)};
static const instruction_row conversions[] = {SY_CONVERSION_INSTRUCTIONS(OTHER_ROW)};

// Finds the instruction that does what the expression's primitive does.
static sy_opcode opcode_of(const sy_kernels *kernels, const sy_expr *x) {
  const sy_dtype dtype = x->args[0]->dtype, wrapping = dtype == SY_I32 ? SY_U32 : dtype == SY_I64 ? SY_U64 : dtype;
  if (x->nargs == 3 && x->fn == sy_vector_select(kernels, sy_dtype_bytes(x->dtype)))
    return sy_opcode_for(SY_BYTECODE_SELECT_u8, x->dtype);
  for (const instruction_row *row = arithmetic; row < arithmetic + SY_COUNT(arithmetic); row++) {
    const bool suits = row->operand == dtype || row->operand == wrapping;
    if (suits && x->fn == sy_vector_arithmetic(kernels, (sy_op)row->what, dtype)) return row->opcode;
  }
  for (const instruction_row *row = comparisons; row < comparisons + SY_COUNT(comparisons); row++) {
    if (row->operand == dtype && x->fn == sy_vector_compare(kernels, (sy_direction)row->what, dtype))
      return row->opcode;
  }
  for (const instruction_row *row = conversions; row < conversions + SY_COUNT(conversions); row++) {
    if (row->operand == dtype && row->what == (int)x->dtype && x->fn == sy_vector_convert(kernels, dtype, x->dtype))
      return row->opcode;
  }
  return SY_BYTECODE_CALL;
}

static int assemble_call(sy_assembler *a, const sy_expr *x) {
  int args[3] = {0};
  for (int i = 0; i < x->nargs && i < SY_COUNT(args); i++) args[i] = sy_register_of(a, x->args[i]);
  if (a->failed) return 0;
  if (a->constant[args[0]] && a->constant[args[1]] && a->constant[args[2]]) {
    sy_scalar_register folded = {.u64 = 0};
    x->fn(1, &folded, &a->initial[args[0]], &a->initial[args[1]], &a->initial[args[2]]);
    return sy_constant_register(a, &folded, sizeof folded);
  }
  const sy_opcode opcode = opcode_of(a->c->machine->kernels, x);
  const int out = sy_new_register(a), place = sy_assemble(a, opcode, out, args[0], args[1], args[2], 0);
  a->code[place].fn = x->fn;
  return out;
}

int sy_register_of(sy_assembler *a, sy_expr *x) {
  if (x->index || a->failed) return x->index;
  if (x->kind == SY_EXPR_CALL) return x->index = assemble_call(a, x);
  return x->index = sy_constant_register(a, sy_expr_scalar(x), (size_t)sy_dtype_bytes(x->dtype));
}

sy_expr *sy_expr_of_register(sy_assembler *a, int reg, sy_dtype dtype) {
  sy_expr *x = sy_expr_input(a->c, dtype);
  x->index = reg;
  return x;
}

static bool reads(const sy_scalar_instruction *i, int reg) { return i->a == reg || i->b == reg || i->c == reg; }

// Makes the one instruction that writes `reg` write `target` instead, if nothing reads the target after that.
static bool rename_register(sy_assembler *a, int since, int reg, int target) {
  int writer = -1;
  for (int place = since; place < a->ncode; place++) {
    if (writer >= 0 && (a->code[place].out == reg || reads(&a->code[place], target))) return false;
    if (a->code[place].out == reg) writer = place;
  }
  if (writer < 0 || a->addressed[reg]) return false;
  for (sy_scalar_instruction *i = &a->code[writer]; i < a->code + a->ncode; i++) {
    uint16_t *fields[] = {&i->out, &i->a, &i->b, &i->c};
    for (int k = 0; k < SY_COUNT(fields); k++) *fields[k] = *fields[k] == reg ? (uint16_t)target : *fields[k];
  }
  return true;
}

void sy_assign_registers(sy_assembler *a, int since, int count, const int *targets, sy_expr *const *values) {
  int *sources = SY_NEW(a->c, int, count);
  for (int i = 0; i < count; i++) sources[i] = sy_register_of(a, values[i]);
  for (int i = 0; i < count && !a->failed; i++) {
    bool overwritten = false;
    for (int k = 0; k < count; k++) overwritten |= k != i && sources[i] == targets[k];
    if (overwritten)
      sources[i] = sy_assemble_value(a, sy_opcode_for(SY_BYTECODE_MOVE_u8, values[i]->dtype), sources[i], 0, 0, 0);
  }
  for (int i = 0; i < count && !a->failed; i++) {
    bool read_again = false;
    for (int k = i + 1; k < count; k++) read_again |= sources[k] == sources[i];
    if (sources[i] == targets[i] || (!read_again && rename_register(a, since, sources[i], targets[i]))) continue;
    sy_assemble(a, sy_opcode_for(SY_BYTECODE_MOVE_u8, values[i]->dtype), targets[i], sources[i], 0, 0, 0);
  }
}
