// What the binding gives PyTorch. Nothing is registered until the package asks for it.
#pragma once

#include <ATen/core/Generator.h>
#include <torch/library.h>

namespace systolic {

void register_device();                          // allocator, guard and hooks
void register_storage_ops(torch::Library &aten); // creating, viewing and resizing
void register_transfer_ops(torch::Library &aten);
void register_lowered_ops(torch::Library &aten);
void register_attention_choice(torch::Library &aten);
void register_fallback(torch::Library &aten, torch::Library &all);

void resize_storage(const c10::Storage &storage, size_t bytes);

// Counts and announces work that goes to PyTorch's CPU kernels, or throws if SYSTOLIC_FALLBACK forbids it.
void note_fallback(const std::string &op, const char *reason);
void run_on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack, const char *reason);

const at::Generator &default_generator();
at::Generator new_generator();

struct Draw {
  uint64_t seed, number;
};

// Advances the generator, or the default one, by one draw.
Draw next_draw(const std::optional<at::Generator> &generator);

} // namespace systolic
