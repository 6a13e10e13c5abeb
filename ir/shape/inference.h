#pragma once

#include "ir/model.h"

namespace onnxopt {

/// Derives the type of every value in the main graph and its subgraphs afresh, from the declared
/// types of the inputs. The graphs must be sorted. Linear.
void inferTypes(Model& model);

/// Infers the outputs of one node from the present types of its inputs, keeping what was known of
/// them before. It does not descend into subgraphs. Returns whether it learned anything.
bool refineTypes(Node& node);

/// Writes the dimensions that inference proved constant into the declared types of graph outputs,
/// and fills in what a declaration lacks.
void refineDeclaredOutputs(Model& model);

}  // namespace onnxopt
