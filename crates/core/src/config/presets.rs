//! The configs built into the binary.

pub const PRESETS: &[(&str, &str)] = &[
    ("camvid.toml", include_str!("../../../../configs/camvid.toml")),
    ("demo.toml", include_str!("../../../../configs/demo.toml")),
    ("isic2017.toml", include_str!("../../../../configs/isic2017.toml")),
];
