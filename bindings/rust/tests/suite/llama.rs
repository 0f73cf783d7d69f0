//! Llama's operations, LoRA and generation.

use std::fs;

use headrace::models::{Dataset, LongRecords, Model, Quantization, Value};
use headrace::plan::Plan;
use headrace::{Batch, DType, Engine, Graph, Queue, Result, Tensor, World, UNNAMED};

use crate::support::*;

/// It has no weights, so a parameter's name and the seed decide its values.
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tiny-llama");

fn project<'a>(
    model: &'a mut Model,
    source: Value,
    name: &str,
    outputs: usize,
) -> Result<&'a mut Model> {
    let name = format!("model.layers.0.{name}_proj");
    model
        .branch_from(source)?
        .add_projection(&name, 16, outputs, false)
}

fn attention(model: &mut Model) -> Result<&mut Model> {
    let x = model
        .add_rms_norm("model.layers.0.input_layernorm", 16, 1e-6)?
        .current_value();
    let half = project(model, x, "self_attn.q", 16)?
        .add_rotary(4, 1e4)?
        .current_value();
    let queries = model.add_sum(half)?.current_value(); // Half the usual scale makes up for this.
    let keys = project(model, x, "self_attn.k", 8)?
        .add_scaled_rotary(&[1.0, 0.01], 1.0)?
        .current_value();
    let values = project(model, x, "self_attn.v", 8)?.current_value();
    model
        .add_grouped_attention([queries, keys, values], 4, None, Some(0.25), 0.0)?
        .add_projection("model.layers.0.self_attn.o_proj", 16, 16, false)
}

fn mlp(model: &mut Model) -> Result<&mut Model> {
    let x = model
        .add_rms_norm("model.layers.0.post_attention_layernorm", 16, 1e-6)?
        .current_value();
    let gate = project(model, x, "mlp.gate", 24)?.current_value();
    let up = project(model, x, "mlp.up", 24)?.current_value();
    model
        .add_swiglu(gate, up)?
        .add_projection("model.layers.0.mlp.down_proj", 24, 16, false)
}

fn attached(mut model: Model) -> Result<(Model, Engine)> {
    let config = config(&[("optimizer.type", "AdamW"), ("optimizer.params.lr", "0.03")])?;
    let mut engine = Engine::new(&World::local(&config, 1)?[0], &config, &model.graph()?)?;
    model.attach(&mut engine, &config)?;
    Ok((model, engine))
}

/// One row, in which each of the tokens 1 to 8 is followed by the next.
fn counting() -> Result<Queue> {
    let tokens: Vec<i64> = (1..=9).collect();
    let (queue, mut batch) = (Queue::new(1)?, Batch::new()?);
    batch.set(UNNAMED, Tensor::new(&tokens[..8], &[1, 8])?)?;
    batch.set("targets", Tensor::new(&tokens[1..], &[1, 8])?)?;
    queue.push(&mut batch)?;
    Ok(queue)
}

fn loss_of(model: &mut Model, engine: &mut Engine) -> Result<f64> {
    Ok(engine.evaluate(&counting()?, 1, model)?.loss().unwrap())
}

#[test]
fn a_llama_is_composed_adapted_and_generates() -> Result<()> {
    let (mut composed, mut model) = (Model::new()?, Model::open(FOLDER)?);
    composed
        .set_initial_deviation(0.5)?
        .add_embedding("model.embed_tokens", 32, 16)?
        .add_residual("model.layers.0.self_attn", attention)?
        .add_residual("model.layers.0.mlp", mlp)?
        .add_rms_norm("model.norm", 16, 1e-6)?
        .add_head("lm_head", 32, 16)?
        .add_cross_entropy()?
        .freeze()?;
    model.add_lora(4, None, 0.0, &["v_proj", "down_proj"])?;
    assert_eq!(
        (composed.trainable_elements(), model.trainable_elements()),
        (0, 4 * 64)
    );
    let (mut composed, mut engine) = attached(composed)?;
    let composed_loss = loss_of(&mut composed, &mut engine)?;
    let (mut model, mut engine) = attached(model)?;
    assert!((loss_of(&mut model, &mut engine)? - composed_loss).abs() < 1e-5);

    for _ in 0..100 {
        engine.train(&counting()?, 1, &mut model)?;
    }
    let (out, trained_loss) = (Folder::new("llama"), loss_of(&mut model, &mut engine)?);
    let (adapter, merged) = (out.0.join("adapter"), out.0.join("merged"));
    model.save_adapter(&mut engine, &adapter, Some("some/base"))?;
    let settings = fs::read_to_string(adapter.join("adapter_config.json")).unwrap();
    assert!(settings.contains("\"some/base\""));
    model
        .set_save_format(Some(DType::BF16), None)?
        .save(&mut engine, &merged)?;
    let weights = fs::read(merged.join("model.safetensors")).unwrap();
    assert!(String::from_utf8_lossy(&weights).contains("\"BF16\""));

    let mut model = Model::open(FOLDER)?;
    model.load_adapter(&adapter)?;
    let (mut model, mut engine) = attached(model)?;
    assert_eq!(loss_of(&mut model, &mut engine)?, trained_loss);
    let greedy = model.generate(&mut engine, &[1, 2], 20)?;
    assert_eq!(greedy.collect::<Result<Vec<_>>>()?, [3, 4, 5, 6, 7]);
    let endless = model.generate(&mut engine, &[1], 8)?.with_end_tokens(&[])?;
    assert_eq!(endless.collect::<Result<Vec<_>>>()?, Vec::from_iter(2..=9));
    let mut draw = |seed| -> Result<Vec<i64>> {
        model
            .generate(&mut engine, &[1], 8)?
            .with_sampling(9.0, 1.0, seed)?
            .collect()
    };
    assert_eq!(draw(1)?, draw(1)?);
    assert_ne!(draw(1)?, draw(2)?);
    Ok(())
}

#[test]
fn fewer_bits_move_the_loss_further() -> Result<()> {
    let loss = |format: Option<Quantization>| {
        let mut model = Model::open(FOLDER)?;
        if let Some(format) = format {
            model.quantize(format)?;
        }
        let (mut model, mut engine) = attached(model)?;
        loss_of(&mut model, &mut engine)
    };
    let exact = loss(None)?;
    let error = |format| loss(Some(format)).map(|loss| (loss / exact - 1.0).abs());
    assert!((1e-9..0.005).contains(&error(Quantization::Int8)?));
    assert!((0.005..0.1).contains(&error(Quantization::Nf4)?));
    Ok(())
}

#[test]
fn a_forecast_follows_the_rows_and_the_stated_speed() -> Result<()> {
    let (mut model, config) = (Model::open(FOLDER)?, config(&[])?);
    let mut forecast = |rows, speed| -> Result<(f64, f64)> {
        let mut graph = model.set_speed(speed)?.measured_graph(&config, 1, 32)?;
        model.estimate_memory(&config, rows, 32, &mut graph)?;
        let plan = Plan::forecast(&graph, &config, 1)?;
        let activations = plan.bytes(0, "activations")?.unwrap();
        Ok((
            activations as f64,
            plan.step_duration().unwrap().as_secs_f64(),
        ))
    };
    let ((small, slow), (large, fast)) = (forecast(10, 1000.0)?, forecast(30, 2000.0)?);
    assert_eq!(((large / small).round(), (slow / fast).round()), (3.0, 2.0));
    Ok(())
}

#[test]
fn a_backward_adds_to_the_loss_and_a_base_weight_is_frozen() -> Result<()> {
    let (config, mut graph) = (config(&[])?, Graph::new()?);
    graph
        .add_layer("only", 1.0)?
        .base_parameter("base", DType::F32, &[1])?
        .parameter("own", DType::F32, &[1])?;
    let mut engine = Engine::new(&World::local(&config, 1)?[0], &config, &graph)?;
    let mut late_loss = stage(
        |work| Ok(work.report_loss(1.0, 2.0)?),
        |work| {
            assert!(work.parameter_is_frozen("base"));
            work.add_to_loss(Tensor::new(&[6.0_f32], &[1])?)?;
            let slope = [work.loss_factor() as f32];
            Ok(work.add_parameter_gradient("own", Tensor::new(&slope, &[1])?)?)
        },
    );
    assert_eq!(
        engine.train(&queue(1)?, 1, &mut late_loss)?.loss(),
        Some(3.5)
    );
    Ok(())
}

#[test]
fn long_records_are_counted_and_cut_or_dropped() -> Result<()> {
    let path = format!("{FOLDER}/records.jsonl");
    let mut data = Dataset::open(&path, 32, 4, None)?;
    assert!(data.set_long_records(LongRecords::Cut)?.is_packed());
    assert_eq!(
        (data.long_record_count(), data.tokens(), data.labels()),
        (1, 6, 5)
    );
    assert_eq!(data.read_row(1)?.ids, [4, 5, 6, 7, 8]);
    assert_eq!(data.read_row(0)?.labels, [-100, -100, 3]);
    assert_eq!((data.most_tokens(1)?, data.most_tokens(2)?), (2, 4));
    assert_eq!(data.set_long_records(LongRecords::Drop)?.rows(), 1);
    let folder = Folder::new("records");
    let text = folder.0.join("text.jsonl");
    fs::write(&text, r#"{"text": "Hello"}"#).unwrap();
    assert!(
        Dataset::needs_tokenizer(text, None, 32)? && !Dataset::needs_tokenizer(path, None, 32)?
    );
    Ok(())
}
