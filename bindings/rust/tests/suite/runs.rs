//! Training and evaluation, seen from outside the stage.

use std::thread;
use std::time::Duration;

use headrace::{
    library, Axis, Batch, Boundary, Device, Engine, ErrorKind, LayerCosts, OwnedTensor, Queue,
    Result, RunOptions, Tensor, Work, WorkKind, World, UNNAMED,
};

use crate::support::*;

#[test]
fn a_step_reports_its_figures_and_counts() -> Result<()> {
    let mut engine = lone_engine(&[("wall_clock_breakdown", "true"), ("steps_per_print", "1")])?;
    let result = engine.train(&queue(2)?, 2, &mut plain_stage())?;
    assert_eq!(
        (engine.counter("samples")?, engine.counter("tokens")?),
        (6, 14)
    );
    assert_fails(engine.counter("stpes"), ErrorKind::Argument, "stpes");
    let forward_time = engine.timer("forward")?;
    drop(engine);

    assert!(result.is_step() && !result.is_skipped() && !result.is_end_of_data());
    assert_eq!((result.step(), result.micro_batches()), (1, 2));
    assert_eq!((result.loss(), result.weight()), (Some(LOSS), Some(2.0)));
    assert_eq!(
        (result.learning_rate(), result.loss_scale()),
        (Some(0.5), Some(1.0))
    );
    assert!((result.gradient_norm().unwrap() - 242.0_f64.sqrt()).abs() < 1e-5);
    assert!(result.log().contains("loss: 63.0000"), "{}", result.log());
    assert_eq!(result.warnings(), "");
    assert!(library::timer_names().any(|name| name == "forward"));
    assert_eq!(result.timer(0, "forward"), Some(forward_time));
    assert_eq!(result.timer(1, "forward"), None);
    Ok(())
}

#[test]
fn an_evaluation_keeps_what_it_is_asked_to() -> Result<()> {
    let config = config(&[])?;
    let results = on_ranks(&config, 2, |world| -> Result<_> {
        let (mut engine, queue) = (engine(&world, &config)?, queue(2)?);
        let keeping = RunOptions::new(1)
            .keep_losses()
            .keep_outputs()
            .no_loss_broadcast();
        let kept = engine.evaluate(&queue, keeping, &mut plain_stage())?;
        let lossless = engine.evaluate(&queue, RunOptions::new(1).no_loss(), &mut plain_stage())?;
        assert_eq!((lossless.loss(), lossless.gradient_norm()), (None, None));
        Ok(kept)
    });
    let results = results.into_iter().collect::<Result<Vec<_>>>()?;
    assert_eq!((results[0].loss(), results[1].loss()), (None, Some(LOSS)));
    let loss = results[1].micro_batch_loss(0)?;
    assert_eq!((loss.sum, loss.weight), (LOSS, 1.0));
    assert_eq!(
        results[1].output(0, UNNAMED)?.as_slice::<f32>()?,
        [15.0, 48.0]
    );
    assert!(results[0].output(0, UNNAMED).is_err());
    Ok(())
}

#[test]
fn the_boundary_follows_its_rule() -> Result<()> {
    let (mut engine, queue) = (lone_engine(&[])?, queue(4)?);
    let is_step = |engine: &mut Engine, limit: usize| -> Result<bool> {
        Ok(engine.train(&queue, limit, &mut plain_stage())?.is_step())
    };
    engine.set_accumulation_steps(2)?;
    assert_eq!(engine.accumulation_steps(), 2);
    engine.set_boundary(Boundary::Hold)?;
    assert!(!is_step(&mut engine, 2)?);
    engine.set_boundary(Boundary::Close)?;
    assert!(is_step(&mut engine, 0)?);
    assert_eq!(weights(&mut engine)?, STEPPED_WEIGHTS);
    engine.set_boundary(Boundary::Automatic)?;
    assert!(!engine.is_boundary() && !is_step(&mut engine, 1)?);
    assert!(engine.is_boundary() && is_step(&mut engine, 1)?);
    Ok(())
}

#[test]
fn a_loop_of_ones_own_can_time_out_and_move_items_between_threads() -> Result<()> {
    let (mut engine, queue, mut batch) = (lone_engine(&[])?, Queue::new(1)?, Batch::new()?);
    let mut run = engine.begin_training(&queue, 1)?;
    assert!(run.next_work_timeout(Duration::from_micros(1))?.is_none());
    assert!(!run.is_done());
    queue.push(batch.set(UNNAMED, Tensor::new(&[1.0_f32, 2.0], &[2])?)?)?;
    while let Some(work) = run.next_work()? {
        assert_eq!(
            work.kind() == WorkKind::Forward,
            matches!(work, Work::Forward(_))
        );
        match work {
            Work::Forward(mut work) => {
                forward(&mut work).unwrap();
                work.finish()?;
            }
            work => thread::scope(|scope| scope.spawn(|| work.compute(&mut plain_stage())).join())
                .unwrap()?,
        }
    }
    assert_eq!(run.engine().counter("steps")?, 1);
    assert_eq!(run.into_result()?.loss(), Some(LOSS));
    Ok(())
}

#[test]
fn a_queue_is_bounded_and_ends_and_closes() -> Result<()> {
    let (mut engine, queue, mut batch) = (lone_engine(&[])?, queue(1)?, Batch::new()?);
    assert_fails(
        queue.push_timeout(&mut batch, Duration::ZERO),
        ErrorKind::Timeout,
        "",
    );
    assert_eq!((queue.len(), queue.consumed()), (1, 0));
    queue.promise(1)?;
    queue.end_data()?;
    let result = thread::scope(|scope| {
        scope.spawn(|| queue.push(batch.set(UNNAMED, Tensor::new(&[1.0_f32, 2.0], &[2])?)?));
        engine.train(&queue, 5, &mut plain_stage())
    })?;
    assert_eq!(
        (result.micro_batches(), queue.is_empty(), queue.consumed()),
        (2, true, 2)
    );
    assert!(engine
        .train(&queue, 5, &mut plain_stage())?
        .is_end_of_data());
    queue.close()?;
    assert_fails(queue.push(&mut batch), ErrorKind::Cancelled, "closed");
    Ok(())
}

#[test]
fn a_bound_parameter_is_updated_in_place() -> Result<()> {
    let mut engine = lone_engine(&[])?;
    let memory = INITIAL_WEIGHTS[0].to_vec();
    let address = memory.as_ptr();
    engine.bind_parameter("w0", OwnedTensor::new(memory, &[2])?)?;
    assert_fails(
        engine.bind_parameter("w1", OwnedTensor::new([1.0_f32; 3], &[3])?),
        ErrorKind::Argument,
        "w1",
    );
    engine.train(&queue(1)?, 1, &mut plain_stage())?;
    let weight: &[f32] = engine.parameter("w0")?.as_slice()?;
    assert_eq!(
        (weight, weight.as_ptr()),
        (&STEPPED_WEIGHTS[0][..], address)
    );
    Ok(())
}

#[test]
fn replicas_know_their_places_and_reload_from_the_first() -> Result<()> {
    let config = config(&[("headrace.replicas", "2")])?;
    let ranks = on_ranks(&config, 4, |world| -> Result<()> {
        let (mut engine, rank) = (engine(&world, &config)?, world.rank());
        assert_eq!(
            (
                engine.axis_size(Axis::Stage),
                engine.axis_size(Axis::Replica)
            ),
            (2, 2)
        );
        assert_eq!(
            (
                engine.axis_index(Axis::Stage),
                engine.axis_index(Axis::Replica)
            ),
            (rank / 2, rank % 2)
        );
        assert_eq!(
            [2, 4].map(|rank| engine.rank_index(rank, Axis::Stage)),
            [Some(1), None]
        );
        assert_eq!(
            [1, 2].map(|place| engine.rank_along(1, Axis::Stage, place)),
            [Some(3), None]
        );
        assert_eq!(
            [1, 2].map(|layer| engine.layer_stage(layer)),
            [Some(1), None]
        );
        assert_eq!(
            [1, usize::MAX].map(|layer| engine.layer_chunk(layer)),
            [Some(1), None]
        );
        assert!(!engine.owns_layer(usize::MAX));
        assert_eq!((engine.schedule(), engine.device()), ("1f1b", Device::Cpu));

        let queue = queue(2)?;
        engine.evaluate(&queue, 1, &mut plain_stage())?;
        if rank == 0 {
            engine
                .parameter_mut("w0")?
                .as_mut_slice()?
                .copy_from_slice(&[6.0_f32, 8.0]);
        }
        engine.reload_parameters()?;
        assert_eq!(
            engine.evaluate(&queue, 1, &mut plain_stage())?.loss(),
            Some(2.0 * LOSS)
        );
        world.barrier()
    });
    ranks.into_iter().collect()
}

#[test]
fn measured_costs_give_an_expected_time() -> Result<()> {
    assert_eq!(lone_engine(&[])?.expected_step_time(), None);
    let (config, mut graph) = (config(&[])?, graph()?);
    let [forward, backward_input, backward_weight] = [1, 2, 4].map(Duration::from_secs);
    for layer in 0..2 {
        let costs = LayerCosts {
            forward,
            backward_input,
            backward_weight,
            activation_bytes: 8,
        };
        assert_eq!(graph.layer_mut(layer).unwrap().costs(costs)?.index(), layer);
    }
    assert!(graph.layer_mut(2).is_none());
    assert_eq!(
        [1, 2].map(|layer| graph.layer_name(layer)),
        [Some("w1"), None]
    );
    let engine = Engine::new(&World::local(&config, 1)?[0], &config, &graph)?;
    assert_eq!(engine.expected_step_time(), Some(Duration::from_secs(14)));
    Ok(())
}

#[test]
fn a_result_is_debugged_by_its_figures() -> Result<()> {
    let result = lone_engine(&[])?.train(&queue(1)?, 1, &mut plain_stage())?;
    let shown = format!("{result:?}");
    assert!(
        shown.starts_with("RunResult { step: 1, loss: Some(63.0), "),
        "{shown}"
    );
    Ok(())
}

#[test]
fn items_are_debugged_by_what_they_ask_for() -> Result<()> {
    let mut engine = lone_engine(&[("optimizer.type", "host")])?;
    let mut run = engine.begin_training(&queue(1)?, 1)?;
    let mut shown = Vec::new();
    while let Some(work) = run.next_work()? {
        shown.push(format!("{work:?}"));
        if let Work::Update(update) = work {
            shown.extend(
                update
                    .shards()?
                    .into_iter()
                    .map(|shard| format!("{shard:?}")),
            );
            update.finish()?;
        } else {
            work.compute(&mut plain_stage())?;
        }
    }
    assert_eq!(
        shown[..6],
        [
            "Forward { layer: 0, micro_batch: 0, .. }",
            "Forward { layer: 1, micro_batch: 0, .. }",
            "Backward { layer: 1, micro_batch: 0, .. }",
            "Backward { layer: 0, micro_batch: 0, .. }",
            "Update { .. }",
            "Shard { name: \"w0\", range: 0..2, rate_scale: 1.0, weight_decay: 0.0, .. }",
        ]
    );
    Ok(())
}
