//! Live controls, named checkpoints, optimizer state and trials.

use headrace::{
    Backward, Combination, DType, Engine, ErrorKind, Forward, Restore, Result, Stage, StageResult,
    Update, World,
};

use crate::support::*;

#[test]
fn controls_take_effect_and_return_with_a_named_checkpoint() -> Result<()> {
    let (mut engine, folder) = (lone_engine(&[])?, Folder::new("controls"));
    engine.set_learning_rate(0.25)?;
    engine.set_frozen("w0", true)?;
    engine.train(&queue(1)?, 1, &mut plain_stage())?;
    assert_eq!(weights(&mut engine)?, [[3.0, 4.0], [4.25, 4.0]]);
    engine.save_named(&folder.0, "best", b"kept")?;

    engine.unset_learning_rate()?;
    engine.set_frozen("w*", false)?;
    assert_eq!(
        (engine.learning_rate(), engine.is_frozen("w0")?),
        (0.5, false)
    );
    engine.train(&queue(1)?, 1, &mut plain_stage())?;
    engine.save(&folder.0, b"newer")?;
    assert_eq!(
        engine
            .load_named(&folder.0, "best", Restore::Everything)?
            .blob(),
        b"kept"
    );
    assert_eq!(
        (engine.learning_rate(), engine.is_frozen("w0")?),
        (0.25, true)
    );
    assert!(engine.set_scheduler_length(5).is_err());
    Ok(())
}

/// Counts its updates in both kinds of state.
struct Counting;

impl Stage for Counting {
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        forward(work)
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        backward(work)
    }

    fn update(&mut self, work: &mut Update) -> StageResult {
        let shard = work.shards()?.remove(0);
        let own: &mut [i16] = shard.typed_state("own", DType::I16)?.into_slice()?;
        let whole: &mut [i64] = shard
            .parameter_state("whole", DType::I64, &[3])?
            .into_slice()?;
        assert_fails(shard.state("own"), ErrorKind::Busy, "on loan");
        assert_fails(
            shard.parameter_state("whole", DType::I64, &[3]),
            ErrorKind::Busy,
            "on loan",
        );
        own[1] += 1;
        whole[2] += 10;
        let count = f64::from(own[1]) + whole[2] as f64;
        Ok(work.report_metric("count", count, 1.0, Combination::Sum)?)
    }
}

#[test]
fn an_update_keeps_any_state_and_reports_metrics() -> Result<()> {
    let mut engine = lone_engine(&[("optimizer.type", "host")])?;
    for expected in [11.0, 22.0] {
        let result = engine.train(&queue(1)?, 1, &mut Counting)?;
        assert_eq!(result.metric("count"), Some(expected));
    }
    Ok(())
}

#[test]
fn timing_layers_gives_a_graph_its_costs_and_trains_nothing() -> Result<()> {
    let (mut engine, mut graph, config) = (lone_engine(&[])?, graph()?, config(&[])?);
    assert_eq!(engine.expected_step_time(), None);
    engine.time_layers(&queue(3)?, 3, &mut plain_stage(), &mut graph)?;
    assert_eq!(weights(&mut engine)?, INITIAL_WEIGHTS);
    let planned = Engine::new(&World::local(&config, 1)?[0], &config, &graph)?;
    assert!(planned.expected_step_time().is_some());
    Ok(())
}
