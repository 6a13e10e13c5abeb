#pragma once

#include <absl/functional/function_ref.h>

#include "passes/padding/row_attention.h"
#include "passes/padding/token_index.h"

namespace onnxopt::padding {

/// Builds a Loop that runs `attention` on each row that has real tokens, and returns its packed
/// result. `packed` gives the packed form of a value. The stand-in's result is all ones.
Value* buildRowLoop(Builder& builder, TokenIndex& index, const TokenLayouts& layouts,
                    const RowAttention& attention, absl::FunctionRef<Value*(Value*)> packed);

}  // namespace onnxopt::padding
