//! The examples, which a plain `cargo test` builds, on real processes over UCX.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::Folder;

pub fn example() -> PathBuf {
    built_example("stage")
}

fn built_example(name: &str) -> PathBuf {
    env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join(name)
}

fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The loss of a step, in f64. `weights` is [layer][row][column], flattened.
fn exact_loss(weights: &[f64], step: usize) -> f64 {
    let mut sum = 0.0;
    for micro_batch in 4 * step..4 * step + 4 {
        for row in 0..2 {
            let mut x =
                [0, 1, 2, 3].map(|i| (((5 * micro_batch + 3 * row + i) % 7) as f64 - 3.0) / 4.0);
            for weight in weights.chunks(16) {
                x = [0, 1, 2, 3]
                    .map(|j| (0..4).map(|i| x[i] * weight[4 * i + j]).sum::<f64>().tanh());
            }
            for (j, y) in x.iter().enumerate() {
                sum += (y - (((3 * micro_batch + row + 2 * j) % 5) as f64 - 2.0) / 4.0).powi(2);
            }
        }
    }
    sum / 32.0
}

/// The example's losses, by finite differences rather than by its backward.
fn expected_losses() -> Vec<f64> {
    const NUDGE: f64 = 1e-6;
    let initial =
        |n: usize| (((7 * (n / 16) + 3 * (n / 4 % 4) + 5 * (n % 4)) % 11) as f64 - 5.0) / 8.0;
    let mut weights: Vec<f64> = (0..64).map(initial).collect();
    let mut losses = Vec::new();
    for step in 0..5 {
        losses.push(exact_loss(&weights, step));
        let nudged = |index: usize, by: f64| {
            let mut weights = weights.clone();
            weights[index] += by;
            exact_loss(&weights, step)
        };
        let slope = |index| (nudged(index, NUDGE) - nudged(index, -NUDGE)) / (2.0 * NUDGE);
        weights = (0..64)
            .map(|index| weights[index] - 0.125 * slope(index))
            .collect();
    }
    losses
}

#[test]
fn two_processes_match_one_bit_for_bit() {
    let alone = output_of(&mut Command::new(example()));
    assert_eq!(alone.lines().count(), 5, "{alone}");
    for ((step, line), expected) in (1..).zip(alone.lines()).zip(expected_losses()) {
        let loss: f64 = line
            .strip_prefix(&format!("step {step} loss "))
            .unwrap()
            .parse()
            .unwrap();
        assert!((loss - expected).abs() < 1e-6, "{line}, not {expected}");
    }
    let launched = output_of(
        Command::new("headrace")
            .args(["launch", "-n", "2", "--"])
            .arg(example()),
    );
    assert_eq!(launched, alone);
}

#[test]
fn the_guides_trainer_learns_and_resumes_after_any_interrupt() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let guide = fs::read_to_string(checkout.join("docs/bindings/rust.md")).unwrap();
    assert!(guide.contains(include_str!("../../examples/trainer.rs")));

    let (trainer, out) = (built_example("trainer"), Folder::new("trainer"));
    output_of(Command::new(&trainer).arg(&out.0).arg("60"));
    let evaluations = fs::read_to_string(out.0.join("eval.jsonl")).unwrap();
    let (_, last) = evaluations.rsplit_once("\"loss\":").unwrap();
    let loss = last.split([',', '}']).next().unwrap().trim();
    assert!(loss.parse::<f64>().unwrap() < 0.01, "{evaluations}");

    let driver = checkout.join("bindings/together/interrupt.py");
    output_of(Command::new("python3").arg(driver).arg("--").arg(trainer));
}
