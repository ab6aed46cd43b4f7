// What the binding gives PyTorch. Nothing is registered until the package asks for it.
#pragma once

#include <ATen/core/Generator.h>
#include <torch/library.h>

#include <list>

namespace systolic {

// A library to register kernels with. It is never destroyed, since that would take the kernels away from tensors that
// are still alive at exit.
inline torch::Library &library(c10::DispatchKey key = c10::DispatchKey::PrivateUse1, const char *space = "aten") {
  static auto *const libraries = new std::list<torch::Library>;
  return libraries->emplace_back(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void register_device();      // allocator, guard and hooks
void register_storage_ops(); // creating, viewing and resizing
void register_transfer_ops();
void register_lowered_ops();
void register_attention_choice();
void register_derivatives();
void register_autocast();
void register_fallback();

void resize_storage(const c10::Storage &storage, size_t bytes);

// Counts and announces work that goes to PyTorch's CPU kernels, or throws if SYSTOLIC_FALLBACK forbids it.
void note_fallback(const std::string &op, const char *reason);
// Runs the op as its decomposition, or else on the CPU.
void run_unlowered(const c10::OperatorHandle &op, torch::jit::Stack *stack, const char *reason);

const at::Generator &default_generator();
at::Generator new_generator();

struct Draw {
  uint64_t seed, number;
};

// Advances the generator, or the default one, and gives the first of those draws.
Draw next_draw(const std::optional<at::Generator> &generator, uint64_t count = 1);
// The same for a call that may be going into a capture, which draws when it is launched.
Draw draw_for_call(const std::optional<at::Generator> &generator, uint64_t count = 1);

} // namespace systolic
