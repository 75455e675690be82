// Seeded random programs, run on the device and on a naive model of the ordering rules.
#include <condition_variable>
#include <functional>
#include <random>
#include <thread>

#include "support/model.hpp"
#include "support/rig.hpp"

namespace test {
namespace {

/// A thread that runs one job at a time, so that a program can move between threads and stay repeatable.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    run([this] { stopping_ = true; });
    thread_.join();
  }

  void run(std::function<void()> job) {
    std::unique_lock<std::mutex> lock(mutex_);
    job_ = std::move(job);
    changed_.notify_all();
    changed_.wait(lock, [this] { return !job_; });
  }

 private:
  void serve() {
    std::unique_lock<std::mutex> lock(mutex_);
    while (!stopping_) {
      changed_.wait(lock, [this] { return static_cast<bool>(job_); });
      std::exchange(job_, nullptr)();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::function<void()> job_;
  bool stopping_ = false;
  std::thread thread_{[this] { serve(); }};
};

class RandomProgram : public Rig {
 public:
  Model model;
  int failures = 0;

  explicit RandomProgram(unsigned seed) : random_(seed), workers_(1 + seed % 3), wait_rarity_(seed % 4 == 0 ? 60 : 5) {
    for (std::size_t made = 0, total = 1 + below(seed % 5 == 0 ? 24 : 4); made < total; ++made) {
      in_order_.push_back(below(2) == 0);
      queues_.push_back(make_queue(in_order_.back() ? 0 : out_of_order));
    }
    while (model.size() < 150) {
      thread_ = below(4) == 0 ? below(workers_.size()) : thread_;
      workers_[thread_].run([this] { below(wait_rarity_) == 0 ? wait() : enqueue(); });
    }
    open_gates();
    for (const clviz::Queue& queue : queues_) queue.finish();
  }

 private:
  struct Known {
    clviz::Event event;
    std::size_t node;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  void expect_success(cl_int error) { failures += error != CL_SUCCESS ? 1 : 0; }

  void open_gates() {
    for (cl::UserEvent& gate : gates_) gate.setStatus(CL_COMPLETE);
    gates_.clear();
    for (const clviz::Queue& queue : queues_) queue.flush();
  }

  void enqueue() {
    const std::size_t queue = below(queues_.size());
    Model::Command command{queue, thread_, in_order_[queue], false, false, {}};
    std::vector<clviz::Event> wait_list;
    for (std::size_t left = below(2) * below(4); left > 0 && !known_.empty(); --left) {
      const Known& one = known_[below(known_.size())];
      wait_list.push_back(one.event);
      command.wait_list.push_back(one.node);
    }
    if (below(15) == 0) {
      wait_list.emplace_back(gates_.emplace_back(context));
      command.wait_list.push_back(model.add_user_event());
    }

    clviz::Event event;
    clviz::Event* const wanted = below(3) != 0 ? &event : nullptr;
    const std::size_t kind = below(3 * wait_rarity_);
    cl_int value = 0;
    if (kind == 0) {
      command.is_barrier = true;
      expect_success(queues_[queue].enqueueBarrierWithWaitList(&wait_list, wanted));
    } else if (kind == 1) {
      command.is_marker = true;
      expect_success(queues_[queue].enqueueMarkerWithWaitList(&wait_list, wanted));
    } else if (kind == 2) {
      open_gates();
      expect_success(queues_[queue].enqueueReadBuffer(buffer_, CL_TRUE, 0, sizeof value, &value, &wait_list, wanted));
    } else {
      expect_success(queues_[queue].enqueueNDRangeKernel(nop, cl::NullRange, 1, cl::NullRange, &wait_list, wanted));
    }
    const std::size_t node = model.add(command);
    if (kind == 2) model.wait(thread_, node);
    // Replacing an event releases it, so that the driver reuses its address.
    if (wanted != nullptr) (known_.size() < 12 ? known_.emplace_back() : known_[below(12)]) = {event, node};
  }

  void wait() {
    open_gates();
    if (known_.empty() || below(3) == 0) {
      const std::size_t queue = below(queues_.size());
      expect_success(queues_[queue].finish());
      return model.finish(thread_, queue);
    }
    std::vector<clviz::Event> events;
    for (std::size_t left = 1 + below(3); left > 0; --left) {
      const Known& one = known_[below(known_.size())];
      events.push_back(one.event);
      model.wait(thread_, one.node);
    }
    if (below(2) == 0) return expect_success(clviz::Event::waitForEvents(events));
    for (const clviz::Event& event : events) {
      while (event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() > CL_COMPLETE) std::this_thread::yield();
    }
  }

  std::mt19937 random_;
  std::vector<Worker> workers_;
  std::size_t wait_rarity_;
  std::size_t thread_ = 0;
  cl::Buffer buffer_ = make_buffer();
  std::vector<clviz::Queue> queues_;
  std::vector<bool> in_order_;
  std::vector<Known> known_;
  std::vector<cl::UserEvent> gates_;
};

using Arrows = std::vector<std::pair<std::string, std::string>>;

Arrows arrows_in(const std::string& dot) {
  Arrows arrows;
  std::istringstream lines(dot);
  for (std::string line; std::getline(lines, line);) {
    std::string from, arrow, to;
    std::istringstream(line) >> from >> arrow >> to;
    if (arrow == "->") arrows.emplace_back(from, to.substr(0, to.find(';')));
  }
  return arrows;
}

/// Checks that the arrows, which come ordered by their heads, give exactly the model's order. Returns how many of them
/// others imply.
std::size_t check_against(const Model& model, const Arrows& arrows) {
  std::map<std::string, std::set<std::string>> ancestors;
  for (const auto& [from, to] : arrows) {
    ancestors[to].insert(from);
    ancestors[to].insert(ancestors[from].begin(), ancestors[from].end());
  }
  for (std::size_t to = 0; to < model.size(); ++to) {
    const std::set<std::string>& found = ancestors["node_" + std::to_string(to)];
    for (std::size_t from = 0; from < model.size(); ++from) {
      if ((found.count("node_" + std::to_string(from)) != 0) != model.is_drawn(from, to)) FAIL(from << " -> " << to);
    }
  }
  CHECK(std::set(arrows.begin(), arrows.end()).size() == arrows.size());
  return static_cast<std::size_t>(std::count_if(arrows.begin(), arrows.end(), [&](const auto& arrow) {
    return std::any_of(arrows.begin(), arrows.end(), [&](const auto& other) {
      return other.second == arrow.second && ancestors[other.first].count(arrow.first) != 0;
    });
  }));
}

TEST_CASE("random programs are ordered as the model says", "[random][out-of-order]") {
  const unsigned seed = GENERATE(range(0U, 60U));
  CAPTURE(seed);
  const RandomProgram program(seed);
  REQUIRE(program.failures == 0);
  const clviz::Snapshot snapshot = program.graph.snapshot();
  REQUIRE(snapshot.nodes().size() == program.model.size());

  // Without interception nothing says when a user event was created, so no host wait is known to precede it.
  const bool sees_creation = clviz::interception() != clviz::Interception::none;
  for (std::size_t to = 0; to < program.model.size(); ++to) {
    const bool is_placed = sees_creation || snapshot.nodes()[to].kind() == clviz::NodeKind::command;
    for (std::size_t from = 0; from < program.model.size(); ++from) {
      if (snapshot.happens_before(from, to) != (is_placed && program.model.happens_before(from, to)))
        FAIL(from << " before " << to);
    }
  }

  Arrows listed;
  for (const clviz::Edge& edge : snapshot.edges())
    listed.emplace_back("node_" + std::to_string(edge.from), "node_" + std::to_string(edge.to));
  check_against(program.model, listed);
  check_against(program.model, arrows_in(program.dot(unfolded(false))));
  CHECK(check_against(program.model, arrows_in(program.dot(unfolded()))) == 0);
}

}  // namespace
}  // namespace test
