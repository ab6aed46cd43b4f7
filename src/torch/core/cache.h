// The cache of base/cache.h, made thread-safe and holding C++ values.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "torch/core/session.h"

extern "C" {
#include "base/cache.h"
}

namespace systolic {

// No value is destroyed while the mutex is held, because freeing a tensor that Python has seen takes the GIL.
template <typename Value>
class Cache {
 public:
  Cache() = default;
  Cache(const Cache &) = delete;
  Cache &operator=(const Cache &) = delete;
  ~Cache() { shrink({}); }

  std::optional<Value> find(std::string_view key) {
    const std::scoped_lock guard(mutex_);
    const auto *found = static_cast<const Value *>(sy_cache_find(&cache_, key.data(), key.size()));
    return found ? std::optional(*found) : std::nullopt;
  }

  // If another thread has put a value under the key meanwhile, that one stays.
  void put(std::string_view key, Value value, int64_t bytes, sy_cache_limits limits) {
    auto owned = std::make_unique<Value>(std::move(value));
    {
      const std::scoped_lock guard(mutex_);
      if (sy_cache_find(&cache_, key.data(), key.size())) return;
      check(sy_cache_put(&cache_, key.data(), key.size(), owned.get(), bytes));
      std::ignore = owned.release();
    }
    shrink(limits);
  }

  void shrink(sy_cache_limits limits) {
    while (evict(limits)) continue;
  }

 private:
  std::unique_ptr<Value> evict(sy_cache_limits limits) {
    const std::scoped_lock guard(mutex_);
    return std::unique_ptr<Value>(static_cast<Value *>(sy_cache_evict(&cache_, limits)));
  }

  std::mutex mutex_;
  sy_cache cache_{};
};

} // namespace systolic
