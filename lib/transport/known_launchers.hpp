// The variables by which launchers tell a process its place.
#pragma once

#include <array>

namespace headrace {

inline constexpr const char* own_rank = "HEADRACE_RANK";
inline constexpr const char* own_size = "HEADRACE_WORLD_SIZE";
inline constexpr const char* own_address = "HEADRACE_ADDRESS";

struct Launcher {
  const char* name;
  const char* rank;
  const char* size = nullptr;        // If it tells none, the user must.
  const char* mark = nullptr;        // Tells it from others that set the same rank and size.
  const char* ranks_here = nullptr;  // Either this, or the next.
  const char* machines = nullptr;
  const char* first_machine = "MASTER_ADDR";  // Few set one, but many scripts pass this.
  bool lists_machines = false;                // Whether that is a list in Slurm's form.
  std::array<const char*, 2> job{};           // The same on every rank, and seldom so for two jobs.
  const char* job_flag = nullptr;  // Likewise, on the command line of the ranks' ancestor.
};

// Each is often started by those after it, or sets their variables besides its own.
inline constexpr std::array known_launchers{
    Launcher{.name = "headrace launch", .rank = own_rank, .size = own_size},
    Launcher{.name = "torchrun",
             .rank = "RANK",
             .size = "WORLD_SIZE",
             .ranks_here = "LOCAL_WORLD_SIZE",
             .job = {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    Launcher{.name = "mpirun",
             .rank = "OMPI_COMM_WORLD_RANK",
             .size = "OMPI_COMM_WORLD_SIZE",
             .ranks_here = "OMPI_COMM_WORLD_LOCAL_SIZE",
             .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    // Hydra, of MPICH and Intel MPI. MPICH's has no variable for the job, but gives each machine's
    // proxy the address of mpiexec. To ask by PMI's protocol would use up the host's own MPI_Init.
    Launcher{.name = "mpiexec",
             .rank = "PMI_RANK",
             .size = "PMI_SIZE",
             .mark = "MPI_LOCALNRANKS",
             .ranks_here = "MPI_LOCALNRANKS",
             .job = {"I_MPI_HYDRA_UUID"},
             .job_flag = "--control-port"},
    Launcher{.name = "mpirun_rsh",
             .rank = "MV2_COMM_WORLD_RANK",
             .size = "MV2_COMM_WORLD_SIZE",
             .ranks_here = "MV2_COMM_WORLD_LOCAL_SIZE",
             .job = {"MPIRUN_ID"}},
    Launcher{.name = "jsrun",
             .rank = "JSM_NAMESPACE_RANK",
             .size = "JSM_NAMESPACE_SIZE",
             .ranks_here = "JSM_NAMESPACE_LOCAL_SIZE",
             .job = {"PMIX_NAMESPACE", "LSB_JOBID"}},
    Launcher{.name = "flux run",
             .rank = "FLUX_TASK_RANK",
             .size = "FLUX_JOB_SIZE",
             .machines = "FLUX_JOB_NNODES",
             .job = {"FLUX_JOB_ID", "FLUX_JOB_ID_PATH"}},
    // Not SLURM_NTASKS, which a batch script has too, although it runs only once.
    Launcher{.name = "srun",
             .rank = "SLURM_PROCID",
             .size = "SLURM_STEP_NUM_TASKS",
             .machines = "SLURM_STEP_NUM_NODES",
             .first_machine = "SLURM_STEP_NODELIST",
             .lists_machines = true,
             .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    Launcher{.name = "a PMI launcher",
             .rank = "PMI_RANK",
             .size = "PMI_SIZE",
             .ranks_here = "PMI_LOCAL_SIZE",
             .job = {"PMI_JOBID", "PALS_APID"}},
    Launcher{.name = "Cray's PALS",
             .rank = "PALS_RANKID",
             .ranks_here = "PALS_LOCAL_SIZE",
             .job = {"PALS_APID"}},
    Launcher{.name = "a PMIx launcher", .rank = "PMIX_RANK", .job = {"PMIX_NAMESPACE"}},
    Launcher{.name = "a PMI launcher",
             .rank = "PMI_ID",
             .ranks_here = "MPI_LOCALNRANKS",
             .job_flag = "--control-port"},
    Launcher{.name = "aprun", .rank = "ALPS_APP_PE", .job = {"ALPS_APP_ID"}},
};

}  // namespace headrace
