#include "torch/core/generator.h"

#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>

#include "torch/core/mode.h"
#include "torch/core/session.h"

namespace systolic {
namespace {

class Generator final : public c10::GeneratorImpl {
 public:
  Generator() : c10::GeneratorImpl(our_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  uint64_t current_seed() const override { return state_[0]; }
  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t get_offset() const override { return state_[1]; }
  void set_offset(uint64_t offset) override { state_[1] = offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return current_seed();
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof state_}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), state_.data(), sizeof state_);
    return state.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl &state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof state_, "the state of a tpu generator has ", sizeof state_, " bytes, not ",
                state.numel());
    std::memcpy(state_.data(), state.data(), sizeof state_);
  }

 private:
  c10::GeneratorImpl *clone_impl() const override {
    auto *copy = new Generator;
    copy->state_ = state_;
    return copy;
  }

  std::array<uint64_t, 2> state_ = {c10::default_rng_seed_val, 0};
};

} // namespace

at::Generator new_generator() { return at::make_generator<Generator>(); }

const at::Generator &default_generator() {
  static const at::Generator *const generator = [] {
    auto *fresh = new at::Generator(new_generator());
    fresh->seed();
    return fresh;
  }();
  return *generator;
}

Draw next_draw(const std::optional<at::Generator> &generator, uint64_t count) {
  at::Generator source = generator && generator->defined() ? *generator : default_generator();
  TORCH_CHECK(source.device().type() == kTpu, "Expected a 'tpu' device type for generator but found '",
              source.device().type(), "'");
  const std::scoped_lock guard(source.mutex());
  const uint64_t draw = source.get_offset();
  source.set_offset(draw + count);
  return {source.current_seed(), draw};
}

Draw draw_for_call(const std::optional<at::Generator> &generator, uint64_t count) {
  if (!graph_scope.capture) return next_draw(generator, count);
  TORCH_CHECK(!generator, "a graph cannot be recorded with a generator of its own");
  return {};
}

} // namespace systolic
