//! Run-time checks for the loans that the borrow checker cannot tell apart: those that are asked
//! for by name, and that the library would lend twice.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;

use crate::{Error, ErrorKind, Result};

/// Which of one item's tensors are on loan for writing, by their descriptions.
#[derive(Default)]
pub(crate) struct Ledger(RefCell<BTreeMap<String, Arc<AtomicBool>>>);

impl Ledger {
    pub fn claim(&self, tensor: String) -> Result<Claim> {
        let mut loans = self.0.borrow_mut();
        if matches!(loans.get(&tensor), Some(is_lent) if is_lent.load(Ordering::Acquire)) {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("{tensor} is on loan already"),
            ));
        }
        let is_lent = Arc::new(AtomicBool::new(true));
        loans.insert(tensor, Arc::clone(&is_lent));
        Ok(Claim(Some(is_lent)))
    }
}

/// An entry in a ledger, which ends when this is dropped, on whichever thread.
#[derive(Debug, Default)]
pub(crate) struct Claim(Option<Arc<AtomicBool>>);

impl Claim {
    /// Makes the entry last as long as its ledger.
    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(is_lent) = &self.0 {
            is_lent.store(false, Ordering::Release);
        }
    }
}
