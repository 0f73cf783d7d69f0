// Launchers' variables. tests/network runs the launchers themselves.
#include "transport/launcher.hpp"

#include "support/testing.hpp"
#include "variables.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

// As the manual of srun gives them, on the second of five nodes.
const Variables srun{{"SLURM_JOB_ID", "4242"},
                     {"SLURM_STEP_ID", "0"},
                     {"SLURM_PROCID", "3"},
                     {"SLURM_STEP_NUM_TASKS", "10"},
                     {"SLURM_STEP_NUM_NODES", "5"},
                     {"SLURM_STEP_NODELIST", "a[01-04],b"},
                     {"SLURM_JOB_NODELIST", "a[00-09],b"},
                     {"SLURM_NTASKS", "22"}};

const Variables mpirun{{"OMPI_COMM_WORLD_RANK", "2"},
                       {"OMPI_COMM_WORLD_SIZE", "6"},
                       {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
                       {"PMIX_NAMESPACE", "1255079937"}};

const Variables torchrun{{"RANK", "1"},
                         {"WORLD_SIZE", "4"},
                         {"LOCAL_WORLD_SIZE", "2"},
                         {"MASTER_ADDR", "node7"},
                         {"MASTER_PORT", "29500"},
                         {"TORCHELASTIC_RUN_ID", "none"}};

// As MPICH 4.0 gives them.
const Variables hydra{{"PMI_RANK", "1"}, {"PMI_SIZE", "3"}, {"MPI_LOCALNRANKS", "3"}};

Variables own(const char* rank, const char* size, const char* address) {
  return {{"HEADRACE_RANK", rank}, {"HEADRACE_WORLD_SIZE", size}, {"HEADRACE_ADDRESS", address}};
}

Result<std::optional<RankInfo>> find(Variables base, Variables changes = {}) {
  changes.merge(base);
  return find_launched_rank_info(environment_of(std::move(changes)));
}

RankInfo rank_info_of(Variables base, Variables changes = {}) {
  return unwrap(find(std::move(base), std::move(changes))).value();
}

// Each of the sets is added by one more process. Ours is the last.
Result<std::optional<RankInfo>> find_nested(const std::vector<Variables>& outermost_first) {
  Variables all;
  Lineage lineage;
  for (const Variables& added : outermost_first) {
    for (const auto& [name, value] : added) {
      all[name] = value;
    }
    StartedProcess process{.command = {"proxy", "--control-port", "node7:43913"}};
    for (const auto& [name, value] : all) {
      process.environment.push_back(fmt::format("{}={}", name, value));
    }
    lineage.insert(lineage.begin(), process);
  }
  return find_launched_rank_info(environment_of(all), lineage);
}

RankInfo nested_rank_info(const std::vector<Variables>& outermost_first) {
  return unwrap(find_nested(outermost_first)).value();
}

}  // namespace

TEST_CASE("our launcher's variables are all there and sound, or all absent", "[launcher]") {
  CHECK_FALSE(unwrap(find({})));
  const RankInfo rank_info = rank_info_of(own("2", "3", "@job"));
  CHECK(rank_info.rank == 2);
  CHECK(rank_info.size == 3);
  CHECK(rank_info.address.text() == "@job");

  CHECK_THAT(message_of(find({{"HEADRACE_RANK", "0"}, {"HEADRACE_WORLD_SIZE", "2"}})),
             mentions("HEADRACE_RANK is set but HEADRACE_ADDRESS is not"));
  CHECK_THAT(message_of(find(own("1x", "2", "@job"))), mentions("HEADRACE_RANK is \"1x\""));
  CHECK_THAT(message_of(find(own("0", "", "@job"))), mentions("HEADRACE_WORLD_SIZE is \"\""));
  CHECK_THAT(message_of(find(own("2", "2", "@job"))), mentions("no rank 2 in a world of size 2"));
  CHECK_THAT(message_of(find(own("0", "0", "@job"))), mentions("1 to 65536 ranks, not 0"));
  CHECK_THAT(message_of(find(own("0", "2", "job"))), mentions("neither HOST:PORT nor @NAME"));
}

TEST_CASE("under srun the ranks meet on the step's first node", "[launcher]") {
  const RankInfo rank_info = rank_info_of(srun);
  CHECK(rank_info.rank == 3);
  CHECK(rank_info.size == 10);
  CHECK(rank_info.spans_machines);
  CHECK(rank_info.address.text() == rank_info_of(srun, {{"SLURM_PROCID", "0"}}).address.text());

  const RankInfo next_step = rank_info_of(srun, {{"SLURM_STEP_ID", "1"}});
  CHECK(next_step.address.port != rank_info.address.port);
  CHECK(next_step.job != rank_info.job);

  const Variables firsts{{"a[01-04],b", "a01"},
                         {"b,a[01-04]", "b"},
                         {"gpu-7", "gpu-7"},
                         {"n[9,11-12]", "n9"},
                         {"r[1-2]n[03,05].ib,c", "r1n03.ib"}};
  for (const auto& [list, first] : firsts) {
    CHECK(rank_info_of(srun, {{"SLURM_STEP_NODELIST", list}}).address.host == first);
  }
  for (const char* list : {"", ",a", "a[", "a[1", "a[]", "a[x]", "a]"}) {
    CHECK_THAT(message_of(find(srun, {{"SLURM_STEP_NODELIST", list}})), mentions("not a list"));
  }
}

TEST_CASE("a batch script is not one of its tasks", "[launcher]") {
  CHECK_FALSE(unwrap(find({{"SLURM_JOB_ID", "1"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}})));
}

TEST_CASE("under torchrun the ranks keep off the ports of its stores", "[launcher]") {
  const RankInfo rank_info = rank_info_of(torchrun);
  CHECK(rank_info.rank == 1);
  CHECK(rank_info.size == 4);
  CHECK(rank_info.address.host == "node7");
  CHECK((rank_info.address.port >= 20'000 && rank_info.address.port < 29'000));
  CHECK(rank_info.address.port != rank_info_of(torchrun, {{"MASTER_PORT", "29501"}}).address.port);
  CHECK(rank_info_of(torchrun, {{"MASTER_ADDR", "fd00::1"}}).address.host == "fd00::1");
}

TEST_CASE("mpirun must be told where rank 0 runs, if there are several machines", "[launcher]") {
  CHECK_THAT(message_of(find(mpirun)), mentions("give every rank HEADRACE_ADDRESS=HOST:PORT"));
  CHECK(rank_info_of(mpirun, {{"MASTER_ADDR", "node7"}}).address.host == "node7");
  CHECK(rank_info_of(mpirun, {{"HEADRACE_ADDRESS", "node8:5000"}}).address.text() == "node8:5000");
}

TEST_CASE("a launcher's ranks on one machine meet at no port", "[launcher]") {
  CHECK(rank_info_of(srun, {{"SLURM_STEP_NUM_NODES", "1"}}).address.is_unix());
  CHECK(rank_info_of(mpirun, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "6"}}).address.is_unix());
  CHECK(rank_info_of(torchrun, {{"LOCAL_WORLD_SIZE", "4"}}).address.is_unix());
}

TEST_CASE("of one launcher inside another, the inner one counts", "[launcher]") {
  CHECK(rank_info_of(srun, torchrun).size == 4);
  CHECK(rank_info_of(torchrun, own("0", "2", "@job")).size == 2);
  CHECK_THAT(message_of(find(srun, mpirun)), mentions("mpirun"));
}

TEST_CASE("what a launcher of several ranks only passes on does not count", "[launcher]") {
  const Variables pod{{"RANK", "0"}, {"WORLD_SIZE", "1"}};
  CHECK(nested_rank_info({pod, hydra}).size == 3);
  CHECK(nested_rank_info({torchrun, hydra}).size == 3);
  CHECK(nested_rank_info({srun, hydra}).size == 3);
  CHECK(nested_rank_info({hydra, torchrun}).size == 4);
  CHECK(nested_rank_info({srun, pod}).size == 1);
  CHECK(nested_rank_info({hydra, own("0", "1", "@job")}).size == 1);

  const RankInfo inner = nested_rank_info({own("0", "2", "@job"), hydra});
  CHECK(inner.size == 3);
  CHECK(inner.address.text() != "@job");

  // A launcher of one process only places it.
  const Variables placer{{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}, {"MPI_LOCALNRANKS", "1"}};
  CHECK(nested_rank_info({own("1", "2", "@job"), placer}).size == 2);

  // On another machine both sets appear at once.
  CHECK_THAT(message_of(find(pod, srun)), mentions("unset whichever of WORLD_SIZE and SLURM_STEP"));
}

TEST_CASE("MPICH's jobs differ by the address of their mpiexec", "[launcher]") {
  const auto rank_info_under = [](const char* port) {
    const Lineage lineage{{}, {.command = {"sh"}}, {.command = {"proxy", "--control-port", port}}};
    return unwrap(find_launched_rank_info(environment_of(hydra), lineage)).value();
  };
  const RankInfo rank_info = rank_info_under("node7:1");
  CHECK(rank_info.rank == 1);
  CHECK(rank_info.size == 3);
  CHECK(rank_info.address.is_unix());
  CHECK(rank_info.job != rank_info_under("node7:2").job);
  CHECK(rank_info.address.text() != rank_info_under("node7:2").address.text());

  // As in a container that hides the proxy.
  CHECK_THAT(message_of(find(hydra)), mentions("nothing that tells this job from others"));
  CHECK(rank_info_of(hydra, {{"HEADRACE_ADDRESS", "@mine"}}).address.text() == "@mine");
}

TEST_CASE("the other launchers' ranks meet, and their jobs do not", "[launcher]") {
  struct Names {
    const char* rank;
    const char* size;
    const char* spread;  // With its value on one machine, and on two.
    const char* on_one;
    const char* on_two;
    const char* job;
  };
  const std::vector<Names> launchers{
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "6", "3", "I_MPI_HYDRA_UUID"},
      {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "6", "3",
       "MPIRUN_ID"},
      {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_SIZE", "6", "3",
       "PMIX_NAMESPACE"},
      {"FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_NNODES", "1", "2", "FLUX_JOB_ID"},
      {"PMI_RANK", "PMI_SIZE", "PMI_LOCAL_SIZE", "6", "3", "PALS_APID"},
      {"PALS_RANKID", "HEADRACE_WORLD_SIZE", "PALS_LOCAL_SIZE", "6", "3", "PALS_APID"}};
  for (const Names& names : launchers) {
    INFO(names.rank << " " << names.job);
    const Variables job{
        {names.rank, "4"}, {names.size, "6"}, {names.spread, names.on_one}, {names.job, "17"}};
    const RankInfo rank_info = rank_info_of(job);
    CHECK(rank_info.rank == 4);
    CHECK(rank_info.size == 6);
    CHECK(rank_info.address.is_unix());
    CHECK(rank_info.address.text() == rank_info_of(job, {{names.rank, "0"}}).address.text());
    CHECK(rank_info.address.text() != rank_info_of(job, {{names.job, "18"}}).address.text());

    CHECK_THAT(message_of(find(job, {{names.spread, names.on_two}})), mentions("MASTER_ADDR=HOST"));
    CHECK(rank_info_of(job, {{names.spread, names.on_two}, {"MASTER_ADDR", "a"}}).address.host ==
          "a");
  }
}

TEST_CASE("srun's own variables count, whichever MPI it serves", "[launcher]") {
  const Variables plugins{
      {"PMI_RANK", "3"}, {"PMI_SIZE", "10"}, {"PMIX_RANK", "3"}, {"PALS_RANKID", "3"}};
  CHECK(rank_info_of(srun, plugins).address.text() == rank_info_of(srun).address.text());
}

TEST_CASE("a launcher that tells only the rank must be given the size", "[launcher]") {
  for (const char* name : {"PALS_RANKID", "PMIX_RANK", "PMI_ID", "ALPS_APP_PE"}) {
    CHECK_THAT(message_of(find({{name, "0"}})), mentions("give every rank HEADRACE_WORLD_SIZE=N"));
    const RankInfo rank_info =
        rank_info_of({{name, "2"}, {"HEADRACE_WORLD_SIZE", "3"}, {"HEADRACE_ADDRESS", "a:1"}});
    CHECK(rank_info.rank == 2);
    CHECK(rank_info.size == 3);
    CHECK(rank_info_of({{name, "0"}, {"HEADRACE_WORLD_SIZE", "1"}}).size == 1);
  }
}
