//! Finds the installed libraries with pkg-config.
//!
//! The build script of a crate that depends on this one gets their folders as
//! `DEP_HEADRACE_LIBDIR` and `DEP_HEADRACE_INCLUDE`.

use std::env;
use std::process::{self, Command};

fn pkg_config(arguments: &[&str]) -> Result<String, String> {
    let program = env::var("PKG_CONFIG").unwrap_or_else(|_| "pkg-config".to_owned());
    let output = Command::new(&program)
        .args(arguments)
        .output()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn variable(package: &str, name: &str) -> Result<String, String> {
    let value = pkg_config(&["--variable", name, package])?;
    Ok(value.replace("\\ ", " "))
}

fn require(package: &str) -> Result<(), String> {
    let requirement = format!("{package} >= {}", env!("CARGO_PKG_VERSION"));
    pkg_config(&["--print-errors", "--exists", &requirement]).map(drop)
}

fn configure() -> Result<(), String> {
    for name in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"] {
        println!("cargo:rerun-if-env-changed={name}");
    }
    require("headrace")?;
    if env::var_os("CARGO_FEATURE_MODELS").is_some() {
        require("headrace-models")?;
    }
    let libraries = variable("headrace", "libdir")?;
    println!("cargo:rustc-env=HEADRACE_LIBDIR={libraries}");
    println!("cargo:libdir={libraries}");
    println!("cargo:include={}", variable("headrace", "includedir")?);
    Ok(())
}

fn main() {
    if let Err(cause) = configure() {
        eprintln!("{cause}");
        eprintln!("Install Headrace, or add the folder with its headrace.pc to PKG_CONFIG_PATH.");
        process::exit(1);
    }
}
