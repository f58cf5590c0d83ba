//! Each test starts from real files, as a user would.

mod arrays;
mod config;
mod formats;
mod hostile;
mod images;
mod labels;
mod layouts;
mod loading;
mod public_data;
mod splits;
mod stages;
mod support;
mod tools;
