package headrace

// #include <headrace/sharing.h>
import "C"

import (
	"context"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

const mostQuestionBytes = 64 << 10

// Files are rank 0's file, or the files in its folder, which every rank can read. Another rank reads
// one directly if it has the very same file, as on a shared disk, and otherwise gets it from rank 0.
// So rank 0 must stay in the world until the others have what they need.
type Files struct {
	handle
	Path    string       // The one that rank 0 gave.
	Entries []SharedFile // In the order of their names.
}

// A SharedFile is one of the [Files].
type SharedFile struct {
	Name      string
	Size      int
	LocalPath string // Where this rank has the very same file, or "".
}

// ShareFiles shares rank 0's path. Another rank also looks for the very same files at its own, which
// may be "". Collective.
func ShareFiles(ctx context.Context, world *World, path string) (*Files, error) {
	return obtain(func(call *abi.Call) *Files {
		var made *C.headrace_files
		check(C.headrace_files_share(world.watched(ctx, call), textOrNull(path), &made))
		files := &Files{Path: C.GoString(C.headrace_files_path(made))}
		for index := range C.headrace_files_count(made) {
			files.Entries = append(files.Entries, SharedFile{
				Name:      C.GoString(C.headrace_files_name(made, index)),
				Size:      int(C.headrace_files_size(made, index)),
				LocalPath: C.GoString(C.headrace_files_local_path(made, index)),
			})
		}
		abi.Adopt(files, "set of files", unsafe.Pointer(made), func() { C.headrace_files_free(made) })
		return files
	})
}

// Read fills bytes from an offset of one of the Entries. Any goroutines may read at once.
func (f *Files) Read(entry, offset int, bytes []byte) error {
	return invoke(func(call *abi.Call) {
		files := (*C.headrace_files)(abi.Use(call, f))
		check(C.headrace_files_read(files, narrow(entry), C.int64_t(offset), firstByte(bytes), C.int64_t(len(bytes))))
	})
}

// Close frees the handle. Rank 0 serves the files until all other ranks have closed theirs.
func (f *Files) Close() error {
	abi.Close(f)
	return nil
}

// A Service has rank 0 answer, on a goroutine of the program's, what the other ranks ask.
type Service struct{ handle }

// NewService makes a service on every rank. Collective.
func NewService(ctx context.Context, world *World) (*Service, error) {
	return obtain(func(call *abi.Call) *Service {
		var made *C.headrace_service
		check(C.headrace_service_new(world.watched(ctx, call), &made))
		service := new(Service)
		abi.Adopt(service, "service", unsafe.Pointer(made), func() { C.headrace_service_free(made) })
		return service
	})
}

func (s *Service) in(call *abi.Call) *C.headrace_service {
	return (*C.headrace_service)(abi.Use(call, s))
}

// Ask sends a question of at most 64 KiB to rank 0, and returns the answer, which may have at most
// capacity bytes. It is for any rank but 0.
func (s *Service) Ask(question []byte, capacity int) ([]byte, error) {
	return obtain(func(call *abi.Call) []byte {
		answer := make([]byte, max(capacity, 0))
		var length C.int64_t
		check(C.headrace_service_ask(s.in(call), firstByte(question), C.int64_t(len(question)),
			firstByte(answer), C.int64_t(capacity), &length))
		return answer[:length]
	})
}

// Serve is for rank 0. It answers until [Service.Close], or until all others have closed theirs. An
// error of answer goes to the rank that asked, and the job goes on. The question's bytes are valid
// only until answer returns.
func (s *Service) Serve(answer func(question []byte) ([]byte, error)) error {
	return invoke(func(call *abi.Call) {
		service, question := s.in(call), make([]byte, mostQuestionBytes)
		for {
			var length C.int64_t
			check(C.headrace_service_next(service, firstByte(question), mostQuestionBytes, &length))
			if length < 0 {
				return
			}
			if bytes, err := answer(question[:length]); err != nil {
				check(C.headrace_service_refuse(service, prose(err.Error())))
			} else {
				check(C.headrace_service_answer(service, firstByte(bytes), C.int64_t(len(bytes))))
			}
		}
	})
}

// Close frees the service, and ends [Service.Serve]. Any goroutine may call it.
func (s *Service) Close() error {
	abi.Do(func(call *abi.Call) { check(C.headrace_service_close(s.in(call))) })
	abi.Close(s)
	return nil
}

func firstByte(bytes []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(bytes)) }
