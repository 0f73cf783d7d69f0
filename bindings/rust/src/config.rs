use std::fmt::Display;
use std::path::Path;
use std::ptr;
use std::str::FromStr;

use crate::ffi::{borrow_text, c_path, c_text, count, signed, Handle};
use crate::{sys, Error, Result};

/// Options, in the one space of dotted keys that DeepSpeed's config files and the command share.
///
/// Parse the text of such a file with [`str::parse`].
#[derive(Debug)]
pub struct Config(pub(crate) Handle<sys::headrace_config>);

impl Config {
    /// # Safety
    ///
    /// Nothing else owns `config`.
    unsafe fn adopt(config: *mut sys::headrace_config) -> Self {
        // SAFETY: The caller's promise.
        Self(unsafe { Handle::new(config, sys::headrace_config_free) })
    }

    /// An empty config. Gradient clipping starts off.
    pub fn new() -> Result<Self> {
        // SAFETY: A new handle.
        unsafe { Ok(Self::adopt(fetch!(headrace_config_new())?)) }
    }

    /// Reads a DeepSpeed config file. Keys that it omits take DeepSpeed's defaults.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = c_path(path.as_ref())?;
        // SAFETY: A new handle.
        unsafe { Ok(Self::adopt(fetch!(headrace_config_load(path.as_ptr()))?)) }
    }

    /// Sets a key to a value that displays as it would be written in a file: `3e-4`, `true`,
    /// `"AdamW"` or `"[0.9, 0.95]"`.
    pub fn set(&mut self, key: &str, value: impl Display) -> Result<&mut Self> {
        let (key, value) = (c_text(key)?, c_text(&value.to_string())?);
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_config_set(
                self.0.get_mut(),
                key.as_ptr(),
                value.as_ptr()
            ))?
        };
        Ok(self)
    }

    /// Like [`set`](Self::set), but only where the key is absent or "auto".
    pub fn set_default(&mut self, key: &str, value: impl Display) -> Result<&mut Self> {
        let (key, value) = (c_text(key)?, c_text(&value.to_string())?);
        let config = self.0.get_mut();
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_config_set_default(
                config,
                key.as_ptr(),
                value.as_ptr()
            ))?
        };
        Ok(self)
    }

    /// Removes a key, or a whole section.
    pub fn remove(&mut self, key: &str) -> Result<&mut Self> {
        self.set(key, "null")
    }

    /// A key's value, or its default. Fails if it has neither.
    pub fn integer(&self, key: &str) -> Result<i64> {
        let key = c_text(key)?;
        // SAFETY: A live handle.
        unsafe { fetch!(headrace_config_get_integer(self.0.get(), key.as_ptr())) }
    }

    /// Like [`integer`](Self::integer), for true or false.
    pub fn boolean(&self, key: &str) -> Result<bool> {
        Ok(self.integer(key)? != 0)
    }

    /// Like [`integer`](Self::integer), for any number.
    pub fn real(&self, key: &str) -> Result<f64> {
        let key = c_text(key)?;
        // SAFETY: A live handle.
        unsafe { fetch!(headrace_config_get_real(self.0.get(), key.as_ptr())) }
    }

    /// Like [`integer`](Self::integer), for any value.
    pub fn text(&self, key: &str) -> Result<&str> {
        let key = c_text(key)?;
        // SAFETY: The text lasts until the config is changed, which the borrow prevents.
        unsafe {
            Ok(borrow_text(fetch!(headrace_config_get_text(
                self.0.get(),
                key.as_ptr()
            ))?))
        }
    }

    /// Whether the key was given a value other than "auto".
    pub fn has(&self, key: &str) -> bool {
        match c_text(key) {
            // SAFETY: A live handle.
            Ok(key) => unsafe { sys::headrace_config_has(self.0.get(), key.as_ptr()) != 0 },
            Err(_) => false,
        }
    }

    /// The keys that have been given, "auto" too, as one flat JSON object. Setting each of its
    /// members gives those values again.
    pub fn to_json(&self) -> Result<String> {
        let config = self.0.get();
        // SAFETY: A live handle. With no capacity, it writes only the size.
        let size = unsafe { fetch!(headrace_config_to_json(config, ptr::null_mut(), 0))? };
        let mut text = vec![0_u8; count(size) + 1];
        // SAFETY: A live handle, and a buffer of that capacity.
        unsafe {
            fetch!(headrace_config_to_json(
                config,
                text.as_mut_ptr().cast(),
                size + 1
            ))?
        };
        Ok(String::from_utf8_lossy(&text[..count(size)]).into_owned())
    }

    /// Checks the keys against each other for a world of `ranks`, and makes a copy in which the
    /// stages, the replicas and the batch sizes are filled in. An engine does this by itself.
    pub fn resolve(&self, ranks: usize) -> Result<Self> {
        let ranks = signed(ranks)?;
        // SAFETY: A live handle, and a new one.
        unsafe {
            Ok(Self::adopt(fetch!(headrace_config_resolve(
                self.0.get(),
                ranks
            ))?))
        }
    }

    /// Lines to show the user once: keys that are ignored, and why.
    pub fn notices(&self) -> Vec<&str> {
        let config = self.0.get();
        // SAFETY: The text lasts until the config is changed, which the borrow prevents.
        unsafe {
            (0..sys::headrace_config_notice_count(config))
                .map(|index| borrow_text(sys::headrace_config_notice(config, index)))
                .collect()
        }
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = c_text(text)?;
        // SAFETY: A new handle.
        unsafe { Ok(Self::adopt(fetch!(headrace_config_parse(text.as_ptr()))?)) }
    }
}
