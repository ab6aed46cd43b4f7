#include "runtime/pjrt/create.h"

#include <stdlib.h>

#include "base/variable.h"
#include "runtime/discovery/rendezvous.h"
#include "runtime/discovery/tpu_rank.h"

enum { MOST_CHIPS = 256, MOST_OPTIONS = 5, TPU_LAUNCHES_IN_FLIGHT = 32 };

// XLA's default would leave a quarter of a GPU unused. The rest is for cuDNN, NCCL and the loaded kernels.
static const float gpu_memory_fraction = 0.95F;

typedef struct request {
  PJRT_Client_Create_Args args;
  PJRT_NamedValue options[MOST_OPTIONS];
  int64_t gpu;
} request;

static PJRT_NamedValue *add(request *r, const char *name, PJRT_NamedValue_Type type) {
  PJRT_NamedValue *option = &r->options[r->args.num_options++];
  *option = (PJRT_NamedValue){PJRT_NamedValue_STRUCT_SIZE, NULL, name, strlen(name), type, .value_size = 1};
  return option;
}

// Each rank is a node with one GPU. If the launcher shows a rank only its own GPU, the number of that GPU is 0.
static void ask_for_gpu(request *r) {
  add(r, "preallocate", PJRT_NamedValue_kBool)->bool_value = false; // or it takes most of the memory at once
  add(r, "memory_fraction", PJRT_NamedValue_kFloat)->float_value = gpu_memory_fraction;
  sy_rank self;
  if (!sy_rank_read(&self)) return;
  const char *visible = sy_variable("CUDA_VISIBLE_DEVICES");
  r->gpu = visible && !strchr(visible, ',') ? 0 : self.local_rank;
  add(r, "visible_devices", PJRT_NamedValue_kInt64List)->int64_array_value = &r->gpu;
  add(r, "node_id", PJRT_NamedValue_kInt64)->int64_value = self.rank;
  add(r, "num_nodes", PJRT_NamedValue_kInt64)->int64_value = self.size;
  sy_rendezvous_set_callbacks(&r->args);
}

static sy_error *ask_for_cpus(request *r) {
  const char *chips = sy_variable("SYSTOLIC_CHIPS");
  if (!chips) return NULL;
  char *end = NULL;
  int64_t count = strtoll(chips, &end, 10);
  if (*end || count < 1 || count > MOST_CHIPS) {
    return sy_errorf(SY_INVALID, "SYSTOLIC_CHIPS must be a whole number from 1 to %d, not \"%s\"", MOST_CHIPS, chips);
  }
  add(r, "cpu_device_count", PJRT_NamedValue_kInt64)->int64_value = count;
  return NULL;
}

static sy_error *create(const sy_search *search, const sy_plugin *plugin, const PJRT_Api **api, request *r) {
  SY_TRY(sy_api_load(search, plugin, api));
  return SY_CALL(*api, PJRT_Client_Create, &r->args);
}

static sy_error *create_on_tpu(const sy_search *search, const sy_plugin *plugin, const PJRT_Api **api, request *r) {
  sy_tpu_host host = sy_tpu_host_find(search);
  if (!host.chip) return sy_errorf(SY_UNAVAILABLE, "the TPU chips have gone");
  SY_TRY(sy_claim_tpu_for_rank(&host));
  add(r, "max_inflight_computations", PJRT_NamedValue_kInt64)->int64_value = TPU_LAUNCHES_IN_FLIGHT;
  return sy_tpu_advise(search, create(search, plugin, api, r));
}

sy_error *sy_plugin_open(const sy_search *search, const sy_plugin *plugin, const PJRT_Api **api, PJRT_Client **out) {
  request r = {.args = SY_ARGS(PJRT_Client_Create, .create_options = r.options)};
  if (plugin->kind == SY_PLUGIN_CUDA) ask_for_gpu(&r);
  if (strstr(plugin->library, "xla_cpu_pjrt")) SY_TRY(ask_for_cpus(&r));
  SY_TRY((plugin->kind == SY_PLUGIN_TPU ? create_on_tpu : create)(search, plugin, api, &r));
  *out = r.args.client;
  return NULL;
}
