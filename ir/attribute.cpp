#include "ir/attribute.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <bit>

namespace onnxopt {
namespace {

template <typename T>
bool same(const T& a, const T& b) {
  return a == b;
}
bool same(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }
bool same(const TensorPtr& a, const TensorPtr& b) { return sameContents(*a, *b); }
bool same(const AttributeReference& a, const AttributeReference& b) { return a.name == b.name; }
template <typename T>
bool same(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(a, b, [](const T& x, const T& y) { return same(x, y); });
}

size_t hashOf(const AttributeValue& value) {
  return std::visit(
      []<typename T>(const T& held) -> size_t {
        if constexpr (std::is_same_v<T, TensorPtr>) {
          const auto head = held->bytes(0, std::min<uint64_t>(held->byteSize(), 64));
          return absl::HashOf(held->dims(), head ? head->view() : "");
        } else if constexpr (std::is_same_v<T, AttributeReference> ||
                             std::is_same_v<T, std::vector<TensorPtr>>) {
          return 0;
        } else {
          return absl::HashOf(held);
        }
      },
      value);
}

}  // namespace

bool sameValue(const Attribute& a, const Attribute& b) {
  if (std::holds_alternative<std::monostate>(a.value) && a.extras != b.extras) return false;
  return std::visit(
      [&]<typename T>(const T& held) {
        const T* other = std::get_if<T>(&b.value);
        return other != nullptr && same(held, *other);
      },
      a.value);
}

bool sameAttributes(const Attributes& a, const Attributes& b) {
  return std::ranges::is_permutation(a, b, [](const Attribute& x, const Attribute& y) {
    return x.name == y.name && sameValue(x, y);
  });
}

size_t hashOf(const Attributes& attributes) {
  size_t sum = 0;
  for (const Attribute& attribute : attributes) {
    sum += absl::HashOf(attribute.name, hashOf(attribute.value));
  }
  return sum;
}

}  // namespace onnxopt
