#include "passes/tune/worker.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <new>
#include <utility>

#include "ir/io/load.h"
#include "passes/pipeline/save_result.h"

namespace onnxopt::tune {
namespace {

enum Order : uint8_t { kBuild, kJudge, kSave };
enum class Reply : uint8_t { Progress, Done, BadUsage, NotVerified, Failed };

template <typename Number>
void sendMap(Channel& channel, const std::map<std::string, Number>& map) {
  channel.send(map.size());
  for (const auto& [name, number] : map) {
    channel.send(name);
    channel.send(number);
  }
}

template <typename Number>
void receiveMap(Channel& channel, std::map<std::string, Number>& map) {
  for (auto left = channel.receive<size_t>(); left > 0; --left) {
    Number& number = map[channel.receiveText()];
    number = channel.receive<Number>();
  }
}

void sendOptional(Channel& channel, std::optional<double> number) {
  channel.send(number.has_value());
  if (number) channel.send(*number);
}

std::optional<double> receiveOptional(Channel& channel) {
  return channel.receive<bool>() ? std::optional(channel.receive<double>()) : std::nullopt;
}

Counts countsIn(const PassReport& report) {
  Counts counts = report.figures;
  for (const PassRecord& pass : report.passes) {
    for (const auto& [rule, count] : pass.rules) counts[rule] += static_cast<double>(count);
  }
  std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
  return counts;
}

/// The forked side of a Worker.
class Server {
 public:
  Server(Channel& channel, std::unique_ptr<Model>& model, std::filesystem::path output,
         OptimizeOptions options, const AccuracyCheck& check)
      : channel_(channel),
        model_(model),
        output_(std::move(output)),
        options_(std::move(options)),
        check_(check) {
    options_.passes.progress = [this](std::string_view task, uint64_t, uint64_t) {
      reply(Reply::Progress, task);
    };
  }

  [[noreturn]] void run() {
    // In a group of its own, it can be ended together with a --metric that is running. The parent's
    // handlers would remove the parent's files.
    ::setpgid(0, 0);
    for (const int ending : {SIGINT, SIGTERM, SIGHUP}) std::signal(ending, SIG_DFL);
    // A signal to the parent's group no longer reaches this one, so its death has to.
    std::signal(SIGUSR1, [](int) { ::kill(0, SIGTERM); });
    ::prctl(PR_SET_PDEATHSIG, SIGUSR1);
    channel_.send(::getpid());
    for (;;) {
      const auto order = channel_.receive<uint8_t>();
      obey(order, channel_.receiveText());
    }
  }

 private:
  void reply(Reply kind, std::string_view text = {}) {
    channel_.send(kind);
    channel_.send(text);
  }

  void obey(uint8_t order, const std::string& argument) try {
    if (order == kBuild) build(argument);
    if (order == kJudge) judge();
    if (order == kSave) save();
  } catch (const UsageError& error) {
    reply(Reply::BadUsage, error.what());
  } catch (const NotVerified& error) {
    reply(Reply::NotVerified, explanationOf(error.report().verdict.value()));
  } catch (const std::bad_alloc&) {
    reply(Reply::Failed, "out of memory");
  } catch (const std::exception& error) {
    reply(Reply::Failed, printable(error.what()));
  }

  void build(const std::filesystem::path& file) {
    file_ = file;
    report_ = makeResult(model_, output_, options_);
    if (!file.empty()) {
      // Saving edits the model, which has yet to give the same bytes as the plain command's.
      SaveOptions saving = options_.save;
      if (saving.externalData == ExternalData::Share) saving.externalData = ExternalData::Copy;
      runIsolated([&] { saveModel(*model_, file, saving); });
    }
    const uint64_t bytes = file.empty() ? 0 : storedBytes(*loadModel(file));
    reply(Reply::Done);
    sendMap(channel_, countOperators(*model_));
    sendMap(channel_, countsIn(report_.passes));
    channel_.send(bytes);
  }

  void judge() {
    const Accuracy accuracy = check_.judge(file_, options_, report_);
    reply(Reply::Done);
    channel_.send(accuracy.failure);
    sendOptional(channel_, accuracy.error);
    channel_.send(accuracy.exitsTooEarly);
    sendOptional(channel_, accuracy.score);
  }

  void save() {
    Stopwatch stopwatch;
    saveResult(*model_, options_, report_, stopwatch);
    reply(Reply::Done);
    channel_.send(report_.passes.warnings.size());
    for (const std::string& warning : report_.passes.warnings) channel_.send(warning);
  }

  Channel& channel_;
  std::unique_ptr<Model>& model_;
  std::filesystem::path output_;
  OptimizeOptions options_;
  const AccuracyCheck& check_;
  std::filesystem::path file_;
  Report report_;
};

/// The kind of the next reply, if one begins within a moment.
std::optional<Reply> pollReply(Channel& channel) {
  constexpr double kMomentSeconds = 0.1;
  std::optional<Reply> kind;
  channel.allow(kMomentSeconds);
  try {
    kind = channel.receive<Reply>();
  } catch (const RuntimeTimeout&) {
    kind.reset();
  }
  channel.allow(HUGE_VAL);
  return kind;
}

}  // namespace

Worker::Worker(std::unique_ptr<Model>& model, const std::filesystem::path& output,
               const OptimizeOptions& options, const AccuracyCheck& check,
               measure::Progress progress)
    : progress_(std::move(progress)),
      process_([&](Channel& channel) { Server(channel, model, output, options, check).run(); }),
      group_(process_.channel().receive<pid_t>()) {}

// SIGTERM lets the process remove its temporary files.
Worker::~Worker() {
  if (group_ == 0) return;
  ::kill(-group_, SIGTERM);
  process_.causeOfDeath();
}

template <typename Read>
auto Worker::ask(uint8_t request, std::string_view argument, Read read) try {
  Channel& channel = process_.channel();
  channel.send(request);
  channel.send(argument);
  for (std::string text = "optimizing";; progress_(text, 0, 0)) {
    const std::optional<Reply> kind = pollReply(channel);
    if (!kind) continue;
    text = channel.receiveText();
    if (kind == Reply::Done) return read(channel);
    if (kind == Reply::BadUsage) throw UsageError(text);
    if (kind == Reply::NotVerified)
      throw NotVerified(text, {.input = {}, .output = {}, .verdict = Verdict{.failure = text}});
    if (kind == Reply::Failed) throw Error(text);
  }
} catch (const Channel::Closed&) {
  ::kill(-std::exchange(group_, 0), SIGTERM);
  throw Error(fmt::format("its process crashed ({})", process_.causeOfDeath()));
}

Build Worker::build(const std::filesystem::path& file) {
  return ask(kBuild, file.native(), [](Channel& channel) {
    Build build;
    receiveMap(channel, build.operators);
    receiveMap(channel, build.counts);
    build.bytes = channel.receive<uint64_t>();
    return build;
  });
}

Accuracy Worker::judge() {
  return ask(kJudge, {}, [](Channel& channel) {
    return Accuracy{channel.receiveText(), receiveOptional(channel), channel.receive<bool>(),
                    receiveOptional(channel)};
  });
}

std::vector<std::string> Worker::save() {
  return ask(kSave, {}, [](Channel& channel) {
    std::vector<std::string> warnings(channel.receive<size_t>());
    for (std::string& warning : warnings) warning = channel.receiveText();
    return warnings;
  });
}

}  // namespace onnxopt::tune
