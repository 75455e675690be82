// What a recording becomes in Vulkan. It needs no Vulkan header or library.
#pragma once

#include <utility>
#include <vector>

#include "clviz/vulkan/obstacles.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

class Plan {
 public:
  explicit Plan(Snapshot snapshot) : snapshot_(std::move(snapshot)) {
    detail::Footprints footprints(snapshot_.data());
    detail::porting::Schedule schedule(snapshot_, footprints);
    submissions_ = std::move(schedule.submissions);
    barriers_ = std::move(schedule.barriers);
    semaphores_ = std::move(schedule.semaphores);
    fences_ = std::move(schedule.fences);
    detail::porting::Survey survey(snapshot_.data(), footprints);
    resources_ = std::move(survey.resources);
    staging_ = std::move(survey.staging);
    kernels_ = std::move(survey.kernels);
    obstacles_ = std::move(detail::porting::Obstacles(snapshot_.data(), footprints, schedule).found);
  }

  const Snapshot& snapshot() const { return snapshot_; }
  /// In an order in which they can be submitted.
  const std::vector<Submission>& submissions() const { return submissions_; }
  /// Those between commands, in the order of the submissions and their commands.
  const std::vector<Barrier>& barriers() const { return barriers_; }
  const std::vector<Semaphore>& semaphores() const { return semaphores_; }
  const std::vector<Fence>& fences() const { return fences_; }
  const std::vector<Resource>& resources() const { return resources_; }
  const std::vector<Staging>& staging() const { return staging_; }
  const std::vector<KernelInterface>& kernels() const { return kernels_; }
  const std::vector<Obstacle>& obstacles() const { return obstacles_; }

 private:
  Snapshot snapshot_;
  std::vector<Submission> submissions_;
  std::vector<Barrier> barriers_;
  std::vector<Semaphore> semaphores_;
  std::vector<Fence> fences_;
  std::vector<Resource> resources_;
  std::vector<Staging> staging_;
  std::vector<KernelInterface> kernels_;
  std::vector<Obstacle> obstacles_;
};

}  // namespace vulkan
CLVIZ_END_NAMESPACE
