// A loopback relay between this process's OpenCL client and the pocld of tools/with-remote. It counts round trips and
// can delay them.
#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <stdexcept>
#include <string>
#include <thread>

namespace test {

class Relay {
 public:
  /// How often the client has sent something after hearing from the server.
  std::atomic<std::size_t> round_trips{0};
  std::atomic<std::chrono::microseconds> delay{};

  /// The first call must come before the first OpenCL call.
  static Relay& get() {
    static auto* const only = new Relay;
    return *only;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Relay() {
    const char* given = std::getenv("CLVIZ_POCLD_PORT");
    if (given == nullptr) throw std::runtime_error("run this through tools/with-remote");
    const int server = std::stoi(given), own = server + 10;
    for (const int channel : {0, 1}) {
      const int listener = open(own + channel, bind);
      listen(listener, 1);
      std::thread([this, listener, port = server + channel] {
        const int client = accept(listener, nullptr, nullptr), upstream = open(port, connect);
        // A client that has lost its server tries again, and must be refused.
        close(listener);
        std::thread([this, client, upstream] { forward(upstream, client, false); }).detach();
        forward(client, upstream, true);
      }).detach();
    }
    setenv("POCL_REMOTE0_PARAMETERS", ("127.0.0.1:" + std::to_string(own) + "/0").c_str(), 1);
  }

  static int open(int port, int (*attach)(int, const sockaddr*, socklen_t)) {
    const int made = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    const sockaddr_in address{AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
    if (attach(made, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      throw std::runtime_error("the relay cannot use port " + std::to_string(port));
    return made;
  }

  /// Requests carry the whole delay. They are held in a line, so that those sent together arrive together.
  void forward(int from, int to, bool is_request) {
    prctl(PR_SET_TIMERSLACK, 1);
    std::deque<std::pair<Clock::time_point, std::string>> held;
    std::array<char, 65536> block{};
    for (pollfd input{from, POLLIN, 0};;) {
      for (; !held.empty() && held.front().first <= Clock::now(); held.pop_front())
        send(to, held.front().second.data(), held.front().second.size(), MSG_NOSIGNAL);
      const timespec wait{0, held.empty() ? 0 : std::max<long>((held.front().first - Clock::now()).count(), 0)};
      if (ppoll(&input, 1, held.empty() ? nullptr : &wait, nullptr) <= 0) continue;
      const ssize_t size = read(from, block.data(), block.size());
      if (size <= 0) break;
      if (server_spoke_last_.exchange(!is_request) && is_request) ++round_trips;
      held.emplace_back(Clock::now() + (is_request ? delay.load() : std::chrono::microseconds()),
                        std::string(block.data(), static_cast<std::size_t>(size)));
    }
    shutdown(to, SHUT_RDWR);
  }

  std::atomic<bool> server_spoke_last_{true};
};

}  // namespace test
