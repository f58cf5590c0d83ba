//! Each test starts from real files, as a user would.

mod arrays;
mod config;
mod cures;
mod dicom;
mod exports;
mod fit;
mod formats;
mod hostile;
mod images;
mod labels;
mod layouts;
mod loading;
mod maps;
mod public_data;
mod public_volumes;
mod recipe;
mod scans;
mod several;
mod splits;
mod stages;
mod support;
mod tools;
mod volumes;
