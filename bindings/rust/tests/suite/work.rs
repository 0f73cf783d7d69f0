//! What a stage can do with its items.

use std::sync::Arc;
use std::{ptr, thread};

use headrace::{
    Backward, Batch, Combination, DType, Device, Engine, ErrorKind, Forward, Graph, Output,
    OwnedTensor, Part, Queue, Result, Shard, Stage, StageResult, Tensor, Update, World, UNNAMED,
};

use crate::support::*;

/// Checks that one step on two stages gives the answer that was worked out by hand.
fn check_step<S: Stage>(settings: &[(&str, &str)], make_stage: impl Fn() -> S + Sync) {
    let config = config(settings).unwrap();
    let outcomes = on_ranks(&config, 2, |world| -> Result<_> {
        let mut engine = engine(&world, &config)?;
        let result = engine.train(&queue(4)?, 4, &mut make_stage())?;
        Ok((result.loss(), weights(&mut engine)?))
    });
    assert_eq!(
        *outcomes[0].as_ref().unwrap(),
        (Some(LOSS), STEPPED_WEIGHTS)
    );
}

fn report_loss(work: &Forward) -> StageResult {
    Ok(work.report_loss(layer_output(work)?.iter().sum::<f32>().into(), 1.0)?)
}

#[test]
fn computes_in_lent_memory_which_starts_as_zeros() {
    fn add_to(target: &mut [f32], values: &[f32]) {
        target
            .iter_mut()
            .zip(values)
            .for_each(|(sum, value)| *sum += value);
    }
    let forward = |work: &mut Forward| {
        if work.layer() == 1 {
            return report_loss(work);
        }
        let output = work.allocate_output(UNNAMED, DType::F32, &[2], Output::Differentiable)?;
        let y = layer_output(work)?;
        thread::scope(|scope| {
            scope.spawn(|| add_to(output.into_slice().unwrap(), &y));
        });
        assert_eq!(work.output(UNNAMED)?.as_slice::<f32>()?, [3.0, 8.0]);
        Ok(())
    };
    let backward = |work: &mut Backward| {
        let (dx, dw) = layer_gradients(work)?;
        add_to(
            work.parameter_gradient(NAMES[work.layer()])?.into_slice()?,
            &dw,
        );
        if work.layer() == 1 {
            add_to(work.allocate_input_gradient(UNNAMED)?.into_slice()?, &dx);
        }
        Ok(())
    };
    check_step(&[], || stage(forward, backward));
}

#[test]
fn attached_memory_is_used_in_place_and_dropped_by_the_end_of_the_run() -> Result<()> {
    struct Counted(Vec<f32>, #[allow(dead_code)] Arc<()>);
    impl AsMut<[f32]> for Counted {
        fn as_mut(&mut self) -> &mut [f32] {
            &mut self.0
        }
    }
    let alive = Arc::new(());
    let own = |values| OwnedTensor::new(Counted(values, alive.clone()), &[2]);
    let forward = |work: &mut Forward| {
        if work.layer() == 1 {
            assert!(Arc::strong_count(&alive) > 1);
            return report_loss(work);
        }
        let y = layer_output(work)?;
        let address = y.as_ptr();
        work.attach_output(UNNAMED, own(y)?, Output::Differentiable)?;
        assert_eq!(work.output(UNNAMED)?.as_ptr().cast(), address);
        assert_fails(
            work.attach_output(UNNAMED, own(vec![0.0; 2])?, Output::Constant),
            ErrorKind::Order,
            "already",
        );
        Ok(())
    };
    let backward = |work: &mut Backward| {
        let (dx, dw) = layer_gradients(work)?;
        if work.layer() == 1 {
            work.attach_input_gradient(UNNAMED, own(dx)?)?;
        }
        Ok(work.add_parameter_gradient(NAMES[work.layer()], Tensor::new(&dw, &[2])?)?)
    };
    let mut engine = lone_engine(&[])?;
    engine.train(&queue(3)?, 3, &mut stage(forward, backward))?;
    assert_eq!(Arc::strong_count(&alive), 1);
    assert_eq!(weights(&mut engine)?, STEPPED_WEIGHTS);
    Ok(())
}

#[test]
fn an_accumulator_is_lent_to_one_writer_at_a_time() {
    let guarded = |work: &mut Backward| {
        let (name, zeros) = (NAMES[work.layer()], Tensor::new(&[0.0_f32; 2], &[2])?);
        let first = work.parameter_gradient(name)?;
        assert_fails(work.parameter_gradient(name), ErrorKind::Busy, name);
        assert_fails(
            work.add_parameter_gradient(name, first.as_tensor()),
            ErrorKind::Busy,
            name,
        );
        assert_fails(
            work.add_sparse_gradient(name, zeros, zeros),
            ErrorKind::Busy,
            name,
        );
        drop(first);
        backward(work)?;
        work.parameter_gradient(name)?.into_slice::<f32>()?;
        assert_fails(work.parameter_gradient(name), ErrorKind::Busy, name);
        Ok(())
    };
    check_step(&[], || stage(forward, guarded));
}

#[test]
fn stashes_return_to_their_own_micro_batch() {
    fn mark(micro_batch: usize) -> Vec<i64> {
        vec![micro_batch as i64 + 1; micro_batch + 1]
    }
    let stashing = |work: &mut Forward| {
        let mark = mark(work.micro_batch());
        // The last reuses a slot, and must not inherit its stash.
        if work.micro_batch() < 3 && work.keeps_state() {
            work.allocate_stash(UNNAMED, DType::I64, &[mark.len()])?
                .into_slice()?
                .copy_from_slice(&mark);
        }
        forward(work)
    };
    let checking = |work: &mut Backward| {
        let mark = mark(work.micro_batch());
        let read = |name| work.stash(name).ok().map(|stash| stash.as_slice().unwrap());
        assert_eq!(read(UNNAMED), (work.micro_batch() < 3).then_some(&mark[..]));
        assert_eq!(work.has_stash(UNNAMED), work.micro_batch() < 3);
        assert_eq!(
            read("half"),
            (work.part() == Part::Weight).then_some(&[-mark[0]][..])
        );
        if work.part() == Part::Input {
            work.allocate_stash("half", DType::I64, &[1])?
                .into_slice()?[0] = -mark[0];
        }
        backward(work)
    };
    for setting in [
        ("headrace.schedule", "zb-h1"),
        ("pipeline.activation_checkpoint_interval", "1"),
    ] {
        check_step(&[setting], || stage(stashing, checking));
    }
}

#[test]
fn a_stash_starts_as_zeros_and_is_not_read_while_it_is_written() {
    let guarded = |work: &mut Forward| {
        let allocate = |name| work.allocate_stash(name, DType::I32, &[2]);
        let mut first = allocate("first")?;
        // Later micro-batches get the memory that earlier ones have filled.
        assert_eq!(first.as_mut_slice::<i32>()?, [0, 0]);
        first.as_mut_slice()?.copy_from_slice(&[7, 8]);
        assert_fails(work.stash("first"), ErrorKind::Busy, "first");
        assert_fails(allocate("first"), ErrorKind::Busy, "first");
        drop(first);
        let read: &[i32] = work.stash("first")?.as_slice()?;
        assert_fails(allocate("first"), ErrorKind::Order, "already");
        allocate("second")?.into_slice()?.fill(9_i32);
        assert_fails(work.stash("second"), ErrorKind::Busy, "second");
        assert_fails(work.stash("third"), ErrorKind::Order, "stash \"third\"");
        assert_eq!(read, [7, 8]);
        forward(work)
    };
    check_step(&[], || stage(guarded, backward));
}

#[test]
fn items_tell_what_they_are() -> Result<()> {
    let (mut forwards, mut backwards) = (Vec::new(), Vec::new());
    let mut engine = lone_engine(&[("pipeline.activation_checkpoint_interval", "1")])?;
    let describing = |work: &mut Forward| {
        assert!(work.is_training() && !work.wants_outputs() && work.stream().is_null());
        assert!(work.has_input(UNNAMED) && !work.has_input("mask"));
        assert!(!work.parameter_is_frozen(NAMES[work.layer()]));
        assert_eq!((work.chunk(), work.slot(), work.run()), (0, 0, 0));
        assert_eq!(work.input(UNNAMED)?.device(), Device::Cpu);
        assert_fails(
            unsafe { work.set_stream(ptr::null_mut()) },
            ErrorKind::Order,
            "CPU",
        );
        assert_eq!(work.is_boundary(), work.micro_batch() == 1);
        if work.layer() == 0 {
            forwards.push((work.is_recomputation(), work.random_key(0)));
        }
        forward(work)
    };
    let noting = |work: &mut Backward| {
        if work.layer() == 0 {
            assert_eq!(work.output(UNNAMED)?.as_slice::<f32>()?, [3.0, 8.0]);
            backwards.push(work.random_key(0));
        }
        backward(work)
    };
    engine.train(&queue(2)?, 2, &mut stage(describing, noting))?;
    let (first, second) = (backwards[0], backwards[1]);
    assert_ne!(first, second);
    assert_eq!(
        forwards,
        [
            (false, first),
            (true, first),
            (false, second),
            (true, second)
        ]
    );
    Ok(())
}

#[test]
fn metrics_and_loss_terms_reach_the_result() -> Result<()> {
    let reporting = |work: &mut Forward| {
        if work.layer() == 0 {
            work.add_loss_term("balance", 0.25)?;
            work.report_metric("exp", 4.0, 2.0, Combination::ExpOfMean)?;
            work.report_metric("mean", 3.0, 2.0, Combination::Mean)?;
            work.report_metric("sum", 5.0, 1.0, Combination::Sum)?;
        }
        forward(work)
    };
    let result = lone_engine(&[])?.train(&queue(2)?, 2, &mut stage(reporting, backward))?;
    assert_eq!(result.loss(), Some(LOSS + 0.25));
    let terms: Vec<_> = result
        .loss_terms()
        .map(|term| (term.name, term.mean))
        .collect();
    assert_eq!(terms, [("balance", 0.25)]);
    let metrics: Vec<_> = result
        .metrics()
        .map(|metric| (metric.name, metric.value, metric.weight))
        .collect();
    assert_eq!(
        metrics,
        [
            ("exp", 2.0_f64.exp(), 4.0),
            ("mean", 1.5, 4.0),
            ("sum", 10.0, 2.0)
        ]
    );
    let record = result
        .records()
        .find(|record| record.tag == "Train/Samples/train_loss")
        .unwrap();
    assert_eq!((record.value, record.position), (LOSS + 0.25, 6));
    Ok(())
}

#[test]
fn losses_terms_and_metrics_can_be_tensors() -> Result<()> {
    let reporting = |work: &mut Forward| {
        if work.layer() == 0 {
            work.add_loss_term_tensor("balance", Tensor::new(&[0.5_f64], &[])?)?;
            return forward(work);
        }
        let sum = Tensor::new(&[6.0_f32], &[1])?;
        let weight = Tensor::new(&[4_i64], &[])?;
        let pair = Tensor::new(&[1.0_f32, 2.0], &[2])?;
        assert_fails(
            work.report_loss_tensors(sum, pair),
            ErrorKind::Argument,
            "weight: the tensor is f32[2]",
        );
        work.report_metric_tensors("sum", sum, weight, Combination::Sum)?;
        Ok(work.report_loss_tensors(sum, weight)?)
    };
    let result = lone_engine(&[])?.train(&queue(2)?, 2, &mut stage(reporting, backward))?;
    assert_eq!(result.loss(), Some((6.0 + 0.5) / 4.0));
    let term = result.loss_terms().next().unwrap();
    assert_eq!((term.name, term.mean), ("balance", 0.5 / 4.0));
    let metric = result.metrics().next().unwrap();
    assert_eq!(
        (metric.name, metric.value, metric.weight),
        ("sum", 12.0, 8.0)
    );
    Ok(())
}

#[test]
fn a_wrong_index_is_named_with_its_place() {
    let checking = |work: &mut Forward| {
        let ids = Tensor::new(&[0_i16, 4, -100, 1, 2, 5], &[2, 3])?;
        let check = |size, ignored| work.check_indices(ids, size, ignored, "no such class");
        check(6, Some(-100))?;
        assert_fails(
            check(5, Some(-100)),
            ErrorKind::Argument,
            "no such class: 5, at [1, 2], is not from 0 to 4, nor -100",
        );
        assert_fails(check(6, None), ErrorKind::Argument, "-100, at [0, 2]");
        forward(work)
    };
    check_step(&[], || stage(checking, backward));
}

#[test]
fn sparse_rows_frozen_parameters_and_named_tensors() -> Result<()> {
    let mut graph = Graph::new()?;
    graph
        .add_layer("first", 1.0)?
        .output("mask")?
        .frozen_parameter("fixed", DType::F32, &[1])?;
    graph
        .add_layer("last", 1.0)?
        .input("mask")?
        .sparse_parameter("table", DType::F32, &[3, 2])?;
    let config = config(&[])?;
    let mut engine = Engine::new(&World::local(&config, 1)?[0], &config, &graph)?;
    let passing = |work: &mut Forward| {
        if work.layer() == 0 {
            assert!(work.parameter_is_frozen("fixed"));
            let mask = Tensor::from_bytes(&[1, 0, 1], DType::BOOL, &[3])?;
            return Ok(work.set_output("mask", mask, Output::Constant)?);
        }
        assert_eq!(work.input("mask")?.as_bytes()?, [1, 0, 1]);
        Ok(work.report_loss(1.0, 1.0)?)
    };
    let scattering = |work: &mut Backward| {
        if work.layer() == 1 {
            let columns = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
                .map(|value: f64| (value * work.loss_factor()) as f32);
            let rows = Tensor::strided(&columns, &[3, 2], &[1, 3])?;
            work.add_sparse_gradient("table", Tensor::new(&[2_u8, 0, 2], &[3])?, rows)?;
        }
        Ok(())
    };
    let queue = Queue::new(1)?;
    queue.push(&mut Batch::new()?)?;
    engine.train(&queue, 1, &mut stage(passing, scattering))?;
    assert_eq!(
        engine.parameter("table")?.as_slice::<f32>()?,
        [-1.0, -2.5, 0.0, 0.0, -2.0, -5.0]
    );
    Ok(())
}

/// SGD with a momentum of 1, which keeps a sum of all gradients.
struct Momentum(Vec<usize>);

impl Stage for Momentum {
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        forward(work)
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        backward(work)
    }

    fn update(&mut self, work: &mut Update) -> StageResult {
        self.0.push(work.earlier_updates()?);
        for (shard, name) in work.shards()?.iter().zip(NAMES) {
            assert_eq!(
                (shard.name(), shard.range(), shard.weight_decay()),
                (name, 0..2, 0.25)
            );
            let rate = (work.learning_rate() * shard.rate_scale()) as f32;
            let weights: &mut [f32] = shard.weights()?.into_slice()?;
            let velocity: &mut [f32] = shard.state("velocity")?.into_slice()?;
            assert_fails(shard.weights(), ErrorKind::Busy, "shard");
            assert_fails(shard.state("velocity"), ErrorKind::Busy, "velocity");
            for (index, gradient) in shard.gradient()?.as_slice::<f32>()?.iter().enumerate() {
                velocity[index] += gradient;
                weights[index] -= rate * velocity[index];
            }
        }
        Ok(())
    }
}

#[test]
fn a_stage_can_be_the_optimizer() -> Result<()> {
    let mut engine = lone_engine(&[
        ("optimizer.type", "host"),
        ("optimizer.params.weight_decay", "0.25"),
    ])?;
    let (queue, mut optimizer) = (queue(2)?, Momentum(Vec::new()));
    engine.train(&queue, 1, &mut optimizer)?;
    assert_eq!(weights(&mut engine)?, STEPPED_WEIGHTS);
    engine.train(&queue, 1, &mut optimizer)?;
    // The second gradients are [3.5, 4] and [0.5, -4].
    assert_eq!(weights(&mut engine)?, [[-3.75, -10.0], [1.75, 0.0]]);
    assert_eq!(optimizer.0, [0, 1]);
    Ok(())
}

/// Only the last layer gives a gradient, and only to its weight.
#[derive(Default)]
struct Detached {
    has_gradient: Vec<bool>,
}

impl Stage for Detached {
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        forward(work)
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        if work.layer() == 1 {
            let (_, dw) = layer_gradients(work)?;
            work.add_parameter_gradient("w1", Tensor::new(&dw, &[2])?)?;
        }
        assert!(!work.has_output_gradient(UNNAMED));
        Ok(())
    }

    fn update(&mut self, work: &mut Update) -> StageResult {
        self.has_gradient = work.shards()?.iter().map(Shard::has_gradient).collect();
        Ok(())
    }
}

#[test]
fn what_a_step_did_not_use_has_no_gradient() -> Result<()> {
    let mut detached = Detached::default();
    lone_engine(&[("optimizer.type", "host")])?.train(&queue(1)?, 1, &mut detached)?;
    assert_eq!(detached.has_gradient, [false, true]);
    Ok(())
}

#[test]
fn held_memory_outlives_its_engine() -> Result<()> {
    let mut held = Vec::new();
    let holding = |work: &mut Forward| {
        if work.layer() == 1 {
            let input = work.input(UNNAMED)?;
            held.push((work.hold(&input)?, input.as_ptr().cast::<[f32; 2]>()));
        }
        forward(work)
    };
    lone_engine(&[])?.train(&queue(4)?, 4, &mut stage(holding, backward))?;
    // SAFETY: It is held.
    assert_eq!(unsafe { *held[0].1 }, [3.0, 8.0]);
    assert!(held[1..].iter().all(|(_, address)| *address != held[0].1));
    Ok(())
}
