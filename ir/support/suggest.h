#pragma once

#include <span>
#include <string>
#include <string_view>

namespace onnxopt {

/// The candidate that `typed` is most likely a misspelling of, or empty if none is close.
std::string closestMatch(std::string_view typed, std::span<const std::string> candidates);

/// "; did you mean 'x'?" for the closest match, or empty.
std::string suggestion(std::string_view typed, std::span<const std::string> candidates);

/// `names` as one quoted shell word that a list option reads back whole. Safe to print.
std::string pasteable(std::span<const std::string> names);

}  // namespace onnxopt
