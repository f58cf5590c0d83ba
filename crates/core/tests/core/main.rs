//! Each test starts from real files, as a user would.

mod arrays;
mod config;
mod cures;
mod exports;
mod fit;
mod formats;
mod hostile;
mod images;
mod labels;
mod layouts;
mod loading;
mod public_data;
mod recipe;
mod several;
mod splits;
mod stages;
mod support;
mod tools;
