#pragma once

#include <set>
#include <string>

#include "ir/model.h"

// The name of a dimension is only a hint. Runtimes accept different sizes under one name, and
// exporters call batch, height and width all `None`, or the new tokens and the cache `sequence`.

namespace onnxopt {

/// Gives the main graph's inputs their declared types, with a symbol of its own for each dynamic
/// axis, less those that are known to equal another.
void assignInputTypes(Model& model);

/// The names that one input has twice, as in [None, 3, None, None]. They stand for "any size".
std::set<std::string> placeholderNamesOf(const Graph& graph);

/// Takes the inputs' axes of one name for equal, unless that is a placeholder. It is not true of
/// every run, so it serves only to name the dimensions of a model that is not rewritten.
void assumeEqualNamesAreEqual(Model& model);

}  // namespace onnxopt
