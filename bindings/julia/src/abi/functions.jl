# Generated from include/headrace by scripts/generate-abi. Do not edit.
@declare libheadrace headrace_get_api(version::UInt32)::Ptr{headrace_api}
@declare libheadrace headrace_batch_new(batch::Ptr{Ptr{headrace_batch}})::Ptr{headrace_error}
@declare libheadrace headrace_batch_free(batch::Ptr{headrace_batch})::Cvoid
@declare libheadrace headrace_batch_set(batch::Ptr{headrace_batch}, name::Cstring, tensor::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_batch_set_samples(batch::Ptr{headrace_batch}, samples::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_batch_set_tokens(batch::Ptr{headrace_batch}, tokens::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_engine_add_buffer(engine::Ptr{headrace_engine}, name::Cstring, tensor::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_engine_add_layer_buffer(engine::Ptr{headrace_engine}, layer::Int32, name::Cstring, tensor::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_engine_save(engine::Ptr{headrace_engine}, folder::Cstring, blob::Ptr{Cvoid}, blob_size::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_engine_save_named(engine::Ptr{headrace_engine}, folder::Cstring, name::Cstring, blob::Ptr{Cvoid}, blob_size::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_engine_await_save(engine::Ptr{headrace_engine})::Ptr{headrace_error}
@declare libheadrace headrace_engine_load(engine::Ptr{headrace_engine}, folder::Cstring, flags::UInt32, checkpoint::Ptr{Ptr{headrace_checkpoint}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_load_named(engine::Ptr{headrace_engine}, folder::Cstring, name::Cstring, flags::UInt32, checkpoint::Ptr{Ptr{headrace_checkpoint}})::Ptr{headrace_error}
@declare libheadrace headrace_checkpoint_free(checkpoint::Ptr{headrace_checkpoint})::Cvoid
@declare libheadrace headrace_checkpoint_path(checkpoint::Ptr{headrace_checkpoint})::Cstring
@declare libheadrace headrace_checkpoint_seed(checkpoint::Ptr{headrace_checkpoint})::Int64
@declare libheadrace headrace_checkpoint_blob(checkpoint::Ptr{headrace_checkpoint})::Ptr{Cvoid}
@declare libheadrace headrace_checkpoint_blob_size(checkpoint::Ptr{headrace_checkpoint})::Int64
@declare libheadrace headrace_checkpoint_warnings(checkpoint::Ptr{headrace_checkpoint})::Cstring
@declare libheadrace headrace_config_new(config::Ptr{Ptr{headrace_config}})::Ptr{headrace_error}
@declare libheadrace headrace_config_load(path::Cstring, config::Ptr{Ptr{headrace_config}})::Ptr{headrace_error}
@declare libheadrace headrace_config_parse(text::Cstring, config::Ptr{Ptr{headrace_config}})::Ptr{headrace_error}
@declare libheadrace headrace_config_free(config::Ptr{headrace_config})::Cvoid
@declare libheadrace headrace_config_set(config::Ptr{headrace_config}, key::Cstring, value::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_config_set_default(config::Ptr{headrace_config}, key::Cstring, value::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_config_get_integer(config::Ptr{headrace_config}, key::Cstring, value::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_config_get_real(config::Ptr{headrace_config}, key::Cstring, value::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_config_get_text(config::Ptr{headrace_config}, key::Cstring, value::Ptr{Cstring})::Ptr{headrace_error}
@declare libheadrace headrace_config_has(config::Ptr{headrace_config}, key::Cstring)::Int32
@declare libheadrace headrace_config_to_json(config::Ptr{headrace_config}, text::Ptr{UInt8}, capacity::Int64, length::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_config_resolve(config::Ptr{headrace_config}, ranks::Int32, resolved::Ptr{Ptr{headrace_config}})::Ptr{headrace_error}
@declare libheadrace headrace_config_notice_count(config::Ptr{headrace_config})::Int32
@declare libheadrace headrace_config_notice(config::Ptr{headrace_config}, index::Int32)::Cstring
@declare libheadrace_models headrace_dataset_open(path::Cstring, vocabulary::Int64, positions::Int64, predictions::Int64, dataset::Ptr{Ptr{headrace_dataset}})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_open_as(path::Cstring, format::Cstring, vocabulary::Int64, positions::Int64, predictions::Int64, dataset::Ptr{Ptr{headrace_dataset}})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_needs_tokenizer(path::Cstring, format::Cstring, vocabulary::Int64, needs::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_share(dataset::Ptr{headrace_dataset}, world::Ptr{headrace_world})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_open_shared(world::Ptr{headrace_world}, dataset::Ptr{Ptr{headrace_dataset}})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_free(dataset::Ptr{headrace_dataset})::Cvoid
@declare libheadrace_models headrace_dataset_rows(dataset::Ptr{headrace_dataset})::Int64
@declare libheadrace_models headrace_dataset_predictions(dataset::Ptr{headrace_dataset})::Int64
@declare libheadrace_models headrace_dataset_tokens(dataset::Ptr{headrace_dataset})::Int64
@declare libheadrace_models headrace_dataset_labels(dataset::Ptr{headrace_dataset})::Int64
@declare libheadrace_models headrace_dataset_is_packed(dataset::Ptr{headrace_dataset})::Int32
@declare libheadrace_models headrace_dataset_long_record_count(dataset::Ptr{headrace_dataset})::Int64
@declare libheadrace_models headrace_dataset_set_long_records(dataset::Ptr{headrace_dataset}, treatment::Int32)::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_read_row(dataset::Ptr{headrace_dataset}, row::Int64, ids::Ptr{Int64}, labels::Ptr{Int64}, capacity::Int64, length::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_description(dataset::Ptr{headrace_dataset})::Cstring
@declare libheadrace_models headrace_dataset_fingerprint(dataset::Ptr{headrace_dataset}, fingerprint::Ptr{UInt64})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_check(dataset::Ptr{headrace_dataset})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_shuffle(dataset::Ptr{headrace_dataset}, seed::UInt64)::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_deal(dataset::Ptr{headrace_dataset}, rows::Int64, replica::Int32, replicas::Int32)::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_seek(dataset::Ptr{headrace_dataset}, pass::Int64, rows::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_remaining(dataset::Ptr{headrace_dataset})::Int64
@declare libheadrace_models headrace_dataset_most_tokens(dataset::Ptr{headrace_dataset}, rows::Int64, tokens::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace_models headrace_dataset_next(dataset::Ptr{headrace_dataset}, batch::Ptr{headrace_batch})::Ptr{headrace_error}
@declare libheadrace headrace_engine_new(world::Ptr{headrace_world}, config::Ptr{headrace_config}, graph::Ptr{headrace_graph}, engine::Ptr{Ptr{headrace_engine}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_free(engine::Ptr{headrace_engine})::Cvoid
@declare libheadrace headrace_engine_axis_size(engine::Ptr{headrace_engine}, axis::Cstring)::Int32
@declare libheadrace headrace_engine_axis_index(engine::Ptr{headrace_engine}, axis::Cstring)::Int32
@declare libheadrace headrace_engine_rank_index(engine::Ptr{headrace_engine}, rank::Int32, axis::Cstring)::Int32
@declare libheadrace headrace_engine_rank_along(engine::Ptr{headrace_engine}, rank::Int32, axis::Cstring, index::Int32)::Int32
@declare libheadrace headrace_engine_device(engine::Ptr{headrace_engine}, device::Ptr{DLDevice})::Ptr{headrace_error}
@declare libheadrace headrace_engine_schedule(engine::Ptr{headrace_engine})::Cstring
@declare libheadrace headrace_engine_expected_seconds(engine::Ptr{headrace_engine})::Float64
@declare libheadrace headrace_engine_layer_chunk(engine::Ptr{headrace_engine}, layer::Int32)::Int32
@declare libheadrace headrace_engine_layer_stage(engine::Ptr{headrace_engine}, layer::Int32)::Int32
@declare libheadrace headrace_engine_owns_layer(engine::Ptr{headrace_engine}, layer::Int32)::Int32
@declare libheadrace headrace_engine_parameter(engine::Ptr{headrace_engine}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_engine_bind_parameter(engine::Ptr{headrace_engine}, name::Cstring, tensor::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_engine_pages_parameters(engine::Ptr{headrace_engine})::Int32
@declare libheadrace headrace_engine_set_parameter(engine::Ptr{headrace_engine}, name::Cstring, values::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_engine_reload_parameters(engine::Ptr{headrace_engine})::Ptr{headrace_error}
@declare libheadrace headrace_engine_fetch_parameter(engine::Ptr{headrace_engine}, name::Cstring, root::Int32, destination::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_engine_fetch_elements(engine::Ptr{headrace_engine}, name::Cstring, first::Int64, count::Int64, root::Int32, destination::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_engine_set_learning_rate(engine::Ptr{headrace_engine}, rate::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_engine_unset_learning_rate(engine::Ptr{headrace_engine})::Ptr{headrace_error}
@declare libheadrace headrace_engine_learning_rate(engine::Ptr{headrace_engine})::Float64
@declare libheadrace headrace_engine_set_scheduler_length(engine::Ptr{headrace_engine}, steps::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_engine_set_frozen(engine::Ptr{headrace_engine}, name::Cstring, frozen::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_engine_is_frozen(engine::Ptr{headrace_engine}, name::Cstring, frozen::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace headrace_engine_rebalance(engine::Ptr{headrace_engine}, steps_left::Int64, moved::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace headrace_engine_move_layers(engine::Ptr{headrace_engine}, chunks::Int32, layer_counts::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace headrace_engine_layer_change(engine::Ptr{headrace_engine}, layer::Int32)::Int32
@declare libheadrace headrace_engine_move_description(engine::Ptr{headrace_engine})::Cstring
@declare libheadrace headrace_engine_hold_parameter(engine::Ptr{headrace_engine}, name::Cstring, hold::Ptr{Ptr{headrace_hold}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_begin_training(engine::Ptr{headrace_engine}, queue::Ptr{headrace_queue}, limit::Int64, flags::UInt32)::Ptr{headrace_error}
@declare libheadrace headrace_engine_begin_evaluation(engine::Ptr{headrace_engine}, queue::Ptr{headrace_queue}, limit::Int64, flags::UInt32)::Ptr{headrace_error}
@declare libheadrace headrace_engine_next(engine::Ptr{headrace_engine}, timeout_ms::Int64, work::Ptr{Ptr{headrace_work}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_is_done(engine::Ptr{headrace_engine})::Int32
@declare libheadrace headrace_engine_result(engine::Ptr{headrace_engine}, result::Ptr{Ptr{headrace_result}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_train(engine::Ptr{headrace_engine}, queue::Ptr{headrace_queue}, limit::Int64, flags::UInt32, callback::headrace_work_callback, context::Ptr{Cvoid}, result::Ptr{Ptr{headrace_result}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_evaluate(engine::Ptr{headrace_engine}, queue::Ptr{headrace_queue}, limit::Int64, flags::UInt32, callback::headrace_work_callback, context::Ptr{Cvoid}, result::Ptr{Ptr{headrace_result}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_request_stop(engine::Ptr{headrace_engine}, reason::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_engine_cancel(engine::Ptr{headrace_engine})::Ptr{headrace_error}
@declare libheadrace headrace_engine_take_released(engine::Ptr{headrace_engine}, ticket::Ptr{UInt64})::Int32
@declare libheadrace headrace_engine_release_memory(engine::Ptr{headrace_engine})::Ptr{headrace_error}
@declare libheadrace headrace_engine_set_boundary(engine::Ptr{headrace_engine}, rule::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_engine_set_accumulation_steps(engine::Ptr{headrace_engine}, steps::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_engine_accumulation_steps(engine::Ptr{headrace_engine})::Int64
@declare libheadrace headrace_engine_is_boundary(engine::Ptr{headrace_engine})::Int32
@declare libheadrace headrace_engine_counter(engine::Ptr{headrace_engine}, name::Cstring, value::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_engine_timer(engine::Ptr{headrace_engine}, name::Cstring, milliseconds::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_error_new(code::headrace_code, rank::Int32, message::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_error_free(error::Ptr{headrace_error})::Cvoid
@declare libheadrace headrace_error_code(error::Ptr{headrace_error})::headrace_code
@declare libheadrace headrace_error_message(error::Ptr{headrace_error})::Cstring
@declare libheadrace headrace_error_rank(error::Ptr{headrace_error})::Int32
@declare libheadrace_models headrace_generator_new(model::Ptr{headrace_model}, engine::Ptr{headrace_engine}, prompt::Ptr{Int64}, count::Int64, max_new_tokens::Int64, generator::Ptr{Ptr{headrace_generator}})::Ptr{headrace_error}
@declare libheadrace_models headrace_generator_free(generator::Ptr{headrace_generator})::Cvoid
@declare libheadrace_models headrace_generator_set_sampling(generator::Ptr{headrace_generator}, temperature::Float64, top_p::Float64, seed::UInt64)::Ptr{headrace_error}
@declare libheadrace_models headrace_generator_set_end_tokens(generator::Ptr{headrace_generator}, tokens::Ptr{Int64}, count::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_generator_is_done(generator::Ptr{headrace_generator})::Int32
@declare libheadrace_models headrace_generator_next(generator::Ptr{headrace_generator}, token::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_graph_new(graph::Ptr{Ptr{headrace_graph}})::Ptr{headrace_error}
@declare libheadrace headrace_graph_free(graph::Ptr{headrace_graph})::Cvoid
@declare libheadrace headrace_graph_add_layer(graph::Ptr{headrace_graph}, name::Cstring, cost::Float64, layer::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace headrace_graph_set_layer_costs(graph::Ptr{headrace_graph}, layer::Int32, forward_seconds::Float64, backward_input_seconds::Float64, backward_weight_seconds::Float64, activation_bytes::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_graph_set_layer_memory(graph::Ptr{headrace_graph}, layer::Int32, kept_bytes::Int64, output_bytes::Int64, weight_half_bytes::Int64, scratch_bytes::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_graph_set_layer_copy_bytes(graph::Ptr{headrace_graph}, layer::Int32, bytes::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_graph_set_program_memory(graph::Ptr{headrace_graph}, cpu_bytes::Int64, gpu_bytes::Int64, optimizer_bytes::Int64, loaded_bytes::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_graph_split_backward(graph::Ptr{headrace_graph}, layer::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_graph_add_input(graph::Ptr{headrace_graph}, layer::Int32, name::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_graph_add_output(graph::Ptr{headrace_graph}, layer::Int32, name::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_graph_add_parameter(graph::Ptr{headrace_graph}, layer::Int32, name::Cstring, dtype::headrace_dtype, dimensions::Int32, shape::Ptr{Int64}, flags::UInt32)::Ptr{headrace_error}
@declare libheadrace headrace_graph_set_attribute(graph::Ptr{headrace_graph}, name::Cstring, value::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_graph_allow(graph::Ptr{headrace_graph}, flags::UInt32)::Ptr{headrace_error}
@declare libheadrace headrace_graph_layer_count(graph::Ptr{headrace_graph})::Int32
@declare libheadrace headrace_graph_layer_name(graph::Ptr{headrace_graph}, layer::Int32)::Cstring
@declare libheadrace headrace_world_group(world::Ptr{headrace_world}, group::Ptr{Ptr{headrace_group}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_group(engine::Ptr{headrace_engine}, axis::Cstring, group::Ptr{Ptr{headrace_group}})::Ptr{headrace_error}
@declare libheadrace headrace_work_group(work::Ptr{headrace_work}, group::Ptr{Ptr{headrace_group}})::Ptr{headrace_error}
@declare libheadrace headrace_group_size(group::Ptr{headrace_group})::Int32
@declare libheadrace headrace_group_index(group::Ptr{headrace_group})::Int32
@declare libheadrace headrace_group_all_reduce(group::Ptr{headrace_group}, tensor::Ptr{DLTensor}, reduction::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_group_broadcast(group::Ptr{headrace_group}, tensor::Ptr{DLTensor}, root::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_group_all_gather(group::Ptr{headrace_group}, input::Ptr{DLTensor}, output::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_group_reduce_scatter(group::Ptr{headrace_group}, input::Ptr{DLTensor}, output::Ptr{DLTensor}, reduction::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_group_all_to_all(group::Ptr{headrace_group}, input::Ptr{DLTensor}, output::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_job_new(engine::Ptr{headrace_engine}, folder::Cstring, flags::UInt32, job::Ptr{Ptr{headrace_job}})::Ptr{headrace_error}
@declare libheadrace headrace_job_free(job::Ptr{headrace_job})::Cvoid
@declare libheadrace headrace_job_set_length(job::Ptr{headrace_job}, steps::Int64, epochs::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_job_set_data(job::Ptr{headrace_job}, rows::Int64, shuffle::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_job_set_evaluation(job::Ptr{headrace_job}, rows::Int64, interval::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_job_set_save_interval(job::Ptr{headrace_job}, interval::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_job_set_fact(job::Ptr{headrace_job}, name::Cstring, value::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_job_begin(job::Ptr{headrace_job}, from::Cstring, checkpoint::Ptr{Ptr{headrace_checkpoint}})::Ptr{headrace_error}
@declare libheadrace headrace_job_next(job::Ptr{headrace_job}, task::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace headrace_job_limit(job::Ptr{headrace_job})::Int64
@declare libheadrace headrace_job_micro_batches(job::Ptr{headrace_job})::Int64
@declare libheadrace headrace_job_rows(job::Ptr{headrace_job}, micro_batch::Int64, rows::Ptr{Ptr{Int64}}, count::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_job_request_save(job::Ptr{headrace_job}, name::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_job_set_blob(job::Ptr{headrace_job}, blob::Ptr{Cvoid}, blob_size::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_job_step(job::Ptr{headrace_job})::Int64
@declare libheadrace headrace_job_last_step(job::Ptr{headrace_job})::Int64
@declare libheadrace headrace_job_epoch(job::Ptr{headrace_job})::Int64
@declare libheadrace headrace_job_rows_taken(job::Ptr{headrace_job})::Int64
@declare libheadrace headrace_job_seconds(job::Ptr{headrace_job})::Float64
@declare libheadrace headrace_job_stop_reason(job::Ptr{headrace_job})::Int32
@declare libheadrace headrace_job_warnings(job::Ptr{headrace_job})::Cstring
@declare libheadrace headrace_library_version()::Cstring
@declare libheadrace headrace_library_timer_name(index::Int32)::Cstring
@declare libheadrace headrace_library_schedule_name(index::Int32)::Cstring
@declare libheadrace headrace_library_describe_backend(name::Cstring, text::Ptr{UInt8}, capacity::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_memory_await_request(timeout_ms::Int64, device_id::Ptr{Int32}, bytes::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_memory_answer_request()::Ptr{headrace_error}
@declare libheadrace_models headrace_model_open(folder::Cstring, model::Ptr{Ptr{headrace_model}})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_open_with_config(folder::Cstring, config_json::Cstring, model::Ptr{Ptr{headrace_model}})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_open_shared(world::Ptr{headrace_world}, folder::Cstring, config_json::Cstring, model::Ptr{Ptr{headrace_model}})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_new(model::Ptr{Ptr{headrace_model}})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_free(model::Ptr{headrace_model})::Cvoid
@declare libheadrace_models headrace_model_add_embedding(model::Ptr{headrace_model}, name::Cstring, vocabulary::Int64, width::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_positions(model::Ptr{headrace_model}, name::Cstring, positions::Int64, width::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_linear(model::Ptr{headrace_model}, name::Cstring, inputs::Int64, outputs::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_projection(model::Ptr{headrace_model}, name::Cstring, inputs::Int64, outputs::Int64, has_bias::Int32)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_head(model::Ptr{headrace_model}, name::Cstring, vocabulary::Int64, width::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_layer_norm(model::Ptr{headrace_model}, name::Cstring, width::Int64, epsilon::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_rms_norm(model::Ptr{headrace_model}, name::Cstring, width::Int64, epsilon::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_rotary(model::Ptr{headrace_model}, head_width::Int64, theta::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_scaled_rotary(model::Ptr{headrace_model}, frequencies::Ptr{Float64}, count::Int64, scale::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_gelu(model::Ptr{headrace_model})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_attention(model::Ptr{headrace_model}, heads::Int64, scale::Float64, dropout::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_dropout(model::Ptr{headrace_model}, probability::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_begin_residual(model::Ptr{headrace_model}, name::Cstring)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_end_residual(model::Ptr{headrace_model})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_current_value(model::Ptr{headrace_model})::Int64
@declare libheadrace_models headrace_model_branch_from(model::Ptr{headrace_model}, value::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_sum(model::Ptr{headrace_model}, other::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_swiglu(model::Ptr{headrace_model}, gate::Int64, up::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_grouped_attention(model::Ptr{headrace_model}, queries::Int64, keys::Int64, values::Int64, head_width::Int64, window::Int64, scale::Float64, dropout::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_cross_entropy(model::Ptr{headrace_model})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_mean_squared_error(model::Ptr{headrace_model})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_set_initial_deviation(model::Ptr{headrace_model}, deviation::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_set_weights(model::Ptr{headrace_model}, path::Cstring)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_freeze(model::Ptr{headrace_model})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_add_lora(model::Ptr{headrace_model}, rank::Int64, alpha::Float64, dropout::Float64, targets::Cstring)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_load_adapter(model::Ptr{headrace_model}, folder::Cstring)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_load_shared_adapter(model::Ptr{headrace_model}, world::Ptr{headrace_world}, folder::Cstring)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_quantize(model::Ptr{headrace_model}, format::Cstring)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_vocabulary(model::Ptr{headrace_model})::Int64
@declare libheadrace_models headrace_model_positions(model::Ptr{headrace_model})::Int64
@declare libheadrace_models headrace_model_parameter_elements(model::Ptr{headrace_model})::Int64
@declare libheadrace_models headrace_model_trainable_elements(model::Ptr{headrace_model})::Int64
@declare libheadrace_models headrace_model_has_weights(model::Ptr{headrace_model})::Int32
@declare libheadrace_models headrace_model_architecture(model::Ptr{headrace_model})::Cstring
@declare libheadrace_models headrace_model_fingerprint(model::Ptr{headrace_model}, fingerprint::Ptr{UInt64})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_describe_kernels(text::Ptr{UInt8}, capacity::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_graph(model::Ptr{headrace_model}, graph::Ptr{Ptr{headrace_graph}})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_estimate_memory(model::Ptr{headrace_model}, config::Ptr{headrace_config}, rows::Int64, positions::Int64, graph::Ptr{headrace_graph})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_measure(model::Ptr{headrace_model}, config::Ptr{headrace_config}, rows::Int64, positions::Int64, graph::Ptr{headrace_graph})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_set_speed(model::Ptr{headrace_model}, flops::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_set_labelled_share(model::Ptr{headrace_model}, share::Float64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_attach(model::Ptr{headrace_model}, engine::Ptr{headrace_engine}, config::Ptr{headrace_config})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_defer_weights(model::Ptr{headrace_model})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_load_weights(model::Ptr{headrace_model}, engine::Ptr{headrace_engine}, config::Ptr{headrace_config})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_notice_count(model::Ptr{headrace_model})::Int32
@declare libheadrace_models headrace_model_notice(model::Ptr{headrace_model}, index::Int32)::Cstring
@declare libheadrace_models headrace_model_compute(model::Ptr{Cvoid}, work::Ptr{headrace_work})::Ptr{headrace_error}
@declare libheadrace_models headrace_model_save(model::Ptr{headrace_model}, engine::Ptr{headrace_engine}, folder::Cstring)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_set_save_format(model::Ptr{headrace_model}, dtype::headrace_dtype, shard_bytes::Int64)::Ptr{headrace_error}
@declare libheadrace_models headrace_model_save_adapter(model::Ptr{headrace_model}, engine::Ptr{headrace_engine}, folder::Cstring, base::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_planner_new(planner::Ptr{Ptr{headrace_planner}})::Ptr{headrace_error}
@declare libheadrace headrace_planner_free(planner::Ptr{headrace_planner})::Cvoid
@declare libheadrace headrace_planner_set_stages(planner::Ptr{headrace_planner}, stages::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_micro_batches(planner::Ptr{headrace_planner}, micro_batches::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_latency(planner::Ptr{headrace_planner}, latency::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_hardware(planner::Ptr{headrace_planner}, config::Ptr{headrace_config})::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_message_bytes(planner::Ptr{headrace_planner}, count::Int32, bytes::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_stage_cost(planner::Ptr{headrace_planner}, forward::Float64, backward_input::Float64, backward_weight::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_planner_add_layer(planner::Ptr{headrace_planner}, forward::Float64, backward_input::Float64, backward_weight::Float64, activations::Float64, parameters::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_partition_rule(planner::Ptr{headrace_planner}, rule::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_partition(planner::Ptr{headrace_planner}, chunks::Int32, layer_counts::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_schedule(planner::Ptr{headrace_planner}, name::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_schedule_text(planner::Ptr{headrace_planner}, text::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_chunks_per_stage(planner::Ptr{headrace_planner}, chunks::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_planner_set_memory(planner::Ptr{headrace_planner}, memory::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_planner_plan(planner::Ptr{headrace_planner}, plan::Ptr{Ptr{headrace_plan}})::Ptr{headrace_error}
@declare libheadrace headrace_world_plan(world::Ptr{headrace_world}, config::Ptr{headrace_config}, graph::Ptr{headrace_graph}, plan::Ptr{Ptr{headrace_plan}})::Ptr{headrace_error}
@declare libheadrace headrace_graph_forecast(graph::Ptr{headrace_graph}, config::Ptr{headrace_config}, ranks::Int32, plan::Ptr{Ptr{headrace_plan}})::Ptr{headrace_error}
@declare libheadrace headrace_engine_plan(engine::Ptr{headrace_engine}, plan::Ptr{Ptr{headrace_plan}})::Ptr{headrace_error}
@declare libheadrace headrace_plan_free(plan::Ptr{headrace_plan})::Cvoid
@declare libheadrace headrace_plan_name(plan::Ptr{headrace_plan})::Cstring
@declare libheadrace headrace_plan_stages(plan::Ptr{headrace_plan})::Int32
@declare libheadrace headrace_plan_micro_batches(plan::Ptr{headrace_plan})::Int32
@declare libheadrace headrace_plan_chunk_count(plan::Ptr{headrace_plan})::Int32
@declare libheadrace headrace_plan_chunk_stage(plan::Ptr{headrace_plan}, chunk::Int32)::Int32
@declare libheadrace headrace_plan_chunk_layer_count(plan::Ptr{headrace_plan}, chunk::Int32)::Int32
@declare libheadrace headrace_plan_rank(plan::Ptr{headrace_plan}, stage::Int32, replica::Int32)::Int32
@declare libheadrace headrace_plan_step_time(plan::Ptr{headrace_plan})::Float64
@declare libheadrace headrace_plan_bubble(plan::Ptr{headrace_plan})::Float64
@declare libheadrace headrace_plan_span_bubble(plan::Ptr{headrace_plan})::Float64
@declare libheadrace headrace_plan_peak_activations(plan::Ptr{headrace_plan})::Float64
@declare libheadrace headrace_plan_fits(plan::Ptr{headrace_plan})::Int32
@declare libheadrace headrace_plan_choice(plan::Ptr{headrace_plan})::Cstring
@declare libheadrace headrace_plan_hardware(plan::Ptr{headrace_plan})::Cstring
@declare libheadrace headrace_plan_recomputes(plan::Ptr{headrace_plan}, layer::Int32)::Int32
@declare libheadrace headrace_plan_step_seconds(plan::Ptr{headrace_plan})::Float64
@declare libheadrace headrace_plan_part_time(plan::Ptr{headrace_plan}, part::Cstring)::Float64
@declare libheadrace headrace_plan_limit(plan::Ptr{headrace_plan})::Cstring
@declare libheadrace headrace_plan_stage_time(plan::Ptr{headrace_plan}, stage::Int32)::Float64
@declare libheadrace headrace_plan_link_count(plan::Ptr{headrace_plan})::Int32
@declare libheadrace headrace_plan_link(plan::Ptr{headrace_plan}, index::Int32, from_stage::Ptr{Int32}, to_stage::Ptr{Int32}, bytes::Ptr{Float64}, busy_time::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_plan_bytes(plan::Ptr{headrace_plan}, rank::Int32, name::Cstring, bytes::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_plan_entry_count(plan::Ptr{headrace_plan}, count::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_plan_entry(plan::Ptr{headrace_plan}, index::Int64, kind::Ptr{Int32}, chunk::Ptr{Int32}, micro_batch::Ptr{Int32}, start::Ptr{Float64}, end_::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_plan_draw_text(plan::Ptr{headrace_plan}, columns::Int32, flags::UInt32, text::Ptr{Cstring})::Ptr{headrace_error}
@declare libheadrace headrace_plan_draw_svg(plan::Ptr{headrace_plan}, svg::Ptr{Cstring})::Ptr{headrace_error}
@declare libheadrace headrace_plan_schedule_text(plan::Ptr{headrace_plan}, text::Ptr{Cstring})::Ptr{headrace_error}
@declare libheadrace headrace_queue_new(capacity::Int64, queue::Ptr{Ptr{headrace_queue}})::Ptr{headrace_error}
@declare libheadrace headrace_queue_free(queue::Ptr{headrace_queue})::Cvoid
@declare libheadrace headrace_queue_push(queue::Ptr{headrace_queue}, batch::Ptr{headrace_batch}, timeout_ms::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_queue_end_data(queue::Ptr{headrace_queue})::Ptr{headrace_error}
@declare libheadrace headrace_queue_promise(queue::Ptr{headrace_queue}, count::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_queue_close(queue::Ptr{headrace_queue})::Ptr{headrace_error}
@declare libheadrace headrace_queue_size(queue::Ptr{headrace_queue})::Int64
@declare libheadrace headrace_queue_consumed(queue::Ptr{headrace_queue})::Int64
@declare libheadrace headrace_result_free(result::Ptr{headrace_result})::Cvoid
@declare libheadrace headrace_result_is_end_of_data(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_is_step(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_is_skipped(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_stop_reason(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_step(result::Ptr{headrace_result})::Int64
@declare libheadrace headrace_result_micro_batches(result::Ptr{headrace_result})::Int64
@declare libheadrace headrace_result_has_loss(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_loss(result::Ptr{headrace_result})::Float64
@declare libheadrace headrace_result_weight(result::Ptr{headrace_result})::Float64
@declare libheadrace headrace_result_loss_term_count(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_loss_term(result::Ptr{headrace_result}, index::Int32, name::Ptr{Cstring}, mean::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_result_gradient_norm(result::Ptr{headrace_result})::Float64
@declare libheadrace headrace_result_learning_rate(result::Ptr{headrace_result})::Float64
@declare libheadrace headrace_result_loss_scale(result::Ptr{headrace_result})::Float64
@declare libheadrace headrace_result_micro_batch_loss(result::Ptr{headrace_result}, micro_batch::Int64, sum::Ptr{Float64}, weight::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_result_output(result::Ptr{headrace_result}, micro_batch::Int64, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_result_metric_count(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_metric(result::Ptr{headrace_result}, index::Int32, name::Ptr{Cstring}, value::Ptr{Float64}, weight::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_result_write_costs(result::Ptr{headrace_result}, graph::Ptr{headrace_graph})::Ptr{headrace_error}
@declare libheadrace headrace_result_record_count(result::Ptr{headrace_result})::Int32
@declare libheadrace headrace_result_record(result::Ptr{headrace_result}, index::Int32, tag::Ptr{Cstring}, value::Ptr{Float64}, position::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_result_timer(result::Ptr{headrace_result}, rank::Int32, name::Cstring)::Float64
@declare libheadrace headrace_result_log(result::Ptr{headrace_result})::Cstring
@declare libheadrace headrace_result_warnings(result::Ptr{headrace_result})::Cstring
@declare libheadrace headrace_world_fetched_bytes(world::Ptr{headrace_world})::Int64
@declare libheadrace headrace_files_share(world::Ptr{headrace_world}, path::Cstring, files::Ptr{Ptr{headrace_files}})::Ptr{headrace_error}
@declare libheadrace headrace_files_free(files::Ptr{headrace_files})::Cvoid
@declare libheadrace headrace_files_path(files::Ptr{headrace_files})::Cstring
@declare libheadrace headrace_files_count(files::Ptr{headrace_files})::Int32
@declare libheadrace headrace_files_name(files::Ptr{headrace_files}, index::Int32)::Cstring
@declare libheadrace headrace_files_size(files::Ptr{headrace_files}, index::Int32)::Int64
@declare libheadrace headrace_files_local_path(files::Ptr{headrace_files}, index::Int32)::Cstring
@declare libheadrace headrace_files_read(files::Ptr{headrace_files}, index::Int32, offset::Int64, data::Ptr{Cvoid}, size::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_service_new(world::Ptr{headrace_world}, service::Ptr{Ptr{headrace_service}})::Ptr{headrace_error}
@declare libheadrace headrace_service_free(service::Ptr{headrace_service})::Cvoid
@declare libheadrace headrace_service_ask(service::Ptr{headrace_service}, question::Ptr{Cvoid}, size::Int64, answer::Ptr{Cvoid}, capacity::Int64, length::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_service_next(service::Ptr{headrace_service}, question::Ptr{Cvoid}, capacity::Int64, length::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_service_answer(service::Ptr{headrace_service}, answer::Ptr{Cvoid}, size::Int64)::Ptr{headrace_error}
@declare libheadrace headrace_service_refuse(service::Ptr{headrace_service}, reason::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_service_close(service::Ptr{headrace_service})::Ptr{headrace_error}
@declare libheadrace headrace_tensor_dtype(tensor::Ptr{DLTensor})::headrace_dtype
@declare libheadrace headrace_tensor_elements(tensor::Ptr{DLTensor})::Int64
@declare libheadrace headrace_tensor_wrap(data::Ptr{Cvoid}, dtype::headrace_dtype, dimensions::Int32, shape::Ptr{Int64}, view::Ptr{DLTensor})::Cvoid
@declare libheadrace headrace_work_kind(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_layer(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_chunk(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_micro_batch(work::Ptr{headrace_work})::Int64
@declare libheadrace headrace_work_slot(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_run(work::Ptr{headrace_work})::Int64
@declare libheadrace headrace_work_moves(work::Ptr{headrace_work})::Int64
@declare libheadrace headrace_work_is_training(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_keeps_state(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_is_recomputation(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_is_boundary(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_wants_loss(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_wants_outputs(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_random_key(work::Ptr{headrace_work}, row::Int64)::UInt64
@declare libheadrace headrace_work_report_metric(work::Ptr{headrace_work}, name::Cstring, sum::Float64, weight::Float64, combination::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_work_stream(work::Ptr{headrace_work})::Ptr{Cvoid}
@declare libheadrace headrace_work_set_stream(work::Ptr{headrace_work}, stream::Ptr{Cvoid})::Ptr{headrace_error}
@declare libheadrace headrace_work_report_loss_tensors(work::Ptr{headrace_work}, sum::Ptr{DLTensor}, weight::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_add_loss_term_tensor(work::Ptr{headrace_work}, name::Cstring, sum::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_report_metric_tensors(work::Ptr{headrace_work}, name::Cstring, sum::Ptr{DLTensor}, weight::Ptr{DLTensor}, combination::Int32)::Ptr{headrace_error}
@declare libheadrace headrace_work_check_indices(work::Ptr{headrace_work}, indices::Ptr{DLTensor}, size::Int64, ignored::Int64, complaint::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_work_has_input(work::Ptr{headrace_work}, name::Cstring)::Int32
@declare libheadrace headrace_work_input_is_differentiable(work::Ptr{headrace_work}, name::Cstring)::Int32
@declare libheadrace headrace_work_input(work::Ptr{headrace_work}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_output(work::Ptr{headrace_work}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_parameter(work::Ptr{headrace_work}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_allocate_stash(work::Ptr{headrace_work}, name::Cstring, dtype::headrace_dtype, dimensions::Int32, shape::Ptr{Int64}, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_has_stash(work::Ptr{headrace_work}, name::Cstring)::Int32
@declare libheadrace headrace_work_stash(work::Ptr{headrace_work}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_allocate_output(work::Ptr{headrace_work}, name::Cstring, dtype::headrace_dtype, dimensions::Int32, shape::Ptr{Int64}, flags::UInt32, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_set_output(work::Ptr{headrace_work}, name::Cstring, tensor::Ptr{DLTensor}, flags::UInt32)::Ptr{headrace_error}
@declare libheadrace headrace_work_attach_output(work::Ptr{headrace_work}, name::Cstring, tensor::Ptr{DLTensor}, flags::UInt32, ticket::UInt64)::Ptr{headrace_error}
@declare libheadrace headrace_work_report_loss(work::Ptr{headrace_work}, sum::Float64, weight::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_work_add_loss_term(work::Ptr{headrace_work}, name::Cstring, sum::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_work_loss_factor(work::Ptr{headrace_work})::Float64
@declare libheadrace headrace_work_add_to_loss(work::Ptr{headrace_work}, sum::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_has_output_gradient(work::Ptr{headrace_work}, name::Cstring)::Int32
@declare libheadrace headrace_work_output_gradient(work::Ptr{headrace_work}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_allocate_input_gradient(work::Ptr{headrace_work}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_set_input_gradient(work::Ptr{headrace_work}, name::Cstring, tensor::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_attach_input_gradient(work::Ptr{headrace_work}, name::Cstring, tensor::Ptr{DLTensor}, ticket::UInt64)::Ptr{headrace_error}
@declare libheadrace headrace_work_parameter_is_frozen(work::Ptr{headrace_work}, name::Cstring)::Int32
@declare libheadrace headrace_work_parameter_gradient(work::Ptr{headrace_work}, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_add_parameter_gradient(work::Ptr{headrace_work}, name::Cstring, gradient::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_add_sparse_gradient(work::Ptr{headrace_work}, name::Cstring, indices::Ptr{DLTensor}, rows::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_update_part(work::Ptr{headrace_work}, index::Ptr{Int32}, count::Ptr{Int32})::Ptr{headrace_error}
@declare libheadrace headrace_work_shard_count(work::Ptr{headrace_work})::Int32
@declare libheadrace headrace_work_shard(work::Ptr{headrace_work}, index::Int32, name::Ptr{Cstring}, offset::Ptr{Int64}, length::Ptr{Int64})::Ptr{headrace_error}
@declare libheadrace headrace_work_shard_weights(work::Ptr{headrace_work}, index::Int32, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_shard_gradient(work::Ptr{headrace_work}, index::Int32, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_shard_has_gradient(work::Ptr{headrace_work}, index::Int32)::Int32
@declare libheadrace headrace_work_shard_state(work::Ptr{headrace_work}, index::Int32, name::Cstring, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_shard_typed_state(work::Ptr{headrace_work}, index::Int32, name::Cstring, dtype::headrace_dtype, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_parameter_state(work::Ptr{headrace_work}, index::Int32, name::Cstring, dtype::headrace_dtype, dimensions::Int32, shape::Ptr{Int64}, view::Ptr{DLTensor})::Ptr{headrace_error}
@declare libheadrace headrace_work_shard_group(work::Ptr{headrace_work}, index::Int32, rate_scale::Ptr{Float64}, weight_decay::Ptr{Float64})::Ptr{headrace_error}
@declare libheadrace headrace_work_learning_rate(work::Ptr{headrace_work})::Float64
@declare libheadrace headrace_work_report_learning_rate(work::Ptr{headrace_work}, rate::Float64)::Ptr{headrace_error}
@declare libheadrace headrace_work_hold(work::Ptr{headrace_work}, view::Ptr{DLTensor}, hold::Ptr{Ptr{headrace_hold}})::Ptr{headrace_error}
@declare libheadrace headrace_hold_free(hold::Ptr{headrace_hold})::Cvoid
@declare libheadrace headrace_work_finish(work::Ptr{headrace_work})::Ptr{headrace_error}
@declare libheadrace headrace_work_fail(work::Ptr{headrace_work}, message::Cstring)::Ptr{headrace_error}
@declare libheadrace headrace_world_join(config::Ptr{headrace_config}, world::Ptr{Ptr{headrace_world}})::Ptr{headrace_error}
@declare libheadrace headrace_world_join_at(config::Ptr{headrace_config}, rank::Int32, size::Int32, address::Cstring, world::Ptr{Ptr{headrace_world}})::Ptr{headrace_error}
@declare libheadrace headrace_lobby_new(host::Cstring, lobby::Ptr{Ptr{headrace_lobby}})::Ptr{headrace_error}
@declare libheadrace headrace_lobby_free(lobby::Ptr{headrace_lobby})::Cvoid
@declare libheadrace headrace_lobby_address(lobby::Ptr{headrace_lobby})::Cstring
@declare libheadrace headrace_world_join_from_lobby(config::Ptr{headrace_config}, size::Int32, lobby::Ptr{headrace_lobby}, world::Ptr{Ptr{headrace_world}})::Ptr{headrace_error}
@declare libheadrace headrace_world_new_local(config::Ptr{headrace_config}, size::Int32, worlds::Ptr{Ptr{headrace_world}})::Ptr{headrace_error}
@declare libheadrace headrace_world_free(world::Ptr{headrace_world})::Cvoid
@declare libheadrace headrace_world_rank(world::Ptr{headrace_world})::Int32
@declare libheadrace headrace_world_size(world::Ptr{headrace_world})::Int32
@declare libheadrace headrace_world_barrier(world::Ptr{headrace_world})::Ptr{headrace_error}
@declare libheadrace headrace_world_abort(world::Ptr{headrace_world}, reason::Cstring)::Ptr{headrace_error}
