// Timing and tables for the benchmarks.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace bench {

template <class Work>
double nanoseconds(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

/// The median time of each work with its `finish`. They take turns, so that a busy moment hits them alike.
template <class Finish>
std::vector<double> medians_in_turn(const std::vector<std::function<void()>>& works, Finish finish) {
  std::vector<std::vector<double>> samples(works.size());
  for (double spent = 0; samples[0].size() < 9 || (spent < 5e8 && samples[0].size() < 2000);
       spent += samples[0].back()) {
    for (std::size_t at = 0; at < works.size(); ++at)
      samples[at].push_back(nanoseconds([&] { works[at](), finish(); }));
  }
  std::vector<double> medians(works.size());
  std::transform(samples.begin(), samples.end(), medians.begin(), median);
  return medians;
}

}  // namespace bench
