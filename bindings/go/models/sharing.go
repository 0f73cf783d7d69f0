package models

// #include <headrace/dataset.h>
// #include <headrace/model.h>
import "C"

import (
	"context"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// OpenShared is [Open], or with a config [OpenWithConfig], for a folder that only rank 0 need have.
// The other ranks may pass "", and fetch the weights of their own layers. Collective.
func OpenShared(ctx context.Context, world *headrace.World, folder, config string) (model *Model, err error) {
	err = invoke(func(call *abi.Call) {
		var made *C.headrace_model
		check(C.headrace_model_open_shared(watchedWorld(ctx, call, world), textOrNull(folder), textOrNull(config), &made))
		model = adoptModel(made)
	})
	return model, err
}

// LoadSharedAdapter is [Model.LoadAdapter] for a folder that only rank 0 need have. Collective.
func (m *Model) LoadSharedAdapter(ctx context.Context, world *headrace.World, folder string) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_load_shared_adapter(m.in(call), watchedWorld(ctx, call, world), textOrNull(folder)))
	})
}

// Share shares the rows with ranks that lack the file. Rank 0 calls it while the others call
// [OpenSharedDataset], and they can read until this data set is closed. Collective.
func (d *Dataset) Share(ctx context.Context, world *headrace.World) error {
	return invoke(func(call *abi.Call) { check(C.headrace_dataset_share(d.in(call), watchedWorld(ctx, call, world))) })
}

// OpenSharedDataset opens the rows that rank 0 shares, whether or not this rank has the file. Each
// rank shuffles, deals and seeks by itself. Collective.
func OpenSharedDataset(ctx context.Context, world *headrace.World) (dataset *Dataset, err error) {
	err = invoke(func(call *abi.Call) {
		var made *C.headrace_dataset
		check(C.headrace_dataset_open_shared(watchedWorld(ctx, call, world), &made))
		dataset = adoptDataset(made)
	})
	return dataset, err
}

// watchedWorld is for a collective call at a job's start, which ctx interrupts by ending the job.
func watchedWorld(ctx context.Context, call *abi.Call, world *headrace.World) *C.headrace_world {
	pointer := (*C.headrace_world)(abi.Use(call, world))
	call.Watch(ctx, func() { _ = world.Abort(context.Cause(ctx).Error()) })
	return pointer
}
