// Printing and reading.
#include <stdlib.h>

#include "check.h"
#include "ir/print/print.h"
#include "ir/read/read.h"
#include "samples.h"

// Consumes the module.
static char *text_of(sy_module *module) {
  char *text = NULL;
  size_t length = 0;
  if (!CHECK_OK(sy_print(module, &text, &length))) abort();
  CHECK(strlen(text) == length);
  sy_module_destroy(module);
  return text;
}

// From a copy with no NUL after it, so that a sanitizer sees any read past the end.
static sy_error *read_exactly(const char *text, size_t length, sy_module **out) {
  char *copy = malloc(length + !length);
  if (!copy) return sy_out_of_memory();
  memcpy(copy, text, length);
  sy_error *error = sy_read_text(copy, length, out);
  free(copy);
  return error;
}

static sy_module *read_all(const char *text) {
  sy_module *module = NULL;
  if (!CHECK_OK(read_exactly(text, strlen(text), &module))) abort();
  return module;
}

static int occurrences(const char *text, const char *word) {
  int count = 0;
  for (const char *at = text; (at = strstr(at, word)); at++) count++;
  return count;
}

static void every_op_reads_back_the_same(void) {
  bool seen[SY_OP_COUNT] = {0};
  for (int i = 0; i < sample_count(); i++) {
    char *text = text_of(sample_module(i));
    sy_module *module = read_all(text);
    const sy_func *func = sy_module_main(module);
    for (int id = 0; id < func->nnodes; id++) seen[func->nodes[id]->op] = true;
    char *again = text_of(module);
    check_report(strcmp(text, again) == 0, __FILE__, __LINE__, sample_name(i));
    if (strcmp(sample_name(i), "composites") == 0)
      CHECK(occurrences(text, "private") == 3 && occurrences(text, "= @") == 4);
    free(text);
    free(again);
  }
  // The first two are never sent, the reader drops the third, and test_custom_call.c has the last.
  for (int op = 0; op < SY_OP_COUNT; op++)
    CHECK(seen[op] || op == SY_OP_SHARDING || op == SY_OP_MANUAL || op == SY_OP_OPTIMIZATION_BARRIER ||
          op == SY_OP_CUSTOM_CALL);
}

static void prints_only_live_nodes(void) {
  sy_func *f = new_main();
  sy_node *x = F32(f, 2);
  sy_unary(SY_OP_EXP, x);
  CHECK_ERROR(sy_print(f->module, NULL, NULL), SY_INVALID, "has not returned");
  sy_func_return(f, 1, NODES(sy_add(x, sy_like(x, 0.1))));
  sy_func_donate(x, 0);
  char *text = text_of(f->module);
  CHECK(strcmp(text,
               "\"builtin.module\"() ({\n"
               "\"func.func\"() ({\n"
               "^bb0(%a0: tensor<2xf32>):\n"
               "  %a1 = \"stablehlo.constant\"() {value = dense<0x3DCCCCCD> : tensor<2xf32>} : () -> tensor<2xf32>\n"
               "  %a2 = \"stablehlo.add\"(%a0, %a1) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>\n"
               "  \"func.return\"(%a2) : (tensor<2xf32>) -> ()\n"
               "}) {function_type = (tensor<2xf32>) -> tensor<2xf32>, arg_attrs = [{tf.aliasing_output = 0 : i32}], "
               "sym_name = \"main\"} : () -> ()\n"
               "}) : () -> ()\n") == 0);
  free(text);
}

// Properties, locations, comments, other dialects' attributes, decimals, and a function that follows its use.
static const char foreign[] =
    "#loc1 = loc(\"a(b\")\n"
    "\"builtin.module\"() <{sym_name = \"jit_f\"}> ({ // a comment with a }\n"
    "  \"func.func\"() <{arg_attrs = [{mhlo.layout_mode = \"default\"}, {}], function_type = (tensor<2x2xf32>, "
    "tensor<i1>) -> "
    "(tensor<2x2xf32>), res_attrs = [{jax.result_info = \"[0]\"}], sym_name = \"main\", sym_visibility = \"public\"}> "
    "({\n"
    "  ^bb0(%arg0: tensor<2x2xf32> loc(#loc1), %arg1: tensor<i1>):\n"
    "    %cst_0 = \"stablehlo.constant\"() <{value = dense<[[1.500000e+00, -2.0], [0x7F800000, 0.0]]> : "
    "tensor<2x2xf32>}> : () -> tensor<2x2xf32>\n"
    "    %0 = \"stablehlo.select\"(%arg1, %arg0, %cst_0) {mhlo.sharding = \"{replicated}\"} : (tensor<i1>, "
    "tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32> loc(#loc1)\n"
    "    %1 = \"stablehlo.composite\"(%0) <{composite_attributes = {mode = \"x\", n = -3 : i64, on = true, tiny = "
    "2.5e-01 : f32}, "
    "decomposition = @later, name = \"my.op\", version = 1 : i32}> : (tensor<2x2xf32>) -> tensor<2x2xf32>\n"
    "    \"func.return\"(%1) : (tensor<2x2xf32>) -> ()\n"
    "  }) : () -> ()\n"
    "  \"func.func\"() <{function_type = (tensor<2x2xf32>) -> tensor<2x2xf32>, sym_name = \"later\"}> ({\n"
    "  ^bb0(%arg0: tensor<2x2xf32>):\n"
    "    %0 = \"stablehlo.transpose\"(%arg0) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x2xf32>) -> "
    "tensor<2x2xf32>\n"
    "    \"func.return\"(%0) : (tensor<2x2xf32>) -> ()\n"
    "  }) : () -> ()\n"
    "}) {mhlo.num_replicas = 1 : i32} : () -> () loc(unknown)\n";

static void reads_what_mlir_prints(void) {
  sy_module *module = read_all(foreign);
  const sy_node *op = sy_module_main(module)->results[0], *select = op->args[0];
  const float *values = select->args[2]->data;
  CHECK(strcmp(op->name, "my.op") == 0 && op->body->results[0]->op == SY_OP_TRANSPOSE);
  CHECK(sy_node_setting(op, "n", 0) == -3 && sy_node_setting(op, "on", 0) == 1);
  CHECK(sy_node_setting(op, "tiny", 0) == 0.25 && sy_node_setting(op, "mode", 9) == 9);
  CHECK(select->args[0]->op == SY_OP_BROADCAST && values[0] == 1.5F && values[1] == -2 && values[2] > 1e38F);
  sy_module_destroy(module);
}

// Reads the text above with the first `old` replaced.
static sy_error *read_edited(const char *old, const char *new) {
  const char *at = strstr(foreign, old);
  char text[sizeof foreign + 200];
  int length = snprintf(text, sizeof text, "%.*s%s%s", (int)(at - foreign), foreign, new, at + strlen(old));
  sy_module *module = NULL;
  sy_error *error = read_exactly(text, (size_t)length, &module);
  sy_module_destroy(module);
  return error;
}

static void says_what_is_wrong(void) {
  CHECK_ERROR(read_edited("stablehlo.select", "stablehlo.infeed"), SY_UNIMPLEMENTED, "line 6: stablehlo.infeed");
  CHECK_ERROR(read_edited("version =", "flavour ="), SY_UNIMPLEMENTED, "'flavour' of composite");
  CHECK_ERROR(read_edited("[1, 0]", "[1, 2]"), SY_INVALID, "line 12: transpose(tensor<2x2xf32>): permutation");
  CHECK_ERROR(read_edited("(%arg1,", "(%arg2,"), SY_INVALID, "%arg2 names no such value");
  CHECK_ERROR(read_edited("(%arg1,", "(%arg1#1,"), SY_INVALID, "no such value");
  CHECK_ERROR(read_edited("%0 =", "%arg0 ="), SY_INVALID, "defined twice");
  CHECK_ERROR(read_edited("%0 =", "%0:2 ="), SY_INVALID, "1 results");
  CHECK_ERROR(read_edited("(tensor<i1>,", "(tensor<i8>,"), SY_INVALID, "declared as tensor<i8>");
  CHECK_ERROR(read_edited("%arg1: tensor<", "%arg1: tensor<?x"), SY_UNIMPLEMENTED, "static size");
  CHECK_ERROR(read_edited("%arg1: tensor<", "%arg1: tensor<99999999999999999999x"), SY_INVALID, "too large");
  CHECK_ERROR(read_edited("%arg1: tensor<", "%arg1: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x"), SY_UNIMPLEMENTED,
              "dimensions");
  CHECK_ERROR(read_edited("]]> : tensor<2x", "]]> : tensor<2000000000000x"), SY_INVALID, "too few");
  CHECK_ERROR(read_edited("0x7F800000", "0x17F800000"), SY_INVALID, "not a value of f32");
  CHECK_ERROR(read_edited("[1, 0]", "\"0x0102\""), SY_INVALID, "2 bytes");
  CHECK_ERROR(read_edited("@later", "@main"), SY_INVALID, "uses itself");
  CHECK_ERROR(read_edited("@later", "@gone"), SY_INVALID, "no function 'gone'");
  CHECK_ERROR(read_edited("\"main\"", "\"other\""), SY_INVALID, "no function 'main'");
  CHECK_ERROR(read_edited("{}]", "{tf.aliasing_output = 0 : i32}]"), SY_INVALID, "differ in type");
  CHECK_ERROR(read_edited("\"builtin.module\"()", "module"), SY_INVALID, "generic form");
  CHECK_ERROR(read_edited("loc(unknown)", "extra"), SY_INVALID, "after the module");
}

static void bounds_nesting(void) {
  enum { LEVELS = 50000 };
  char *text = malloc(32 * LEVELS), *at = text;
  if (!text) abort();
  at = stpcpy(at, "\"builtin.module\"() ({\"func.func\"() ({");
  for (int i = 0; i < LEVELS; i++) at = stpcpy(at, "%0 = \"stablehlo.sort\"() ({");
  for (int i = 0; i < LEVELS; i++) at = stpcpy(at, "})");
  at = stpcpy(at, "}) {function_type = () -> (), sym_name = \"main\"} : () -> ()}) : () -> ()");
  CHECK_ERROR(read_exactly(text, (size_t)(at - text), NULL), SY_INVALID, "nest more than");
  free(text);
}

static size_t random_below(size_t bound) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(state >> 33) % bound;
}

// Damaged text is refused, or else gives a module that prints and reads again.
static void check_damage(const char *text) {
  static const char bytes[] = "0123456789-,x%#\"()[]{}<>:= /\\\n\xff";
  size_t length = strlen(text);
  char *damaged = strdup(text);
  for (int round = 0; damaged && round < 600; round++) {
    size_t at = random_below(length);
    sy_module *module = NULL;
    CHECK_ERROR(read_exactly(text, at / 2, &module), SY_INVALID, "");
    damaged[at] = bytes[random_below(sizeof bytes)];
    sy_error_release(read_exactly(damaged, length, &module));
    damaged[at] = text[at];
    if (!module) continue;
    char *printed = text_of(module);
    sy_module_destroy(read_all(printed));
    free(printed);
  }
  free(damaged);
}

static void survives_damage(void) {
  check_damage(foreign);
  for (int i = 0; i < sample_count(); i++) {
    char *text = text_of(sample_module(i));
    check_damage(text);
    free(text);
  }
}

int main(void) {
  RUN(every_op_reads_back_the_same);
  RUN(prints_only_live_nodes);
  RUN(reads_what_mlir_prints);
  RUN(says_what_is_wrong);
  RUN(bounds_nesting);
  RUN(survives_damage);
  return check_summary();
}
