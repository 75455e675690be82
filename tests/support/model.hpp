// The ordering rules, written naively: a matrix that is kept transitive.
#pragma once

#include <bitset>
#include <map>
#include <vector>

namespace test {

class Model {
 public:
  using Set = std::bitset<512>;

  struct Command {
    std::size_t queue = 0;
    std::size_t thread = 0;
    bool in_order = true;
    bool is_barrier = false;
    bool is_marker = false;
    std::vector<std::size_t> wait_list;
  };

  std::size_t size() const { return before_.size(); }
  bool happens_before(std::size_t from, std::size_t to) const { return before_[to][from]; }
  /// Counting only the host waits of the thread that submitted.
  bool is_drawn(std::size_t from, std::size_t to) const { return drawn_[to][from]; }

  std::size_t add_user_event() { return add(awaited_, {}); }

  std::size_t add(const Command& command) {
    Set direct;
    for (const std::size_t waited : command.wait_list) direct.set(waited);
    const bool waits_for_all =
        command.in_order || ((command.is_barrier || command.is_marker) && command.wait_list.empty());
    direct |= waits_for_all ? members_[command.queue] : barriers_[command.queue];
    const std::size_t node = add(direct | awaited_, direct | awaited_by_[command.thread]);
    members_[command.queue].set(node);
    barriers_[command.queue].set(node, command.is_barrier);
    return node;
  }

  void wait(std::size_t thread, std::size_t node) { wait(thread, Set().set(node)); }
  void finish(std::size_t thread, std::size_t queue) { wait(thread, members_[queue]); }

 private:
  void wait(std::size_t thread, const Set& nodes) {
    awaited_ |= nodes;
    awaited_by_[thread] |= nodes;
  }

  std::size_t add(const Set& before, const Set& drawn) {
    before_.push_back(closure(before, before_));
    drawn_.push_back(closure(drawn, drawn_));
    return size() - 1;
  }

  static Set closure(const Set& direct, const std::vector<Set>& ancestors) {
    Set all = direct;
    for (std::size_t node = 0; node < ancestors.size(); ++node) {
      if (direct[node]) all |= ancestors[node];
    }
    return all;
  }

  std::vector<Set> before_, drawn_;
  std::map<std::size_t, Set> members_, barriers_, awaited_by_;
  Set awaited_;
};

}  // namespace test
