// Registers the kernels of the device with the dispatcher. Nothing is registered until the package asks for it.
#pragma once

#include <torch/library.h>

#include <list>

namespace systolic {

// A library to register kernels with. It is never destroyed, since that would take the kernels away from tensors that
// are still alive at exit.
inline torch::Library &library(c10::DispatchKey key = c10::DispatchKey::PrivateUse1, const char *space = "aten") {
  static auto *const libraries = new std::list<torch::Library>;
  return libraries->emplace_back(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void register_storage_ops(); // creating, viewing and resizing
void register_transfer_ops();
void register_lowered_ops();
void register_linear_autograd();
void register_foreach_ops();
void register_attention_choice();
void register_derivatives();
void register_autocast();
void register_fallback();

} // namespace systolic
