#pragma once

#include "passes/padding/token_index.h"

namespace onnxopt::padding {

/// Lifts the attention mask for queries that are padding, whose results nothing needs.
///
/// The exponential of a masked score underflows, which is many times slower on some processors,
/// and in a sparse batch most masked scores belong to such queries. The new mask is computed once
/// for all layers, and attention keeps the form that runtimes know how to fuse.
void unmaskPaddedQueries(Builder& builder, TokenIndex& index, const TokenLayouts& layouts);

}  // namespace onnxopt::padding
