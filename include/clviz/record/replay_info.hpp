// The commands of a command buffer as a graph shows them. An update makes new ones, so logs keep what really ran.
#pragma once

#include <memory>
#include <vector>

#include "clviz/commands/description.hpp"
#include "clviz/order/dag.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class StepInfo {
 public:
  /// `launch` is empty unless the command launches a kernel.
  StepInfo(Span<const Word> description, Span<const Word> launch) {
    const auto keep = [this](const Info& info) { kept_.push_back(info.shared_from_this()); };
    Described(description).for_each_info(keep);
    if (!launch.empty()) DescribedLaunch(launch).for_each_info(keep);
    words_.reserve(2 + description.size() + launch.size());
    for (const Span<const Word> part : {description, launch}) {
      words_.push_back(part.size());
      words_.insert(words_.end(), part.begin(), part.end());
    }
  }

  const Word* description() const { return words_.data() + 1; }
  const Word* launch() const {
    const Word* length = description() + words_[0];
    return *length != 0 ? length + 1 : nullptr;
  }

 private:
  std::vector<Word> words_;
  std::vector<std::shared_ptr<const Info>> kept_;
};

struct ReplayInfo : Info {
  std::vector<std::shared_ptr<const StepInfo>> steps;
  std::shared_ptr<const Dag> dag;  ///< Its nodes are indexes into `steps`.
};

}  // namespace detail
CLVIZ_END_NAMESPACE
