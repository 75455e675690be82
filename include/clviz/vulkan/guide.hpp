// A plan as text and as DOT.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "clviz/output/report.hpp"
#include "clviz/vulkan/plan.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

inline std::string flag_text(vulkan::Flags flags, std::initializer_list<std::pair<vulkan::Flags, const char*>> names) {
  std::string text;
  for (const auto& [flag, name] : names) {
    if ((flags & flag) != 0) (text += text.empty() ? "" : "|") += name;
  }
  return text.empty() ? "0" : text;
}

inline std::string barrier_text(const vulkan::Barrier& barrier) {
  const auto side = [](vulkan::Flags stages, vulkan::Flags access) {
    using namespace vulkan::access;
    return fmt::format(
        "{} ({})",
        flag_text(stages, {{vulkan::stage::compute_shader, "COMPUTE_SHADER"}, {vulkan::stage::transfer, "TRANSFER"}}),
        flag_text(access, {{shader_read, "SHADER_READ"},
                           {shader_write, "SHADER_WRITE"},
                           {transfer_read, "TRANSFER_READ"},
                           {transfer_write, "TRANSFER_WRITE"}}));
  };
  return side(barrier.source_stages, barrier.source_access) + " to " +
         side(barrier.target_stages, barrier.target_access);
}

inline const char* vulkan_call(Op op) {
  switch (op) {
    case Op::nd_range:
    case Op::task: return "vkCmdDispatch";
    case Op::fill_buffer: return "vkCmdFillBuffer";
    case Op::fill_image: return "vkCmdClearColorImage";
    case Op::copy_image: return "vkCmdCopyImage";
    case Op::read_image:
    case Op::map_image:
    case Op::image_to_buffer: return "vkCmdCopyImageToBuffer";
    case Op::write_image:
    case Op::unmap:
    case Op::buffer_to_image: return "vkCmdCopyBufferToImage";
    default: return "vkCmdCopyBuffer";
  }
}

class GuideWriter {
 public:
  GuideWriter(const vulkan::Plan& plan, Sink& out, std::size_t max_rows)
      : plan_(plan), data_(plan.snapshot().data()), out_(out), max_rows_(max_rows), labels_(data_) {
    for (const vulkan::Barrier& barrier : plan.barriers()) barrier_before_[barrier.before] = &barrier;
    for (const vulkan::Semaphore& semaphore : plan.semaphores()) {
      semaphores_to_.emplace(semaphore.to, semaphore.from);
      signalling_.insert(semaphore.from);
    }
    for (const vulkan::Fence& fence : plan.fences()) {
      for (const std::size_t submission : fence.submissions) fence_after_[submission] = &fence;
    }
  }

  void print_text() {
    out_ << fmt::format("Vulkan plan: {} submissions on {} queues, {} barriers, {} semaphores, {} host waits\n",
                        plan_.submissions().size(), data_.queues.size(), plan_.barriers().size(),
                        plan_.semaphores().size(), plan_.fences().size());
    for (const std::string& gap : data_.gaps) line("Not everything was seen: " + gap);
    section("What will not port as it is", plan_.obstacles(), [&](const vulkan::Obstacle& one) {
      line(fmt::format("{}{}: {}", one.place, one.count > 1 ? fmt::format(", {} times", one.count) : "", one.what));
      line("  " + one.way_round);
    });
    section("Create these. Keep images in VK_IMAGE_LAYOUT_GENERAL; add TRANSFER_DST to give one its first contents",
            plan_.resources(), [&](const vulkan::Resource& one) { line(resource_text(one)); });
    section("Stage these through a host-visible buffer", plan_.staging(), [&](const vulkan::Staging& one) {
      line(fmt::format("{} {} {}, for {}", bytes_text(one.bytes), one.is_to_host ? "from" : "into",
                       plan_.resources()[one.resource].name, command_text(data_, data_.nodes[one.command])));
    });
    section("Compile these with clspv, and take sets, bindings and offsets from its reflection", plan_.kernels(),
            [&](const vulkan::KernelInterface& one) { print_kernel(one); });
    section("Record and submit these. A fill with a pattern other than four bytes, or of part of an image, is a copy",
            plan_.submissions(), [&](const vulkan::Submission& one) { print_submission(one); });
  }

  /// A box holds the commands between two barriers.
  void print_dot() {
    out_ << "digraph vulkan_plan {\nnode [shape=box fontname=\"sans-serif\" fontsize=11]\nedge "
            "[fontname=\"sans-serif\" fontsize=9]\n";
    std::vector<std::size_t> last_box;
    std::map<std::size_t, std::size_t> last_on_queue;
    for (const vulkan::Submission& submission : plan_.submissions()) {
      const std::size_t number = last_box.size();
      out_ << fmt::format("subgraph cluster_{} {{\nlabel={}\n", number, dot_string(title_of(number)));
      last_box.push_back(print_boxes(submission, number));
      out_ << "}\n";
      const auto tail = [&](std::size_t from) { return fmt::format("s{}_{} -> s{}_0", from, last_box[from], number); };
      if (last_on_queue.count(submission.queue) != 0)
        out_ << tail(last_on_queue[submission.queue]) << " [style=dotted]\n";
      last_on_queue[submission.queue] = number;
      for (auto [from, end] = semaphores_to_.equal_range(number); from != end; ++from)
        out_ << (from->second != vulkan::Semaphore::host ? tail(from->second) : fmt::format("host -> s{}_0", number))
             << " [label=semaphore color=blue]\n";
    }
    for (std::size_t at = 0; at < plan_.fences().size(); ++at) {
      out_ << fmt::format("f{} [shape=octagon label={}]\n", at,
                          dot_string("vkWaitForFences\n" + plan_.fences()[at].call));
      for (const std::size_t from : plan_.fences()[at].submissions)
        out_ << fmt::format("s{}_{} -> f{} [label=fence style=dashed]\n", from, last_box[from], at);
    }
    out_ << "}\n";
  }

 private:
  void line(const std::string& text) { out_ << "  " << plain_text(text) << "\n"; }

  template <class Item, class Print>
  void rows(const std::vector<Item>& items, const char* indent, Print print) {
    for (std::size_t at = 0; at < std::min(items.size(), max_rows_); ++at) print(items[at]);
    if (items.size() > max_rows_) line(fmt::format("{}... and {} more", indent, items.size() - max_rows_));
  }

  template <class Item, class Print>
  void section(const char* title, const std::vector<Item>& items, Print print) {
    if (!items.empty()) out_ << "\n" << title << "\n";
    rows(items, "", print);
  }

  static std::string resource_text(const vulkan::Resource& one) {
    using namespace vulkan::buffer_usage;
    const std::string usage = one.is_image ? flag_text(one.usage, {{transfer_source, "TRANSFER_SRC"},
                                                                   {transfer_target, "TRANSFER_DST"},
                                                                   {vulkan::image_usage::sampled, "SAMPLED"},
                                                                   {vulkan::image_usage::storage, "STORAGE"}})
                                           : flag_text(one.usage, {{transfer_source, "TRANSFER_SRC"},
                                                                   {transfer_target, "TRANSFER_DST"},
                                                                   {uniform_texel, "UNIFORM_TEXEL_BUFFER"},
                                                                   {storage_texel, "STORAGE_TEXEL_BUFFER"},
                                                                   {storage, "STORAGE_BUFFER"}});
    return fmt::format("{}: {} of {}, usage {}{}", one.name, one.is_image ? "VkImage" : "VkBuffer",
                       bytes_text(one.bytes), usage, one.is_mapped ? ", in host-visible memory" : "");
  }

  void print_kernel(const vulkan::KernelInterface& kernel) {
    line(kernel.name);
    for (const auto& argument : kernel.arguments) line(fmt::format("  {}: {}", argument.name, argument.form));
    rows(kernel.shapes, "  ", [&](const vulkan::KernelInterface::Shape& shape) {
      line(shape.local[0] != 0
               ? fmt::format("  {} dispatches of {} groups of {}", shape.count, fmt::join(shape.groups, " x "),
                             fmt::join(shape.local, " x "))
               : fmt::format("  {} dispatches of {} work-items, in groups of a size that you choose to divide that",
                             shape.count, fmt::join(shape.global, " x ")));
    });
  }

  std::string title_of(std::size_t number) const {
    return fmt::format("Submission {} on {}", number, data_.queues[plan_.submissions()[number].queue].name);
  }

  std::string call_text(std::size_t command) {
    const Node& node = data_.nodes[command];
    std::string title;
    labels_.append_title(title, node);
    std::replace(title.begin(), title.end(), '\n', ' ');
    return fmt::format("{}: {}", vulkan_call(node.data().described().op()), title);
  }

  void print_submission(const vulkan::Submission& submission) {
    const auto number = static_cast<std::size_t>(&submission - plan_.submissions().data());
    line(title_of(number));
    for (auto [from, end] = semaphores_to_.equal_range(number); from != end; ++from) {
      line(from->second != vulkan::Semaphore::host
               ? fmt::format("  wait at ALL_COMMANDS for the semaphore of submission {}", from->second)
               : "  wait at ALL_COMMANDS for a timeline semaphore that the host signals");
    }
    rows(submission.commands, "  ", [&](std::size_t command) {
      if (barrier_before_.count(command) != 0) line("  barrier: " + barrier_text(*barrier_before_[command]));
      line("  " + call_text(command));
    });
    if (submission.is_read_by_host) line("  barrier: ALL_COMMANDS (MEMORY_WRITE) to HOST (HOST_READ)");
    if (signalling_.count(number) != 0) line("  signal a timeline semaphore");
    if (fence_after_.count(number) != 0) line("  signal a fence, which replaces " + fence_after_[number]->call);
  }

  /// Returns the number of the last box.
  std::size_t print_boxes(const vulkan::Submission& submission, std::size_t number) {
    std::size_t box = 0, lines = 0;
    std::string label;
    const auto close = [&] {
      if (lines > 8) label += fmt::format("and {} more", lines - 8);
      out_ << fmt::format("s{}_{} [label={}]\n", number, box, dot_string(label.empty() ? "no commands" : label));
      label.clear();
      lines = 0;
    };
    for (const std::size_t command : submission.commands) {
      if (barrier_before_.count(command) != 0) {
        close();
        out_ << fmt::format("s{0}_{1} -> s{0}_{2} [label={3} color=red]\n", number, box, box + 1,
                            dot_string(barrier_text(*barrier_before_[command])));
        ++box;
      }
      if (++lines <= 8) (label += call_text(command)) += '\n';
    }
    close();
    return box;
  }

  const vulkan::Plan& plan_;
  const SnapshotData& data_;
  Sink& out_;
  std::size_t max_rows_;
  Labels labels_;
  std::map<std::size_t, const vulkan::Barrier*> barrier_before_;
  std::multimap<std::size_t, std::size_t> semaphores_to_;
  std::set<std::size_t> signalling_;
  std::map<std::size_t, const vulkan::Fence*> fence_after_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
