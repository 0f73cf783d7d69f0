use std::ptr;

use headrace::{
    sys, Batch, Bf16, DType, Device, ErrorKind, OwnedTensor, Result, Tensor, TensorMut,
};

use crate::support::assert_fails;

#[test]
fn a_shape_must_fit_its_memory() {
    let values = [1.0_f32; 6];
    assert_fails(
        Tensor::new(&values, &[2, 4]),
        ErrorKind::Argument,
        "f32[2, 4] takes 32 bytes",
    );
    assert_fails(
        Tensor::new(&values, &[1; 9]),
        ErrorKind::Argument,
        "too many dimensions",
    );
    assert_fails(
        Tensor::new(&values[..0], &[0, usize::MAX]),
        ErrorKind::Argument,
        "too large",
    );
    assert_fails(
        OwnedTensor::new(values, &[5]),
        ErrorKind::Argument,
        "f32[5]",
    );
    for strides in [&[4, 1][..], &[1], &[usize::MAX, 1]] {
        assert_fails(
            Tensor::strided(&values, &[2, 3], strides),
            ErrorKind::Argument,
            "does not fit",
        );
    }
}

#[test]
fn a_slice_needs_the_right_type_order_and_alignment() -> Result<()> {
    let values = [1, 2, 3, 4, 5, 6];
    let rows = Tensor::strided(&values, &[2, 3], &[3, 1])?;
    assert_eq!(
        (rows.as_slice::<i32>()?, rows.shape(), rows.len()),
        (&values[..], &[2, 3][..], 6)
    );
    assert_fails(
        rows.as_slice::<f32>(),
        ErrorKind::Argument,
        "i32[2, 3] cannot be seen as f32",
    );
    let columns = Tensor::strided(&values, &[3, 2], &[1, 3])?;
    assert_fails(
        columns.as_slice::<i32>(),
        ErrorKind::Argument,
        "not contiguous",
    );
    let shifted = &rows.as_bytes()?[1..5];
    assert_fails(
        Tensor::from_bytes(shifted, DType::I32, &[1]),
        ErrorKind::Argument,
        "not aligned",
    );
    assert_eq!(
        Tensor::new(&[Bf16(0x3f80)], &[])?.as_bytes()?,
        0x3f80_u16.to_ne_bytes()
    );
    assert!(Tensor::from_bytes(&[], DType::F64, &[0, 3])?
        .as_slice::<f64>()?
        .is_empty());
    Ok(())
}

#[test]
fn the_library_reads_a_view_as_rust_meant_it() -> Result<()> {
    let tensor = Tensor::new(&[Bf16(1); 6], &[2, 3])?;
    assert_eq!(
        unsafe { sys::headrace_tensor_dtype(&tensor.as_dlpack()) },
        sys::HEADRACE_DTYPE_BF16
    );
    assert_eq!(
        unsafe { sys::headrace_tensor_elements(&tensor.as_dlpack()) },
        6
    );
    Ok(())
}

#[test]
fn a_view_may_spell_out_contiguous_strides() -> Result<()> {
    let (values, mut strides) = ([1, 2, 3, 4, 5, 6], [3_i64, 1]);
    let tensor = Tensor::new(&values, &[2, 3])?;
    let view = sys::DLTensor {
        strides: strides.as_mut_ptr(),
        ..tensor.as_dlpack()
    };
    assert_eq!(
        unsafe { Tensor::from_dlpack(&view)? }.as_slice::<i32>()?,
        values
    );
    Ok(())
}

/// The engine's loans come through `from_dlpack` too. No GPU is involved.
#[test]
fn device_memory_gives_a_pointer_and_no_slice() -> Result<()> {
    let mut shape = [2_i64];
    let on_gpu = sys::DLTensor {
        data: 0x1000 as *mut _,
        device: Device::Cuda(1).into(),
        ndim: 1,
        dtype: DType::F32.into(),
        shape: shape.as_mut_ptr(),
        strides: ptr::null_mut(),
        byte_offset: 0x100,
    };
    let tensor = unsafe { Tensor::from_dlpack(&on_gpu)? };
    assert_eq!(
        (tensor.device(), tensor.as_ptr() as usize),
        (Device::Cuda(1), 0x1100)
    );
    assert_fails(
        tensor.as_slice::<f32>(),
        ErrorKind::Argument,
        "f32[2] on Cuda(1) is not in CPU",
    );
    assert_fails(tensor.as_bytes(), ErrorKind::Argument, "raw pointer");
    assert_fails(Batch::new()?.set("x", tensor), ErrorKind::Argument, "CPU");
    let mut tensor = unsafe { TensorMut::from_dlpack(&on_gpu)? };
    assert_fails(
        tensor.as_mut_slice::<f32>(),
        ErrorKind::Argument,
        "raw pointer",
    );
    assert_fails(tensor.into_bytes(), ErrorKind::Argument, "raw pointer");
    Ok(())
}
