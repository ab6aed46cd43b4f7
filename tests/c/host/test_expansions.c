// Ops that the importer expands: the host runs the expansion, and XLA the op itself.
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "ir/read/read.h"
#include "trial.h"

enum { LONGEST = 8192 };

// Turns "2xf32 i1" into MLIR's types, each after `prefix` and its number if there is a prefix, and gives the count.
static int list_types(const char *words, const char *prefix, char *out) {
  int count = 0;
  for (*out = 0; *words; count++) {
    int length = (int)strcspn(words, " ");
    out += sprintf(out, "%s", count ? ", " : "");
    if (prefix) out += sprintf(out, "%s%d: ", prefix, count);
    out += sprintf(out, "tensor<%.*s>", length, words);
    words += length + (words[length] == ' ');
  }
  return count;
}

static void list_names(const char *prefix, int count, char *out) {
  *out = 0;
  for (int i = 0; i < count; i++) out += sprintf(out, "%s%s%d", i ? ", " : "", prefix, i);
}

typedef struct program {
  const char *op, *attrs;                 // the latter has the regions too
  const char *operands, *results;         // as for list_types
  const char *before, *more, *more_types; // ops that come first, and further operands that they define
  int64_t low, high;                      // of the inputs, in quarters for floats; by default -20 to 20
  double tolerance;
} program;

static const char *or_empty(const char *text) { return text ? text : ""; }

// Reads the op as a module, and gives it inputs.
static void open_program(trial *t, const program *p) {
  static char text[LONGEST];
  char params[512], types[512], results[512], args[128], returned[128];
  list_types(p->operands, "%a", params);
  list_names("%a", list_types(p->operands, NULL, types), args);
  int count = list_types(p->results, NULL, results);
  list_names("%r", count, returned);
  snprintf(
      text, sizeof text,
      "\"builtin.module\"() <{sym_name = \"m\"}> ({\"func.func\"() ({^bb0(%s): %s\n"
      "%s = \"stablehlo.%s\"(%s%s) %s : (%s%s) -> (%s)\n"
      "\"func.return\"(%s) : (%s) -> ()}) {function_type = (%s) -> (%s), sym_name = \"main\"} : () -> ()}) : () -> ()",
      params, or_empty(p->before), returned, p->op, args, or_empty(p->more), or_empty(p->attrs), types,
      or_empty(p->more_types), results, returned, results, types, results);
  sy_module *module = NULL;
  if (!CHECK_OK(sy_read_text(text, strlen(text), &module))) abort();
  sy_func *func = sy_module_main(module);
  trial_open(t);
  for (int i = 0; i < func->nparams; i++) {
    const sy_node *param = func->params[i];
    trial_input(t, param->type.dtype, sy_dims(param), p->high ? p->low : -20, p->high ? p->high : 20, 0.25);
  }
  for (int i = 0; i < func->nresults; i++) trial_output(t, func->results[i], NULL);
  sy_module_destroy(t->module);
  t->module = module;
  t->func = func;
  t->source = text;
}

static void check_trial(trial *t, const program *p) {
  if (!check_report(trial_agrees(t, p->tolerance), __FILE__, __LINE__, p->op)) fprintf(stderr, "%s\n", t->source);
}

static void check_program(const program *p) {
  static trial t;
  open_program(&t, p);
  check_trial(&t, p);
}

#define AGREES(...) check_program(&(program){.op = __VA_ARGS__})

// A region of two scalars that is one op.
#define REGION(type, op, attrs, result)                                                                            \
  "{^bb0(%x: tensor<" type ">, %y: tensor<" type ">): %z = \"stablehlo." op "\"(%x, %y) " attrs " : (tensor<" type \
  ">, tensor<" type ">) -> tensor<" result "> \"stablehlo.return\"(%z) : (tensor<" result ">) -> ()}"
#define COMPARISON(direction) \
  REGION("f32", "compare", "{comparison_direction = #stablehlo<comparison_direction " direction ">}", "i1")
#define SUM REGION("f32", "add", "", "f32")
#define CONSTANT(name, value, type) \
  name " = \"stablehlo.constant\"() {value = dense<" value "> : tensor<" type ">} : () -> tensor<" type ">\n"

// XLA takes the cube root as a power of 1/3 in f32, whose rounding costs up to 2^-25 / 3 * ln(x) of the result.
static void special_floats(void) {
  static const float values[] = {0.0F,        -0.0F, INFINITY, -INFINITY, NAN,    0.5F,       -0.5F,
                                 0.49999997F, 2.5F,  -27,      3e38F,     1e-30F, 8388609.0F, -1.5F};
  static const program programs[] = {{.op = "cbrt", .operands = "14xf32", .results = "14xf32", .tolerance = 2e-6},
                                     {.op = "round_nearest_afz", .operands = "14xf32", .results = "14xf32"},
                                     {.op = "is_finite", .operands = "14xf32", .results = "14xi1"}};
  static trial t;
  for (int i = 0; i < SY_COUNT(programs); i++) {
    open_program(&t, &programs[i]);
    memcpy(t.inputs[0], values, sizeof values);
    check_trial(&t, &programs[i]);
  }
}

static void pointwise(void) {
  AGREES("clamp", .operands = "i32 9xi32 9xi32", .results = "9xi32");
  AGREES("popcnt", .operands = "50xi8", .results = "50xi8", .low = -128, .high = 127);
  AGREES("popcnt", .operands = "50xi64", .results = "50xi64", .low = INT32_MIN, .high = INT32_MAX);
  AGREES("count_leading_zeros", .operands = "50xi32", .results = "50xi32");
  AGREES("map", "(" REGION("f32", "subtract", "", "f32") ") {dimensions = array<i64: 0, 1>}", "2x3xf32 2x3xf32",
         "2x3xf32");
}

// The inputs have many ties, and some windows hang over the edge.
static void select_and_scatter(void) {
#define WINDOW                                                                                                     \
  "{window_dimensions = array<i64: 3, 2>, window_strides = array<i64: 2, 1>, padding = dense<[[1, 1], [0, 1]]> : " \
  "tensor<2x2xi64>}"
  AGREES("select_and_scatter", "(" COMPARISON("GE") ", " SUM ") " WINDOW, "7x5xf32 4x5xf32 f32", "7x5xf32", .low = -4,
         .high = -1);
  AGREES("select_and_scatter", "(" COMPARISON("LT") ", " SUM ") " WINDOW, "7x5xf32 4x5xf32 f32", "7x5xf32", .low = 1,
         .high = 4);
  // So many windows overlap here that the expansion scatters.
  AGREES("select_and_scatter", "(" COMPARISON("GE") ", " SUM ") {window_dimensions = array<i64: 4, 4>}",
         "7x5xf32 4x2xf32 f32", "7x5xf32");
}

static void products(void) {
  AGREES("dot", .operands = "3x4xf32 4xf32", .results = "3xf32");
  AGREES("convolution",
         "{dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>, batch_group_count = 1 : i64, "
         "feature_group_count = 1 : i64, rhs_dilation = array<i64: 2, 1>, window_reversal = array<i1: true, false>}",
         "1x6x4x2xi32 2x3x2x3xi32", "1x4x2x3xi32");
}

static void sizes(void) {
  AGREES("broadcast", "{broadcast_sizes = array<i64: 2, 3>}", "4xi32", "2x3x4xi32");
  AGREES("get_dimension_size", "{dimension = 1 : i64}", "2x5xf32", "i32");
}

static void batch_norm(void) {
#define NORM(name, in, out) \
  AGREES(name, "{epsilon = 1.0e-02 : f32, feature_index = 1 : i64}", in, out, .low = 1, .high = 9, .tolerance = 2e-5)
  NORM("batch_norm_inference", "2x3x4xf32 3xf32 3xf32 3xf32 3xf32", "2x3x4xf32");
  NORM("batch_norm_training", "2x3x4xf32 3xf32 3xf32", "2x3x4xf32 3xf32 3xf32");
  NORM("batch_norm_grad", "2x3x4xf32 3xf32 3xf32 3xf32 2x3x4xf32", "2x3x4xf32 3xf32 3xf32");
}

// States just under 2^64 make the counters carry.
static void random_bits(void) {
#define BITS(algorithm, state, result)                                                                              \
  AGREES("rng_bit_generator", "{rng_algorithm = #stablehlo<rng_algorithm " algorithm ">}", state, state " " result, \
         .low = -3, .high = 1)
  BITS("THREE_FRY", "2xui64", "3x4x2xui32");
  BITS("THREE_FRY", "2xui64", "3x7x5xui16");
  BITS("THREE_FRY", "2xui64", "5xui64");
  BITS("PHILOX", "3xui64", "3x7xui32");
  BITS("DEFAULT", "2xui64", "9xui64");
}

static void qr(void) {
  AGREES("custom_call", "{call_target_name = \"Qr\"}", "70x66xf64", "70x66xf64 66xf64", .tolerance = 1e-9);
  AGREES("custom_call", "{call_target_name = \"Qr\"}", "2x5x3xf32", "2x5x3xf32 2x3xf32", .tolerance = 1e-5);
  AGREES("custom_call", "{call_target_name = \"Qr\"}", "3x4xcomplex<f32>", "3x4xcomplex<f32> 3xcomplex<f32>",
         .tolerance = 1e-5);
  AGREES("custom_call", "{call_target_name = \"ProductOfElementaryHouseholderReflectors\"}",
         "4x3xcomplex<f64> 2xcomplex<f64>", "4x3xcomplex<f64>", .low = -4, .high = 4, .tolerance = 1e-12);
}

// Each value goes to the narrow type and back.
static void narrow_floats(void) {
  static const char *const types[] = {"f8E4M3FNUZ", "f8E5M2FNUZ", "f8E3M4", "f16", "bf16"};
  for (int i = 0; i < SY_COUNT(types); i++) {
    char before[512];
    snprintf(before, sizeof before,
             "%%q = \"stablehlo.divide\"(%%a0, %%a1) : (tensor<999xf32>, tensor<999xf32>) -> tensor<999xf32>\n"
             "%%n = \"stablehlo.convert\"(%%q) : (tensor<999xf32>) -> tensor<999x%s>\n"
             "%%w = \"stablehlo.convert\"(%%n) : (tensor<999x%s>) -> tensor<999xf32>",
             types[i], types[i]);
    AGREES("concatenate", "{dimension = 0 : i64}", "999xf32 999xf32", "2997xf32", before, ", %w", ", tensor<999xf32>",
           -999, 999);
  }
}

// No referee draws the same numbers, so these are checked by their moments.
static void check_moments(const char *attrs, double mean, double variance) {
  enum { COUNT = 20000 };
  static trial t;
  open_program(
      &t, &(program){
              .op = "rng", attrs, "f32 f32", "20000xf32", CONSTANT("%s", "20000", "1xi64"), ", %s", ", tensor<1xi64>"});
  memcpy(t.inputs[0], &(float){1}, sizeof(float));
  memcpy(t.inputs[1], &(float){3}, sizeof(float));
  sy_plan *plan = NULL;
  char *result = NULL;
  if (!CHECK_OK(trial_plan(&t, test_machine(false), &plan))) abort();
  trial_run(&t, plan, test_machine(false), &result);
  double sum = 0, squares = 0;
  for (size_t i = 0; i < COUNT; i++) {
    double x = sy_load_double(SY_F32, result + i * sizeof(float)) - mean;
    sum += x;
    squares += x * x;
  }
  CHECK(fabs(sum) < 4 * sqrt(COUNT * variance) && fabs(squares / COUNT / variance - 1) < 4 * sqrt(2.0 / COUNT));
  free(result);
  sy_plan_destroy(plan);
  trial_close(&t);
}

static void distributions(void) {
  check_moments("{rng_distribution = #stablehlo<rng_distribution UNIFORM>}", 2, 1.0 / 3);
  check_moments("{rng_distribution = #stablehlo<rng_distribution NORMAL>}", 1, 9);
}

int main(void) {
  random_seed(1);
  RUN(special_floats);
  RUN(pointwise);
  RUN(select_and_scatter);
  RUN(products);
  RUN(sizes);
  RUN(batch_norm);
  RUN(random_bits);
  RUN(qr);
  RUN(narrow_floats);
  RUN(distributions);
  return check_summary();
}
