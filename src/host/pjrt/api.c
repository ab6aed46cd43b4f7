// The table of calls, and errors. A call that the plugin does not offer returns UNIMPLEMENTED with its own name. XLA's
// client aborts the process on an error from some calls, so those that JAX reaches do not fail.
#include "host/pjrt/api.h"

#include "host/pjrt/link.h"
#include "ir/read/read.h"

#define REFUSED_CALLS(X)                                  \
  X(PJRT_AsyncHostToDeviceTransferManager_AddMetadata)    \
  X(PJRT_AsyncHostToDeviceTransferManager_BufferCount)    \
  X(PJRT_AsyncHostToDeviceTransferManager_BufferSize)     \
  X(PJRT_AsyncHostToDeviceTransferManager_Destroy)        \
  X(PJRT_AsyncHostToDeviceTransferManager_Device)         \
  X(PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer) \
  X(PJRT_AsyncHostToDeviceTransferManager_SetBufferError) \
  X(PJRT_AsyncHostToDeviceTransferManager_TransferData)   \
  X(PJRT_Buffer_CopyRawToHost)                            \
  X(PJRT_Buffer_DecreaseExternalReferenceCount)           \
  X(PJRT_Buffer_IncreaseExternalReferenceCount)           \
  X(PJRT_Buffer_OpaqueDeviceMemoryDataPointer)            \
  X(PJRT_Client_CreateAliasBuffer)                        \
  X(PJRT_Client_CreateBuffersForAsyncHostToDevice)        \
  X(PJRT_Client_CreateUninitializedBuffer)                \
  X(PJRT_Client_CreateViewOfDeviceBuffer)                 \
  X(PJRT_Client_DmaMap)                                   \
  X(PJRT_Client_DmaUnmap)                                 \
  X(PJRT_Client_FulfillAliasBuffer)                       \
  X(PJRT_Client_TopologyDescription)                      \
  X(PJRT_Compile)                                         \
  X(PJRT_CopyToDeviceStream_AddChunk)                     \
  X(PJRT_CopyToDeviceStream_CurrentBytes)                 \
  X(PJRT_CopyToDeviceStream_Destroy)                      \
  X(PJRT_CopyToDeviceStream_GranuleSize)                  \
  X(PJRT_CopyToDeviceStream_TotalBytes)                   \
  X(PJRT_ExecuteContext_Create)                           \
  X(PJRT_ExecuteContext_Destroy)                          \
  X(PJRT_LoadedExecutable_Fingerprint)                    \
  X(PJRT_TopologyDescription_Attributes)                  \
  X(PJRT_TopologyDescription_Create)                      \
  X(PJRT_TopologyDescription_Deserialize)                 \
  X(PJRT_TopologyDescription_Destroy)                     \
  X(PJRT_TopologyDescription_GetDeviceDescriptions)       \
  X(PJRT_TopologyDescription_PlatformName)                \
  X(PJRT_TopologyDescription_PlatformVersion)             \
  X(PJRT_TopologyDescription_Serialize)

static void destroy_error(PJRT_Error_Destroy_Args *args) { sy_error_release((sy_error *)args->error); }

static void describe_error(PJRT_Error_Message_Args *args) {
  sy_answer_text(sy_error_message((const sy_error *)args->error), &args->message, &args->message_size);
}

sy_error *sy_host_error_code(PJRT_Error_GetCode_Args *args) {
  args->code = (PJRT_Error_Code)sy_error_code((const sy_error *)args->error);
  return NULL;
}

sy_error *sy_host_initialize(PJRT_Plugin_Initialize_Args *args) {
  (void)args;
  return NULL;
}

sy_error *sy_host_plugin_attributes(PJRT_Plugin_Attributes_Args *args) {
  static const char name[] = "stablehlo_current_version"; // JAX writes its bytecode for no later release
  static const PJRT_NamedValue attribute = {PJRT_NamedValue_STRUCT_SIZE,
                                            NULL,
                                            name,
                                            sizeof name - 1,
                                            PJRT_NamedValue_kInt64List,
                                            .int64_array_value = sy_newest_stablehlo,
                                            .value_size = SY_COUNT(sy_newest_stablehlo)};
  args->attributes = &attribute;
  args->num_attributes = 1;
  return NULL;
}

static PJRT_Error *too_short(const char *call, size_t given, size_t needed) {
  return (PJRT_Error *)sy_errorf(SY_INVALID, "%s: its arguments have a struct_size of %zu, and API %d.%d needs %zu",
                                 call, given, PJRT_API_MAJOR, PJRT_API_MINOR, needed);
}

#define DEFINE_OFFERED(call, function)                                     \
  static PJRT_Error *entry_##call(call##_Args *args) {                     \
    if (args->struct_size < call##_Args_STRUCT_SIZE)                       \
      return too_short(#call, args->struct_size, call##_Args_STRUCT_SIZE); \
    return (PJRT_Error *)function(args);                                   \
  }
SY_OFFERED_CALLS(DEFINE_OFFERED)

#define DEFINE_REFUSED(call)                                                                         \
  static PJRT_Error *entry_##call(call##_Args *args) {                                               \
    (void)args;                                                                                      \
    return (PJRT_Error *)sy_errorf(SY_UNIMPLEMENTED, "%s is not offered by the host plugin", #call); \
  }
REFUSED_CALLS(DEFINE_REFUSED)

#define OFFERED_SLOT(call, function) .call = entry_##call,
#define REFUSED_SLOT(call) .call = entry_##call,

const PJRT_Api *sy_host_api(void) {
  static sy_pjrt_link_extension link = {{sizeof link, SY_PJRT_EXTENSION_LINK, NULL}, sy_host_link, sy_host_unlink};
  static PJRT_Extension_Base kernels = {sizeof kernels, SY_PJRT_EXTENSION_KERNELS, &link.base};
  static sy_pjrt_trim_extension trim = {{sizeof trim, SY_PJRT_EXTENSION_TRIM, &kernels}, sy_host_trim};
  static const PJRT_Api api = {.struct_size = PJRT_Api_STRUCT_SIZE,
                               .extension_start = &trim.base,
                               .pjrt_api_version = {PJRT_Api_Version_STRUCT_SIZE, NULL, PJRT_API_MAJOR, PJRT_API_MINOR},
                               .PJRT_Error_Destroy = destroy_error,
                               .PJRT_Error_Message = describe_error,
                               SY_OFFERED_CALLS(OFFERED_SLOT) REFUSED_CALLS(REFUSED_SLOT)};
  return &api;
}
