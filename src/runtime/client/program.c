// Compiles programs. Live programs with equal text and devices share one executable.
#include "runtime/client/program.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "ir/core/collective.h"
#include "ir/sharding/shards.h"
#include "runtime/client/observer.h"
#include "runtime/client/wait.h"
#include "runtime/target/dump.h"
#include "runtime/target/rewrite.h"
#include "runtime/target/routine.h"

// ---- Programs for several devices of this process

static sy_error *plan_shards(sy_device *device, const sy_type *type, const sy_sharding *sharding, int cores,
                             bool splits, sy_sharded_value *out) {
  if (sharding->ncuts) return sy_errorf(SY_UNIMPLEMENTED, "its sharding must be an mhlo.sharding");
  SY_TRY(sy_sharding_check(sharding, type, cores));
  *out = (sy_sharded_value){sy_sharding_part(sharding, type, cores, 0, NULL), sy_sharding_parts(sharding), NULL};
  if (out->nshards == 1) return NULL;
  sy_module *module = NULL;
  SY_TRY(sy_module_create(&module));
  (splits ? sy_build_split : sy_build_join)(sy_module_main(module), type, sharding);
  const sy_program_source source = {.module = module, .label = splits ? "cut" : "join"};
  sy_error *error = sy_program_compile_verbatim(device, &source, &out->converter);
  sy_module_destroy(module);
  return error;
}

static sy_device *find_device(const sy_client *client, int64_t id) {
  for (int i = 0; i < client->ndevices; i++) {
    if (client->devices[i].id == id) return &client->devices[i];
  }
  return NULL;
}

// Sets program->replicas, unless the module has no placement or one with devices of other processes.
static sy_error *plan_replicas(sy_program *program, const sy_module *module) {
  const sy_client *client = program->device->client;
  const sy_placement *placement = sy_module_placement(module);
  int count = placement->replicas * placement->cores, nvalues = program->nparams + program->nresults;
  bool local = count > 0 && count <= SY_MAX_REPLICAS;
  for (int i = 0; local && i < count; i++) local = find_device(client, placement->devices[i]) != NULL;
  if (!local) return NULL;
  // XLA would notice a wrong group only while running.
  SY_TRY(sy_collectives_check(sy_module_main(module), placement->replicas, placement->cores));
  sy_replicas *r = program->replicas = calloc(1, sizeof *r + (size_t)nvalues * sizeof *r->values);
  if (!r) return sy_out_of_memory();
  r->replicas = placement->replicas;
  r->cores = placement->cores;
  r->nvalues = nvalues;
  for (int i = 0; i < count; i++) r->devices[i] = find_device(client, placement->devices[i]);
  for (int i = 0; i < nvalues; i++) {
    bool is_param = i < program->nparams;
    int index = is_param ? i : i - program->nparams;
    const sy_sharding *sharding = sy_sharding_at(is_param ? placement->params : placement->results, index);
    sy_error *error =
        plan_shards(program->device, &program->values[i].type, sharding, r->cores, is_param, &r->values[i]);
    SY_TRY(sy_error_context(error, "%s %d", is_param ? "input" : "output", index));
  }
  return NULL;
}

// ---- Getting an executable

static sy_error *call_compiler(sy_program *program, const sy_executable_key *key) {
  const sy_device *device = program->device;
  PJRT_Program source = {.struct_size = PJRT_Program_STRUCT_SIZE,
                         .code = (char *)key->text.data,
                         .code_size = key->text.size,
                         .format = "mlir",
                         .format_size = strlen("mlir")};
  PJRT_Client_Compile_Args args =
      SY_ARGS(PJRT_Client_Compile, .client = device->client->handle, .program = &source,
              .compile_options = key->options.data, .compile_options_size = key->options.size);
  SY_TRY(SY_CALL(device->api, PJRT_Client_Compile, &args));
  program->handle = args.executable;
  return NULL;
}

static sy_proto options_of(const sy_program *program, const sy_placement *placement, sy_tuning tuning) {
  return sy_compile_options(&program->device->client->target, program->device->id, placement, tuning, program->options);
}

static bool load(sy_program *program, sy_bytes text, const sy_proto *options) {
  const sy_executable_key key = {program->device->description, {options->bytes, options->length}, text};
  program->handle = sy_disk_cache_load(&program->device->client->disk_cache, &key);
  return program->handle != NULL;
}

// A program that goes to the device's compilers is counted as it is handed over. The backlog may be waiting for it.
static sy_error *load_or_compile(sy_program *program, sy_bytes text, const sy_placement *placement, sy_tuning tuning) {
  sy_device *device = program->device;
  const bool handed_over = program->state == SY_PROGRAM_COMPILING;
  const sy_proto options = options_of(program, placement, tuning);
  if (load(program, text, &options)) {
    if (!handed_over) sy_counter_bump(SY_COUNT_DISK_HITS);
    return NULL;
  }
  const sy_executable_key key = {device->description, {options.bytes, options.length}, text};
  sy_error *error = call_compiler(program, &key);
  if ((handed_over ? sy_device_recover_ahead : sy_device_recover)(device, error)) error = call_compiler(program, &key);
  if (error) return error;
  if (!handed_over) sy_counter_bump(SY_COUNT_COMPILES);
  sy_disk_cache_save(&device->client->disk_cache, &key, program->handle);
  return NULL;
}

// A release of the plugin may not know one of the optional flags. The process then does without them.
static sy_error *make_executable(sy_program *program, sy_bytes text, const sy_placement *placement) {
  sy_client *client = program->device->client;
  if (!client->refuses_tuning) {
    sy_error *error = load_or_compile(program, text, placement, program->tuning);
    if (!sy_refuses_tuning(&client->target, program->options, error)) return error;
    if (!atomic_exchange(&client->refuses_tuning, true))
      (void)fprintf(stderr, "systolic: compiling without the optional flags, since the plugin says: %s\n",
                    sy_error_message(error));
    sy_error_release(error);
  }
  return load_or_compile(program, text, placement, SY_UNTUNED);
}

static sy_error *dump(const sy_program *program, const sy_program_source *source) {
  const sy_target *chip = sy_device_dump_target(program->device);
  if (!chip || !sy_is_dumping()) return sy_dump_program(source->label, program->text, program->length, NULL);
  const sy_module *module = source->dumped ? source->dumped : source->module;
  char *text = NULL;
  size_t length = 0;
  SY_TRY(sy_print_for(chip, module, &text, &length));
  sy_proto options =
      sy_compile_options(chip, program->device->id, sy_module_placement(module), program->tuning, program->options);
  sy_error *error = sy_dump_program(source->label, text, length, &options);
  free(text);
  return error;
}

// Asks the plugin for the sizes of the code and the scratch memory. A figure that it does not give stays 0.
static void measure(sy_program *program) {
  const PJRT_Api *api = program->device->api;
  if (!SY_API_HAS(api, PJRT_LoadedExecutable_GetExecutable) || !SY_API_HAS(api, PJRT_Executable_Destroy)) return;
  PJRT_LoadedExecutable_GetExecutable_Args got =
      SY_ARGS(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = program->handle);
  sy_error_release(SY_CALL(api, PJRT_LoadedExecutable_GetExecutable, &got));
  if (!got.executable) return;
  PJRT_Executable_SizeOfGeneratedCodeInBytes_Args code =
      SY_ARGS(PJRT_Executable_SizeOfGeneratedCodeInBytes, .executable = got.executable);
  if (SY_API_HAS(api, PJRT_Executable_SizeOfGeneratedCodeInBytes)) {
    sy_error_release(SY_CALL(api, PJRT_Executable_SizeOfGeneratedCodeInBytes, &code));
  }
  PJRT_Executable_GetCompiledMemoryStats_Args stats =
      SY_ARGS(PJRT_Executable_GetCompiledMemoryStats, .executable = got.executable);
  const sy_target *target = &program->device->client->target;
  if ((target->overcommits || target->fails_after_donating) &&
      SY_API_HAS(api, PJRT_Executable_GetCompiledMemoryStats)) {
    sy_error_release(SY_CALL(api, PJRT_Executable_GetCompiledMemoryStats, &stats));
  }
  sy_error_release(SY_DO(api, PJRT_Executable_Destroy, .executable = got.executable));
  program->code_bytes = sy_max64(code.size_in_bytes, 0);
  program->scratch_bytes = sy_max64(stats.temp_size_in_bytes, 0);
}

// The host plugin keeps its plan in blocks that double in size. XLA keeps its own form of the program, and a loader for
// the code; its CPU plugin was measured at 150 KiB a program, and 20 to 150 bytes for each byte of text.
int64_t sy_program_bytes(const sy_program *program) {
  int64_t text = (int64_t)program->length, code = program->code_bytes;
  int64_t own = (int64_t)(sizeof *program + (size_t)(program->nparams + program->nresults) * sizeof *program->values);
  bool on_host = program->device->client->target.kind == SY_TARGET_HOST;
  return own + text + (on_host ? (4 << 10) + 2 * code : (160 << 10) + 64 * text + code);
}

// ---- The life of a program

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
  for (int i = 0; program->replicas && i < program->replicas->nvalues; i++)
    sy_program_release(program->replicas->values[i].converter);
  free(program->replicas);
  sy_error_release(program->failure);
  free(program->retreat.text);
  free(program->text);
  free(program->device_ids);
  free(program);
}

// The text for XLA's CPU plugin may declare an array of bf16 or fp8 as integers, so the types are compared too.
static bool same_program(const sy_program *a, const sy_program *b) {
  bool same = a->options == b->options && a->length == b->length && memcmp(a->text, b->text, a->length) == 0 &&
              a->ndevices == b->ndevices;
  for (int i = 0; same && i < a->ndevices; i++) same = a->device_ids[i] == b->device_ids[i];
  for (int i = 0; same && i < a->nparams + a->nresults; i++) same = a->values[i].type.dtype == b->values[i].type.dtype;
  return same;
}

// Gives a reference to the live program with the same text, if there is one. Otherwise, with `lists`, this one is
// listed for sharing. One that cannot be listed works all the same.
static sy_program *share(sy_program *program, bool lists) {
  sy_device *device = program->device;
  pthread_mutex_lock(&device->programs_lock);
  sy_program *live = sy_map_find(&device->programs, &program->hash, sizeof program->hash);
  if (live && sy_program_failed(live)) {
    sy_map_remove(&device->programs, &program->hash, sizeof program->hash);
    live = NULL;
  }
  if (!live && lists) sy_error_release(sy_map_put(&device->programs, &program->hash, sizeof program->hash, program));
  if (live && !same_program(live, program)) live = NULL;
  if (live) live->references++;
  pthread_mutex_unlock(&device->programs_lock);
  return live;
}

static sy_error *identify(sy_program *program, const sy_placement *placement) {
  program->hash = sy_hash(program->text, program->length, (uintptr_t)program->options);
  if (!placement->devices) return NULL;
  program->ndevices = placement->replicas * placement->cores;
  size_t bytes = (size_t)program->ndevices * sizeof *program->device_ids;
  program->device_ids = malloc(bytes);
  if (!program->device_ids) return sy_out_of_memory();
  memcpy(program->device_ids, placement->devices, bytes);
  program->hash = sy_hash(program->device_ids, bytes, program->hash);
  return NULL;
}

static sy_bytes text_of(const sy_program *program) { return (sy_bytes){program->text, program->length}; }

sy_error *sy_program_build(sy_program *program) {
  sy_error *error = make_executable(program, text_of(program), NULL);
  sy_retreat *retreat = &program->retreat;
  if (error && retreat->text) {
    sy_error *refusal = error;
    error = make_executable(program, (sy_bytes){retreat->text, retreat->length}, NULL);
    if (!error) sy_note_retreat(program->device, retreat->kernel, retreat->calls, refusal);
    sy_error_release(refusal);
  }
  free(retreat->text);
  retreat->text = NULL;
  if (!error) measure(program);
  return sy_error_context(error, "compiling %s", program->label);
}

// No lock of the runtime's is held while compiling, so another thread may get there first.
static sy_error *compile_here(sy_program *program, const sy_module *module, sy_program **live) {
  sy_count_compiling(1);
  sy_error *error = plan_replicas(program, module);
  if (!error) error = make_executable(program, text_of(program), sy_module_placement(module));
  sy_count_compiling(-1);
  SY_TRY(sy_error_context(error, "compiling %s", program->label));
  measure(program);
  *live = share(program, true);
  return NULL;
}

// Loading from the disk cache is quick, and is done at once.
static sy_error *hand_over(sy_program *program, const sy_program_source *source, bool waits, sy_program **live) {
  const sy_client *client = program->device->client;
  const sy_proto options = options_of(program, NULL, client->refuses_tuning ? SY_UNTUNED : program->tuning);
  sy_count_compiling(1);
  const bool loaded = load(program, text_of(program), &options);
  sy_count_compiling(-1);
  if (loaded) {
    measure(program);
  } else if (!waits && source->plain) {
    program->retreat = (sy_retreat){.kernel = source->kernel, .calls = source->kernel_calls};
    SY_TRY(sy_print_for(&client->target, source->plain, &program->retreat.text, &program->retreat.length));
  }
  sy_counter_bump(loaded ? SY_COUNT_DISK_HITS : SY_COUNT_COMPILES);
  if (!loaded) program->state = SY_PROGRAM_COMPILING;
  *live = share(program, true);
  if (!loaded && !*live) sy_compilers_add(program);
  return NULL;
}

// The caller waits for whatever might fail: a program that the plugin may refuse, one with the user's own options, and
// one that may not find memory.
static bool must_wait(const sy_program *program, const sy_program_source *source) {
  const sy_target *target = &program->device->client->target;
  if (!source->in_background || !target->compile_threads || source->options || program->ndevices) return true;
  if (sy_current_observer() || !sy_is_routine(target, sy_module_main(source->plain ? source->plain : source->module)))
    return true;
  return program->new_bytes + sy_largest_value(sy_module_main(source->module)) >= sy_device_room(program->device);
}

// A thread that could be interrupted has the program compiled by another. Under a ulimit there may be no addresses left
// for one.
static sy_error *find_or_compile(sy_program *program, const sy_program_source *source, sy_program **live) {
  const sy_target *target = &program->device->client->target;
  SY_TRY(sy_print_for(target, source->module, &program->text, &program->length));
  SY_TRY(identify(program, sy_module_placement(source->module)));
  const bool waits = must_wait(program, source);
  *live = share(program, false);
  if (!*live) {
    SY_TRY(dump(program, source));
    const bool yields =
        source->held && target->compile_threads && !program->ndevices && sy_address_limit() == INT64_MAX;
    SY_TRY(!waits || yields ? hand_over(program, source, waits, live) : compile_here(program, source->module, live));
  }
  sy_program *chosen = *live ? *live : program;
  return waits && chosen->state != SY_PROGRAM_READY ? sy_program_await(chosen, source->held) : NULL;
}

static sy_tuning tuning_of(const sy_target *target, const sy_program_source *source) {
  if (!source->eager) return SY_TUNE_FOR_GRAPH;
  const bool routine = target->kind != SY_TARGET_HOST && sy_is_routine(target, sy_module_main(source->module));
  return routine ? SY_TUNE_FOR_ROUTINE : SY_TUNE_FOR_EAGER;
}

sy_error *sy_program_compile_verbatim(sy_device *device, const sy_program_source *source, sy_program **out) {
  SY_TRY(sy_device_check(device));
  SY_TRY(sy_module_check(source->module));
  sy_program *program = describe(device, sy_module_main(source->module)), *live = NULL;
  if (!program) return sy_out_of_memory();
  program->options = source->options;
  program->tuning = tuning_of(&device->client->target, source);
  (void)snprintf(program->label, sizeof program->label, "%s", source->label ? source->label : "a program");
  sy_error *error = find_or_compile(program, source, &live);
  if (!error) *out = live ? live : program;
  if (error || live) sy_program_release(program);
  if (error) sy_program_release(live);
  return error;
}

bool sy_program_failed(const sy_program *program) { return program->state == SY_PROGRAM_FAILED; }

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
