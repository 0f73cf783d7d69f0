//! `headrace/dataset.h`

use std::os::raw::c_char;

use crate::{headrace_batch, headrace_error};

opaque!(headrace_dataset);

extern "C" {
    pub fn headrace_dataset_open(
        path: *const c_char,
        vocabulary: i64,
        positions: i64,
        predictions: i64,
        dataset: *mut *mut headrace_dataset,
    ) -> *mut headrace_error;
    pub fn headrace_dataset_open_as(
        path: *const c_char,
        format: *const c_char,
        vocabulary: i64,
        positions: i64,
        predictions: i64,
        dataset: *mut *mut headrace_dataset,
    ) -> *mut headrace_error;
    pub fn headrace_dataset_free(dataset: *mut headrace_dataset);
    pub fn headrace_dataset_rows(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_predictions(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_description(dataset: *const headrace_dataset) -> *const c_char;
    pub fn headrace_dataset_fingerprint(
        dataset: *const headrace_dataset,
        fingerprint: *mut u64,
    ) -> *mut headrace_error;
    pub fn headrace_dataset_check(dataset: *const headrace_dataset) -> *mut headrace_error;
    pub fn headrace_dataset_shuffle(
        dataset: *mut headrace_dataset,
        seed: u64,
    ) -> *mut headrace_error;
    pub fn headrace_dataset_deal(
        dataset: *mut headrace_dataset,
        rows: i64,
        replica: i32,
        replicas: i32,
    ) -> *mut headrace_error;
    pub fn headrace_dataset_seek(
        dataset: *mut headrace_dataset,
        pass: i64,
        rows: i64,
    ) -> *mut headrace_error;
    pub fn headrace_dataset_remaining(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_next(
        dataset: *mut headrace_dataset,
        batch: *mut headrace_batch,
    ) -> *mut headrace_error;
}
