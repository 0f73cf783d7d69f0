// The engine under a host that never waits for the GPU, as a real one does not.
#include <cstring>
#include <future>
#include <thread>

#include "cuda/engine/direct_worlds.hpp"
#include "cuda/engine/gpu.hpp"
#include "engine/cases.hpp"

using namespace headrace::testing;
using namespace headrace::gpu_testing;
namespace stand_in = headrace::stand_in;

namespace {

constexpr int width = 3000;
constexpr int layer_count = 4;

// Each layer rotates its input by one place; its parameter's gradient is what it read plus what
// came back. That takes only copies, and any that is early or late changes the weights.
class CopyingHost {
 public:
  explicit CopyingHost(Rank& rank) : rank_(rank) {
    expect(headrace_engine_device(rank.engine(), &device_));
    if (is_on_gpu()) {
      expect_cuda(cudaSetDevice(device_.device_id));
      stream_.emplace();
    }
  }

  void train(int step) {
    for (int index = 0; index < 3; ++index) {
      rank_.push({samples(irregular(width, step * 100 + index * 10 + rank_.replica()))});
    }
    expect(headrace_engine_begin_training(rank_.engine(), rank_.queue(), 3, 0));
    while (headrace_engine_is_done(rank_.engine()) == 0) {
      headrace_work* work = nullptr;
      expect(headrace_engine_next(rank_.engine(), -1, &work));
      if (work != nullptr) {
        compute(Work(work, layer_count));
        expect(headrace_work_finish(work));
      }
    }
  }

  static std::string parameter_of(int layer) {
    return layer == 0 || layer == layer_count - 1 ? "tied" : "own" + std::to_string(layer);
  }

 private:
  [[nodiscard]] bool is_on_gpu() const { return device_.device_type == kDLCUDA; }

  void compute(const Work& work) {
    if (is_on_gpu() && work.layer() % 2 == 1) {
      expect(headrace_work_set_stream(work, *stream_));
    }
    DLTensor input;
    DLTensor given;
    expect(headrace_work_input(work, nullptr, &input));
    if (work.kind() == HEADRACE_WORK_FORWARD) {
      expect(headrace_work_allocate_output(work, nullptr, HEADRACE_DTYPE_F32, 1, input.shape,
                                           HEADRACE_OUTPUT_DIFFERENTIABLE, &given));
      rotate(work, given, input);
      if (work.is_last_layer()) {
        expect(headrace_work_report_loss(work, 1, 1));
      }
      return;
    }
    const std::string name = parameter_of(work.layer());
    // These are no loss's gradients, so any factor suits them.
    std::ignore = work.loss_factor();
    DLTensor returned;
    expect(work.is_last_layer() ? headrace_work_parameter(work, name.c_str(), &returned)
                                : headrace_work_output_gradient(work, nullptr, &returned));
    expect(headrace_work_add_parameter_gradient(work, name.c_str(), &input));
    expect(headrace_work_add_parameter_gradient(work, name.c_str(), &returned));
    if (work.layer() > 0) {
      expect(headrace_work_allocate_input_gradient(work, nullptr, &given));
      rotate(work, given, returned);
    }
  }

  void rotate(const Work& work, const DLTensor& target, const DLTensor& source) const {
    const auto copy = [&](int to, int from, std::size_t count) {
      float* place = static_cast<float*>(target.data) + to;
      const float* values = static_cast<const float*>(source.data) + from;
      if (!is_on_gpu()) {
        std::memcpy(place, values, count * sizeof(float));
        return;
      }
      expect_cuda(cudaMemcpyAsync(place, values, count * sizeof(float), cudaMemcpyDeviceToDevice,
                                  static_cast<cudaStream_t>(headrace_work_stream(work))));
    };
    copy(0, 1, width - 1);
    copy(width - 1, 0, 1);
  }

  Rank& rank_;
  DLDevice device_{};
  std::optional<OwnStream> stream_;
};

Job copying_job(Medium medium, int stages, int replicas, Keys keys) {
  Job job{.medium = medium, .stages = stages, .replicas = replicas, .accumulation_steps = 3};
  for (int layer = 0; layer < layer_count; ++layer) {
    job.model.push_back({.parameters = {{CopyingHost::parameter_of(layer), irregular(width, 5)}}});
  }
  keys.insert({{"optimizer.type", "AdamW"},
               {"optimizer.params.lr", "0.1"},
               {"zero_optimization.reduce_bucket_size", "2048"}});
  job.keys = std::move(keys);
  return job;
}

// Unless the job's own keys say otherwise.
Keys keys_for_own_gpus(const Job& job) {
  Keys keys = job.all_keys();
  if (!job.keys.contains("headrace.device_index")) {
    keys.erase("headrace.device_index");
  }
  return keys;
}

void for_each_host(const Job& job, const std::function<void(Rank&, CopyingHost&)>& body) {
  const Keys keys = keys_for_own_gpus(job);
  run_world(job.medium, job.ranks(), [&](headrace_world* world) {
    Rank rank(world, keys, job.model);
    CopyingHost host(rank);
    body(rank, host);
  });
}

NamedFloats weights_after_two_steps(const Job& job) {
  std::vector<Report> reports(job.ranks());
  for_each_host(job, [&](Rank& rank, CopyingHost& host) {
    host.train(0);
    host.train(1);
    reports[rank.index()].parameters = rank.parameters();
  });
  return merged(reports, &Report::parameters);
}

NamedFloats weights_on_the_cpu(int replicas) {
  return weights_after_two_steps(
      copying_job(Medium::local, 1, replicas, {{"headrace.device", "cpu"}}));
}

Failure failure_in(const Job& job) {
  return failure_of([&] { weights_after_two_steps(job); });
}

}  // namespace

TEST_CASE("a host that never waits gets the CPU's bits", "[streams]") {
  const bool shares_gpu = GENERATE(true, false);
  if (!shares_gpu && gpu_count() < 4) {
    SKIP("NCCL needs a GPU for each of four ranks");
  }
  const int seed = GENERATE(range(0, 6));
  Job job = copying_job(each_medium(), 2, 2,
                        {{"zero_optimization.stage", std::to_string(seed % 3)},
                         {"headrace.schedule", seed < 3 ? "1f1b" : "zb-v"},
                         {"wall_clock_breakdown", seed % 2 == 0 ? "true" : "false"}});
  if (shares_gpu) {
    job.keys["headrace.device_index"] = "0";
  }
  CAPTURE(job, seed);
  reseed(seed);
  const NamedFloats expected = weights_on_the_cpu(2);
  CHECK(expected.at("tied") != irregular(width, 5));
  CHECK((weights_after_two_steps(job) == expected));
}

TEST_CASE("NCCL and a transport that moves a GPU's memory get the CPU's bits", "[streams]") {
  if (gpu_count() < 4) {
    SKIP("NCCL needs a GPU for each of four ranks");
  }
  const int seed = GENERATE(range(0, 3));
  const Job job =
      copying_job(Medium::local, 2, 2, {{"zero_optimization.stage", std::to_string(seed)}});
  reseed(seed);
  std::vector<Report> reports(job.ranks());
  std::vector<std::int64_t> operations(job.ranks());
  run_direct_world(job.ranks(), [&](headrace_world* world) {
    Rank rank(world, keys_for_own_gpus(job), job.model);
    CopyingHost host(rank);
    host.train(0);
    host.train(1);
    reports[rank.index()].parameters = rank.parameters();
    operations[rank.index()] = rank.counter("nccl_operations");
  });
  CHECK(std::ranges::min(operations) > 0);
  CHECK((merged(reports, &Report::parameters) == weights_on_the_cpu(2)));
}

TEST_CASE("a dropped wait for an event changes the weights", "[streams]") {
  if (stand_in::controls() == nullptr) {
    SKIP("only the stand-in can drop a wait");
  }
  const NamedFloats expected = weights_on_the_cpu(1);
  // With one rank, these are the waits between the engine's stream and the host's, each way in
  // turn.
  const int direction = GENERATE(0, 1);
  bool was_caught = false;
  for (int trial = 0; trial < 12 && !was_caught; ++trial) {
    reseed(trial);
    stand_in::controls()->fail("cudaStreamWaitEvent", 2 * trial + direction, 0);
    was_caught = weights_after_two_steps(copying_job(Medium::local, 1, 1, {})) != expected;
  }
  stand_in::controls()->fail("", 0, 0);
  CHECK(was_caught);
}

TEST_CASE("steps never stop the device, and an engine leaves nothing behind", "[streams]") {
  if (stand_in::controls() == nullptr) {
    SKIP("only the stand-in counts calls");
  }
  const auto counts = stand_in::controls()->counts;
  const Job job = copying_job(each_medium(), 2, 2,
                              {{"zero_optimization.stage", "2"}, {"wall_clock_breakdown", "true"}});
  const stand_in::Counts at_first = counts();
  stand_in::Counts before;
  stand_in::Counts after;
  std::int64_t operations = 0;
  for_each_host(job, [&](Rank& rank, CopyingHost& host) {
    const auto count_into = [&](stand_in::Counts& into) {
      expect(headrace_world_barrier(rank.world()));
      if (rank.index() == 0) {
        into = counts();
        operations = rank.counter("nccl_operations");
      }
      expect(headrace_world_barrier(rank.world()));
    };
    count_into(before);
    for (int step = 0; step < 4; ++step) {
      host.train(step);
    }
    count_into(after);
  });
  CHECK((operations > 0) == (job.medium == Medium::ucx));
  CHECK(after.device_synchronizations == before.device_synchronizations);
  CHECK(after.host_waits == before.host_waits);
  CHECK(after.pageable_copies == before.pageable_copies);
  CHECK(counts().device_bytes == at_first.device_bytes);
  CHECK(counts().pinned_bytes == at_first.pinned_bytes);
  CHECK(counts().streams == at_first.streams);
  CHECK(counts().events == at_first.events);
}

TEST_CASE("attached memory comes back only when the GPU has read it", "[streams]") {
  const int seed = GENERATE(range(0, 4));
  reseed(seed);
  Job job{.model = {identity(), fed_gradient({"unused", {1}}, "g")}};
  Floats seen;
  job.for_each_rank([&](Rank& rank) {
    const OwnStream stream;
    const Tensor values(irregular(width, 1));
    DLTensor own = values.view();
    own.device = {kDLCUDA, 0};
    float* copy = nullptr;
    expect_cuda(cudaMalloc(&own.data, values.bytes.size()));
    expect_cuda(cudaMalloc(reinterpret_cast<void**>(&copy), values.bytes.size()));
    overwrite(own, values);

    rank.push({samples({1}), samples({1})});
    expect(headrace_engine_begin_evaluation(rank.engine(), rank.queue(), 2, HEADRACE_RUN_NO_LOSS));
    for (int item = 0; item < 4; ++item) {
      headrace_work* work = nullptr;
      expect(headrace_engine_next(rank.engine(), -1, &work));
      if (item == 0) {
        expect(headrace_work_attach_output(work, nullptr, &own, 0, 42));
      } else if (item == 1) {
        expect_cuda(cudaMemcpyAsync(copy, own.data, values.bytes.size(), cudaMemcpyDefault,
                                    static_cast<cudaStream_t>(headrace_work_stream(work))));
      } else if (item == 2) {
        for (std::uint64_t ticket = 0;
             headrace_engine_take_released(rank.engine(), &ticket) == 0;) {
          std::this_thread::yield();
        }
        overwrite(own, Floats(width));
      }
      expect(headrace_work_finish(work));
    }
    rank.complete_run();
    seen.resize(width);
    stream.copy_now(seen.data(), copy, values.bytes.size());
    cudaFree(copy);
    cudaFree(own.data);
  });
  CHECK((seen == irregular(width, 1)));
}

TEST_CASE("the engine selects its GPU on each call, and restores the host's", "[streams]") {
  if (gpu_count() < 2) {
    SKIP("this needs two GPUs");
  }
  const Job job{.model = {identity()}, .keys = {{"headrace.device_index", "1"}}};
  std::vector<int> selected;
  DLDevice device{};
  job.for_each_rank([&](Rank& rank) {
    expect(headrace_engine_device(rank.engine(), &device));
    expect_cuda(cudaSetDevice(0));
    rank.push({samples({1})});
    expect(headrace_engine_begin_training(rank.engine(), rank.queue(), 1, 0));
    for (headrace_work* work = nullptr; headrace_engine_is_done(rank.engine()) == 0;) {
      expect(headrace_engine_next(rank.engine(), -1, &work));
      if (headrace_work_kind(work) == HEADRACE_WORK_FORWARD) {
        expect(headrace_work_report_loss(work, 1, 1));
      }
      expect(work == nullptr ? nullptr : headrace_work_finish(work));
      expect_cuda(cudaGetDevice(&selected.emplace_back()));
    }
  });
  CHECK((device.device_type == kDLCUDA && device.device_id == 1));
  CHECK(selected == std::vector(3, 0));
}

TEST_CASE("a GPU engine refuses tensors that are elsewhere", "[streams]") {
  Failure refusal;
  Job{.model = chain({2})}.for_each_rank([&](Rank& rank) {
    const Tensor on_the_cpu({2});
    const DLTensor view = on_the_cpu.view();
    refusal = failure_of(headrace_engine_bind_parameter(rank.engine(), "w0", &view));
  });
  CHECK_THAT(refusal.message, mentions("the tensor is on the CPU, not on GPU 0"));
}

TEST_CASE("too few GPUs and too little memory are errors that say so", "[streams]") {
  const std::string absent = std::to_string(gpu_count());
  const Failure too_few =
      failure_in(copying_job(Medium::local, 2, 1, {{"headrace.device_index", absent}}));
  CHECK(too_few.code == HEADRACE_ERROR_UNAVAILABLE);
  CHECK_THAT(too_few.message, mentions("too few GPUs: this rank needs GPU " + absent));

  Job job{.model = {identity()}};
  job.model[0].forward = [](const Work& work) { work.allocate_stash(std::int64_t{1} << 44); };
  const Failure too_little = failure_of([&] { static_cast<void>(job.train_on({samples({1})})); });
  CHECK(too_little.code == HEADRACE_ERROR_MEMORY);
  CHECK_THAT(too_little.message, mentions("GPU 0 has too little memory"));
}

TEST_CASE("a failed call of CUDA or NCCL ends the job, and hangs no rank", "[streams]") {
  if (stand_in::controls() == nullptr) {
    SKIP("only the stand-in can fail a call");
  }
  const std::string call =
      GENERATE("cudaLaunchKernel", "cudaEventQuery", "cudaHostAlloc", "cudaMemsetAsync",
               "ncclCommInitRankConfig", "ncclAllReduce", "ncclGroupEnd", "ncclCommGetAsyncError");
  const int after = GENERATE(0, 3);
  CAPTURE(call, after);
  stand_in::controls()->fail(call.c_str(), after, 1);
  const Failure failure = failure_in(copying_job(Medium::ucx, 2, 2, {}));
  stand_in::controls()->fail("", 0, 0);
  CHECK_THAT(failure.message, mentions(call.starts_with("nccl") ? "NCCL cannot" : "CUDA cannot"));
}

TEST_CASE("a rank that fails during a reduction frees the others' streams", "[streams]") {
  if (gpu_count() < 4) {
    SKIP("NCCL needs a GPU for each of four ranks");
  }
  const Layer tied = multiply({"tied", {2}});
  const Job job{.model = {tied, multiply({"a", {3}}), multiply({"b", {4}}), tied},
                .stages = 2,
                .replicas = 2};
  std::promise<void> has_launched;
  std::vector<Failure> failures(job.ranks());
  run_world(Medium::ucx, job.ranks(), [&](headrace_world* world) {
    Rank rank(world, keys_for_own_gpus(job), job.model);
    rank.train_on({samples({1})});
    const std::int64_t earlier = rank.counter("nccl_operations");
    rank.push({samples({1})});
    expect(headrace_engine_begin_training(rank.engine(), rank.queue(), 1, 0));
    if (rank.index() == 0) {
      // It holds its last backward, and so never joins the sum of the tied weight.
      rank.observer = [&](const Work& work) {
        if (work.layer() == 0 && work.kind() == HEADRACE_WORK_BACKWARD) {
          has_launched.get_future().wait();
          expect(headrace_world_abort(world, "on purpose"));
        }
      };
    } else if (rank.index() == 2) {
      // One operation with its replica, and then one with rank 0.
      while (rank.counter("nccl_operations") < earlier + 2) {
        rank.pull(1);
      }
      rank.pull(200);
      has_launched.set_value();
      // As a host's allocator may. Only a thread of the engine's can end this wait.
      expect_cuda(cudaDeviceSynchronize());
    }
    failures[rank.index()] = failure_of([&] { rank.complete_run(); });
  });
  for (const Failure& failure : failures) {
    CHECK_THAT(failure.message, mentions("on purpose"));
  }
}
