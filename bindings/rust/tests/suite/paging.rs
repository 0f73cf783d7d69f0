//! ZeRO 3 and offload, for a stage of the program's own.

use headrace::{
    Allowance, Backward, Config, Engine, ErrorKind, Forward, Result, Stage, StageResult, Tensor,
    Update, UpdatePart, World,
};

use crate::support::*;

fn allowing(allowance: Allowance, world: &World, config: &Config) -> Result<Engine> {
    let mut engine = Engine::new(world, config, graph()?.allow(allowance)?)?;
    for (name, weight) in NAMES.iter().zip(&INITIAL_WEIGHTS) {
        let values = Tensor::new(weight, &[2])?;
        engine.set_parameter(name, (world.rank() == 0).then_some(values))?;
    }
    Ok(engine)
}

#[test]
fn zero_3_gives_the_losses_of_zero_0() -> Result<()> {
    for zero in ["0", "3"] {
        let config = config(&[
            ("headrace.replicas", "2"),
            ("zero_optimization.stage", zero),
        ])?;
        let ranks = on_ranks(&config, 2, |world| -> Result<_> {
            let mut engine = allowing(Allowance::ParameterPaging, &world, &config)?;
            assert_eq!(engine.pages_parameters(), zero == "3");
            assert_eq!(engine.parameter("w0").is_err(), zero == "3");
            let first = engine.train(&queue(1)?, 1, &mut plain_stage())?;
            let stepped = weights(&mut engine)?;
            let second = engine.train(&queue(1)?, 1, &mut plain_stage())?;
            Ok((first.loss(), stepped, second.loss()))
        });
        let ranks = ranks.into_iter().collect::<Result<Vec<_>>>()?;
        assert_eq!(ranks[0], (Some(LOSS), STEPPED_WEIGHTS, Some(-6.25)));
    }
    Ok(())
}

#[test]
fn zero_3_is_refused_unless_it_is_allowed() {
    let engine = lone_engine(&[("zero_optimization.stage", "3")]);
    assert_fails(engine, ErrorKind::Config, "PARAMETER_PAGING");
}

/// SGD with a momentum of 1, which notes the parts of its updates.
#[derive(Default)]
struct Momentum(Vec<(usize, usize)>);

impl Stage for Momentum {
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        forward(work)
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        backward(work)
    }

    fn update(&mut self, work: &mut Update) -> StageResult {
        let UpdatePart { index, count } = work.part()?;
        self.0.push((index, count));
        for shard in work.shards()? {
            let (mut weights, mut velocity) = (shard.weights()?, shard.state("velocity")?);
            let (weights, velocity) = (
                weights.as_mut_slice::<f32>()?,
                velocity.as_mut_slice::<f32>()?,
            );
            for (place, gradient) in shard.gradient()?.as_slice::<f32>()?.iter().enumerate() {
                velocity[place] += gradient;
                weights[place] -= 0.5 * velocity[place];
            }
        }
        Ok(())
    }
}

#[test]
fn an_offloaded_update_comes_in_parts_and_keeps_its_state() -> Result<()> {
    let folder = Folder::new("offload");
    let config = config(&[
        ("optimizer.type", "host"),
        ("zero_optimization.offload_optimizer.device", "nvme"),
        (
            "zero_optimization.offload_optimizer.nvme_path",
            folder.0.to_str().unwrap(),
        ),
    ])?;
    let world = &World::local(&config, 1)?[0];
    let (mut engine, mut stage) = (
        allowing(Allowance::UpdateInParts, world, &config)?,
        Momentum::default(),
    );
    for _ in 0..2 {
        engine.train(&queue(1)?, 1, &mut stage)?;
    }
    assert_eq!(stage.0, [(0, 2), (1, 2), (0, 2), (1, 2)]);
    // The second gradients are [3.5, 4] and [0.5, -4].
    assert_eq!(weights(&mut engine)?, [[-3.75, -10.0], [1.75, 0.0]]);
    Ok(())
}
