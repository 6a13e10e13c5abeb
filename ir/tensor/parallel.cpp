#include "ir/tensor/parallel.h"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace onnxopt {

void inParallel(int64_t count, int64_t bytes, unsigned threads,
                const std::function<void(int64_t, int64_t)>& work) {
  // Less than this is moved sooner than a thread starts.
  constexpr int64_t kBytesPerThread = 1 << 20;
  int64_t shares = std::min(count, bytes / kBytesPerThread);
  if (shares > 1) {
    shares =
        std::min<int64_t>(shares, threads != 0 ? threads : std::thread::hardware_concurrency());
  }
  shares = std::max<int64_t>(shares, 1);
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < shares; ++i) {
    helpers.push_back(std::async(std::launch::async, std::cref(work), count * i / shares,
                                 count * (i + 1) / shares));
  }
  work(0, count / shares);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace onnxopt
