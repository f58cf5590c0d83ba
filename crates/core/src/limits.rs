//! What Surefoot refuses from a file's header or size, before reading it. docs/data.md lists these for users.

/// Or voxels.
pub const PIXELS: usize = 1 << 28;
/// Pixels times channels.
pub const VALUES: usize = 1 << 30;
pub const CHANNELS: usize = 256;
/// A label is one byte, and one value of it means "ignore".
pub const CLASSES: usize = 255;
/// In one mask.
pub const MASK_VALUES: usize = 65_536;
/// In a data folder, and rows in an array.
pub const FILES: usize = 2_000_000;
pub const FOLDER_DEPTH: usize = 12;
pub const CONFIG_BYTES: u64 = 1 << 20;
/// Split lists, manifests, class names and YOLO labels.
pub const TEXT_BYTES: u64 = 256 << 20;
pub const JSON_BYTES: u64 = 1 << 30;
pub const NPY_HEADER_BYTES: usize = 4096;
/// Of NRRD and MetaImage.
pub const VOLUME_HEADER_BYTES: u64 = 16 << 20;
pub const DICOM_DEPTH: usize = 64;
