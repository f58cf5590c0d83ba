//! The configs built into the binary.

pub const PRESETS: &[(&str, &str)] = &[
    ("camvid.toml", include_str!("../../../../configs/camvid.toml")),
    ("demo.toml", include_str!("../../../../configs/demo.toml")),
    ("isic2017.toml", include_str!("../../../../configs/isic2017.toml")),
    ("isic2017-convnext.toml", include_str!("../../../../configs/isic2017-convnext.toml")),
    ("isic2017-cpu.toml", include_str!("../../../../configs/isic2017-cpu.toml")),
    ("isic2017-resnet18.toml", include_str!("../../../../configs/isic2017-resnet18.toml")),
    ("isic2017-tiny.toml", include_str!("../../../../configs/isic2017-tiny.toml")),
    ("camvid-resnet18.toml", include_str!("../../../../configs/camvid-resnet18.toml")),
    ("kvasir-convnext.toml", include_str!("../../../../configs/kvasir-convnext.toml")),
];
