#include "passes/runtime/isolated_session.h"

#include <fmt/format.h>

#include <new>
#include <utility>

#include "ir/io/load.h"
#include "ir/structure.h"
#include "ir/support/stopwatch.h"
#include "passes/runtime/child_process.h"
#include "passes/runtime/ort_library.h"
#include "passes/runtime/repeatable_loading.h"

namespace onnxopt {
namespace {

/// The first session of a process builds the runtime's registries, which children can inherit.
void warmUp() {
  [[maybe_unused]] static const bool kDone = [] {
    const auto model = parseModelText(
        R"(<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Neg(x) })");
    const RuntimeSession session(*model, RuntimeSession::Purpose::Folding);
    return true;
  }();
}

/// Sends whether `action` succeeded, and then its result or its message.
template <typename Action>
void answer(Channel& channel, Action action) {
  std::string failure;
  try {
    const auto result = action();
    channel.send(true);
    return channel.send(result);
  } catch (const std::bad_alloc&) {
    failure = "out of memory";
  } catch (const std::exception& error) {
    failure = printable(error.what());
  }
  channel.send(false);
  channel.send(failure);
}

void awaitAnswer(Channel& channel) {
  if (!channel.receive<bool>()) throw RuntimeRefusal(channel.receiveText());
}

[[noreturn]] void reportCrash(ChildProcess& child) {
  throw RuntimeCrash(fmt::format("ONNX Runtime crashed ({})", child.causeOfDeath()));
}

}  // namespace

IsolatedSession::IsolatedSession(Model& model, IsolationOptions options)
    : options_(std::move(options)), load_([this, &model] {
        using enum RuntimeSession::Purpose;
        if (options_.edit) options_.edit(model);
        return loadRepeatably(model, options_.asDeployed ? Deployment : Inference,
                              options_.session);
      }) {
  sortTopologically(model.graph());
  start();
}

IsolatedSession::IsolatedSession(const std::filesystem::path& file, IsolationOptions options)
    : options_(std::move(options)),
      load_([this, file] { return std::make_unique<RuntimeSession>(file, options_.session); }) {
  start();
}

IsolatedSession::~IsolatedSession() = default;

/// Calls `action`, which talks to the child, and lets go of a child that dies or hangs.
template <typename Action>
auto IsolatedSession::watching(Action action) {
  try {
    child_->channel().allow(options_.timeoutSeconds);
    return action();
  } catch (const Channel::Closed&) {
    reportCrash(*std::exchange(child_, nullptr));
  } catch (const RuntimeTimeout&) {
    child_.reset();
    throw;
  }
}

void IsolatedSession::start() {
  if (options_.library.empty()) warmUp();
  child_ = std::make_unique<ChildProcess>([this](Channel& channel) { serve(channel); });
  loadSeconds_ = watching([&] {
    awaitAnswer(child_->channel());
    return child_->channel().receive<double>();
  });
}

void IsolatedSession::serve(Channel& channel) const {
  std::unique_ptr<RuntimeSession> session;
  answer(channel, [&] {
    if (!options_.library.empty()) {
      ort::switchLibrary(options_.library);
      warmUp();
    }
    Stopwatch stopwatch;
    session = load_();
    return stopwatch.lap();
  });
  NamedTensors carried;
  while (session != nullptr) {
    const auto command = channel.receive<Command>();
    NamedTensors feed = channel.receiveTensors();
    feed.merge(std::exchange(carried, {}));
    switch (command) {
      case Command::Run:
        answer(channel, [&] {
          NamedTensors outputs = session->run(feed);
          for (const auto& [output, input] : options_.carried) {
            carried[input] = outputs.at(output);
            outputs.erase(output);
          }
          return outputs;
        });
        break;
      case Command::Time:
        answer(channel, [&] { return session->time(feed); });
        break;
      case Command::WriteProfile:
        answer(channel, [&] {
          session->writeProfile();
          return true;
        });
        break;
    }
  }
}

Channel& IsolatedSession::request(Command command, const NamedTensors& feed) {
  Channel& channel = child_->channel();
  channel.send(command);
  channel.send(feed);
  awaitAnswer(channel);
  return channel;
}

NamedTensors IsolatedSession::run(const NamedTensors& feed) {
  if (child_ == nullptr) start();
  return watching([&] { return request(Command::Run, feed).receiveTensors(); });
}

double IsolatedSession::time(const NamedTensors& feed) {
  if (child_ == nullptr) start();
  return watching([&] { return request(Command::Time, feed).receive<double>(); });
}

void IsolatedSession::writeProfile() {
  if (child_ == nullptr) start();
  watching([&] { return request(Command::WriteProfile, {}).receive<bool>(); });
}

void runIsolated(const std::function<void()>& action) {
  ChildProcess child([&](Channel& channel) {
    answer(channel, [&] {
      action();
      return true;
    });
  });
  try {
    awaitAnswer(child.channel());
  } catch (const Channel::Closed&) {
    reportCrash(child);
  }
}

}  // namespace onnxopt
