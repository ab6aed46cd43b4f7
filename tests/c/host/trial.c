#include "trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "runtime/client/program.h"
#include "runtime/target/options.h"

static uint64_t random_state;

void random_seed(uint64_t seed) { random_state = seed * 0x9e3779b97f4a7c15U; }

int64_t random_in(int64_t low, int64_t high) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return low + (int64_t)((random_state >> 24) % (uint64_t)(high - low + 1));
}

static char *allocate(int64_t bytes) {
  void *memory = NULL;
  if (posix_memalign(&memory, SY_SCRATCH_ALIGNMENT, (size_t)sy_max64(bytes, 1))) abort();
  return memset(memory, 0xa5, (size_t)bytes);
}

void trial_open(trial *t) {
  memset(t, 0, sizeof *t);
  if (!CHECK_OK(sy_module_create(&t->module))) abort();
  t->func = sy_module_main(t->module);
}

void trial_close(trial *t) {
  for (int i = 0; i < t->ninputs; i++) free(t->inputs[i]);
  sy_module_destroy(t->module);
}

sy_node *trial_input(trial *t, sy_dtype dtype, sy_ints dims, int64_t low, int64_t high, double unit) {
  if (t->ninputs == TRIAL_ARRAYS) abort();
  sy_type type = {.dtype = dtype, .rank = dims.n};
  for (int d = 0; d < dims.n; d++) type.dims[d] = dims.v[d];
  char *data = t->inputs[t->ninputs++] = allocate(sy_type_bytes(&type));
  dtype = sy_part_dtype(dtype);
  for (int64_t i = 0; i < sy_type_bytes(&type) / sy_dtype_bytes(dtype); i++, data += sy_dtype_bytes(dtype)) {
    int64_t value = random_in(low, high);
    if (sy_is_integer(dtype)) {
      sy_store_int(dtype, value, data);
    } else {
      sy_store_double(dtype, dtype == SY_BOOL ? (double)(value & 1) : (double)value * unit, data);
    }
  }
  return sy_parameter(t->func, &type);
}

void trial_output(trial *t, sy_node *x, sy_node *donor) {
  if (t->noutputs == TRIAL_ARRAYS) abort();
  t->donors[t->noutputs] = donor;
  t->outputs[t->noutputs++] = x;
}

sy_error *trial_plan(trial *t, const sy_machine *machine, sy_plan **out) {
  if (t->func->nresults == 0) {
    sy_func_return(t->func, t->noutputs, t->outputs);
    for (int i = 0; i < t->noutputs; i++) {
      if (t->donors[i]) sy_func_donate(t->donors[i], i);
    }
  }
  return sy_plan_create(machine, t->module, out);
}

void trial_run(const trial *t, const sy_plan *plan, const sy_machine *machine, char **results) {
  char *slots[2 * TRIAL_ARRAYS + 1];
  memcpy(slots, t->inputs, sizeof t->inputs);
  for (int i = 0; i < plan->nresults; i++) {
    int64_t bytes = sy_type_bytes(&plan->results[i]);
    slots[plan->nparams + i] = results[i] = allocate(bytes);
    if (plan->reuses[i] >= 0) slots[plan->reuses[i]] = memcpy(results[i], t->inputs[plan->reuses[i]], (size_t)bytes);
  }
  char *slab = slots[plan->nparams + plan->nresults] = allocate(plan->slab_bytes);
  sy_plan_run(plan, machine, slots);
  free(slab);
}

const sy_machine *test_machine(bool threaded) {
  static sy_machine machines[2];
  sy_machine *machine = &machines[threaded];
  if (!machine->kernels) CHECK_OK(sy_kernels_select(getenv("SYSTOLIC_ISA"), &machine->kernels));
  if (threaded && !machine->pool) CHECK_OK(sy_pool_create(3, &machine->pool));
  return machine;
}

static bool run_on_host(trial *t, bool threaded, char **results) {
  sy_plan *plan;
  if (!CHECK_OK(trial_plan(t, test_machine(threaded), &plan))) return false;
  trial_run(t, plan, test_machine(threaded), results);
  sy_plan_destroy(plan);
  return true;
}

static sy_error *recompile(sy_client *client, sy_program *program, const char *source) {
  PJRT_Program code = {PJRT_Program_STRUCT_SIZE, NULL, (char *)source, strlen(source), "mlir", strlen("mlir")};
  sy_proto options = sy_compile_options(&client->target, program->device->id, NULL, SY_UNTUNED, NULL);
  PJRT_Client_Compile_Args args = SY_ARGS(PJRT_Client_Compile, .client = client->handle, .program = &code,
                                          .compile_options = options.bytes, .compile_options_size = options.length);
  SY_TRY(SY_CALL(client->api, PJRT_Client_Compile, &args));
  PJRT_LoadedExecutable *old = program->handle;
  program->handle = args.executable;
  return SY_DO(client->api, PJRT_LoadedExecutable_Destroy, .executable = old);
}

static sy_error *launch_on_xla(const trial *t, sy_program **program, sy_buffer **buffers, char **results) {
  static sy_client *client;
  if (!client) {
    setenv("SYSTOLIC_PLUGIN", XLA_CPU_PLUGIN, 1);
    setenv("SYSTOLIC_CACHE", "off", 1);
    setenv("TF_CPP_MIN_LOG_LEVEL", "2", 1);
    setenv("XLA_FLAGS",
           "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0 "
           "--xla_llvm_disable_expensive_passes=true",
           0);
    SY_TRY(sy_client_create(&(sy_search){0}, &client));
  }
  sy_device *device = sy_client_device(client, 0);
  SY_TRY(sy_program_create(device, t->module, "trial", program));
  if (t->source) SY_TRY(recompile(client, *program, t->source));
  for (int i = 0; i < t->ninputs; i++) {
    SY_TRY(sy_buffer_upload(device, &t->func->params[i]->type, t->inputs[i], &buffers[i]));
  }
  SY_TRY(sy_program_launch(*program, buffers, buffers + t->ninputs));
  for (int i = 0; i < t->noutputs; i++) {
    sy_transfer *transfer;
    results[i] = allocate(sy_type_bytes(&t->outputs[i]->type));
    SY_TRY(sy_buffer_download(buffers[t->ninputs + i], results[i], &transfer));
    SY_TRY(sy_transfer_finish(transfer));
  }
  return NULL;
}

static bool run_on_xla(const trial *t, char **results) {
  sy_program *program = NULL;
  sy_buffer *buffers[2 * TRIAL_ARRAYS] = {0};
  bool ran = CHECK_OK(launch_on_xla(t, &program, buffers, results));
  for (int i = 0; i < SY_COUNT(buffers); i++) sy_buffer_release(buffers[i]);
  sy_program_release(program);
  return ran;
}

static bool output_agrees(const trial *t, int output, const char *ours, const char *theirs, double tolerance) {
  const sy_node *node = t->outputs[output];
  sy_dtype dtype = sy_part_dtype(node->type.dtype);
  int width = sy_dtype_bytes(dtype);
  for (int64_t i = 0; i < sy_type_bytes(&node->type) / width; i++, ours += width, theirs += width) {
    if (!memcmp(ours, theirs, (size_t)width)) continue;
    double a = sy_load_double(dtype, ours), b = sy_load_double(dtype, theirs);
    bool close = (isnan(a) && isnan(b)) || a == b || (isfinite(b) && fabs(a - b) <= tolerance * (1 + fabs(b)));
    if (sy_is_float(dtype) && close) continue;
    fprintf(stderr, "output %d (%s of %s), element %" PRId64 ": %.17g, but XLA gives %.17g\n", output,
            sy_ops[node->op].name ? sy_ops[node->op].name : "result", sy_dtypes[dtype].name, i, a, b);
    return false;
  }
  return true;
}

bool trial_agrees(trial *t, double tolerance) {
  char *alone[TRIAL_ARRAYS] = {0}, *threaded[TRIAL_ARRAYS] = {0}, *referee[TRIAL_ARRAYS] = {0};
  bool ran = run_on_host(t, false, alone) && run_on_host(t, true, threaded) && run_on_xla(t, referee);
  bool agrees = ran;
  for (int i = 0; i < t->noutputs; i++) {
    if (ran && alone[i] && threaded[i] && referee[i]) {
      agrees &= CHECK(!memcmp(alone[i], threaded[i], (size_t)sy_type_bytes(&t->outputs[i]->type)));
      agrees &= output_agrees(t, i, alone[i], referee[i], tolerance);
    }
    free(alone[i]);
    free(threaded[i]);
    free(referee[i]);
  }
  trial_close(t);
  return agrees;
}

trial_cost trial_measure(trial *t, sy_node *result, sy_node *donor, double tolerance) {
  trial_output(t, result, donor);
  sy_plan *plan;
  if (!CHECK_OK(trial_plan(t, test_machine(false), &plan))) abort();
  trial_cost found = {plan->nsteps, plan->slab_bytes, plan->own_bytes, plan->reuses[0] >= 0};
  sy_plan_destroy(plan);
  CHECK(trial_agrees(t, tolerance));
  return found;
}
