// Loading a plugin and creating its client, with what each kind needs to be told.
#pragma once

#include "runtime/pjrt/api.h"

sy_error *sy_plugin_open(const sy_search *search, const sy_plugin *plugin, const PJRT_Api **api, PJRT_Client **out);
