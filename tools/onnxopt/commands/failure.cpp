#include "tools/onnxopt/commands/failure.h"

#include "passes/pipeline/optimize.h"
#include "tools/onnxopt/commands/commands.h"

namespace onnxopt::cli {

Failure currentFailure() {
  try {
    throw;
  } catch (const UsageError& error) {
    return {kBadUsage, error.what()};
  } catch (const NotVerified& error) {
    return {kNotVerified, error.what()};
  } catch (const Error& error) {
    return {kFailed, error.what()};
  } catch (const std::system_error& error) {
    return {kFailed, printable(error.what())};
  } catch (const std::bad_alloc&) {
    return {kFailed, "out of memory"};
  } catch (const std::exception& error) {
    return {kFailed, "a bug in onnxopt, which --debug may locate: " + printable(error.what())};
  }
}

}  // namespace onnxopt::cli
