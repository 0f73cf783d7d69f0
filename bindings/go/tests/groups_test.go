package tests

import (
	"slices"
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

func TestAWorldCombinesTensors(t *testing.T) {
	onRanks(t, 2, func(world *headrace.World) {
		group, rank := must(world.Group()), world.Rank()
		equal(t, "place", []int{group.Size(), group.Index()}, []int{2, rank})
		own := [][]float32{{1, 8}, {4, 2}}[rank]
		for index, reduction := range []headrace.Reduction{
			headrace.ReduceSum, headrace.ReduceMean, headrace.ReduceMin, headrace.ReduceMax,
		} {
			values := slices.Clone(own)
			check(group.AllReduce(background, headrace.Wrap(values), reduction))
			equal(t, "reduced", values, [][]float32{{5, 10}, {2.5, 5}, {1, 2}, {4, 8}}[index])
		}
		// Only rank 1's tensor is wrong, and it is Go that refuses it.
		err := group.AllReduce(background, headrace.Wrap(own, 2+rank), headrace.ReduceSum)
		equal(t, "both are refused", err != nil, true)

		equal(t, "gathered", must(headrace.AllGather(background, group, own)), []float32{1, 8, 4, 2})
		scattered := must(headrace.ReduceScatter(background, group, own, headrace.ReduceSum))
		equal(t, "scattered", scattered, [][]float32{{5}, {10}}[rank])
		equal(t, "exchanged", must(headrace.AllToAll(background, group, own)), [][]float32{{1, 4}, {8, 2}}[rank])
	})
}

func TestEnginesAndItemsLendGroups(t *testing.T) {
	meet := meeting(4)
	onToys(t, 4, headrace.Settings{"headrace.replicas": 2}, func(toy *toy) {
		own, all := []int64{int64(10 + toy.rank)}, must(toy.Group(headrace.AllAxes))
		values := slices.Clone(own)
		check(must(toy.Group(headrace.ReplicaAxis)).Broadcast(background, headrace.Wrap(values), 1))
		equal(t, "received", values[0], []int64{11, 11, 13, 13}[toy.rank])
		equal(t, "all", must(headrace.AllGather(background, all, own)), []int64{10, 11, 12, 13})

		var replicas *headrace.Group
		meet(func() {
			must(toy.step(func(work *headrace.Work) error {
				replicas = must(work.Group())
				values = must(headrace.AllGather(background, replicas, own))
				return computeToy(work)
			}))
		})
		equal(t, "replicas", values, [][]int64{{10, 11}, {12, 13}}[toy.rank/2])
		fails(t, errorOf(headrace.AllGather(background, replicas, own)), "handed back", headrace.ErrClosed)
		check(toy.Close())
		fails(t, errorOf(headrace.AllGather(background, all, own)), "engine is closed", headrace.ErrClosed)
	})
}
