// Zeroed memory for tables that are probed at random, on huge pages where the system has them.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace tokenbeam {

template <class T>
class Pages {
 public:
  explicit Pages(size_t count) : mapped_bytes_(count * sizeof(T) + 2 * kHugePage) {
    mapped_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped_ == MAP_FAILED) throw std::bad_alloc();
    data_ = reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(mapped_) + kHugePage - 1) & ~(kHugePage - 1));
#ifdef MADV_HUGEPAGE
    madvise(mapped_, mapped_bytes_, MADV_HUGEPAGE);
#endif
  }
  Pages(const Pages&) = delete;
  ~Pages() { munmap(mapped_, mapped_bytes_); }

  T* data() const { return data_; }
  T& operator[](size_t index) const { return data_[index]; }

 private:
  static constexpr uintptr_t kHugePage = 2 << 20;
  size_t mapped_bytes_;
  void* mapped_;
  T* data_;
};

}  // namespace tokenbeam
