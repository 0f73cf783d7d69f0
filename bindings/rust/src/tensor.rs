use std::marker::PhantomData;
use std::os::raw::c_void;
use std::{fmt, mem};

use crate::view::{Layout, View};
use crate::work::Claim;
use crate::{sys, DType, Device, Element, Result};

/// What both kinds of tensor tell about themselves.
macro_rules! describe_tensor {
    ($tensor:ident) => {
        impl $tensor<'_> {
            /// The type of the elements.
            pub fn dtype(&self) -> DType {
                self.view.layout.dtype
            }

            /// The length of each axis.
            pub fn shape(&self) -> &[usize] {
                self.view.layout.shape()
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.view.layout.elements
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Where the memory is.
            pub fn device(&self) -> Device {
                self.view.device
            }

            /// The address of the first element, on whichever device.
            pub fn as_ptr(&self) -> *const c_void {
                self.view.data
            }

            /// The tensor for another library. Its shape and strides point into `self`.
            pub fn as_dlpack(&self) -> sys::DLTensor {
                self.view.as_dlpack()
            }
        }

        impl fmt::Debug for $tensor<'_> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter
                    .debug_tuple(stringify!($tensor))
                    .field(&self.view)
                    .finish()
            }
        }
    };
}

/// A tensor that is borrowed for reading, from the engine or from you: a `&'a [T]` with a shape,
/// whose type and device are known only at run time. Those that the engine lends are contiguous and
/// row-major.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    view: View,
    loan: PhantomData<&'a [u8]>,
}

describe_tensor!(Tensor);

impl<'a> Tensor<'a> {
    /// Sees `values` as a row-major tensor. Fails unless they fill `shape` exactly.
    pub fn new<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        let data = values.as_ptr() as *mut c_void;
        let view = View::filling(data, mem::size_of_val(values), T::DTYPE, shape)?;
        Ok(Self {
            view,
            loan: PhantomData,
        })
    }

    /// Like [`new`](Self::new), for any dtype. The bytes must be aligned for it.
    pub fn from_bytes(bytes: &'a [u8], dtype: DType, shape: &[usize]) -> Result<Self> {
        let view = View::filling(bytes.as_ptr() as *mut c_void, bytes.len(), dtype, shape)?;
        Ok(Self {
            view,
            loan: PhantomData,
        })
    }

    /// Sees `values` with a step of so many elements along each axis, as for a transpose or a block
    /// of a larger matrix. Fails if that reaches beyond them.
    pub fn strided<T: Element>(
        values: &'a [T],
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let layout = Layout::new(T::DTYPE, shape)?;
        let view = View::within(
            values.as_ptr() as *mut c_void,
            values.len(),
            layout,
            strides,
        )?;
        Ok(Self {
            view,
            loan: PhantomData,
        })
    }

    /// Borrows another library's tensor, on any device.
    ///
    /// # Safety
    ///
    /// `tensor` describes initialised memory, which stays valid and unchanged for `'a`. On a GPU it
    /// must also outlast the work that the engine queues to read it.
    pub unsafe fn from_dlpack(tensor: &sys::DLTensor) -> Result<Self> {
        // SAFETY: The caller's promise.
        unsafe { View::from_dlpack(tensor).map(|view| Self::from_view(view)) }
    }

    /// # Safety
    ///
    /// As for [`from_dlpack`](Self::from_dlpack).
    pub(crate) unsafe fn from_view(view: View) -> Self {
        Self {
            view,
            loan: PhantomData,
        }
    }

    /// The elements. Fails unless they are of type `T`, contiguous and in CPU memory.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        // SAFETY: The memory is borrowed for `'a`, and any bits are a `T`.
        Ok(unsafe { &*self.view.elements()? })
    }

    /// The bytes of any dtype. Fails unless they are contiguous and in CPU memory.
    pub fn as_bytes(&self) -> Result<&'a [u8]> {
        // SAFETY: The memory is borrowed for `'a`.
        Ok(unsafe { &*self.view.bytes()? })
    }
}

/// A tensor that is borrowed for writing: what `&'a mut [T]` is to a [`Tensor`].
///
/// Memory that a work item can lend more than once, such as a stash or an accumulator, is guarded
/// as by a `RefCell`. It can be lent again once this is dropped, but not after
/// [`into_slice`](Self::into_slice) or [`into_bytes`](Self::into_bytes).
pub struct TensorMut<'a> {
    view: View,
    claim: Claim,
    loan: PhantomData<&'a mut [u8]>,
}

describe_tensor!(TensorMut);

impl<'a> TensorMut<'a> {
    /// Sees `values` as a row-major tensor. Fails unless they fill `shape` exactly.
    pub fn new<T: Element>(values: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let bytes = mem::size_of_val(values);
        let view = View::filling(values.as_mut_ptr().cast(), bytes, T::DTYPE, shape)?;
        Ok(Self {
            view,
            claim: Claim::default(),
            loan: PhantomData,
        })
    }

    /// Borrows another library's tensor, on any device.
    ///
    /// # Safety
    ///
    /// `tensor` describes initialised memory, which stays valid for `'a`, and which nothing else
    /// reads or writes meanwhile.
    pub unsafe fn from_dlpack(tensor: &sys::DLTensor) -> Result<Self> {
        // SAFETY: The caller's promise.
        unsafe { View::from_dlpack(tensor).map(|view| Self::from_view(view)) }
    }

    /// # Safety
    ///
    /// As for [`from_dlpack`](Self::from_dlpack).
    pub(crate) unsafe fn from_view(view: View) -> Self {
        Self {
            view,
            claim: Claim::default(),
            loan: PhantomData,
        }
    }

    pub(crate) fn view(&self) -> View {
        self.view
    }

    pub(crate) fn guarded_by(mut self, claim: Claim) -> Self {
        self.claim = claim;
        self
    }

    /// Readies new memory to be read. A GPU's is left alone, since it cannot become a slice.
    pub(crate) fn zeroed(self) -> Self {
        if let Ok(bytes) = self.view.bytes() {
            // SAFETY: The memory is this tensor's alone, and no reference to it is made.
            unsafe { bytes.cast::<u8>().write_bytes(0, self.view.layout.bytes()) };
        }
        self
    }

    /// The same tensor, for reading.
    pub fn as_tensor(&self) -> Tensor<'_> {
        Tensor {
            view: self.view,
            loan: PhantomData,
        }
    }

    /// The address of the first element, on whichever device.
    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        self.view.data
    }

    /// The elements. Fails unless they are of type `T`, contiguous and in CPU memory.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        // SAFETY: The memory is this tensor's alone, and any bits are a `T`.
        Ok(unsafe { &mut *self.view.elements()? })
    }

    /// Like [`as_mut_slice`](Self::as_mut_slice), for all the rest of the loan.
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T]> {
        let elements = self.view.elements()?;
        self.claim.keep();
        // SAFETY: The memory is borrowed for `'a`, the claim on it stays, and any bits are a `T`.
        Ok(unsafe { &mut *elements })
    }

    /// Like [`into_slice`](Self::into_slice), for the bytes of any dtype.
    pub fn into_bytes(self) -> Result<&'a mut [u8]> {
        let bytes = self.view.bytes()?;
        self.claim.keep();
        // SAFETY: The memory is borrowed for `'a`, and the claim on it stays.
        Ok(unsafe { &mut *bytes })
    }
}
