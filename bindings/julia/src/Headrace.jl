"""
Pipeline-parallel training: Julia code computes the layers, or the built-in ones do, and the engine
runs the schedule, moves the activations, reduces the gradients and steps the optimizer.

Sizes are in Julia's order, so the tensor that C calls `[rows, width]` is a `width × rows` matrix
over the same memory. Layers, chunks, slots, micro-batches and passes count from 1. Ranks, stages
and replicas count from 0, as in MPI and in the engine's logs.
"""
module Headrace

using Serialization: Serialization, AbstractSerializer

include("LibHeadrace.jl")
using .LibHeadrace

export HeadraceError, LentArray, DeviceArray
export Config, set_default!
export World, Lobby, local_world
export Graph, add_layer!, add_input!, add_output!, add_parameter!, set_attribute!, set_costs!
export set_layer_memory!, set_program_memory!
export Batch, Queue, end_data!
export Engine, owns_layer, layer_stage, layer_chunk, rank_index, rank_along
export pages_parameters, set_parameter!, bind_parameter!, reload_parameters!
export fetch_parameter!, fetch_elements!
export set_boundary!, set_accumulation_steps!, request_stop!
export set_learning_rate!, set_scheduler_length!, set_frozen!, time_layers!, write_costs!
export rebalance_layers!, move_layers!, layer_change, move_description
export Job, go_back!, request_save!, set_blob!, exit_status, training_seconds
export Group, member_index, all_reduce!, all_reduce, broadcast_from!, all_gather!, all_gather
export reduce_scatter!, reduce_scatter, all_to_all!, all_to_all
export begin_training!, begin_evaluation!, next_work!, set_stream!
export has_input, is_differentiable, allocate_output!, set_output!, attach_output!
export report_loss!, add_loss_term!, report_metric!, check_indices
export allocate_stash!, has_stash
export loss_factor, add_to_loss!, has_output_gradient, output_gradient
export allocate_input_gradient!, set_input_gradient!, attach_input_gradient!
export parameter_gradient, add_parameter_gradient!, add_sparse_gradient!
export update_part, shard_state, parameter_state, report_learning_rate!, micro_batch_loss
export add_buffer!, save_checkpoint, await_save, load_checkpoint!
export release_memory!, await_memory_request, answer_memory_request
export SharedFiles, Service, fetched_bytes, stop_serving!
export Plan, forecast_bytes
export Model, add_embedding!, add_positions!, add_linear!, add_head!, add_layer_norm!, add_gelu!
export add_attention!, add_dropout!, add_residual!, add_cross_entropy!, add_mean_squared_error!
export add_projection!, add_rms_norm!, add_rotary!
export current_value, branch_from!, add_sum!, add_swiglu!
export add_lora!, load_adapter!, save_adapter, trainable_elements
export set_initial_deviation!, set_weights!, has_weights, parameter_elements, save_model
export defer_weights!, load_weights!
export Dataset, check_tokens, needs_tokenizer

# A stage extends these, so they are always written with the module's name.
public compute!, forward!, backward!, backward_input!, backward_weight!, update!

# Programs and other packages want these names for themselves, and an export cannot be taken back.
public Work, Shard, Result, Checkpoint, Device
public resolve, notices, barrier, abort, layer_name, promise!, waiting, consumed
public parameter, is_boundary, accumulation_steps, counter, timer
public train!, evaluate!, cancel!, finish!, fail!, is_done, last_result
public JobTask, run!, warnings
public Hold, hold, query, serve, share
public input, output, stash, keep!, kept, stream, random_key, is_frozen, shards, learning_rate
public timeline, schedule_text, vocabulary, positions, measure!, attach!, remaining
public estimate_memory!, most_tokens, allow!, recomputes
public architecture, description, fingerprint, to_json
public Value, Generator, freeze!, quantize!, generate, read_row
public LibHeadrace, version, timer_names, schedule_names, describe_backend, describe_kernels

include("errors.jl")
include("handles.jl")
include("library.jl")
include("loans.jl")
include("arrays.jl")
include("tensors.jl")
include("config.jl")
include("world.jl")
include("local_world.jl")
include("graph.jl")
include("queue.jl")
include("result.jl")
include("engine.jl")
include("checkpoint.jl")
include("memory.jl")
include("work.jl")
include("hold.jl")
include("forward.jl")
include("backward.jl")
include("update.jl")
include("controls.jl")
include("moves.jl")
include("group.jl")
include("interrupts.jl")
include("run.jl")
include("trial.jl")
include("signals.jl")
include("job.jl")
include("tasks.jl")
include("plan.jl")
include("model.jl")
include("branches.jl")
include("lora.jl")
include("generator.jl")
include("dataset.jl")
include("sharing.jl")
include("copying.jl")
include("precompile.jl")

end
