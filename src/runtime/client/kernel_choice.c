// Decides which kernels a program gets. An attention kernel serves only once it has agreed with the plain lowering on
// this device. Wherever it does not serve, the plain lowering does, with a count and one line on stderr for each
// reason.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/client/program.h"
#include "runtime/kernels/substitute.h"
#include "runtime/target/dump.h"

typedef struct chooser {
  sy_substitution substitution;
  sy_device *device; // NULL for the dump target, on which nothing can be proved
  int admitted, declined;
} chooser;

static void warn_once(const char *kernel, const char *reason) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static sy_map said;
  pthread_mutex_lock(&lock);
  if (!sy_map_find(&said, reason, strlen(reason))) {
    (void)fprintf(stderr, "systolic: the slower plain attention serves in place of %s: %s\n", kernel, reason);
    sy_error_release(sy_map_put(&said, reason, strlen(reason), &said));
  }
  pthread_mutex_unlock(&lock);
}

// ---- The proof

// The result is read without sy_transfer_finish, which would also take a failure that the user's work has yet to
// report.
static sy_error *run_proof(sy_program *program, float *difference) {
  float *noise = malloc(SY_PROOF_NOISE * sizeof *noise);
  if (!noise) return sy_out_of_memory();
  sy_fill_proof_noise(noise);
  sy_buffer *input = NULL, *result = NULL;
  PJRT_Event *copied = NULL;
  sy_error *error = sy_buffer_upload(program->device, &program->values[0].type, noise, &input);
  if (!error) error = sy_program_launch_ahead(program, &input, &result);
  if (!error) error = sy_buffer_start_copy(result, difference, &copied);
  if (!error) error = sy_event_finish(program->device->api, copied);
  sy_buffer_release(result);
  sy_buffer_release(input);
  free(noise);
  return error;
}

static sy_error *prove(const chooser *c, sy_attention_variant variant) {
  const sy_substitution *how = &c->substitution;
  sy_module *module = NULL;
  SY_TRY(sy_module_create(&module));
  sy_kernel_builder builder = {how->target, .interprets = how->interprets, .small_blocks = true};
  sy_build_proof(module, how->kernel, &builder, variant);
  sy_map_clear(&builder.functions, NULL);
  sy_program *program = NULL;
  float difference = 0;
  const sy_program_source source = {.module = module, .label = "attention_proof"};
  sy_error *error = sy_program_compile_verbatim(c->device, &source, &program);
  if (!error) error = run_proof(program, &difference);
  sy_program_release(program);
  sy_module_destroy(module);
  if (error || difference <= sy_proof_tolerance(variant)) return error;
  return sy_errorf(SY_INTERNAL, "its results differ from the plain ones by %.2g", difference);
}

// One warning covers all the variants that fail, since they usually fail for one cause.
static bool is_proved(const chooser *c, const sy_attention_call *call) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  const sy_attention_variant variant = sy_attention_variant_of(call);
  sy_verdict *verdict = &c->device->verdicts[c->substitution.interprets][sy_attention_variant_index(variant)];
  pthread_mutex_lock(&lock);
  if (*verdict == SY_UNTRIED) {
    sy_error *error = sy_error_context(prove(c, variant), "it failed its trial on this device");
    const bool interrupted = error && sy_error_code(error) == SY_CANCELLED;
    if (!interrupted) *verdict = error ? SY_FAILED : SY_PROVED;
    if (error && !atomic_exchange(&c->device->kernel_failed, true))
      warn_once(c->substitution.kernel->name, sy_error_message(error));
    sy_error_release(error);
  }
  const bool proved = *verdict == SY_PROVED;
  pthread_mutex_unlock(&lock);
  return proved;
}

// ---- The choice

static bool admit(void *user, const sy_attention_call *call, const char *obstacle) {
  chooser *c = user;
  if (obstacle) warn_once(c->substitution.kernel->name, obstacle);
  const bool admitted = !obstacle && (!c->device || is_proved(c, call));
  ++*(admitted ? &c->admitted : &c->declined);
  return admitted;
}

static void open_chooser(chooser *c, sy_device *device, const sy_target *target, sy_attention_mode mode) {
  *c = (chooser){{target, .interprets = device && mode == SY_ATTENTION_INTERPRET, admit, c}, device, 0, 0};
  if (mode == SY_ATTENTION_PLAIN) return;
  if (target->kind == SY_TARGET_CUDA) c->substitution.kernel = &sy_cudnn_attention;
  if (target->kind == SY_TARGET_TPU || c->substitution.interprets) c->substitution.kernel = &sy_splash_attention;
}

static sy_error *compile_with(chooser *c, sy_program_source source, sy_program **out) {
  const sy_module *original = source.module;
  sy_module *substituted = NULL;
  SY_TRY(sy_substitute_kernels(source.module, &c->substitution, &substituted));
  if (c->admitted) {
    source.plain = source.module;
    source.kernel = c->substitution.kernel->name;
    source.kernel_calls = c->admitted;
  }
  if (substituted) source.module = substituted;
  // A function that JAX has exported is the user's own code, and its mistakes should be raised at the call.
  if (substituted && sy_calls_exported(sy_module_main(original))) source.in_background = false;
  sy_error *error = sy_program_compile_verbatim(c->device, &source, out);
  sy_module_destroy(substituted);
  return error;
}

void sy_note_retreat(sy_device *device, const char *kernel, int calls, const sy_error *refusal) {
  sy_counter_add(SY_COUNT_ATTENTION_KERNELS, -calls);
  sy_counter_add(SY_COUNT_ATTENTION_FALLBACKS, calls);
  if (!atomic_exchange(&device->kernel_failed, true)) warn_once(kernel, sy_error_message(refusal));
}

// A kernel that has proved itself may still be refused at another size, as when its blocks do not fit the chip. If the
// plain program fails too, the kernel was not at fault.
static sy_error *compile_or_retreat(chooser *c, const sy_program_source *source, sy_program **out) {
  sy_error *refusal = compile_with(c, *source, out);
  if (!refusal || !c->admitted || sy_error_code(refusal) == SY_CANCELLED) return refusal;
  const sy_attention_kernel *kernel = c->substitution.kernel;
  c->substitution.kernel = NULL;
  c->declined += c->admitted;
  c->admitted = 0;
  sy_error *error = compile_with(c, *source, out);
  if (!error && !atomic_exchange(&c->device->kernel_failed, true)) warn_once(kernel->name, sy_error_message(refusal));
  sy_error_release(refusal);
  return error;
}

sy_error *sy_program_compile(sy_device *device, const sy_program_source *source, sy_program **out) {
  SY_TRY(sy_device_check(device));
  SY_TRY(sy_module_check(source->module));
  const sy_user_options *options = source->options;
  const sy_attention_mode mode = options && options->sets_attention ? options->attention : device->client->attention;
  const sy_target *dump_target = sy_device_dump_target(device);
  chooser c;
  sy_module *dumped = NULL;
  sy_program_source whole = *source;
  if (dump_target && sy_is_dumping()) {
    open_chooser(&c, NULL, dump_target, mode);
    if (!whole.dumped) whole.dumped = source->module;
    SY_TRY(sy_substitute_kernels(whole.dumped, &c.substitution, &dumped));
    if (dumped) whole.dumped = dumped;
  }
  open_chooser(&c, device, sy_device_target(device), mode);
  sy_error *error = compile_or_retreat(&c, &whole, out);
  sy_module_destroy(dumped);
  while (!error && c.admitted--) sy_counter_bump(SY_COUNT_ATTENTION_KERNELS);
  while (!error && c.declined--) sy_counter_bump(SY_COUNT_ATTENTION_FALLBACKS);
  return error;
}

sy_error *sy_program_create(sy_device *device, const sy_module *module, const char *label, sy_program **out) {
  return sy_program_compile(device, &(sy_program_source){.module = module, .label = label}, out);
}
