#include "ir/io/save.h"

#include <fmt/format.h>

#include <optional>

#include "ir/io/data_layout.h"
#include "ir/io/external_files.h"
#include "ir/io/proto/model_encoder.h"
#include "ir/io/staged_file.h"
#include "ir/io/text/parser.h"
#include "ir/io/text/printer.h"
#include "ir/io/thresholds.h"
#include "ir/support/error.h"
#include "ir/tensor/data_file.h"

namespace onnxopt {
namespace {

namespace fs = std::filesystem;

/// A model as it will be written: its own file, and where its tensors go.
struct Plan {
  Plan(Model& model, const fs::path& path, const SaveOptions& options, io::DataOwnership& ownership,
       bool evictWeights)
      : layout(model, path, options, ownership, evictWeights),
        contents(io::encodeModel(model, [this](const TensorPtr& tensor, io::TensorRole role) {
          return layout.place(tensor, role);
        })) {}

  SaveResult result() const {
    SaveResult result = layout.result();
    result.totalBytes += contents.size();
    return result;
  }

  bool fits() const { return contents.size() <= io::kLargestMessage; }

  io::DataLayout layout;
  io::WireWriter contents;
};

/// Weights are read on first need, so what was made of a file that has changed may be garbage.
void requireUnchangedSources(const Model& model) {
  if (model.sourceFile != nullptr) model.sourceFile->requireUnchanged();
  for (const ExternalFile& external : model.externalFiles) {
    if (external.file != nullptr) external.file->requireUnchanged();
  }
}

/// References to missing data keep the input's offsets. In the data of an older output or of
/// another model, those would find wrong weights, and no runtime would notice.
void refuseForeignData(const Plan& plan, const fs::path& path, io::DataOwnership& ownership) {
  for (const std::string& location : plan.layout.result().occupiedLocations) {
    const fs::path data = path.parent_path() / io::normalLocation(location);
    if (data.extension() != ".data" && !ownership.isReadByAnotherModel(data)) continue;
    throw Error(fmt::format(
        "{0} would take {1} for its missing data, but that may hold the weights of an older output "
        "or another model; put the input's data file beside the input, or move or delete {1}",
        printable(path.string()), printable(data.string())));
  }
}

/// The last chance to fail with the older files whole.
void prepareCommit(const Model& model, const SaveResult& result, const SaveOptions& options) {
  requireUnchangedSources(model);
  if (options.beforeCommit) options.beforeCommit(result);
}

void write(const Model& model, const Plan& plan, const fs::path& path, const SaveOptions& options) {
  const uint64_t total = plan.contents.size() + plan.layout.dataFileSize();
  uint64_t written = 0;
  const auto onWritten = [&](uint64_t count) {
    written += count;
    if (options.progress) options.progress(written, total);
  };
  const std::set<fs::path> obsolete = plan.layout.obsoleteFiles();
  io::StagedFile modelFile(path, onWritten);
  std::optional<io::StagedFile> dataFile;
  if (!plan.layout.placed().empty()) dataFile.emplace(modelFile, plan.layout.result().dataFile);
  for (const auto& [tensor, offset] : plan.layout.placed()) {
    dataFile->padTo(offset);
    dataFile->write(*tensor);
  }
  plan.contents.writeTo(modelFile);
  prepareCommit(model, plan.result(), options);
  // The new data file never has a name that the input refers to.
  modelFile.commit(dataFile ? &*dataFile : nullptr, /*olderIgnoresData=*/io::isInPlace(model, path),
                   obsolete);
}

SaveResult saveText(Model& model, const fs::path& path, const SaveOptions& options,
                    io::DataOwnership& ownership) {
  const SaveOptions allInside{.externalData = ExternalData::Inline};
  const Plan plan(model, path, allInside, ownership, false);
  refuseForeignData(plan, path, ownership);
  std::string text;
  try {
    if (options.externalData == ExternalData::External || !options.packedCopies.empty()) {
      throw Error("a model with a data file is not written as text; save it as .onnx");
    }
    if (plan.contents.size() > io::kLargestTextModel) {
      throw Error(
          fmt::format("a model of more than {} MiB is not written as text; save it as .onnx",
                      io::kLargestTextModel >> 20U));
    }
    text = io::printExactText(plan.contents.toString());
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", printable(path.string()), error.what()));
  }
  SaveResult result = plan.layout.result();
  result.totalBytes += text.size();
  std::optional<io::StagedFile> file;
  if (!options.dryRun) file.emplace(path).write(text);
  prepareCommit(model, result, options);
  if (file) file->commit();
  return result;
}

}  // namespace

SaveResult saveModel(Model& model, const fs::path& path, const SaveOptions& options) {
  io::DataOwnership ownership(path, options.dataReaders);
  if (io::isTextPath(path)) return saveText(model, path, options, ownership);
  std::optional<Plan> plan(std::in_place, model, path, options, ownership, false);
  const bool mustInline = options.externalData == ExternalData::Inline;
  if (!plan->fits() && !mustInline) plan.emplace(model, path, options, ownership, true);
  if (!plan->fits()) {
    throw Error(fmt::format("{} would have {} bytes, and protobuf stops at 2 GiB; {}",
                            printable(path.string()), plan->contents.size(),
                            mustInline ? "leave out --external-data=inline"
                                       : "nodes, strings and small tensors cannot be external"));
  }
  refuseForeignData(*plan, path, ownership);
  if (options.dryRun) {
    prepareCommit(model, plan->result(), options);
  } else {
    write(model, *plan, path, options);
  }
  return plan->result();
}

std::string serializeModel(Model& model) {
  const io::WireWriter contents = io::encodeModel(model, io::placeInside);
  if (contents.size() > io::kLargestMessage) {
    throw Error(fmt::format("the model has {} bytes with its data, and protobuf stops at 2 GiB",
                            contents.size()));
  }
  return contents.toString();
}

}  // namespace onnxopt
