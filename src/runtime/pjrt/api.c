#include "runtime/pjrt/api.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/map.h"
#include "runtime/system/files.h"

enum { OLDEST_MINOR_VERSION = 29 }; // from here on, a plugin takes argument structs that are longer than its own

#define NEEDED_FUNCTIONS(X)            \
  X(PJRT_Error_Destroy)                \
  X(PJRT_Error_Message)                \
  X(PJRT_Error_GetCode)                \
  X(PJRT_Plugin_Initialize)            \
  X(PJRT_Event_Destroy)                \
  X(PJRT_Event_IsReady)                \
  X(PJRT_Event_Await)                  \
  X(PJRT_Event_OnReady)                \
  X(PJRT_Client_Create)                \
  X(PJRT_Client_Destroy)               \
  X(PJRT_Client_PlatformName)          \
  X(PJRT_Client_PlatformVersion)       \
  X(PJRT_Client_AddressableDevices)    \
  X(PJRT_Client_LookupDevice)          \
  X(PJRT_Client_Compile)               \
  X(PJRT_Client_BufferFromHostBuffer)  \
  X(PJRT_DeviceDescription_Id)         \
  X(PJRT_DeviceDescription_Attributes) \
  X(PJRT_DeviceDescription_Kind)       \
  X(PJRT_Device_GetDescription)        \
  X(PJRT_LoadedExecutable_Destroy)     \
  X(PJRT_LoadedExecutable_Execute)     \
  X(PJRT_Buffer_CopyToDevice)          \
  X(PJRT_Buffer_Destroy)               \
  X(PJRT_Buffer_ToHostBuffer)

static sy_code known_code(PJRT_Error_Code code) {
  switch ((int)code) {
  case SY_INVALID:
  case SY_NOT_FOUND:
  case SY_EXHAUSTED:
  case SY_FAILED_PRECONDITION:
  case SY_OUT_OF_RANGE:
  case SY_UNIMPLEMENTED:
  case SY_UNAVAILABLE: return (sy_code)code;
  default: return SY_INTERNAL;
  }
}

static void destroy_error(const PJRT_Api *api, PJRT_Error *error) {
  if (error) api->PJRT_Error_Destroy(&SY_ARGS(PJRT_Error_Destroy, .error = error));
}

sy_error *sy_api_error(const PJRT_Api *api, PJRT_Error *error) {
  PJRT_Error_Message_Args text = SY_ARGS(PJRT_Error_Message, .error = error, .message = "");
  PJRT_Error_GetCode_Args code = SY_ARGS(PJRT_Error_GetCode, .error = error);
  api->PJRT_Error_Message(&text);
  destroy_error(api, api->PJRT_Error_GetCode(&code));
  sy_error *ours = sy_errorf(known_code(code.code), "%.*s", (int)text.message_size, text.message);
  destroy_error(api, error);
  return ours;
}

bool sy_event_ready(const PJRT_Api *api, PJRT_Event *event) {
  PJRT_Event_IsReady_Args args = SY_ARGS(PJRT_Event_IsReady, .event = event, .is_ready = !event);
  if (event) destroy_error(api, api->PJRT_Event_IsReady(&args));
  return args.is_ready;
}

sy_error *sy_event_finish(const PJRT_Api *api, PJRT_Event *event) {
  if (!event) return NULL;
  sy_error *error = SY_DO(api, PJRT_Event_Await, .event = event);
  destroy_error(api, api->PJRT_Event_Destroy(&SY_ARGS(PJRT_Event_Destroy, .event = event)));
  return error;
}

const PJRT_Extension_Base *sy_api_extension(const PJRT_Api *api, PJRT_Extension_Type type, size_t bytes) {
  return sy_pjrt_extension(api->extension_start, type, bytes);
}

static sy_error *check_table(const PJRT_Api *api) {
  if (!api || api->struct_size < offsetof(PJRT_Api, PJRT_Error_Destroy)) {
    return sy_errorf(SY_FAILED_PRECONDITION, "it gives no table of functions");
  }
  int major = api->pjrt_api_version.major_version, minor = api->pjrt_api_version.minor_version;
  if (major != PJRT_API_MAJOR || minor < OLDEST_MINOR_VERSION) {
    return sy_errorf(SY_FAILED_PRECONDITION, "it has PJRT API %d.%d, but Systolic needs %d.%d or a later %d.x", major,
                     minor, PJRT_API_MAJOR, OLDEST_MINOR_VERSION, PJRT_API_MAJOR);
  }
#define NEED(name) \
  if (!SY_API_HAS(api, name)) return sy_errorf(SY_FAILED_PRECONDITION, "it lacks %s", #name);
  NEEDED_FUNCTIONS(NEED)
#undef NEED
  return NULL;
}

// A plugin is initialized once, however many clients it serves.
static sy_error *initialize(const PJRT_Api *api) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static sy_map done;
  uintptr_t key = (uintptr_t)api;
  sy_error *error = NULL;
  pthread_mutex_lock(&lock);
  if (!sy_map_find(&done, &key, sizeof key)) {
    error = SY_DO(api, PJRT_Plugin_Initialize, .extension_start = NULL);
    if (!error) error = sy_map_put(&done, &key, sizeof key, &done);
  }
  pthread_mutex_unlock(&lock);
  return error;
}

static bool load_from_wheel(const sy_search *search, const char *wheel, const char *prefix) {
  char folder[SY_PATH_BYTES], path[SY_PATH_BYTES];
  for (int i = 0; i < search->nfolders; i++) {
    if (!sy_format_path(folder, "%s/nvidia/%s/lib", search->folders[i], wheel)) continue;
    if (sy_find_in_folder(folder, prefix, path) && dlopen(path, RTLD_LAZY)) return true;
  }
  return false;
}

// The CUDA plugin opens NVIDIA's libraries by name, which finds those in wheels only if they are loaded already. One
// that no wheel has is left to the system's search path.
static void load_nvidia_libraries(const sy_search *search, const sy_plugin *plugin) {
  static const struct {
    const char *wheel, *prefix;
  } libraries[] = {
      // Each library comes after those that it links to.
      {"cuda_runtime", "libcudart.so."}, {"nvjitlink", "libnvJitLink.so."},  {"cuda_nvrtc", "libnvrtc.so."},
      {"cublas", "libcublasLt.so."},     {"cublas", "libcublas.so."},        {"cusparse", "libcusparse.so."},
      {"cusolver", "libcusolver.so."},   {"cufft", "libcufft.so."},          {"cuda_cupti", "libcupti.so."},
      {"nccl", "libnccl.so."},           {"nvshmem", "libnvshmem_host.so."}, {"cudnn", "libcudnn.so."},
  };
  bool shared_folder = strstr(plugin->library, "/xla_cuda13/"); // where most wheels of CUDA 13 install
  for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
    if (shared_folder && load_from_wheel(search, "cu13", libraries[i].prefix)) continue;
    load_from_wheel(search, libraries[i].wheel, libraries[i].prefix);
  }
}

sy_error *sy_api_load(const sy_search *search, const sy_plugin *plugin, const PJRT_Api **out) {
  if (plugin->kind == SY_PLUGIN_CUDA) load_nvidia_libraries(search, plugin);
  void *library = dlopen(plugin->library, RTLD_LAZY | RTLD_LOCAL);
  if (!library) return sy_errorf(SY_FAILED_PRECONDITION, "%s", dlerror());
  const PJRT_Api *(*get_api)(void) = (const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi");
  if (!get_api) return sy_errorf(SY_FAILED_PRECONDITION, "it has no GetPjrtApi, so it is not a PJRT plugin");
  *out = get_api();
  SY_TRY(check_table(*out));
  return initialize(*out);
}
