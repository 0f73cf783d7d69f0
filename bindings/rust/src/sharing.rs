//! What only rank 0 has, for the other ranks. It must stay in the world until they have what they
//! need, which a barrier ensures.

use std::ffi::OsStr;
use std::os::raw::c_char;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::ffi::{borrow_bytes, c_message, c_path, count, index, signed, Handle};
use crate::stage::with_causes;
use crate::{sys, Result, StageError, World};

const MOST_QUESTION_BYTES: usize = 64 << 10;

/// # Safety
///
/// As for [`borrow_bytes`].
unsafe fn borrow_path<'a>(text: *const c_char) -> &'a Path {
    // SAFETY: The caller's promise.
    Path::new(OsStr::from_bytes(unsafe { borrow_bytes(text) }))
}

/// One of the [`Files`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedFile<'a> {
    /// Its name within its folder.
    pub name: &'a Path,
    /// Its size in bytes.
    pub size: usize,
    /// Where this rank has the very same file, if it has.
    pub local_path: Option<&'a Path>,
}

/// Rank 0's file, or the files in its folder, which every rank can read. Another rank reads one
/// directly if it has the very same file, as on a shared disk, and otherwise gets it from rank 0.
#[derive(Debug)]
pub struct Files(Handle<sys::headrace_files>);

impl Files {
    /// Shares rank 0's `path`. Another rank also looks for the very same files at its own.
    /// Collective.
    pub fn share(world: &World, path: impl AsRef<Path>) -> Result<Self> {
        let path = c_path(path.as_ref())?;
        // SAFETY: A live handle, and a new one. The library refuses calls on a world that overlap.
        unsafe {
            let files = fetch!(headrace_files_share(world.0.shared(), path.as_ptr()))?;
            Ok(Self(Handle::new(files, sys::headrace_files_free)))
        }
    }

    /// The path that rank 0 gave.
    pub fn path(&self) -> &Path {
        // SAFETY: The text belongs to the handle.
        unsafe { borrow_path(sys::headrace_files_path(self.0.get())) }
    }

    /// The files, in the order of their names.
    pub fn entries(&self) -> Vec<SharedFile<'_>> {
        let files = self.0.get();
        // SAFETY: The texts belong to the handle.
        unsafe {
            let entry = |index| {
                let local = sys::headrace_files_local_path(files, index);
                SharedFile {
                    name: borrow_path(sys::headrace_files_name(files, index)),
                    size: count(sys::headrace_files_size(files, index)),
                    local_path: (!local.is_null()).then(|| borrow_path(local)),
                }
            };
            (0..sys::headrace_files_count(files)).map(entry).collect()
        }
    }

    /// Fills `bytes` from `offset` of one of the [`entries`](Self::entries). Any threads may read at
    /// once.
    pub fn read(&self, entry: usize, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (entry, offset, size) = (signed(entry)?, signed(offset)?, signed(bytes.len())?);
        let (files, data) = (self.0.get(), bytes.as_mut_ptr().cast());
        // SAFETY: A live handle, and there is room for that many bytes.
        unsafe { call!(headrace_files_read(files, entry, offset, data, size)) }
    }
}

/// Rank 0 answers, on a thread of yours, what the other ranks ask.
#[derive(Debug)]
pub struct Service(Handle<sys::headrace_service>);

impl Service {
    /// Makes a service on every rank. Collective.
    pub fn new(world: &World) -> Result<Self> {
        // SAFETY: A live handle, and a new one. The library refuses calls on a world that overlap.
        unsafe {
            let service = fetch!(headrace_service_new(world.0.shared()))?;
            Ok(Self(Handle::new(service, sys::headrace_service_free)))
        }
    }

    /// On any rank but 0: asks a question of at most 64 KiB, for an answer of at most
    /// `capacity` bytes.
    pub fn ask(&self, question: &[u8], capacity: usize) -> Result<Vec<u8>> {
        let (size, room) = (signed(question.len())?, signed(capacity)?);
        let mut answer = vec![0_u8; capacity];
        let (asked, place) = (question.as_ptr().cast(), answer.as_mut_ptr().cast());
        // SAFETY: A live handle, and both sizes are true.
        let length =
            unsafe { fetch!(headrace_service_ask(self.0.get(), asked, size, place, room))? };
        answer.truncate(count(length));
        Ok(answer)
    }

    /// On rank 0: answers until [`close`](Self::close), or until all others have dropped theirs. An
    /// error of `answer` goes to the rank that asked, and the job goes on.
    pub fn serve(
        &self,
        mut answer: impl FnMut(&[u8]) -> std::result::Result<Vec<u8>, StageError>,
    ) -> Result<()> {
        let mut question = vec![0_u8; MOST_QUESTION_BYTES];
        while let Some(length) = self.next_question(&mut question)? {
            let service = self.0.shared();
            match answer(&question[..length]) {
                Ok(bytes) => {
                    let (data, size) = (bytes.as_ptr().cast(), signed(bytes.len())?);
                    // SAFETY: A live handle, which refuses calls that overlap.
                    unsafe { call!(headrace_service_answer(service, data, size))? }
                }
                Err(error) => {
                    let reason = c_message(&with_causes(&*error));
                    // SAFETY: Likewise.
                    unsafe { call!(headrace_service_refuse(service, reason.as_ptr()))? }
                }
            }
        }
        Ok(())
    }

    fn next_question(&self, question: &mut [u8]) -> Result<Option<usize>> {
        let (place, room) = (question.as_mut_ptr().cast(), signed(question.len())?);
        // SAFETY: A live handle, which refuses calls that overlap, and there is that much room.
        Ok(index(unsafe {
            fetch!(headrace_service_next(self.0.shared(), place, room))?
        }))
    }

    /// On rank 0: ends [`serve`](Self::serve). Any thread may call it.
    pub fn close(&self) -> Result<()> {
        // SAFETY: A live handle, and any thread may close it at any time.
        unsafe { call!(headrace_service_close(self.0.shared())) }
    }
}
