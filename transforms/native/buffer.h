// A growable array that leaves new room uninitialised, so kernels can write past the end and then claim what they keep.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace tokenbeam {

template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        own_(std::exchange(other.own_, nullptr)),
        size_(other.size_),
        capacity_(other.capacity_) {}
  ~Buffer() { std::free(own_); }

  // Empties it, and fills the caller's memory from now on. If that proves too small, the items move to its own.
  void borrow(void* memory, size_t bytes) {
    std::free(std::exchange(own_, nullptr));
    data_ = static_cast<T*>(memory);
    size_ = 0;
    capacity_ = bytes / sizeof(T);
  }

  void release() { borrow(nullptr, 0); }

  T* data() const { return data_; }
  T* end() const { return data_ + size_; }
  size_t size() const { return size_; }
  T& operator[](size_t index) const { return data_[index]; }
  T& back() const { return data_[size_ - 1]; }

  // Returns the end, with space for `count` more items behind it.
  T* room(size_t count) {
    if (size_ + count >= capacity_) grow(size_ + count);
    return end();
  }
  void end_at(const T* end) { size_ = end - data_; }
  void truncate(size_t size) { size_ = size; }
  void clear() { size_ = 0; }
  void push(T item) {
    *room(1) = item;
    ++size_;
  }
  void append(const T* items, size_t count) {
    if (count) std::memcpy(room(count), items, count * sizeof(T));
    size_ += count;
  }

 private:
  [[gnu::noinline]] void grow(size_t needed) {
    const size_t capacity = std::max(needed + 64, capacity_ * 2);
    void* grown = std::realloc(own_, capacity * sizeof(T));
    if (!grown) throw std::bad_alloc();
    if (data_ != own_) std::memcpy(grown, data_, capacity_ * sizeof(T));
    data_ = own_ = static_cast<T*>(grown);
    capacity_ = capacity;
  }

  T *data_ = nullptr, *own_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
};

}  // namespace tokenbeam
