package headrace

// #include <headrace/tensor.h>
import "C"

import (
	"fmt"
	"slices"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A DType is the type of a tensor's elements: DLPack's code | bits << 8 | lanes << 16. Any type of
// whole bytes can travel between layers.
type DType uint32

// The commonest types.
const (
	I8   DType = C.HEADRACE_DTYPE_I8
	I16  DType = C.HEADRACE_DTYPE_I16
	I32  DType = C.HEADRACE_DTYPE_I32
	I64  DType = C.HEADRACE_DTYPE_I64
	U8   DType = C.HEADRACE_DTYPE_U8
	U16  DType = C.HEADRACE_DTYPE_U16
	F16  DType = C.HEADRACE_DTYPE_F16
	F32  DType = C.HEADRACE_DTYPE_F32
	F64  DType = C.HEADRACE_DTYPE_F64
	BF16 DType = C.HEADRACE_DTYPE_BF16
	Bool DType = C.HEADRACE_DTYPE_BOOL
)

// MaxDimensions is the most axes that a tensor may have.
const MaxDimensions = C.HEADRACE_MAX_DIMENSIONS

// Float16 holds the bits of an IEEE 754 half-precision number.
type Float16 uint16

// BFloat16 holds the upper half of a float32's bits.
type BFloat16 uint16

// An Element is a Go type that has a [DType].
type Element interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | Float16 | float32 | float64 | BFloat16 | bool
}

// DTypeOf returns the DType of a Go type.
func DTypeOf[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *int8:
		return I8
	case *int16:
		return I16
	case *int32:
		return I32
	case *int64:
		return I64
	case *uint8:
		return U8
	case *uint16:
		return U16
	case *Float16:
		return F16
	case *float32:
		return F32
	case *float64:
		return F64
	case *BFloat16:
		return BF16
	default:
		return Bool
	}
}

// Size returns the bytes of one element.
func (d DType) Size() int { return int(d>>8&0xff) * int(d>>16) / 8 }

var dtypeNames = map[DType]string{
	I8: "I8", I16: "I16", I32: "I32", I64: "I64", U8: "U8", U16: "U16",
	F16: "F16", F32: "F32", F64: "F64", BF16: "BF16", Bool: "Bool",
}

func (d DType) String() string {
	if name, known := dtypeNames[d]; known {
		return name
	}
	return fmt.Sprintf("DType(%#x)", uint32(d))
}

// A DeviceType is DLPack's number for a kind of memory.
type DeviceType int32

// The kinds of memory in which an engine lends tensors.
const (
	CPU  DeviceType = C.kDLCPU
	CUDA DeviceType = C.kDLCUDA
)

// A Device says where a tensor's memory is.
type Device struct {
	Type  DeviceType
	Index int
}

func (d Device) String() string {
	switch d.Type {
	case CPU:
		return "cpu"
	case CUDA:
		return fmt.Sprintf("cuda:%d", d.Index)
	default:
		return fmt.Sprintf("device %d of DLPack type %d", d.Index, d.Type)
	}
}

func deviceFrom(device C.DLDevice) Device {
	return Device{Type: DeviceType(device.device_type), Index: int(device.device_id)}
}

// A Tensor describes memory without owning it: the program's, through [Wrap], or memory that
// Headrace lends. [Slice] and [Borrow] give its elements without a copy.
//
// A layout that does not fit the memory, or a loan that has ended, is an error where the tensor is
// used. A slice that was taken earlier cannot be checked: do not use it past the loan's end.
type Tensor struct {
	data    unsafe.Pointer
	size    int // The bytes at data, or unknownSize.
	dtype   DType
	device  Device
	shape   []int
	strides []int     // Nil if contiguous.
	lender  abi.Owner // Nil if the memory is the program's.
}

const unknownSize = -1

// Wrap describes a slice as a row-major tensor. With no shape, it is a vector.
func Wrap[T Element](elements []T, shape ...int) Tensor {
	if len(shape) == 0 {
		shape = []int{len(elements)}
	}
	dtype := DTypeOf[T]()
	tensor := WrapPointer(unsafe.Pointer(unsafe.SliceData(elements)), Device{Type: CPU}, dtype, shape...)
	tensor.size = len(elements) * dtype.Size()
	return tensor
}

// WrapBytes describes bytes as a row-major tensor of any type. With no shape, it is a scalar.
func WrapBytes(bytes []byte, dtype DType, shape ...int) Tensor {
	tensor := Wrap(bytes).View(shape, nil)
	tensor.dtype = dtype
	return tensor
}

// WrapPointer is [WrapBytes] for memory from elsewhere, such as a GPU's. Its size cannot be checked.
func WrapPointer(data unsafe.Pointer, device Device, dtype DType, shape ...int) Tensor {
	return Tensor{data: data, size: unknownSize, dtype: dtype, device: device, shape: slices.Clone(shape)}
}

// View describes the same memory in another shape. Strides count elements, and nil means row-major.
// Only calls that copy a tensor take strides.
func (t Tensor) View(shape, strides []int) Tensor {
	t.shape, t.strides = slices.Clone(shape), slices.Clone(strides)
	return t
}

// DType returns the type of the elements.
func (t Tensor) DType() DType { return t.dtype }

// Device returns where the memory is.
func (t Tensor) Device() Device { return t.device }

// Shape returns the length of each axis.
func (t Tensor) Shape() []int { return slices.Clone(t.shape) }

// Len returns the number of elements.
func (t Tensor) Len() int {
	elements := 1
	for _, length := range t.shape {
		elements *= length
	}
	return elements
}

// Pointer returns the address of the first element, on any device, or nil once the loan has ended.
func (t Tensor) Pointer() unsafe.Pointer {
	if t.lender != nil && !abi.IsOpen(t.lender) {
		return nil
	}
	return t.data
}

// String gives the type and shape, as in "F32[2 4]".
func (t Tensor) String() string { return fmt.Sprint(t.dtype) + fmt.Sprint(t.shape) }

// Bytes is [Slice] for the bytes of a tensor of any type.
func (t Tensor) Bytes() ([]byte, error) {
	return obtain(func(call *abi.Call) []byte {
		return unsafe.Slice((*byte)(t.hostMemory(call)), t.Len()*t.dtype.Size())
	})
}

// Slice returns a tensor's own elements, in row-major order. It fails if they are not of type T,
// and if they are on a GPU; use [Tensor.Pointer] there.
func Slice[T Element](tensor Tensor) ([]T, error) {
	return obtain(func(call *abi.Call) []T {
		data := tensor.hostMemory(call)
		if wanted := DTypeOf[T](); wanted != tensor.dtype {
			abi.Refuse("the tensor is %v, not %v", tensor, wanted)
		}
		if uintptr(data)%uintptr(tensor.dtype.Size()) != 0 {
			abi.Refuse("the memory of %v is not aligned for its elements", tensor)
		}
		return unsafe.Slice((*T)(data), tensor.Len())
	})
}

// Borrow is [Slice] for the results of a call that lends a tensor:
//
//	x, err := headrace.Borrow[float32](work.Input(""))
func Borrow[T Element](tensor Tensor, err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	return Slice[T](tensor)
}

func (t Tensor) hostMemory(call *abi.Call) unsafe.Pointer {
	t.validate(call)
	if t.device.Type != CPU {
		abi.Refuse("%v is on %v, so Go cannot have a slice of it; use its Pointer", t, t.device)
	}
	if t.strides != nil {
		abi.Refuse("%v has strides, so it is not one slice", t)
	}
	return t.data
}

// validate makes sure that neither C nor a slice will reach outside the tensor's memory.
func (t Tensor) validate(call *abi.Call) {
	if t.lender != nil {
		call.Hold(t.lender)
	}
	t.validateLayout()
	switch reach := t.reach(); {
	case t.data == nil && reach > 0:
		abi.Refuse("the data of %v is nil", t)
	case t.size == unknownSize:
	case t.strides == nil && reach != float64(t.size):
		abi.Refuse("%v takes %.0f bytes, but its memory has %d", t, reach, t.size)
	case reach > float64(t.size) || slices.ContainsFunc(t.strides, isNegative):
		abi.Refuse("%v with strides %v reaches outside its %d bytes", t, t.strides, t.size)
	}
}

func (t Tensor) validateLayout() {
	switch {
	case t.dtype.Size() == 0:
		abi.Refuse("the tensor is unset, or %v is not a whole number of bytes", t.dtype)
	case slices.ContainsFunc(t.shape, isNegative):
		abi.Refuse("%v has a negative dimension", t)
	case t.strides != nil && len(t.strides) != len(t.shape):
		abi.Refuse("%v has %d strides", t, len(t.strides))
	}
}

func isNegative(number int) bool { return number < 0 }

// reach gives the bytes up to the end of the last element. A float cannot wrap around, and is exact
// for any size that memory can have.
func (t Tensor) reach() float64 {
	if slices.Contains(t.shape, 0) {
		return 0
	}
	elements := 1.0
	for axis, length := range t.shape {
		if t.strides == nil {
			elements *= float64(length)
		} else {
			elements += float64(length-1) * float64(t.strides[axis])
		}
	}
	return elements * float64(t.dtype.Size())
}

// in describes the tensor to C. The description holds Go pointers, which must be pinned.
func (t Tensor) in(call *abi.Call) *C.DLTensor {
	t.validate(call)
	shape, strides := lengths(t.shape), lengths(t.strides)
	call.Pin(t.data)
	call.Pin(shape)
	call.Pin(strides)
	view := new(C.DLTensor)
	C.headrace_tensor_wrap(nil, C.headrace_dtype(t.dtype), narrow(len(t.shape)), shape, view)
	// As an argument, data would have cgo refuse any pointer elsewhere in the object that holds it.
	view.data = t.data
	view.strides = strides
	view.device.device_type = C.DLDeviceType(t.device.Type)
	view.device.device_id = narrow(t.device.Index)
	return view
}

// inOrNil is `in` for a tensor that a call can do without, for which the zero Tensor stands.
func (t Tensor) inOrNil(call *abi.Call) *C.DLTensor {
	if t.dtype == 0 {
		return nil
	}
	return t.in(call)
}

// lend gives the tensor that fill writes, which is valid for as long as lender is open.
func lend(lender abi.Owner, fill func(*abi.Call, *C.DLTensor)) (Tensor, error) {
	return obtain(func(call *abi.Call) Tensor {
		view := new(C.DLTensor)
		fill(call, view)
		tensor := Tensor{
			data:   view.data,
			dtype:  DType(C.headrace_tensor_dtype(view)),
			device: deviceFrom(view.device),
			shape:  make([]int, view.ndim),
			lender: lender,
		}
		tensor.size = int(C.headrace_tensor_elements(view)) * tensor.dtype.Size()
		for axis, length := range unsafe.Slice(view.shape, view.ndim) {
			tensor.shape[axis] = int(length)
		}
		return tensor
	})
}

func lengths(numbers []int) *C.int64_t {
	if len(numbers) == 0 {
		return nil
	}
	converted := make([]C.int64_t, len(numbers))
	for index, number := range numbers {
		converted[index] = C.int64_t(number)
	}
	return &converted[0]
}
