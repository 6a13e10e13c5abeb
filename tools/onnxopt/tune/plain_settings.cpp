#include "tools/onnxopt/tune/plain_settings.h"

#include "tools/onnxopt/commands/commands.h"

namespace onnxopt::cli {

Request plainRequest(const Settings& settings) {
  Request request;
  applySettings(commands().front(), settings, request);
  return request;
}

Settings plainSettings(const Request& tuning, const tune::Flags& added) {
  const Command& plain = commands().front();
  Settings settings = tuning.settings;
  std::erase_if(settings, [&](const auto& setting) {
    const Flag* flag = findFlag(plain, setting.first);
    return flag == nullptr || flag->apply == nullptr || flag->isForWholeRun ||
           findFlag(*findCommand("tune"), setting.first) == nullptr;
  });
  if (tuning.options.passes.sampleFiles.empty()) {
    settings.erase("input-shape");
    settings.erase("set-dim");
  }
  for (const auto& [name, values] : added) {
    std::vector<std::string>& all = settings[name];
    if (findFlag(plain, name)->repeat == Repeat::Never || name == "passes") all.clear();
    all.insert(all.end(), values.begin(), values.end());
  }
  const Request request = plainRequest(settings);
  for (const FlagGroup& group : plain.groups) {
    for (const Flag& flag : group.flags) {
      if (!whyIdle(plain, flag, settings, request).empty()) settings.erase(flag.name);
    }
  }
  return settings;
}

}  // namespace onnxopt::cli
