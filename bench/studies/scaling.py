"""How much faster two stages on two cores are than one stage on one."""

from rounds import ratios, with_spread
from sides import Bench
from tables import print_table
from workloads import RANKS, WORKLOADS

SCHEDULES = ("auto", "zb-v", "dualpipe-v")
ALONE, AT_ONCE = "one stage", "two such jobs at once"


def study(bench: Bench) -> None:
    workload = WORKLOADS["mini"]
    settings = bench.headrace.settings_for(workload)
    one_stage = [*settings, "pipeline.stages=1", "headrace.schedule=auto"]
    jobs = {ALONE: ["first", *one_stage]}
    for schedule in SCHEDULES:
        jobs[f"two stages, {schedule}"] = ["all", *settings, f"headrace.schedule={schedule}"]
    # No pipeline can beat this, which is short of 2 where the cores share a cache or more.
    jobs[AT_ONCE] = ["each", *one_stage]

    seconds = bench.headrace.take_turns(workload, jobs, warm_up=1, rounds=bench.rounds or 12)
    seconds[AT_ONCE] = [both / RANKS for both in seconds[AT_ONCE]]
    rows = [
        {
            "`scaling`": job,
            "A step every, ms": with_spread([1e3 * each for each in times], ".0f"),
            "Against one stage": with_spread(ratios(seconds[ALONE], times)),
            "Of two jobs at once": with_spread(ratios(seconds[AT_ONCE], times)),
        }
        for job, times in seconds.items()
    ]
    print_table(rows)
