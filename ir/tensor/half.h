#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace onnxopt {

/// A 16-bit binary floating-point number with `kFractionBits` bits after the point.
template <int kFractionBits>
class Float16Bits {
 public:
  Float16Bits() = default;

  /// Rounds to nearest, ties to even.
  explicit Float16Bits(double value)
      : bits_(static_cast<uint16_t>((std::signbit(value) ? kSign : 0) + encode(std::abs(value)))) {}

  explicit operator double() const {
    const double magnitude = decode(bits_ % kSign);
    return bits_ >= kSign ? -magnitude : magnitude;
  }

 private:
  static constexpr int kSign = 0x8000;
  static constexpr int kOne = 1 << kFractionBits;
  static constexpr int kInfinity = kSign - kOne;
  static constexpr int kLeastExponent = 2 - (kSign / kOne / 2);

  static int encode(double magnitude) {
    if (std::isnan(magnitude)) return kInfinity + (kOne / 2);
    if (std::isinf(magnitude)) return kInfinity;
    if (magnitude == 0) return 0;
    const int exponent = std::max(std::ilogb(magnitude), kLeastExponent);
    const double steps = std::nearbyint(std::ldexp(magnitude, kFractionBits - exponent));
    // The implicit leading 1 carries into the exponent, which also covers rounding up.
    return std::min(((exponent - kLeastExponent) * kOne) + static_cast<int>(steps), kInfinity);
  }

  static double decode(int bits) {
    if (bits > kInfinity) return std::numeric_limits<double>::quiet_NaN();
    if (bits == kInfinity) return std::numeric_limits<double>::infinity();
    const int binade = std::max((bits / kOne) - 1, 0);
    return std::ldexp(bits - (binade * kOne), binade + kLeastExponent - kFractionBits);
  }

  uint16_t bits_ = 0;
};

using Half = Float16Bits<10>;
using BrainHalf = Float16Bits<7>;

}  // namespace onnxopt
