#include "host/scalar/arrays.h"

#include "host/exec/index.h"

sy_scalar_array sy_small_array(sy_assembler *a, const sy_type *type) {
  return (sy_scalar_array){.type = type, .elements = SY_NEW(a->c, sy_expr *, SY_SMALL_ARRAY)};
}

sy_scalar_memory *sy_dense_memory(sy_assembler *a, int address, const sy_type *type, int64_t spacing) {
  sy_scalar_memory *memory = SY_NEW(a->c, sy_scalar_memory, 1);
  *memory = (sy_scalar_memory){.address = address, .dtype = type->dtype};
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a rank is never negative
  for (int d = type->rank - 1; d >= 0; spacing *= type->dims[d--]) memory->strides[d] = spacing;
  return memory;
}

static sy_expr *load(sy_assembler *a, const sy_scalar_memory *memory, int address, int64_t offset) {
  const int reg = sy_assemble_value(a, sy_opcode_for(SY_BYTECODE_LOAD_u8, memory->dtype), address, 0, 0, offset);
  return sy_expr_of_register(a, reg, memory->dtype);
}

// The offset of element `number` of a box of these sizes.
static int64_t offset_in(const sy_scalar_memory *memory, int rank, const int64_t *sizes, int64_t number) {
  int64_t position[SY_MAX_RANK];
  sy_position_set(rank, sizes, number, position);
  return sy_position_offset(rank, position, memory->strides);
}

static void store_box(sy_assembler *a, const sy_scalar_memory *memory, int address, int rank, const int64_t *sizes,
                      sy_expr *const *elements) {
  for (int64_t i = 0; i < sy_product(rank, sizes); i++) {
    const int value = sy_register_of(a, sy_expr_as(a->c, elements[i], memory->dtype));
    sy_assemble(a, sy_opcode_for(SY_BYTECODE_STORE_u8, memory->dtype), 0, address, value, 0,
                offset_in(memory, rank, sizes, i));
  }
}

sy_scalar_array sy_array_in_memory(sy_assembler *a, const sy_type *type, sy_scalar_memory *memory) {
  if (!sy_is_small(type)) return (sy_scalar_array){type, NULL, memory, memory->version};
  const sy_scalar_array x = sy_small_array(a, type);
  for (int64_t i = 0; i < sy_type_count(type); i++)
    x.elements[i] = load(a, memory, memory->address, offset_in(memory, type->rank, type->dims, i));
  return x;
}

void sy_store_small_array(sy_assembler *a, const sy_scalar_array *x, const sy_scalar_memory *memory) {
  store_box(a, memory, memory->address, x->type->rank, x->type->dims, x->elements);
}

void sy_require_current(sy_assembler *a, const sy_scalar_array *x) {
  a->failed |= x->memory && x->version != x->memory->version;
}

sy_expr *sy_scalar_element(sy_assembler *a, const sy_scalar_array *x, const int64_t *position) {
  sy_require_current(a, x);
  if (x->memory)
    return load(a, x->memory, x->memory->address, sy_position_offset(x->type->rank, position, x->memory->strides));
  int64_t number = 0;
  for (int d = 0; d < x->type->rank; d++) number = number * x->type->dims[d] + position[d];
  return x->elements[number];
}

// Whether the window's start is known now. If so, `start` gets it.
static bool find_static_start(sy_assembler *a, const sy_type *type, const sy_scalar_window *window, int64_t *start) {
  for (int d = 0; d < type->rank; d++) {
    const int64_t limit = type->dims[d] - window->sizes[d];
    start[d] = 0;
    if (!window->starts[d] || limit == 0) continue;
    const int reg = sy_register_of(a, window->starts[d]);
    if (!a->constant[reg]) return false;
    start[d] = sy_clamp_index(sy_load_index(window->starts[d]->dtype, (const char *)&a->initial[reg]), limit);
  }
  return true;
}

static void window_position(int rank, const sy_scalar_window *window, const int64_t *start, int64_t number,
                            int64_t *position) {
  sy_position_set(rank, window->sizes, number, position);
  for (int d = 0; d < rank; d++) position[d] += start[d];
}

// A register with the address of the window's first element.
static int window_address(sy_assembler *a, const sy_type *type, const sy_scalar_memory *memory,
                          const sy_scalar_window *window) {
  int address = memory->address;
  for (int d = 0; d < type->rank; d++) {
    const int64_t limit = type->dims[d] - window->sizes[d];
    sy_expr *start = window->starts[d];
    if (!start || limit == 0) continue;
    if (start->dtype == SY_U64)
      start = sy_expr_arithmetic(a->c, SY_OP_MINIMUM, start, sy_expr_int(a->c, SY_U64, limit));
    const bool narrow = start->dtype == SY_I32;
    const int index = sy_register_of(a, narrow ? start : sy_expr_as(a->c, start, SY_I64));
    if (a->constant[index] && a->initial[index].u64 == 0) continue;
    address = sy_assemble_value(a, narrow ? SY_BYTECODE_INDEX_I32 : SY_BYTECODE_INDEX_I64, address, index,
                                sy_constant_register(a, &limit, sizeof limit), memory->strides[d]);
  }
  return address;
}

// Copies a small array into consecutive registers, which can be indexed as memory. *copy gets those registers.
static const sy_scalar_memory *spill(sy_assembler *a, const sy_scalar_array *x, sy_scalar_array *copy) {
  const int64_t count = sy_type_count(x->type);
  const sy_dtype dtype = x->type->dtype;
  int sources[SY_SMALL_ARRAY];
  for (int64_t i = 0; i < count; i++) sources[i] = sy_register_of(a, sy_expr_as(a->c, x->elements[i], dtype));
  const int first = a->nregisters;
  *copy = sy_small_array(a, x->type);
  for (int64_t i = 0; i < count; i++) {
    const int reg = sy_assemble_value(a, sy_opcode_for(SY_BYTECODE_MOVE_u8, dtype), sources[i], 0, 0, 0);
    a->addressed[reg] = true;
    copy->elements[i] = sy_expr_of_register(a, reg, dtype);
  }
  return sy_dense_memory(a, sy_assemble_value(a, SY_BYTECODE_REGISTER, 0, 0, 0, first), x->type,
                         sizeof(sy_scalar_register));
}

void sy_read_window(sy_assembler *a, const sy_scalar_array *x, const sy_scalar_window *window, sy_expr **elements) {
  const int rank = x->type->rank;
  const int64_t count = sy_product(rank, window->sizes);
  int64_t start[SY_MAX_RANK], position[SY_MAX_RANK];
  if (find_static_start(a, x->type, window, start)) {
    for (int64_t i = 0; i < count; i++) {
      window_position(rank, window, start, i, position);
      elements[i] = sy_scalar_element(a, x, position);
    }
    return;
  }
  sy_require_current(a, x);
  const sy_scalar_memory *memory = x->memory ? x->memory : spill(a, x, &(sy_scalar_array){0});
  const int address = window_address(a, x->type, memory, window);
  for (int64_t i = 0; i < count; i++) elements[i] = load(a, memory, address, offset_in(memory, rank, window->sizes, i));
}

sy_scalar_array sy_write_window(sy_assembler *a, const sy_scalar_array *x, const sy_scalar_window *window,
                                sy_expr *const *elements) {
  sy_scalar_array changed = *x;
  const sy_scalar_memory *memory = x->memory ? x->memory : spill(a, x, &changed);
  sy_require_current(a, x);
  store_box(a, memory, window_address(a, x->type, memory, window), x->type->rank, window->sizes, elements);
  if (x->memory) {
    a->failed |= !x->memory->writable;
    changed.version = ++x->memory->version;
  }
  return changed;
}
