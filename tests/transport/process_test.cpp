// What only shows between real processes. The test is the highest rank; peer.cpp plays the others.
#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <deque>
#include <filesystem>
#include <fstream>

#include "media.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

namespace fs = std::filesystem;

constexpr const char* clean_exit = "[status 0]";

// The value of a line in /proc's description of a thread.
std::string status_of(const fs::path& thread, const std::string& name) {
  std::ifstream status(thread / "status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name + ":\t")) {
      return line.substr(name.size() + 2);
    }
  }
  throw std::runtime_error(fmt::format("{} has no {}", thread.string(), name));
}

fs::path peer_program() {
  return fs::read_symlink("/proc/self/exe").replace_filename("transport-peer");
}

std::vector<std::string> launch_variables(int rank, int size, const std::string& address) {
  return {fmt::format("HEADRACE_RANK={}", rank), fmt::format("HEADRACE_WORLD_SIZE={}", size),
          "HEADRACE_ADDRESS=" + address};
}

class Process {
 public:
  Process(std::vector<std::string> variables, std::string role, Seconds peer_timeout = patience,
          std::string program = peer_program()) {
    std::string timeout = std::to_string(peer_timeout.count());
    std::array<char*, 4> arguments{program.data(), role.data(), timeout.data()};
    std::vector<char*> environment(variables.size());
    std::ranges::transform(variables, environment.begin(), [](auto& text) { return text.data(); });
    for (char** variable = environ; *variable != nullptr; ++variable) {
      environment.push_back(*variable);
    }
    environment.push_back(nullptr);

    std::array<int, 2> ends{};
    REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
    output_ = Descriptor(ends[0]);
    const Descriptor writing_end(ends[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, writing_end.number(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, writing_end.number(), STDERR_FILENO);
    const int problem =
        posix_spawn(&id_, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(problem == 0);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process() {
    if (id_ > 0) {
      kill(id_, SIGKILL);
      waitpid(id_, nullptr, 0);
    }
  }

  void signal(int number) const { REQUIRE((id_ > 0 && kill(id_, number) == 0)); }

  [[nodiscard]] std::vector<fs::path> threads() const {
    return {fs::directory_iterator(fmt::format("/proc/{}/task", id_)), fs::directory_iterator()};
  }

  // Waits for it to end. Gives what it printed, then its status.
  std::string outcome() {
    std::string text;
    for (char letter = 0; read(output_.number(), &letter, 1) == 1;) {
      text += letter;
    }
    int status = 0;
    waitpid(std::exchange(id_, 0), &status, 0);
    return fmt::format("{}[status {}]", text, status);
  }

 private:
  pid_t id_ = 0;
  Descriptor output_;
};

// As if the last message on each connection of this process's world had only just fitted.
void fill_tcp_sockets() {
  const std::array<char, 4096> filler{};
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    int protocol = 0;
    socklen_t size = sizeof(protocol);
    getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
    while (protocol == IPPROTO_TCP && descriptor > STDERR_FILENO &&
           send(descriptor, filler.data(), filler.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0) {
    }
  }
}

struct Job {
  Job(const Medium& medium, const std::vector<std::string>& roles, Seconds timeout = patience) {
    const std::string address = medium.address();
    const int last = static_cast<int>(roles.size());
    for (int rank = 0; rank < last; ++rank) {
      peers.emplace_back(launch_variables(rank, last + 1, address), roles[rank], timeout);
    }
    own = unwrap(join_world(last, last + 1, address, {patience, timeout, patience}));
    for (int rank = 0; rank < last; ++rank) {
      if (roles[rank] == "idle") {
        unwrap(finish(*own, own->receive(rank, 0, anywhere())));
      }
    }
  }

  std::deque<Process> peers;
  std::unique_ptr<Transport> own;
};

}  // namespace

TEST_CASE("with no launcher a process is a world of one, without UCX", "[process]") {
  CHECK(Process({}, "leave").outcome() == clean_exit);
}

TEST_CASE("the UCX module is found beside the code, or its absence is explained", "[process]") {
  const fs::path folder = fs::temp_directory_path() / fresh_address() / "any prefix" / "lib";
  fs::create_directories(folder);
  fs::copy(peer_program(), folder);
  const std::string address = fresh_address();
  const auto start = [&](int rank) {
    return Process(launch_variables(rank, 2, address), "leave", patience,
                   folder / "transport-peer");
  };
  CHECK_THAT(start(0).outcome(), mentions("needs libheadrace-ucx.so, which is not in"));

  fs::copy(peer_program().parent_path() / "../../lib/transport/ucx/libheadrace-ucx.so", folder);
  Process first = start(0);
  CHECK(start(1).outcome() == clean_exit);
  CHECK(first.outcome() == clean_exit);
  fs::remove_all(folder.parent_path().parent_path());
}

TEST_CASE("a rank that UCX cannot reach fails the world rather than stalling it", "[process]") {
  const Medium medium("shm");
  const std::string address = fresh_address();
  std::vector<std::string> variables = launch_variables(0, 2, address);
  variables.emplace_back("UCX_TLS=tcp");
  Process peer(variables, "idle");
  const auto own = unwrap(join_world(1, 2, address, patient_settings));
  CHECK_THAT(await_failure(*own).message, mentions("rank 0: UCX cannot reach rank 1"));
  CHECK(peer.outcome() == clean_exit);
}

TEST_CASE("a rank that exits without leaving is lost, and exits cleanly", "[process]") {
  const Medium medium(GENERATE("shm", "tcp"));
  CAPTURE(medium.name());
  Job job(medium, {"exit"});
  CHECK_THAT(await_failure(*job.own).message, mentions("rank 0 was lost"));
  CHECK(job.peers[0].outcome() == clean_exit);
}

TEST_CASE("sends that were done arrive after their sender has exited", "[process]") {
  const Medium medium(GENERATE("shm", "tcp"));
  CAPTURE(medium.name());
  Job job(medium, {"burst", "whisper"});
  const auto middle = job.own->receive(0, large, anywhere());
  CHECK(job.peers[0].outcome() == clean_exit);
  CHECK(job.peers[1].outcome() == clean_exit);

  int intact = 0;
  for (int index = 0; index < burst_length; ++index) {
    const Sizes sizes = burst_sizes(index);
    const auto receive = sizes[0] == large ? middle : job.own->receive(0, sizes[0], anywhere());
    intact += same(unwrap(finish(*job.own, receive)), make_message(index, sizes)) ? 1 : 0;
  }
  CHECK(intact == burst_length);
  CHECK(same(unwrap(finish(*job.own, job.own->receive(1, 0, anywhere()))), make_message(1, {8})));
  CHECK_FALSE(job.own->failure());
}

TEST_CASE("a rank killed in the middle of a transfer is named, and nobody prints", "[process]") {
  const Medium medium(GENERATE("shm", "tcp"));
  CAPTURE(medium.name());
  const int victim = GENERATE(0, 1);
  Job job(medium, {"idle", "idle"});
  job.own->receive(victim, 1, anywhere());
  const auto send = job.own->send(victim, 1, make_message(1, {large}));
  job.peers[victim].signal(SIGKILL);

  const Error cause = finish(*job.own, send).error();
  CHECK(cause.code == Code::peer);
  CHECK(cause.rank == victim);
  CHECK(cause.message ==
        fmt::format("rank {} was lost: its connection closed without warning", victim));
  CHECK(job.peers[1 - victim].outcome() == clean_exit);
}

TEST_CASE("a frozen rank is named, whether or not rank 0 is still there", "[process]") {
  const Medium medium(GENERATE("shm", "tcp"));
  CAPTURE(medium.name());
  const bool rank_0_stays = medium.name() == "shm";
  Job job(medium, {rank_0_stays ? "idle" : "leave", "idle", "idle"}, Seconds(1));
  if (!rank_0_stays) {
    CHECK(job.peers[0].outcome() == clean_exit);
  }
  job.peers[2].signal(SIGSTOP);
  const auto receive = job.own->receive(2, 1, anywhere());
  CHECK(message_of(finish(*job.own, receive)) == "rank 2 was lost: no heartbeat within 1 s");

  job.peers[2].signal(SIGCONT);
  CHECK(job.peers[2].outcome() == clean_exit);
}

TEST_CASE("a world is freed though a silent rank has left no room for last words", "[process]") {
  const Medium medium("tcp");
  Job job(medium, {"idle"}, Seconds(2));
  unwrap(finish(*job.own, job.own->receive(0, 1, anywhere())));
  job.peers[0].signal(SIGSTOP);
  // Late acknowledgements make a little room, which a network that has gone would not.
  while (!job.own->failure()) {
    fill_tcp_sockets();
    std::this_thread::sleep_for(Seconds(0.05));
  }
  CHECK_THAT(await_failure(*job.own).message, mentions("rank 0 was lost"));
  job.own.reset();
}

TEST_CASE("a rank that is merely quiet is not taken for lost", "[process]") {
  const Medium medium("shm");
  const Job job(medium, {"idle"}, Seconds(1));
  std::this_thread::sleep_for(Seconds(1.6));
  CHECK_FALSE(job.own->failure());
}

TEST_CASE("a waiting rank sleeps, and leaves signals to the host's thread", "[process]") {
  const Medium medium(GENERATE("shm", "tcp"));
  CAPTURE(medium.name());
  Job job(medium, {"idle"});
  Process& peer = job.peers[0];
  const std::vector<fs::path> threads = peer.threads();
  const auto wake_ups = [&] {
    int total = 0;
    for (const fs::path& thread : threads) {
      total += std::stoi(status_of(thread, "voluntary_ctxt_switches"));
    }
    return total;
  };

  // A thread that spins is never asleep, and one that polls wakes hundreds of times.
  CHECK(eventually([&] {
    return std::ranges::all_of(
        threads, [](const fs::path& thread) { return status_of(thread, "State")[0] == 'S'; });
  }));
  const int before = wake_ups();
  std::this_thread::sleep_for(Seconds(0.3));
  CHECK(wake_ups() - before < 25);

  const auto takes_signals = [](const fs::path& thread) {
    return (std::stoull(status_of(thread, "SigBlk"), nullptr, 16) & (1U << (SIGINT - 1))) == 0;
  };
  CHECK(threads.size() >= 3);
  CHECK(std::ranges::count_if(threads, takes_signals) == 1);

  peer.signal(SIGHUP);
  job.own.reset();
  CHECK(peer.outcome() == clean_exit);
}
