using Headrace
using Headrace: Work, Result, resolve, notices, barrier, abort, layer_name
using Headrace: promise!, waiting, consumed
using Headrace: parameter, is_boundary, accumulation_steps, counter, timer
using Headrace: train!, evaluate!, cancel!, finish!, is_done, last_result
using Headrace: input, output, stash, keep!, kept, stream, random_key, is_frozen
using Headrace: shards, learning_rate, timeline, schedule_text, schedule_names
using Headrace:
    vocabulary,
    positions,
    measure!,
    attach!,
    remaining,
    most_tokens,
    estimate_memory!,
    allow!,
    recomputes
using Headrace: architecture, description, fingerprint, to_json, freeze!, generate
using Serialization
using Test

include("support.jl")

const ALL_TOPICS = [
    "declarations",
    "config",
    "arrays",
    "stages",
    "accumulation",
    "lifetimes",
    "memory",
    "paging",
    "copying",
    "threads",
    "failures",
    "checkpoints",
    "controls",
    "moves",
    "groups",
    "jobs",
    "plans",
    "models",
    "sharing",
    "llama",
    "processes",
    "guide",
    "trainer",
]

function outcome(case)
    case isa Test.DefaultTestSet || return :failed
    counts = Test.get_test_counts(case)
    failures = counts.fails + counts.errors + counts.cumulative_fails + counts.cumulative_errors
    return failures > 0 ? :failed : (counts.broken > 0 ? :skipped : :passed)
end

outcomes = Symbol[]
try
    @testset "Headrace" begin
        try
            foreach(topic -> include("$topic.jl"), isempty(ARGS) ? ALL_TOPICS : ARGS)
        finally
            append!(outcomes, map(outcome, Test.get_testset().results))
        end
    end
catch exception
    exception isa TestSetException || rethrow()
    :failed in outcomes || push!(outcomes, :failed)
end
println(join(("$(count(==(kind), outcomes)) $kind" for kind in (:passed, :failed, :skipped)), ", "))
exit(:failed in outcomes ? 1 : 0)
