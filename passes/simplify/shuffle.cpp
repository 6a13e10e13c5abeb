#include "passes/simplify/shuffle.h"

#include "passes/framework/reshaping.h"

namespace onnxopt::simplify {

std::optional<Shuffle> Shuffle::thenTranspose(const Dims& shape,
                                              std::span<const int64_t> permutation) const {
  Shuffle before = *this;
  if (movesNothing()) {
    before = {};
    for (const Dim dim : shape) {
      if (dim == 1) continue;
      before.order_.push_back(std::ssize(before.sizes_));
      before.sizes_.push_back(dim);
    }
  }
  const auto starts = before.cut(shape);
  if (!starts) return std::nullopt;
  Shuffle after;
  for (const int64_t axis : permutation) {
    for (size_t factor = (*starts)[axis]; factor < (*starts)[axis + 1]; ++factor) {
      after.sizes_.push_back(before.sizes_[factor]);
      after.order_.push_back(before.order_[factor]);
    }
  }
  after.joinNeighbors();
  return after;
}

std::optional<Shuffle> Shuffle::cutAlong(const Dims& shape) const {
  Shuffle result = *this;
  return result.cut(shape) ? std::optional(std::move(result)) : std::nullopt;
}

Shuffle Shuffle::inverse() const {
  Shuffle result;
  result.order_ = inverseOf(order_);
  result.sizes_ = permuted(sizes_, result.order_);
  return result;
}

std::optional<std::vector<size_t>> Shuffle::cut(const Dims& shape) {
  std::vector<size_t> starts{0};
  size_t next = 0;
  for (Dim rest : shape) {
    for (; rest != 1; ++next) {
      if (next == sizes_.size()) return std::nullopt;
      if (const Dim quotient = exactDiv(rest, sizes_[next]); quotient.isKnown()) {
        rest = quotient;
      } else if (const Dim minor = exactDiv(sizes_[next], rest); minor.isKnown()) {
        split(next, std::exchange(rest, 1), minor);
      } else {
        return std::nullopt;
      }
    }
    starts.push_back(next);
  }
  return next == sizes_.size() ? std::optional(std::move(starts)) : std::nullopt;
}

void Shuffle::split(size_t factor, Dim major, Dim minor) {
  const int64_t position = order_[factor];
  for (int64_t& other : order_) other += other > position ? 1 : 0;
  order_.insert(order_.begin() + factor + 1, position + 1);
  sizes_[factor] = major;
  sizes_.insert(sizes_.begin() + factor + 1, minor);
}

void Shuffle::joinNeighbors() {
  for (size_t factor = order_.size(); factor-- > 1;) {
    const int64_t position = order_[factor];
    if (position != order_[factor - 1] + 1) continue;
    sizes_[factor - 1] = sizes_[factor - 1] * sizes_[factor];
    sizes_.erase(sizes_.begin() + factor);
    order_.erase(order_.begin() + factor);
    for (int64_t& other : order_) other -= other > position ? 1 : 0;
  }
}

}  // namespace onnxopt::simplify
