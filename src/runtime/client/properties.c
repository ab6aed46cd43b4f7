// Collects what a plugin says about a device, as text.
#include <inttypes.h>
#include <stdio.h>

#include "runtime/client/state.h"

static const char *copy_text(sy_arena *arena, const char *text, size_t length) {
  char *copy = sy_arena_zalloc(arena, length + 1);
  return copy && length ? memcpy(copy, text, length) : copy;
}

static const char *list_text(sy_arena *arena, const int64_t *values, size_t count) {
  enum { WIDEST = 22 }; // a comma, a sign, the digits and a NUL
  char *text = sy_arena_zalloc(arena, count * WIDEST + 1), *at = text;
  for (size_t i = 0; text && i < count; i++) at += snprintf(at, WIDEST, "%s%" PRId64, i ? "," : "", values[i]);
  return text;
}

static const char *value_text(sy_arena *arena, const PJRT_NamedValue *value) {
  char number[32];
  switch (value->type) {
  case PJRT_NamedValue_kString: return copy_text(arena, value->string_value, value->value_size);
  case PJRT_NamedValue_kInt64: return list_text(arena, &value->int64_value, 1);
  case PJRT_NamedValue_kInt64List: return list_text(arena, value->int64_array_value, value->value_size);
  case PJRT_NamedValue_kFloat:
    return copy_text(arena, number, (size_t)snprintf(number, sizeof number, "%g", value->float_value));
  case PJRT_NamedValue_kBool: return value->bool_value ? "true" : "false";
  default: return "";
  }
}

static sy_error *add(sy_device *device, const char *name, const char *value) {
  if (!name || !value) return sy_out_of_memory();
  device->properties[device->nproperties++] = (sy_property){name, value};
  return NULL;
}

enum { COMMON_PROPERTIES = 4 };

static sy_error *add_common(sy_device *device, PJRT_DeviceDescription *description) {
  const PJRT_Api *api = device->api;
  sy_client *client = device->client;
  PJRT_Client_PlatformName_Args name = SY_ARGS(PJRT_Client_PlatformName, .client = client->handle);
  SY_TRY(SY_CALL(api, PJRT_Client_PlatformName, &name));
  SY_TRY(add(device, "platform", copy_text(&client->arena, name.platform_name, name.platform_name_size)));

  PJRT_Client_PlatformVersion_Args version = SY_ARGS(PJRT_Client_PlatformVersion, .client = client->handle);
  SY_TRY(SY_CALL(api, PJRT_Client_PlatformVersion, &version));
  SY_TRY(add(device, "platform_version",
             copy_text(&client->arena, version.platform_version, version.platform_version_size)));

  char text[32];
  int length =
      snprintf(text, sizeof text, "%d.%d", api->pjrt_api_version.major_version, api->pjrt_api_version.minor_version);
  SY_TRY(add(device, "api_version", copy_text(&client->arena, text, (size_t)length)));

  PJRT_DeviceDescription_Kind_Args kind = SY_ARGS(PJRT_DeviceDescription_Kind, .device_description = description);
  SY_TRY(SY_CALL(api, PJRT_DeviceDescription_Kind, &kind));
  return add(device, "device_kind", copy_text(&client->arena, kind.device_kind, kind.device_kind_size));
}

static sy_error *join_properties(sy_device *device) {
  size_t size = 0;
  for (int i = 0; i < device->nproperties; i++)
    size += strlen(device->properties[i].name) + strlen(device->properties[i].value) + 2;
  char *text = sy_arena_zalloc(&device->client->arena, size), *at = text;
  if (!text) return sy_out_of_memory();
  for (int i = 0; i < device->nproperties; i++) { // each name and value keeps its NUL
    at = stpcpy(at, device->properties[i].name) + 1;
    at = stpcpy(at, device->properties[i].value) + 1;
  }
  device->description = (sy_bytes){text, size};
  return NULL;
}

sy_error *sy_device_describe(sy_device *device) {
  const PJRT_Api *api = device->api;
  sy_arena *arena = &device->client->arena;
  PJRT_Device_GetDescription_Args get = SY_ARGS(PJRT_Device_GetDescription, .device = device->handle);
  SY_TRY(SY_CALL(api, PJRT_Device_GetDescription, &get));
  PJRT_DeviceDescription_Id_Args id = SY_ARGS(PJRT_DeviceDescription_Id, .device_description = get.device_description);
  SY_TRY(SY_CALL(api, PJRT_DeviceDescription_Id, &id));
  device->id = id.id;

  PJRT_DeviceDescription_Attributes_Args own =
      SY_ARGS(PJRT_DeviceDescription_Attributes, .device_description = get.device_description);
  SY_TRY(SY_CALL(api, PJRT_DeviceDescription_Attributes, &own));
  device->properties = sy_arena_zalloc(arena, (COMMON_PROPERTIES + own.num_attributes) * sizeof(sy_property));
  if (!device->properties) return sy_out_of_memory();
  SY_TRY(add_common(device, get.device_description));
  for (size_t i = 0; i < own.num_attributes; i++) {
    const PJRT_NamedValue *value = &own.attributes[i];
    SY_TRY(add(device, copy_text(arena, value->name, value->name_size), value_text(arena, value)));
  }
  return join_properties(device);
}

const sy_property *sy_device_properties(const sy_device *device, int *count) {
  *count = device->nproperties;
  return device->properties;
}

const char *sy_device_property(const sy_device *device, const char *name) {
  for (int i = 0; i < device->nproperties; i++) {
    if (strcmp(device->properties[i].name, name) == 0) return device->properties[i].value;
  }
  return NULL;
}
