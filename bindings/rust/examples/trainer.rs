use std::{env, error::Error};

use headrace::{Backward, Batch, Config, DType, Ending, Engine, Forward, Graph, JobOptions};
use headrace::{Output, Stage, StageResult, Task, Tensor, World, UNNAMED};

const WEIGHTS: [&str; 2] = ["first.weight", "last.weight"];

/// Two layers, each of which multiplies by one weight.
struct Scales;

impl Stage for Scales {
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        let x: &[f32] = work.input(UNNAMED)?.as_slice()?;
        let weight: f32 = work.parameter(WEIGHTS[work.layer()])?.as_slice()?[0];
        let y: Vec<f32> = x.iter().map(|x| weight * x).collect();
        work.set_output(
            UNNAMED,
            Tensor::new(&y, &[y.len()])?,
            Output::Differentiable,
        )?;
        if work.layer() == 1 {
            let target: &[f32] = work.input("target")?.as_slice()?;
            let sum: f32 = y.iter().zip(target).map(|(y, t)| (y - t).powi(2)).sum();
            work.report_loss(sum.into(), y.len() as f64)?;
        }
        Ok(())
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        let name = WEIGHTS[work.layer()];
        let x: &[f32] = work.input(UNNAMED)?.as_slice()?;
        let weight: f32 = work.parameter(name)?.as_slice()?[0];
        let dy: Vec<f32> = if work.layer() == 1 {
            let target: &[f32] = work.input("target")?.as_slice()?;
            let slope = |(x, t)| 2.0 * (weight * x - t) * work.loss_factor() as f32;
            x.iter().zip(target).map(slope).collect()
        } else {
            work.output_gradient(UNNAMED)?.as_slice()?.to_vec()
        };
        let dw: &mut [f32] = work.parameter_gradient(name)?.into_slice()?;
        dw[0] += dy.iter().zip(x).map(|(dy, x)| dy * x).sum::<f32>();
        if work.input_is_differentiable(UNNAMED) {
            let dx: Vec<f32> = dy.iter().map(|dy| dy * weight).collect();
            work.set_input_gradient(UNNAMED, Tensor::new(&dx, &[dx.len()])?)?;
        }
        Ok(())
    }
}

/// Rows of y = 3x, with noise in those for training.
fn fill(batch: &mut Batch, rows: &[usize], task: Task) -> StageResult {
    let noise = if task == Task::Train { 0.1 } else { 0.0 };
    let x: Vec<f32> = rows.iter().map(|&row| (row as f32).sin()).collect();
    let target = x.iter().map(|x| 3.0 * x + noise * (99.0 * x).cos());
    let target: Vec<f32> = target.collect();
    batch.set(UNNAMED, Tensor::new(&x, &[rows.len()])?)?;
    batch.set("target", Tensor::new(&target, &[rows.len()])?)?;
    Ok(())
}

fn main() -> Result<Ending, Box<dyn Error>> {
    let [_, out, steps]: [String; 3] = Vec::from_iter(env::args())
        .try_into()
        .map_err(|_| "usage: trainer OUT STEPS")?;
    let config: Config = "{optimizer: {type: SGD, params: {lr: 0.02, momentum: 0.5}},
        train_micro_batch_size_per_gpu: 4, gradient_accumulation_steps: 4}"
        .parse()?;

    let mut graph = Graph::new()?;
    let mut first = graph.add_layer("first", 1.0)?;
    first.parameter(WEIGHTS[0], DType::F32, &[1])?;
    let mut last = graph.add_layer("last", 1.0)?;
    last.parameter(WEIGHTS[1], DType::F32, &[1])?;
    last.input("target")?;

    let mut engine = Engine::new(&World::join(&config)?, &config, &graph)?;
    for (layer, name) in WEIGHTS.iter().enumerate() {
        if engine.owns_layer(layer) {
            engine.parameter_mut(name)?.into_slice()?.fill(1.0_f32);
        }
    }

    let mut job = JobOptions::new(out)
        .steps(steps.parse()?)
        .rows(102)
        .evaluation(10, 5) // 10 rows, every 5 steps
        .save_interval(20)
        .begin(&mut engine)?;
    Ok(job.run(&mut Scales, fill)?)
}
