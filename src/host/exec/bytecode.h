// An interpreter for loops over scalars, which a plan of steps would run many times slower.
//
// The machine has registers of eight bytes. Each holds one element in its first bytes, or an address. Common arithmetic
// has instructions of its own, which give the bits of the vector primitives. Anything else calls its primitive.
#pragma once

#include "host/exec/plan.h"

enum { SY_MOST_SCALAR_REGISTERS = 4096 };

typedef union sy_scalar_register {
  uint8_t u8;
  uint16_t u16;
  int32_t i32;
  uint32_t u32;
  int64_t i64;
  uint64_t u64;
  float f32;
  double f64;
  char *address;
} sy_scalar_register;

// Each list gives X(name, the fields of the result and of the operands, the value for the operands x and y).
#define SY_FLOAT_INSTRUCTIONS(X, type)                                         \
  X(ADD, type, type, x + y)                                                    \
  X(SUBTRACT, type, type, x - y)                                               \
  X(MULTIPLY, type, type, (x * y))                                             \
  X(DIVIDE, type, type, x / y)                                                 \
  X(MAXIMUM, type, type, x > y || isnan(x) || (x == y && !signbit(x)) ? x : y) \
  X(MINIMUM, type, type, x < y || isnan(x) || (x == y && signbit(x)) ? x : y)  \
  X(NEGATE, type, type, -x)                                                    \
  X(ABS, type, type, signbit(x) ? -x : x)

// These are the same for signed and unsigned integers.
#define SY_WRAPPING_INSTRUCTIONS(X, type)                  \
  X(ADD, type, type, x + y)                                \
  X(SUBTRACT, type, type, x - y)                           \
  X(MULTIPLY, type, type, (x * y))                         \
  X(AND, type, type, (x & y))                              \
  X(OR, type, type, x | y)                                 \
  X(XOR, type, type, x ^ y)                                \
  X(SHIFT_LEFT, type, type, y < 8 * sizeof x ? x << y : 0) \
  X(SHIFT_RIGHT_LOGICAL, type, type, y < 8 * sizeof x ? x >> y : 0)

#define SY_SIGNED_INSTRUCTIONS(X, type, unsigned_type)                                             \
  X(DIVIDE, unsigned_type, type, y == 0 ? UINT64_MAX : y == -1 ? -(uint64_t)x : (uint64_t)(x / y)) \
  X(REMAINDER, type, type, y == 0 ? x : y == -1 ? 0 : x % y)                                       \
  X(MAXIMUM, type, type, x > y ? x : y)                                                            \
  X(MINIMUM, type, type, x < y ? x : y)                                                            \
  X(SIGN, type, type, (x > 0) - (x < 0))

// clang-format off
#define SY_ARITHMETIC_INSTRUCTIONS(X) \
  SY_FLOAT_INSTRUCTIONS(X, f32)       \
  SY_FLOAT_INSTRUCTIONS(X, f64)       \
  SY_WRAPPING_INSTRUCTIONS(X, u32)    \
  SY_WRAPPING_INSTRUCTIONS(X, u64)    \
  SY_SIGNED_INSTRUCTIONS(X, i32, u32) \
  SY_SIGNED_INSTRUCTIONS(X, i64, u64) \
  X(SQRT, f32, f32, sqrtf(x))         \
  X(SQRT, f64, f64, sqrt(x))          \
  X(AND, u8, u8, (x & y))             \
  X(OR, u8, u8, x | y)                \
  X(XOR, u8, u8, x ^ y)

#define SY_COMPARISONS_OF(X, type) \
  X(EQ, u8, type, x == y)          \
  X(NE, u8, type, x != y)          \
  X(LT, u8, type, x < y)           \
  X(LE, u8, type, x <= y)          \
  X(GT, u8, type, x > y)           \
  X(GE, u8, type, x >= y)

#define SY_COMPARISON_INSTRUCTIONS(X) \
  SY_COMPARISONS_OF(X, f32)           \
  SY_COMPARISONS_OF(X, f64)           \
  SY_COMPARISONS_OF(X, i32)           \
  SY_COMPARISONS_OF(X, i64)           \
  SY_COMPARISONS_OF(X, u8)
// clang-format on

// The name is the result's type.
#define SY_CONVERSION_INSTRUCTIONS(X) \
  X(F32, f32, i32, x)                 \
  X(F64, f64, i32, x) X(F64, f64, i64, x) X(F64, f64, f32, x) X(F32, f32, f64, x) X(I32, i32, u8, x) X(I64, i64, i32, x)

#define SY_COMPUTING_INSTRUCTIONS(X) \
  SY_ARITHMETIC_INSTRUCTIONS(X) SY_COMPARISON_INSTRUCTIONS(X) SY_CONVERSION_INSTRUCTIONS(X)

// The instructions that only move an element come in four widths, in this order.
#define SY_SCALAR_WIDTHS(X) X(u8) X(u16) X(u32) X(u64)

typedef enum sy_opcode {
  SY_BYTECODE_RETURN,
  SY_BYTECODE_JUMP,              // by `number` instructions, as the next three do
  SY_BYTECODE_JUMP_IF,           // a is true
  SY_BYTECODE_JUMP_IF_LESS,      // a < b, as i32
  SY_BYTECODE_JUMP_UNLESS_EQUAL, // a == b, as i32
  SY_BYTECODE_CALL,              // out = fn(a, b, c)
  SY_BYTECODE_OPERAND,           // out = the address of the step's operand `number`
  SY_BYTECODE_REGISTER,          // out = the address of register `number`
  SY_BYTECODE_INDEX_I32,         // out = a + number * (b clamped to 0 .. c), where c is an i64
  SY_BYTECODE_INDEX_I64,
#define SY_OPCODE(width) SY_BYTECODE_MOVE_##width, // out = a
  SY_SCALAR_WIDTHS(SY_OPCODE)
#undef SY_OPCODE
#define SY_OPCODE(width) SY_BYTECODE_SELECT_##width, // out = a ? b : c
      SY_SCALAR_WIDTHS(SY_OPCODE)
#undef SY_OPCODE
#define SY_OPCODE(width) SY_BYTECODE_LOAD_##width, // out = the element at a + number
          SY_SCALAR_WIDTHS(SY_OPCODE)
#undef SY_OPCODE
#define SY_OPCODE(width) SY_BYTECODE_STORE_##width, // the element at a + number = b
              SY_SCALAR_WIDTHS(SY_OPCODE)
#undef SY_OPCODE
#define SY_OPCODE(name, result, operand, value) SY_BYTECODE_##name##_##operand,
                  SY_COMPUTING_INSTRUCTIONS(SY_OPCODE)
#undef SY_OPCODE
} sy_opcode;

// A register that an instruction does not use is 0.
typedef struct sy_scalar_instruction {
  uint16_t opcode, out, a, b, c;
  union {
    int64_t number;
    sy_vector_fn fn;
  };
} sy_scalar_instruction;

// The parameters of the step.
typedef struct sy_bytecode {
  const sy_scalar_instruction *code;
  const sy_scalar_register *initial; // the constants are in place
  int64_t nregisters;
} sy_bytecode;

void sy_run_bytecode(const sy_machine *machine, const void *params, char *const *operands);
