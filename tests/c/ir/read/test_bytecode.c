#include "ir/print/print.h"
#include "ir/read/read.h"
#include "programs.h"

// What the program prints as, if `text` is not NULL. The caller frees that.
static sy_error *read_and_print(fuzz_input program, char **text) {
  sy_module *module;
  SY_TRY(sy_read_program(program.bytes, program.size, &module));
  size_t length;
  sy_error *error = text ? sy_print(module, text, &length) : NULL;
  sy_module_destroy(module);
  return error;
}

static void check_same(fuzz_input a, fuzz_input b) {
  char *first = NULL, *second = NULL;
  CHECK_OK(read_and_print(a, &first));
  CHECK_OK(read_and_print(b, &second));
  CHECK(first && second && strcmp(first, second) == 0);
  free(first);
  free(second);
}

static void every_form_gives_the_same_module(void) {
  for (int i = 0; i < SY_COUNT(program_names); i++) {
    fuzz_input text = load_program(program_names[i], "text");
    check_same(text, load_program(program_names[i], "old"));
    check_same(text, load_program(program_names[i], "new"));
  }
}

// A path has the names of entries, and the digits of places in lists, with a space after each.
static const sy_source_attr *lookup(sy_source_entries entries, const char *path) {
  static const sy_source_attr missing = {0};
  const sy_source_attr *found = &missing;
  for (const char *end; (end = strchr(path, ' ')); path = end + 1, entries = found->entries) {
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)(end - path), path);
    int place = *path - '0';
    found = place >= 0 && place < 10 && place < entries.count ? entries.at[place].value : sy_source_find(entries, name);
    if (!found) return &missing;
  }
  return found;
}

static const sy_source_op *find_op(const sy_source_op *parent, const char *name) {
  const sy_source_op *op = parent->regions[0].first;
  while (op && !sy_span_is(op->name, name)) op = op->next;
  if (!op) abort();
  return op;
}

static void decodes_other_dialects(void) {
  fuzz_input program = load_program("sharded", "new");
  sy_arena arena = {0};
  const sy_source_op *module = NULL;
  if (CHECK_OK(sy_decode_bytecode(&arena, program.bytes, program.size, &module))) {
    const sy_source_op *mesh = find_op(module, "sdy.mesh"), *func = find_op(module, "vhlo.func_v1");
    const sy_source_op *manual = find_op(func, "sdy.manual_computation");
    CHECK(lookup(module->attrs, "mhlo.num_partitions ")->integer == 4);
    CHECK(sy_span_is(lookup(mesh->attrs, "sym_name ")->text, "mesh"));
    CHECK(sy_span_is(lookup(mesh->attrs, "mesh axes 1 name ")->text, "y"));
    CHECK(lookup(mesh->attrs, "mesh axes 1 size ")->integer == 2);
    CHECK(sy_span_is(lookup(func->attrs, "arg_attrs 0 sdy.sharding mesh ")->text, "mesh"));
    CHECK(lookup(func->attrs, "arg_attrs 0 sdy.sharding dims 0 closed ")->integer == 1);
    CHECK(lookup(func->attrs, "arg_attrs 0 sdy.sharding dims 1 closed ")->integer == 0);
    CHECK(sy_span_is(lookup(func->attrs, "res_attrs 0 sdy.sharding replicated 0 name ")->text, "y"));
    CHECK(
        sy_span_is(lookup(find_op(func, "sdy.sharding_constraint")->attrs, "sharding dims 0 axes 1 name ")->text, "x"));
    CHECK(sy_span_is(lookup(manual->attrs, "out_shardings 0 dims 1 axes 0 name ")->text, "y"));
    CHECK(sy_span_is(lookup(manual->attrs, "manual_axes 0 ")->text, "x"));
    CHECK(manual->regions[0].params[0].type->tensor.dims[1] == 4);
    CHECK(find_op(func, "sdy.reshard")->results[0].type->tensor.dtype == SY_F8E5M2);
    const sy_source_attr *stored = lookup(find_op(func, "vhlo.constant_v1")->attrs, "value ");
    CHECK(stored->kind == SY_ATTR_DENSE && memcmp(stored->data, (int16_t[]){1, 2, 3, -1}, 8) == 0);
  }
  sy_arena_destroy(&arena);
}

// With the first `from` changed to `to`, which is as long.
static fuzz_input edited(const char *from, const char *to) {
  fuzz_input program = load_program("layers", "new");
  size_t length = strlen(from);
  void *at = memmem(program.bytes, program.size, from, length);
  if (!at) abort();
  memcpy(at, to, length);
  return program;
}

static void refuses_what_it_does_not_know(void) {
  CHECK_ERROR(read_and_print(edited("add_v1", "add_v2"), NULL), SY_UNIMPLEMENTED, "'vhlo.add_v2' is not supported");
  CHECK_ERROR(read_and_print(edited("iota_v1", "iota_v7"), NULL), SY_UNIMPLEMENTED, "StableHLO 1.0 to 1.20");
  CHECK_ERROR(read_and_print(edited("add_v1", "odd_v1"), NULL), SY_UNIMPLEMENTED, "odd");
  CHECK_ERROR(read_and_print(edited("R\x0d", "R\x0f"), NULL), SY_UNIMPLEMENTED, "version 7");
}

static void refuses_every_truncation(void) {
  fuzz_input program = load_program("control", "new");
  while (program.size--) {
    sy_error *error = read_and_print(program, NULL);
    CHECK(error != NULL);
    sy_error_release(error);
  }
}

static void bounds_nesting_and_size(void) {
  const char *const forms[] = {"text", "new"};
  for (int i = 0; i < SY_COUNT(forms); i++) {
    CHECK_ERROR(read_and_print(load_program("deep_regions", forms[i]), NULL), SY_INVALID, "nest more than");
    CHECK_ERROR(read_and_print(load_program("deep_tuples", forms[i]), NULL), SY_INVALID, "nest more than");
    fuzz_input huge = {load_program("layers", forms[i]).bytes, (size_t)SY_MAX_PROGRAM + 1};
    CHECK_ERROR(read_and_print(huge, NULL), SY_INVALID, "a program must have");
  }
}

int main(void) {
  RUN(every_form_gives_the_same_module);
  RUN(decodes_other_dialects);
  RUN(refuses_what_it_does_not_know);
  RUN(refuses_every_truncation);
  RUN(bounds_nesting_and_size);
  return check_summary();
}
