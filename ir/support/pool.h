#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace onnxopt {

/// Creates objects with dense ids and stable addresses, in blocks large enough that walking them in
/// order stays in the cache. The constructor of T may add to other pools, but not to this one.
template <typename T>
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (size_t id = 0; id < size_; ++id) std::destroy_at(slot(id));
    for (T* block : blocks_) std::allocator<T>().deallocate(block, kBlockSize);
  }

  /// Constructs T(id, arguments...).
  template <typename... Arguments>
  T& add(Arguments&&... arguments) {
    if (size_ == blocks_.size() * kBlockSize) {
      blocks_.push_back(std::allocator<T>().allocate(kBlockSize));
    }
    T* object = std::construct_at(slot(size_), static_cast<uint32_t>(size_),
                                  std::forward<Arguments>(arguments)...);
    ++size_;
    return *object;
  }

  size_t size() const { return size_; }

 private:
  static constexpr size_t kBlockSize = 256;

  T* slot(size_t id) const { return blocks_[id / kBlockSize] + (id % kBlockSize); }

  std::vector<T*> blocks_;
  size_t size_ = 0;
};

}  // namespace onnxopt
