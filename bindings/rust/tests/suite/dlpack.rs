//! DLPack's structs, which alone in `headrace-sys` are written by hand.

use std::io::Write;
use std::mem::{size_of, size_of_val, zeroed};
use std::process::{Command, Stdio};
use std::ptr::addr_of;

use headrace::sys;

const INCLUDE: &str = env!("HEADRACE_INCLUDE");

/// C conditions that hold if a struct is laid out as it is in Rust.
macro_rules! layout {
    ($name:ident, [$($field:ident),*]) => {{
        let value: sys::$name = unsafe { zeroed() };
        let name = stringify!($name);
        let mut conditions = vec![format!("sizeof({name}) == {}", size_of::<sys::$name>())];
        $(
            let field = stringify!($field);
            let offset = addr_of!(value.$field) as usize - addr_of!(value) as usize;
            let size = size_of_val(&value.$field);
            conditions.push(format!("offsetof({name}, {field}) == {offset}"));
            conditions.push(format!("sizeof((({name}*)0)->{field}) == {size}"));
        )*
        conditions
    }};
}

#[test]
fn dlpack_is_laid_out_as_in_c() {
    let conditions = [
        layout!(DLDevice, [device_type, device_id]),
        layout!(DLDataType, [code, bits, lanes]),
        layout!(
            DLTensor,
            [data, device, ndim, dtype, shape, strides, byte_offset]
        ),
        vec![format!(
            "kDLCPU == {} && kDLCUDA == {}",
            sys::kDLCPU,
            sys::kDLCUDA
        )],
    ];
    let mut compiler = Command::new("cc")
        .args(["-I", INCLUDE, "-fsyntax-only", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    writeln!(source, "#include <stddef.h>\n#include <headrace/tensor.h>").unwrap();
    for condition in conditions.concat() {
        writeln!(source, "_Static_assert({condition}, \"{condition}\");").unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success());
}
