//! How a program finds the libraries. No build script gives this one a run path, so it stands for
//! any that depends on the crate.

use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use crate::processes::example;

const ENGINE: &str = "libheadrace.so.0";

fn run_example(libraries: Option<&Path>) -> (Output, String) {
    let mut command = Command::new(example());
    command.env_clear().env("LD_DEBUG", "files");
    command.envs(libraries.map(|folder| ("LD_LIBRARY_PATH", folder)));
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, log)
}

fn installed(file: &str) -> String {
    let mut command = Command::new("pkg-config");
    let output = command.args(["--variable=libdir", "headrace"]).output();
    let folder = String::from_utf8(output.unwrap().stdout).unwrap();
    format!("{}/{file}", folder.trim())
}

#[test]
fn a_program_runs_with_an_empty_environment() {
    let (output, log) = run_example(None);
    assert!(output.status.success(), "{log}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("step 5 loss 0."));
    assert!(log.contains(&format!("calling init: {}", installed(ENGINE))));
}

#[test]
fn ld_library_path_chooses_another_installation() {
    let folder = env::temp_dir().join(format!("headrace-loading-{}", std::process::id()));
    fs::create_dir_all(&folder).unwrap();
    let engine = folder.join(ENGINE);

    fs::copy(installed(ENGINE), &engine).unwrap();
    let (output, log) = run_example(Some(&folder));
    assert!(output.status.success(), "{log}");
    assert!(log.contains(&format!("calling init: {}", engine.display())));

    // A library that has none of the functions, and then a file that is no library.
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-xc", "/dev/null", "-o"]);
    assert!(compiler.arg(&engine).status().unwrap().success());
    let (output, log) = run_example(Some(&folder));
    assert_eq!(output.status.code(), Some(127));
    assert!(log.contains("That Headrace is older than this program"));

    fs::write(&engine, "text").unwrap();
    let (output, log) = run_example(Some(&folder));
    assert_eq!(output.status.code(), Some(127));
    assert!(
        log.contains("file too short\nInstall Headrace in "),
        "{log}"
    );
    fs::remove_dir_all(folder).unwrap();
}
