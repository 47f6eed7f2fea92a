// A growing array of plain values, since kernels may not use the standard containers.
#pragma once

#include "kernels/simd.hpp"

namespace gb::GB_ISA {

template <class T>
class List {
public:
    explicit List(Index size = 0) { resize(size); }
    ~List() { release(data_); }
    List(const List&) = delete;
    List& operator=(const List&) = delete;

    Index size() const { return size_; }
    T* data() const { return data_; }
    T* begin() const { return data_; }
    T* end() const { return data_ + size_; }
    T& operator[](Index at) const { return data_[at]; }

    void clear() { size_ = 0; }

    // New entries are zero.
    void resize(Index size) {
        reserve(size);
        if (size > size_) std::memset(static_cast<void*>(data_ + size_), 0, (size - size_) * sizeof(T));
        size_ = size;
    }

    void assign_zeros(Index size) {
        clear();
        resize(size);
    }

    void push(T value) {
        reserve(size_ + 1);
        data_[size_++] = value;
    }

    T pop() { return data_[--size_]; }

    void erase(Index at) {
        --size_;
        std::memmove(data_ + at, data_ + at + 1, (size_ - at) * sizeof(T));
    }

    void reserve(Index size) {
        if (size > capacity_) grow(size > 2 * capacity_ ? size : 2 * capacity_);
    }

private:
    static void release(T* data) { ::operator delete(data, std::align_val_t{64}); }

    void grow(Index capacity) {
        T* larger = static_cast<T*>(::operator new(capacity * sizeof(T), std::align_val_t{64}));
        if (size_) std::memcpy(larger, data_, size_ * sizeof(T));
        release(data_);
        data_ = larger;
        capacity_ = capacity;
    }

    T* data_ = nullptr;
    Index size_ = 0, capacity_ = 0;
};

// The value with `rank` others before it in falling order, by Hoare's selection. It reorders them.
inline double ranked(const List<double>& values, Index rank) {
    for (Index low = 0, high = values.size() - 1; low < high;) {
        const double pivot = values[rank];
        Index left = low, right = high;
        while (left <= right) {
            while (values[left] > pivot) ++left;
            while (values[right] < pivot) --right;
            if (left > right) break;
            const double held = values[left];
            values[left++] = values[right];
            values[right--] = held;
        }
        if (right < rank) low = left;
        if (rank < left) high = right;
    }
    return values[rank];
}

}  // namespace gb::GB_ISA
