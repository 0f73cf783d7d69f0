//! Opens the libraries when they are first used.
//!
//! Cargo lets no crate give a run path to the programs that depend on it, so a program that linked
//! the libraries would find them only in the system's folders.

use std::env;
use std::ffi::{CStr, CString};
use std::os::raw::{c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process;

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
}

/// Where pkg-config found the libraries for the build.
const INSTALLED: &str = env!("HEADRACE_LIBDIR");

/// A library that stays open for the life of the process.
pub(crate) struct Library(*mut c_void);

impl Library {
    /// Looks where the system's loader would, had the program a run path.
    pub fn open(file: &str) -> Self {
        let mut handle = open(Path::new(file), RTLD_NOW | RTLD_NOLOAD);
        if handle.is_null() {
            handle = open(&find(file), RTLD_NOW);
        }
        if handle.is_null() {
            fail(&format!(
                "Install Headrace in {INSTALLED}, or add the folder with {file} to LD_LIBRARY_PATH."
            ));
        }
        Self(handle)
    }

    pub fn function(&self, name: &str) -> *mut c_void {
        let name = CString::new(name).expect("an identifier has no NUL");
        let address = unsafe { dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            fail("That Headrace is older than this program. Install a later one.");
        }
        address
    }
}

/// Gives the bare name where the system's folders are all that is left.
fn find(file: &str) -> PathBuf {
    let chosen = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&chosen).chain([PathBuf::from(INSTALLED)]);
    let mut paths = folders.map(|folder| folder.join(file));
    let found = paths.find(|path| path != Path::new(file) && path.exists());
    found.unwrap_or_else(|| file.into())
}

fn open(path: &Path, flags: c_int) -> *mut c_void {
    let path = CString::new(path.as_os_str().as_bytes()).expect("a path has no NUL");
    unsafe { dlopen(path.as_ptr(), flags) }
}

/// Ends the process with the system loader's status, since a C function cannot unwind.
fn fail(advice: &str) -> ! {
    let cause = unsafe { CStr::from_ptr(dlerror()) };
    eprintln!("{}\n{advice}", cause.to_string_lossy());
    process::exit(127)
}

/// Defines functions that call those of a library.
///
/// The first call looks all of them up, so later ones take no lock and suit a signal handler.
macro_rules! functions {
    ($file:literal; $(pub fn $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        #[allow(unknown_lints, clippy::missing_transmute_annotations)]
        fn functions() -> &'static Functions {
            static LOADING: std::sync::Once = std::sync::Once::new();
            static mut LOADED: Option<&Functions> = None;
            // SAFETY: `LOADING` puts the one write before every read, and the types are the headers'.
            unsafe {
                LOADING.call_once(|| {
                    let library = crate::loader::Library::open($file);
                    LOADED = Some(Box::leak(Box::new(Functions {
                        $($name: std::mem::transmute(library.function(stringify!($name))),)*
                    })));
                });
                LOADED.unwrap_unchecked()
            }
        }

        $(
            #[allow(clippy::missing_safety_doc)]
            pub unsafe extern "C" fn $name($($parameter: $type),*) $(-> $result)? {
                (functions().$name)($($parameter),*)
            }
        )*
    };
}
