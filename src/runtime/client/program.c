// Compiling programs, and sharing equal ones.
#include "runtime/client/program.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/client/options.h"
#include "runtime/client/wait.h"
#include "runtime/discovery/files.h"
#include "runtime/target/target.h"

static sy_error *compile(sy_program *program, const sy_module *module) {
  const sy_device *device = program->device;
  sy_message options = sy_compile_options(device, sy_module_placement(module));
  PJRT_Program source = {.struct_size = PJRT_Program_STRUCT_SIZE,
                         .code = program->text,
                         .code_size = program->length,
                         .format = "mlir",
                         .format_size = strlen("mlir")};
  PJRT_Client_Compile_Args args = SY_ARGS(PJRT_Client_Compile, .client = device->client->handle, .program = &source,
                                          .compile_options = options.bytes, .compile_options_size = options.length);
  SY_TRY(SY_CALL(device->api, PJRT_Client_Compile, &args));
  program->handle = args.executable;
  sy_counter_bump(SY_COUNT_COMPILES);
  return NULL;
}

static sy_error *load_or_compile(sy_program *program, const sy_module *module) {
  SY_TRY(sy_replicas_create(program->device, module, &program->replicas));
  sy_bytes text = {program->text, program->length};
  program->handle = sy_disk_cache_load(program->device, text);
  if (program->handle) {
    sy_counter_bump(SY_COUNT_DISK_HITS);
    return NULL;
  }
  sy_error *error = compile(program, module);
  if (sy_device_recover(program->device, error)) error = compile(program, module);
  if (!error) sy_disk_cache_save(program->device, text, program->handle);
  return error;
}

// A model's graph has small results and a long run, so what it reads counts too. Otherwise a caller could queue minutes
// of work, which would still have to be done after Ctrl-C.
enum { ARGUMENT_DISCOUNT = 16 };

static sy_program *describe(sy_device *device, const sy_func *func) {
  int count = func->nparams + func->nresults;
  sy_program *program = malloc(sizeof *program + (size_t)count * sizeof(sy_program_value));
  if (!program) return NULL;
  *program = (sy_program){.device = device, .references = 1, .nparams = func->nparams, .nresults = func->nresults};
  for (int i = 0; i < count; i++) {
    bool is_param = i < func->nparams;
    const sy_type *type = is_param ? &func->params[i]->type : &func->results[i - func->nparams]->type;
    sy_program_value *value = &program->values[i];
    *value = (sy_program_value){*type, sy_type_bytes(type), is_param && func->aliases[i] >= 0};
    program->new_bytes += is_param ? -value->bytes * value->donated : value->bytes;
    if (is_param) program->weight += value->bytes / ARGUMENT_DISCOUNT;
  }
  program->weight += program->new_bytes;
  return program;
}

static void destroy(sy_program *program) {
  if (program->handle) {
    sy_error_release(SY_DO(program->device->api, PJRT_LoadedExecutable_Destroy, .executable = program->handle));
  }
  sy_replicas_destroy(program->replicas);
  free(program->text);
  free(program);
}

// The text may call an array of bf16 or fp8 one of integers, so it does not settle the types.
static bool same_program(const sy_program *a, const sy_program *b) {
  bool same = a->length == b->length && memcmp(a->text, b->text, a->length) == 0;
  for (int i = 0; same && i < a->nparams + a->nresults; i++) same = a->values[i].type.dtype == b->values[i].type.dtype;
  return same;
}

// Gives a reference to the live program with the same text, if there is one. Otherwise a program that has been compiled
// is listed for sharing. One that cannot be listed works all the same.
static sy_program *share(sy_program *program) {
  sy_device *device = program->device;
  pthread_mutex_lock(&device->programs_lock);
  sy_program *live = sy_map_find(&device->programs, &program->hash, sizeof program->hash);
  if (!live && program->handle)
    sy_error_release(sy_map_put(&device->programs, &program->hash, sizeof program->hash, program));
  if (live && !same_program(live, program)) live = NULL;
  if (live) live->references++;
  pthread_mutex_unlock(&device->programs_lock);
  return live;
}

// No lock is held while compiling, so another thread may get there first.
static sy_error *find_or_compile(sy_program *program, const sy_module *module, const char *label, sy_program **live) {
  SY_TRY(sy_print_for(program->device, module, &program->text, &program->length));
  program->hash = sy_hash(program->text, program->length, 0);
  *live = share(program);
  if (*live) return NULL;
  SY_TRY(sy_dump_program(label, program->text, program->length));
  sy_count_compiling(1);
  sy_error *error = load_or_compile(program, module);
  sy_count_compiling(-1);
  SY_TRY(sy_error_context(error, "compiling %s", program->label));
  sy_program_measure(program);
  *live = share(program);
  return NULL;
}

sy_error *sy_program_create(sy_device *device, const sy_module *module, const char *label, sy_program **out) {
  SY_TRY(sy_device_check(device));
  SY_TRY(sy_module_check(module));
  sy_program *program = describe(device, sy_module_main(module)), *live = NULL;
  if (!program) return sy_out_of_memory();
  (void)snprintf(program->label, sizeof program->label, "%s", label ? label : "a program");
  sy_error *error = find_or_compile(program, module, label, &live);
  if (!error) *out = live ? live : program;
  if (error || live) destroy(program);
  return error;
}

sy_program *sy_program_retain(sy_program *program) {
  pthread_mutex_lock(&program->device->programs_lock);
  program->references++;
  pthread_mutex_unlock(&program->device->programs_lock);
  return program;
}

void sy_program_release(sy_program *program) {
  if (!program || !sy_client_alive(program->device->client)) return;
  sy_device *device = program->device;
  pthread_mutex_lock(&device->programs_lock);
  bool last = --program->references == 0;
  if (last && sy_map_find(&device->programs, &program->hash, sizeof program->hash) == program) {
    sy_map_remove(&device->programs, &program->hash, sizeof program->hash);
  }
  pthread_mutex_unlock(&device->programs_lock);
  if (last) destroy(program);
}
