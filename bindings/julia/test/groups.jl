@testset "groups combine arrays over the world and along an axis" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        answers = local_world(4) do world
            engine = Engine(world, sgd_config("headrace.replicas" => 2), chain(2))
            everyone, replicas, r = Group(world), Group(engine, :replica), world.rank + 1
            return (
                place = (length(everyone), length(replicas), member_index(replicas)),
                sum = all_reduce(r, everyone),
                mean = all_reduce(Float32[r, 10r], replicas; op = :mean),
                max = all_reduce!([r, -r], Group(engine); op = :max),
                sent = broadcast_from!([r], Group(engine, :stage); root = 1),
                gathered = all_gather([r 2r; 3r 4r], replicas),
                scattered = reduce_scatter([r 2r; 3r 4r], replicas),
                exchanged = all_to_all(10r .+ (1:4), everyone),
                mismatch = code_of(() -> all_reduce!(zeros(r), everyone)),
                refused = code_of(() -> all_reduce!(r == 1 ? (1:2) : [1, 2], everyone)),
                numbers = all_gather(0.5r, everyone),
                group = everyone,
            )
        end
        fourth = answers[4]
        @test (fourth.place, fourth.sum, fourth.mean) == ((4, 2, 1), 10, [3.5, 35])
        @test (fourth.max, answers[1].sent, answers[2].sent) == ([4, -1], [3], [4])
        @test fourth.gathered == [3 6 4 8; 9 12 12 16]
        @test fourth.scattered == [14; 28;;]
        @test answers[2].exchanged == [12, 22, 32, 42]
        @test all(answer -> answer.mismatch === :mismatch, answers)
        @test answers[1].refused isa ArgumentError && fourth.refused isa Symbol
        @test fourth.numbers == [0.5, 1, 1.5, 2]
        @test code_of(() -> all_reduce(1, fourth.group)) === :order
    end
end

@testset "replicas combine arrays within an item, whose group ends with it" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        answers = local_world(2) do world
            engine, group = Engine(world, sgd_config("headrace.replicas" => 2), chain(1)),
                Ref{Group}()
            result = evaluate!(engine, queue_of(Float32[3 + 2 * world.rank])) do work
                group[] = Group(work)
                return report_loss!(work, prod(all_gather(input(work), group[])))
            end
            return result.loss, code_of(() -> length(group[]))
        end
        @test answers == [(15, :order), (15, :order)]
    end
end
