@testset "ZeRO 3 gives the losses of ZeRO 0, and lends a parameter for its item alone" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        for zero in (0, 3)
            answers = local_world(2) do world
                config = sgd_config("headrace.replicas" => 2, "zero_optimization.stage" => zero)
                engine = Engine(world, config, allow!(chain(1), :parameter_paging))
                set_parameter!(engine, "w1", world.rank == 0 ? Float32[1, 2, 3] : nothing)
                lent, were_open = Any[], Bool[]
                losses = map(1:2) do _
                    result = train!(engine, queue_of(Float32[1, 2, 3 + 2 * world.rank])) do work
                        append!(were_open, map(isopen, lent))
                        push!(lent, parameter(work, "w1"))
                        return dot_product(work)
                    end
                    return result.loss
                end
                return (; losses, is_paged = pages_parameters(engine), were_open = unique(
                    were_open,
                ))
            end
            # The mean input is [1, 2, 4], and a step takes half of it from the weights.
            expected = (losses = [17, 6.5], is_paged = zero == 3, were_open = [zero == 0])
            @test answers == [expected, expected]
        end
    end
end

@testset "ZeRO 3 is refused unless it is allowed" begin
    refusal = thrown(() -> lone_engine(chain(1), "zero_optimization.stage" => 3))
    @test refusal.code === :config && occursin("PARAMETER_PAGING", refusal.message)
    @test_throws ArgumentError allow!(chain(1), :paging)
end

@testset "an offloaded update comes in parts" begin
    graph = allow!(add_parameter!(chain(1), 1, "unused", Float32, (2,)), :update_in_parts)
    on_disk = "zero_optimization.offload_optimizer" => (device = "nvme", nvme_path = mktempdir())
    engine, parts = lone_engine(graph, "optimizer.type" => "host", on_disk), []
    train!(engine, queue_of(Float32[1, 2, 3])) do work
        work.kind === :update || return dot_product(work)
        push!(parts, update_part(work))
        return foreach(shard -> shard.weights .-= shard.gradient, shards(work))
    end
    @test parts == [(index = 1, count = 2), (index = 2, count = 2)]
    @test parameter(engine, "w1") == [-1, -2, -3]
end
