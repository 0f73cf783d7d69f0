//! Tells this package's tests where the installed headers are.

use std::env;

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    if let Ok(folder) = env::var("DEP_HEADRACE_INCLUDE") {
        println!("cargo:rustc-env=HEADRACE_INCLUDE={folder}");
    }
}
