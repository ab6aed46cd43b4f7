// Times the host plugin through PJRT on the programs that eager ops send: compiling, and launching until the result is
// ready and destroyed. `plugin_bench WORD` runs the cases with that word in their names.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "host/pjrt/api.h"
#include "ir/core/build.h"
#include "ir/print/print.h"

enum { MOST_ARGUMENTS = 4, ROUNDS = 7 };

static const PJRT_Api *api;
static PJRT_Client *client;
static PJRT_Device *device;
static sy_func *func;

static void must(void *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", sy_error_message(error));
  exit(1);
}

#define CALL(name, call, ...)                                               \
  call##_Args name = {.struct_size = call##_Args_STRUCT_SIZE, __VA_ARGS__}; \
  must(api->call(&(name)))

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec * 1e-3;
}

static sy_node *input(sy_dtype dtype, sy_ints dims) {
  sy_type type = {.dtype = dtype, .rank = dims.n};
  for (int d = 0; d < dims.n; d++) type.dims[d] = dims.v[d];
  return sy_parameter(func, &type);
}

static sy_node *half(sy_ints dims) { return sy_convert(input(SY_BF16, dims), SY_F32); }
static sy_node *narrow(sy_node *x) { return sy_convert(x, SY_BF16); }
static sy_node *zero(sy_dtype dtype) { return sy_splat(func, dtype, SY_NO_INTS, 0); }
static const sy_func *adder(void) { return sy_combiner(func->module, SY_OP_ADD, SY_F32); }
static sy_node *sum(sy_node *x, sy_ints dims) { return sy_reduce(1, &x, (sy_node *[]){zero(SY_F32)}, dims, adder()); }

static sy_node *add_of(sy_ints dims) {
  sy_node *a = half(dims);
  return narrow(sy_add(a, sy_mul(half(dims), input(SY_F32, SY_NO_INTS))));
}

static sy_node *small_add(void) { return add_of(SY_INTS(16)); }
static sy_node *medium_add(void) { return add_of(SY_INTS(256, 256)); }
static sy_node *large_add(void) { return add_of(SY_INTS(1280, 3072)); }

static sy_node *huge_add(void) { return add_of(SY_INTS(12800, 3072)); }

static sy_node *silu(void) {
  sy_node *x = half(SY_INTS(1280, 3072));
  return narrow(sy_mul(x, sy_unary(SY_OP_LOGISTIC, x)));
}

static sy_node *scaled(sy_node *x, sy_node *scale, sy_ints dims) {
  return narrow(sy_mul(x, sy_broadcast(scale, sy_dims(x), dims)));
}

static sy_node *row_scale(void) { return scaled(half(SY_INTS(1280, 3072)), half(SY_INTS(3072)), SY_INTS(1)); }
static sy_node *pixel_scale(void) { return scaled(half(SY_INTS(1280, 1024, 3)), half(SY_INTS(3)), SY_INTS(2)); }

static sy_node *rotary_scale(void) {
  return scaled(half(SY_INTS(1280, 24, 128)), input(SY_F32, SY_INTS(1280, 128)), SY_INTS(0, 2));
}

static sy_node *odd_half(void) {
  sy_node *x = half(SY_INTS(1966080, 2));
  return narrow(sy_unary(SY_OP_NEGATE, sy_slice(x, SY_INTS(0, 1), sy_dims(x), SY_NO_INTS)));
}

static sy_node *stack(void) {
  sy_node *pairs = input(SY_BF16, SY_INTS(1966080, 2));
  sy_node *parts[] = {input(SY_BF16, SY_INTS(1966080, 1)),
                      sy_slice(pairs, SY_INTS(0, 0), SY_INTS(1966080, 1), SY_NO_INTS)};
  return sy_concatenate(2, parts, 1);
}

static sy_node *mixed_layouts(void) {
  sy_node *x = half(SY_INTS(256, 15360));
  return narrow(sy_add(x, sy_transpose(half(SY_INTS(15360, 256)), SY_INTS(1, 0))));
}

static sy_node *transposed(void) { return sy_transpose(input(SY_BF16, SY_INTS(15360, 256)), SY_INTS(1, 0)); }

static sy_node *upsample(void) {
  return sy_broadcast(input(SY_BF16, SY_INTS(240, 64, 64)), SY_INTS(240, 64, 2, 64, 2), SY_INTS(0, 1, 3));
}

static sy_node *row_sums(void) { return sum(half(SY_INTS(1280, 3072)), SY_INTS(1)); }
static sy_node *short_sums(void) { return sum(half(SY_INTS(983040, 4)), SY_INTS(1)); }
static sy_node *column_sums(void) { return sum(half(SY_INTS(1280, 3072)), SY_INTS(0)); }
static sy_node *whole_sum(void) { return sum(half(SY_INTS(1280, 3072)), SY_INTS(0, 1)); }

static sy_node *cumsum(void) {
  sy_window prefixes = {.padding = SY_INTS(0, 0, 3071, 0)};
  return sy_reduce_window(input(SY_F32, SY_INTS(1280, 3072)), zero(SY_F32), SY_INTS(1, 3072), &prefixes, adder());
}

static sy_node *pool(void) {
  sy_window steps = {.strides = SY_INTS(1, 2, 2), .padding = SY_INTS(0, 0, 1, 1, 1, 1)};
  return sy_reduce_window(input(SY_F32, SY_INTS(240, 128, 128)), zero(SY_F32), SY_INTS(1, 3, 3), &steps, adder());
}

static sy_node *argmax(void) {
  sy_func *body = sy_func_create(func->module);
  sy_node *p[4];
  for (int i = 0; i < 4; i++) p[i] = sy_parameter(body, &(sy_type){.dtype = i % 2 ? SY_I32 : SY_F32});
  sy_node *first = sy_compare(SY_GE, p[0], p[2]);
  sy_func_return(body, 2, (sy_node *[]){sy_select(first, p[0], p[2]), sy_select(first, p[1], p[3])});
  sy_node *operands[] = {input(SY_F32, SY_INTS(50257)), sy_iota(func, SY_I32, SY_INTS(50257), 0)};
  return sy_reduce(2, operands, (sy_node *[]){zero(SY_F32), zero(SY_I32)}, SY_INTS(0), body)->results[1];
}

static sy_node *embedding(void) {
  sy_indexing rows = {SY_INTS(1), SY_INTS(0), SY_INTS(0), 1};
  sy_node *table = input(SY_BF16, SY_INTS(4096, 3072));
  return sy_gather(table, input(SY_I64, SY_INTS(1280)), &rows, SY_INTS(1, 3072));
}

static sy_node *threefry(void) {
  sy_node *a = sy_iota(func, SY_U32, SY_INTS(1966080), 0);
  sy_node *b = sy_add(a, input(SY_U32, SY_NO_INTS));
  for (int round = 0; round < 20; round++) {
    a = sy_add(a, b);
    sy_node *left = sy_binary(SY_OP_SHIFT_LEFT, b, sy_like(b, 6 + round % 8));
    b = sy_binary(SY_OP_XOR, a,
                  sy_binary(SY_OP_OR, left, sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, b, sy_like(b, 26 - round % 8))));
  }
  return sy_concatenate(2, (sy_node *[]){a, b}, 0);
}

static PJRT_Buffer *upload(const sy_type *type) {
  char *data = malloc((size_t)sy_type_bytes(type));
  if (!data) must(sy_out_of_memory());
  for (int64_t i = 0; i < sy_type_count(type); i++) {
    sy_store_int(type->dtype, i * 37 % (sy_is_float(type->dtype) ? 5 : 4096), data + i * sy_dtype_bytes(type->dtype));
  }
  CALL(made, PJRT_Client_BufferFromHostBuffer, .client = client, .data = data, .type = sy_dtype_to_pjrt(type->dtype),
       .dims = type->dims, .num_dims = (size_t)type->rank, .device = device);
  free(data);
  return made.buffer;
}

static PJRT_LoadedExecutable *compile(double *microseconds) {
  PJRT_Program program = {.struct_size = PJRT_Program_STRUCT_SIZE, .format = "mlir", .format_size = 4};
  must(sy_print(func->module, &program.code, &program.code_size));
  double start = now();
  CALL(compiled, PJRT_Client_Compile, .client = client, .program = &program);
  *microseconds = now() - start;
  free(program.code);
  return compiled.executable;
}

static double time_launches(PJRT_LoadedExecutable *executable, PJRT_Buffer *const *arguments, int count) {
  double start = now();
  for (int i = 0; i < count; i++) {
    PJRT_Buffer *result, **results = &result;
    PJRT_Event *event;
    CALL(launch, PJRT_LoadedExecutable_Execute, .executable = executable, .argument_lists = &arguments,
         .num_devices = 1, .num_args = (size_t)func->nparams, .output_lists = &results,
         .device_complete_events = &event);
    CALL(wait, PJRT_Event_Await, .event = event);
    CALL(forget, PJRT_Event_Destroy, .event = event);
    CALL(destroy, PJRT_Buffer_Destroy, .buffer = result);
  }
  return (now() - start) / count;
}

static void measure(const char *name, sy_node *(*build)(void)) {
  sy_module *module;
  must(sy_module_create(&module));
  func = sy_module_main(module);
  sy_func_return(func, 1, (sy_node *[]){build()});
  double compiling;
  PJRT_LoadedExecutable *executable = compile(&compiling);
  PJRT_Buffer *arguments[MOST_ARGUMENTS];
  for (int i = 0; i < func->nparams; i++) arguments[i] = upload(&func->params[i]->type);
  double best = time_launches(executable, arguments, 1);
  for (int round = 0; round < ROUNDS; round++) {
    double each = time_launches(executable, arguments, 1 + (int)(10000 / best));
    if (each < best) best = each;
  }
  printf("%-52s compile %5.0f us   run %9.2f us\n", name, compiling, best);
  for (int i = 0; i < func->nparams; i++) {
    CALL(destroy, PJRT_Buffer_Destroy, .buffer = arguments[i]);
  }
  CALL(unload, PJRT_LoadedExecutable_Destroy, .executable = executable);
  sy_module_destroy(module);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    sy_node *(*build)(void);
  } cases[] = {
      {"a + alpha b, 16", small_add},
      {"a + alpha b, 256 x 256", medium_add},
      {"a + alpha b, 1280 x 3072", large_add},
      {"a + alpha b, 12800 x 3072", huge_add},
      {"SiLU, 1280 x 3072", silu},
      {"times a row, 1280 x 3072", row_scale},
      {"times a row, 1310720 x 3", pixel_scale},
      {"times a rotary table, 1280 x 24 x 128", rotary_scale},
      {"negate every second of 3932160", odd_half},
      {"stack two of 1966080 in pairs", stack},
      {"add to a transpose, 256 x 15360", mixed_layouts},
      {"transpose, 15360 x 256", transposed},
      {"nearest upsampling to 240 x 128 x 128", upsample},
      {"sum rows, 1280 x 3072", row_sums},
      {"sum rows, 983040 x 4", short_sums},
      {"sum columns, 1280 x 3072", column_sums},
      {"sum all, 1280 x 3072", whole_sum},
      {"cumsum of rows, f32 1280 x 3072", cumsum},
      {"3 x 3 pooling by 2, f32 240 x 128 x 128", pool},
      {"argmax, f32 50257", argmax},
      {"gather 1280 rows of 3072", embedding},
      {"20 Threefry rounds, 3932160 words", threefry},
  };
  api = sy_host_api();
  CALL(created, PJRT_Client_Create, .num_options = 0);
  client = created.client;
  CALL(found, PJRT_Client_LookupDevice, .client = client);
  device = found.device;
  for (int i = 0; i < SY_COUNT(cases); i++) {
    if (argc < 2 || strstr(cases[i].name, argv[1])) measure(cases[i].name, cases[i].build);
  }
  CALL(closed, PJRT_Client_Destroy, .client = client);
  return 0;
}
