//! Trains four small layers, y = tanh(x W), on one to four stages:
//!
//!     cargo build --example stage
//!     headrace launch -n 2 -- target/debug/examples/stage

use std::process::ExitCode;

use headrace::{
    Backward, Batch, Config, DType, Engine, Forward, Graph, Output, Queue, Result, Stage,
    StageResult, Tensor, World, UNNAMED,
};

const LAYERS: usize = 4;
const ROWS: usize = 2;
const WIDTH: usize = 4;
const MICRO_BATCHES: usize = 4;
const STEPS: usize = 5;

fn weight_name(layer: usize) -> String {
    format!("layer{layer}.weight")
}

/// A row-major matrix of `WIDTH` columns, from a function of the row and the column.
fn matrix(rows: usize, element: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..rows * WIDTH)
        .map(|index| element(index / WIDTH, index % WIDTH))
        .collect()
}

/// y = tanh(x W)
fn apply(x: &[f32], weight: &[f32], y: &mut [f32]) {
    for (x, y) in x.chunks(WIDTH).zip(y.chunks_mut(WIDTH)) {
        for (column, y) in y.iter_mut().enumerate() {
            let sum: f32 = (0..WIDTH)
                .map(|row| x[row] * weight[row * WIDTH + column])
                .sum();
            *y = sum.tanh();
        }
    }
}

struct TanhLayers;

impl Stage for TanhLayers {
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        let input = work.input(UNNAMED)?;
        let weight = work.parameter(&weight_name(work.layer()))?.as_slice()?;
        if work.layer() + 1 < LAYERS {
            let output =
                work.allocate_output(UNNAMED, DType::F32, input.shape(), Output::Differentiable)?;
            apply(input.as_slice()?, weight, output.into_slice()?);
            return Ok(());
        }

        // The last layer has no output to read again in its backward, so it stashes y.
        let y = work
            .allocate_stash("y", DType::F32, input.shape())?
            .into_slice()?;
        apply(input.as_slice()?, weight, y);
        let targets: &[f32] = work.input("targets")?.as_slice()?;
        let squares = y
            .iter()
            .zip(targets)
            .map(|(y, target)| f64::from(y - target).powi(2));
        Ok(work.report_loss(squares.sum(), y.len() as f64)?)
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        let (y, dy): (&[f32], Vec<f32>) = if work.layer() + 1 < LAYERS {
            let dy = work.output_gradient(UNNAMED)?.as_slice()?;
            (work.output(UNNAMED)?.as_slice()?, dy.to_vec())
        } else {
            let y: &[f32] = work.stash("y")?.as_slice()?;
            let targets: &[f32] = work.input("targets")?.as_slice()?;
            let factor = 2.0 * work.loss_factor() as f32;
            (
                y,
                y.iter()
                    .zip(targets)
                    .map(|(y, target)| factor * (y - target))
                    .collect(),
            )
        };
        // The gradient of z = x W.
        let dz: Vec<f32> = y.iter().zip(dy).map(|(y, dy)| dy * (1.0 - y * y)).collect();

        let name = weight_name(work.layer());
        let x: &[f32] = work.input(UNNAMED)?.as_slice()?;
        let weight_gradient: &mut [f32] = work.parameter_gradient(&name)?.into_slice()?;
        for (x, dz) in x.chunks(WIDTH).zip(dz.chunks(WIDTH)) {
            for (index, sum) in weight_gradient.iter_mut().enumerate() {
                *sum += x[index / WIDTH] * dz[index % WIDTH];
            }
        }

        if work.input_is_differentiable(UNNAMED) {
            let weight: &[f32] = work.parameter(&name)?.as_slice()?;
            let dx: &mut [f32] = work.allocate_input_gradient(UNNAMED)?.into_slice()?;
            for (dx, dz) in dx.chunks_mut(WIDTH).zip(dz.chunks(WIDTH)) {
                for (dx, weights) in dx.iter_mut().zip(weight.chunks(WIDTH)) {
                    *dx = weights.iter().zip(dz).map(|(weight, dz)| weight * dz).sum();
                }
            }
        }
        Ok(())
    }
}

/// Every rank describes the whole model.
fn describe_model() -> Result<Graph> {
    let mut graph = Graph::new()?;
    for index in 0..LAYERS {
        let mut layer = graph.add_layer(&format!("layer{index}"), 1.0)?;
        layer.parameter(&weight_name(index), DType::F32, &[WIDTH, WIDTH])?;
        if index + 1 == LAYERS {
            layer.input("targets")?;
        }
    }
    Ok(graph)
}

fn initialise_own_layers(engine: &mut Engine) -> Result<()> {
    for layer in 0..LAYERS {
        if engine.owns_layer(layer) {
            let weight = matrix(WIDTH, |row, column| {
                (((7 * layer + 3 * row + 5 * column) % 11) as f32 - 5.0) / 8.0
            });
            let parameter = engine.parameter_mut(&weight_name(layer))?;
            parameter.into_slice()?.copy_from_slice(&weight);
        }
    }
    Ok(())
}

fn fill(batch: &mut Batch, micro_batch: usize) -> Result<()> {
    let x = matrix(ROWS, |row, column| {
        (((5 * micro_batch + 3 * row + column) % 7) as f32 - 3.0) / 4.0
    });
    let targets = matrix(ROWS, |row, column| {
        (((3 * micro_batch + row + 2 * column) % 5) as f32 - 2.0) / 4.0
    });
    batch.set(UNNAMED, Tensor::new(&x, &[ROWS, WIDTH])?)?;
    batch.set("targets", Tensor::new(&targets, &[ROWS, WIDTH])?)?;
    Ok(())
}

fn train() -> Result<()> {
    let mut config = Config::new()?;
    config
        .set("gradient_accumulation_steps", MICRO_BATCHES)?
        .set("train_micro_batch_size_per_gpu", ROWS)?
        .set("optimizer.type", "SGD")?
        .set("optimizer.params.lr", 0.125)?
        .set("headrace.schedule", "1f1b")?;
    let world = World::join(&config)?;
    config.set("pipeline.stages", world.size())?;

    let mut engine = Engine::new(&world, &config, &describe_model()?)?;
    initialise_own_layers(&mut engine)?;

    let queue = Queue::new(MICRO_BATCHES)?;
    let mut batch = Batch::new()?;
    for step in 0..STEPS {
        if engine.owns_layer(0) {
            for index in 0..MICRO_BATCHES {
                fill(&mut batch, step * MICRO_BATCHES + index)?;
                queue.push(&mut batch)?;
            }
        }
        let result = engine.train(&queue, MICRO_BATCHES, &mut TanhLayers)?;
        if let (0, Some(loss)) = (world.rank(), result.loss()) {
            println!("step {} loss {loss}", result.step());
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    match train() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("stage: {error}");
            ExitCode::FAILURE
        }
    }
}
